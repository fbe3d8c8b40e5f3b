"""The gateway as a DICOMweb client: it fetches what a lesion touches, and stores the report."""

from mvcnet_server.pacs.dicomweb.diagnosis import diagnose_in_pacs
from mvcnet_server.pacs.dicomweb.probing import probing

__all__ = ["diagnose_in_pacs", "probing"]
