"""Speaking DICOM over the network: what the node asks of its PACS, and what it is sent."""

from mvcnet_server.pacs.node.dimse.archive import (
    SUCCESS,
    VERIFICATION,
    Archive,
    Delivery,
    SeriesKey,
)
from mvcnet_server.pacs.node.dimse.identity import identity_of

__all__ = ["SUCCESS", "VERIFICATION", "Archive", "Delivery", "SeriesKey", "identity_of"]
