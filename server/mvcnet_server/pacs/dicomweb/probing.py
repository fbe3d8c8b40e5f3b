"""Asks each PACS now and then whether it is there, so that the metrics tell before a caller can."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from mvcnet.errors import MvcnetError
from mvcnet_server.pacs.dicomweb.connection import DICOM_JSON, connection_to
from mvcnet_server.pacs.dicomweb.peer import Patience
from mvcnet_server.settings import Pacs

# The nil UUID names no study, so the search is cheap and its answer holds no patient.
_NO_STUDY = {"StudyInstanceUID": "2.25.0"}


@contextmanager
def probing(archives: Mapping[str, Pacs]) -> Iterator[None]:
    """Probe each PACS in a thread of its own, until the block ends."""
    stop = threading.Event()
    for name, pacs in archives.items():
        if pacs.probe_seconds:
            # A PACS that hangs must not hold up the gateway's exit.
            threading.Thread(target=_probe, args=(name, pacs, stop), daemon=True).start()
    try:
        yield
    finally:
        stop.set()


def _probe(name: str, pacs: Pacs, stop: threading.Event) -> None:
    while not stop.is_set():
        with suppress(MvcnetError):  # the connection has counted it
            headers = {"Accept": DICOM_JSON}
            connection_to(name, pacs).call(
                "GET", "/studies", Patience(0), headers, params=_NO_STUDY
            )
        stop.wait(pacs.probe_seconds)
