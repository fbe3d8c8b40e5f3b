"""Runs native decoders in child processes, where a crash or a balloon fails one request alone."""

import contextlib
import os
import pickle
import queue
import resource
import signal
import socket
import subprocess
import sys
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import Any

from mvcnet.errors import Code, MvcnetError, refusal

_MOST_WORKERS = 8


class _Worker:
    def __init__(self, memory_bytes: int) -> None:
        ours, theirs = socket.socketpair()
        # Threads would count against the address-space limit, and secrets have no use there.
        environment = {k: v for k, v in os.environ.items() if not k.startswith("MVCNET_")}
        environment["OPENBLAS_NUM_THREADS"] = "1"
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno()), str(memory_bytes)],
                pass_fds=[theirs.fileno()],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,  # decoders may print header values
            )
        self.connection = Connection(ours.detach())

    def stop(self) -> None:
        self.connection.close()
        self.process.kill()
        self.process.wait()


class IsolatedRunner:
    """A `NativeRunner`. A worker starts when first needed, and does one job at a time."""

    def __init__(self, memory_bytes: int, timeout_seconds: float) -> None:
        self._memory_bytes, self._timeout_seconds = memory_bytes, timeout_seconds
        count = min(max(os.process_cpu_count() or 1, 2), _MOST_WORKERS)
        self._threads = ThreadPoolExecutor(count)
        self._idle: queue.LifoQueue[_Worker] = queue.LifoQueue()

    def __call__[T](self, function: Callable[..., T], jobs: Sequence[tuple[Any, ...]]) -> list[T]:
        return list(self._threads.map(lambda job: self._run(function, job), jobs))

    def _run(self, function: Callable[..., Any], job: tuple[Any, ...]) -> Any:
        worker = self._take()
        try:
            worker.connection.send((function, job))
            if not worker.connection.poll(self._timeout_seconds):
                raise TimeoutError
            outcome = worker.connection.recv()
        except EOFError, OSError, pickle.UnpicklingError:
            worker.stop()
            raise refusal(
                Code.DAMAGED_FILE,
                "A file made its decoder crash, stall or run out of memory, so it is probably "
                "damaged. Export or copy it again.",
            ) from None
        self._idle.put(worker)
        if isinstance(outcome, MvcnetError):
            raise outcome
        return outcome

    def _take(self) -> _Worker:
        with contextlib.suppress(queue.Empty):
            while True:
                worker = self._idle.get_nowait()
                if worker.process.poll() is None:
                    return worker
                worker.stop()
        return _Worker(self._memory_bytes)

    def close(self) -> None:
        """Finish the running jobs, and stop the workers."""
        self._threads.shutdown()
        while not self._idle.empty():
            self._idle.get().stop()


def _work(connection: Connection) -> None:
    """Any exception but a refusal ends the process, as does the end of the gateway."""
    while True:
        function, job = connection.recv()
        try:
            connection.send(function(*job))
        except MvcnetError as error:
            connection.send(error)


if __name__ == "__main__":
    descriptor, limit = map(int, sys.argv[1:])
    with contextlib.suppress(ValueError):  # a lower limit is in force, or macOS refuses any
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for stop in (signal.SIGINT, signal.SIGTERM):  # the gateway finishes its requests first
        signal.signal(stop, signal.SIG_IGN)
    warnings.simplefilter("ignore")
    _work(Connection(descriptor))
