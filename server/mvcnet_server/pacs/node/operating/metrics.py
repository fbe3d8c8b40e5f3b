"""The node's metrics, apart from the gateway's."""

from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

REGISTRY = CollectorRegistry()
_NODE: dict[str, Any] = {"namespace": "mvcnet_node", "registry": REGISTRY}

INSTANCES = Counter("instances", "Instances that were sent to the node", ["outcome"], **_NODE)
CALLERS_REFUSED = Counter("callers_refused", "Associations that were rejected", **_NODE)
MARKS = Counter("marks", "Marks of the jobs that have ended", ["result"], **_NODE)
ATTEMPTS = Counter("attempts", "Attempts at jobs", ["state", "code"], **_NODE)
JOB_SECONDS = Histogram(
    "job_seconds",
    "Time from the arrival of a job's first mark until it is done",
    buckets=(0.3, 1, 3, 10, 30, 100, 300, 3600),
    **_NODE,
)
JOBS = Gauge("jobs", "Jobs in the queue", ["state"], **_NODE)
OLDEST_WAITING = Gauge("oldest_waiting_seconds", "The age of the oldest waiting job", **_NODE)
HELD_BYTES = Gauge("held_image_bytes", "The size of the images that are held", **_NODE)
HAS_ROOM = Gauge("disk_writable", "Whether the node can write to its data_dir", **_NODE)
IS_UP = Gauge("peer_up", "Whether the PACS or the gateway answers", ["peer"], **_NODE)
