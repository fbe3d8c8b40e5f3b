"""Reading CT scans: headers first, and pixels only where a lesion lies."""

from mvcnet.scan.base import Scan
from mvcnet.scan.files import ScanFile
from mvcnet.scan.opening import ScanSource, open_scan
from mvcnet.scan.policy import Limits, Policy
from mvcnet.scan.volume.memory import ScanArray

__all__ = ["Limits", "Policy", "Scan", "ScanArray", "ScanFile", "ScanSource", "open_scan"]
