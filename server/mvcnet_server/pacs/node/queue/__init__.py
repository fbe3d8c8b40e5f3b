"""What the node keeps on disk: its jobs, what became of their marks, and sent images."""

from mvcnet_server.pacs.node.queue.held_images import HeldImages
from mvcnet_server.pacs.node.queue.jobs import FILE_NAME, STATES, Job, Jobs
from mvcnet_server.pacs.node.queue.tables import WHOLE_FILE
from mvcnet_server.pacs.node.queue.verdicts import Line, MarkKey, Result, Verdict, described

__all__ = [
    "FILE_NAME",
    "STATES",
    "WHOLE_FILE",
    "HeldImages",
    "Job",
    "Jobs",
    "Line",
    "MarkKey",
    "Result",
    "Verdict",
    "described",
]
