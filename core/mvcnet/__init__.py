"""What the other mvcnet packages share: geometry, scans, views, the wire schema and errors."""

__version__ = "0.1.0"
