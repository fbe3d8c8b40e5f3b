"""Starts a gateway as a child process, on a free loopback port."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from mvcnet.errors import Code, refusal

_START_SECONDS = 120


@dataclass(frozen=True)
class RunningGateway:
    """A gateway in a child process."""

    url: str
    process: subprocess.Popen[bytes]
    log: Path


def free_port() -> int:
    """Find a loopback port on which nothing listens."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def running_gateway(folder: Path, **settings: object) -> Iterator[RunningGateway]:
    """Run a gateway for the length of the block.

    It keeps its data and its log in `folder`, and ignores the caller's MVCNET_* variables.
    """
    settings = {"port": free_port(), "data_dir": folder / "data"} | settings
    environment = {k: v for k, v in os.environ.items() if not k.startswith("MVCNET_")}
    environment |= {f"MVCNET_{name.upper()}": str(value) for name, value in settings.items()}
    folder.mkdir(parents=True, exist_ok=True)
    log = folder / "gateway.log"
    with log.open("wb") as output:
        command = [sys.executable, "-P", "-m", "mvcnet", "serve"]
        process = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + _START_SECONDS
        workers = int(str(settings.get("workers", 1)))
        while not _is_serving(log.read_text(), workers):
            if process.poll() is not None or time.monotonic() > deadline:
                raise refusal(
                    Code.GATEWAY_UNREACHABLE,
                    f"The gateway did not start: {log.read_text()[-1000:]}",
                )
            time.sleep(0.02)
        scheme = "https" if "tls_cert" in settings else "http"
        yield RunningGateway(f"{scheme}://127.0.0.1:{settings['port']}", process, log)
    finally:
        process.terminate()
        process.wait()


def _is_serving(log: str, workers: int) -> bool:
    return "running on" in log and log.count("startup complete") >= workers
