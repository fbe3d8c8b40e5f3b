"""What an operator uses: the queue's commands, the probes and the metrics."""

from mvcnet_server.pacs.node.operating.commands import discard_failed, list_jobs, retry_failed
from mvcnet_server.pacs.node.operating.status import serving_status

__all__ = ["discard_failed", "list_jobs", "retry_failed", "serving_status"]
