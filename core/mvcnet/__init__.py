"""What the other mvcnet packages share: geometry, scans, views, the wire schema and errors."""

import os

__version__ = "0.1.0"

# ONNX Runtime would report to Microsoft and keep a device id under ~/.cache. It reads this once,
# as it loads, and every mvcnet package imports this one first. Child processes inherit it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
