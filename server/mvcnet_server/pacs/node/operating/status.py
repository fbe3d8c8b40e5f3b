"""The node's probes and metrics, over HTTP."""

import json
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import prometheus_client

from mvcnet.errors import Code, MvcnetError
from mvcnet_client.client import Client
from mvcnet_server.pacs.node.config import NodeConfig
from mvcnet_server.pacs.node.dimse import Archive
from mvcnet_server.pacs.node.dimse.connections import explaining_address
from mvcnet_server.pacs.node.operating import metrics
from mvcnet_server.pacs.node.queue import STATES, HeldImages, Jobs

_PROBE_SECONDS = 3
_PORT_OFFSET = 1000
_LEAST_ROOM_BYTES = 1 << 20  # about what one mark or two images take


@contextmanager
def serving_status(config: NodeConfig, jobs: Jobs, held: HeldImages) -> Iterator[None]:
    """Answer /healthz, /readyz and /metrics for the length of the block."""
    address = config.status_host, config.status_port or config.port + _PORT_OFFSET
    with Client(config.gateway, timeout_seconds=_PROBE_SECONDS, retries=0) as client:
        probes = {"pacs": Archive(config, _PROBE_SECONDS).echo, "gateway": client.model}
        handler = partial(_Handler, _Status(probes, config.data_dir, jobs, held))
        with explaining_address(*address, "status_port"):
            server = ThreadingHTTPServer(address, handler)
        with server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            try:
                yield
            finally:
                server.shutdown()


class _Status:
    def __init__(
        self, probes: dict[str, Callable[[], Any]], data_dir: Path, jobs: Jobs, held: HeldImages
    ) -> None:
        self._probes, self._data_dir, self._jobs, self._held = probes, data_dir, jobs, held
        self._lock = threading.Lock()  # however many ask, the PACS gets one C-ECHO at a time

    def peers(self) -> dict[str, str]:
        """Ask the PACS and the gateway now, and give "up" or the error's code for each."""
        found = {}
        for peer, probe in self._probes.items():
            try:
                with self._lock:
                    probe()
                found[peer] = "up"
            except MvcnetError as error:
                found[peer] = error.code
        return found

    def has_room(self) -> bool:
        """Try to write, since free space tells nothing of a quota or a disk that is read-only."""
        try:
            with self._lock, tempfile.TemporaryFile(dir=self._data_dir) as file:
                file.write(bytes(_LEAST_ROOM_BYTES))
        except OSError:
            return False
        return True

    def metrics(self) -> bytes:
        metrics.HAS_ROOM.set(self.has_room())
        for peer, state in self.peers().items():
            metrics.IS_UP.labels(peer).set(state == "up")
        jobs, now = self._jobs.in_state(*STATES), time.time()
        for state in STATES:
            metrics.JOBS.labels(state).set(sum(job.state == state for job in jobs))
        ages = [now - job.received for job in jobs if job.state == "waiting"]
        metrics.OLDEST_WAITING.set(max(ages, default=0))
        metrics.HELD_BYTES.set(self._held.size_bytes)
        return prometheus_client.generate_latest(metrics.REGISTRY)


class _Handler(BaseHTTPRequestHandler):
    timeout = 10

    def __init__(self, status: _Status, *arguments: Any) -> None:
        self._status = status
        super().__init__(*arguments)

    def do_GET(self) -> None:
        if self.path == "/metrics":
            self._reply(200, self._status.metrics(), prometheus_client.CONTENT_TYPE_LATEST)
        elif self.path == "/healthz":
            self._reply(200, b'{"status": "alive"}')
        elif self.path == "/readyz":
            disk = "up" if self._status.has_room() else Code.STORAGE_UNAVAILABLE
            found = self._status.peers() | {"disk": disk}
            self._reply(200 if set(found.values()) == {"up"} else 503, json.dumps(found).encode())
        else:
            self.send_error(404)

    def _reply(self, status: int, body: bytes, media_type: str = "application/json") -> None:
        self.send_response(status)
        self.send_header("Content-Type", media_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        """Probes would fill the log."""
