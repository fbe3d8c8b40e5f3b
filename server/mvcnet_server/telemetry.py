"""Logs and metrics. Neither may hold a name, a UID, a file name or a label."""

import json
import logging
import traceback
from contextlib import AbstractContextManager
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

from prometheus_client import Counter, Gauge, Histogram

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)
_LOGGER = logging.getLogger("mvcnet")

REQUESTS = Counter("mvcnet_requests", "Requests", ["route", "status", "code"])
LESIONS = Counter("mvcnet_lesions", "Lesions diagnosed", ["outcome"])
PACS_UP = Gauge(
    "mvcnet_pacs_up",
    "Whether a PACS served the last call",
    ["pacs"],
    multiprocess_mode="mostrecent",
)
PACS_CALLS = Counter("mvcnet_pacs_calls", "Calls to a PACS", ["pacs", "outcome"])
PACS_STORES = Counter("mvcnet_pacs_stores", "Diagnoses sent back to a PACS", ["pacs", "outcome"])
_STAGES = Histogram(
    "mvcnet_stage_seconds",
    "Time in each stage of a request",
    ["stage"],
    buckets=(0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100),
)


def timed(stage: str) -> AbstractContextManager[Any]:
    """Measure a block as one stage of a request, for the metrics."""
    return _STAGES.labels(stage).time()


def log(event: str, error: BaseException | None = None, **fields: object) -> None:
    """Log an event with its fields. Of an error, only the type and the place are kept."""
    level = logging.ERROR if error else logging.INFO
    _LOGGER.log(level, event, exc_info=error, extra={"fields": fields})


class JsonFormatter(logging.Formatter):
    """The log's format."""

    def format(self, record: logging.LogRecord) -> str:
        """Write a record as one line of JSON."""
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": record.getMessage().strip(),
            "request_id": request_id.get(),
            **getattr(record, "fields", {}),
        }
        error = record.exc_info[1] if record.exc_info else None
        if error:
            # An exception's message may quote a patient's data; its type and place cannot.
            frames = traceback.extract_tb(error.__traceback__)[-8:]
            line["error"] = type(error).__name__
            line["at"] = [f"{frame.filename}:{frame.lineno}" for frame in frames]
        return json.dumps(line)


# The DICOM libraries log and warn with header values, so only these two loggers are heard.
LOG_CONFIG: dict[str, Any] = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"json": {"()": JsonFormatter}},
    "handlers": {
        "stderr": {"class": "logging.StreamHandler", "formatter": "json"},
        "nowhere": {"class": "logging.NullHandler"},
    },
    "root": {"handlers": ["nowhere"]},
    "loggers": {name: {"handlers": ["stderr"], "level": "INFO"} for name in ("mvcnet", "uvicorn")},
}
