"""Speaking DICOM over the network: what the node asks of its PACS, and what it is sent."""

from mvcnet_server.pacs.node.dimse.archive import (
    VERIFICATION,
    Archive,
    Delivery,
    SeriesKey,
)
from mvcnet_server.pacs.node.dimse.identity import identity_of
from mvcnet_server.pacs.node.dimse.messages import OUT_OF_RESOURCES, SUCCESS

__all__ = [
    "OUT_OF_RESOURCES",
    "SUCCESS",
    "VERIFICATION",
    "Archive",
    "Delivery",
    "SeriesKey",
    "identity_of",
]
