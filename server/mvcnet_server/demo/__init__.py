"""A synthetic scan, and a gateway to try it on."""
