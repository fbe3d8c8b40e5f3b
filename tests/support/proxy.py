"""A reverse proxy on loopback that serves a gateway below a prefix, and can delay or fail calls."""

import re
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

PREFIX = "/tools/mvcnet"
_PATIENCE_SECONDS = 120


@dataclass
class Gate:
    """Stops the first call whose method and path match. It then passes, or fails, on command."""

    pattern: str
    fails: bool
    arrived: threading.Event = field(default_factory=threading.Event)
    opened: threading.Event = field(default_factory=threading.Event)
    passed: threading.Event = field(default_factory=threading.Event)

    def wait(self):
        assert self.arrived.wait(_PATIENCE_SECONDS), f"No call matched {self.pattern}"

    def open(self):
        self.wait()
        self.opened.set()
        assert self.passed.wait(_PATIENCE_SECONDS)


class Proxy(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, gateway_url):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.target = urlsplit(gateway_url).netloc
        self.url = f"http://127.0.0.1:{self.server_port}{PREFIX}/"
        self.gates, self.calls, self.lock = [], [], threading.Lock()

    def hold(self, pattern, fails=False):
        """Keep back the reply to the next such call. One that `fails` never reaches the gateway."""
        self.gates.append(gate := Gate(pattern, fails))
        return gate

    def fail(self, pattern):
        self.hold(pattern, fails=True).opened.set()

    def gate_for(self, call):
        with self.lock:
            self.calls.append(call)
            for gate in self.gates:
                if re.match(gate.pattern, call):
                    self.gates.remove(gate)
                    return gate
        return None


class _Handler(BaseHTTPRequestHandler):
    def forward(self):
        if not self.path.startswith(f"{PREFIX}/"):
            return self.send_error(404)
        path = self.path.removeprefix(PREFIX)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        gate = self.server.gate_for(f"{self.command} {path}")
        status, headers, content = 502, [], b""
        if not (gate and gate.fails):
            connection = HTTPConnection(self.server.target)
            connection.request(self.command, path, body, dict(self.headers))
            reply = connection.getresponse()
            status, headers, content = reply.status, reply.getheaders(), reply.read()
            connection.close()
        if gate:
            gate.arrived.set()
            gate.opened.wait(_PATIENCE_SECONDS)
        with suppress(ConnectionError):  # the page may have cancelled the call
            self.send_response_only(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(content)
        return gate and gate.passed.set()

    do_GET = do_POST = do_PATCH = do_DELETE = forward

    def log_message(self, *_):
        pass


@contextmanager
def running_proxy(gateway_url):
    with Proxy(gateway_url) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
