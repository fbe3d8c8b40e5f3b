"""The commands that call a gateway."""
