"""The DICOM node: a mark arrives over DIMSE, its images are fetched, and a report goes back.

`listener` puts marks into the `queue`, and `running` takes each `job` from there. Both reach the
PACS through `dimse`, and `operating` shows how they fare.
"""

from mvcnet_server.pacs.node.config import read_config
from mvcnet_server.pacs.node.operating import discard_failed, list_jobs, retry_failed
from mvcnet_server.pacs.node.running import run

__all__ = ["discard_failed", "list_jobs", "read_config", "retry_failed", "run"]
