"""Where a command gets its diagnoses: a gateway over HTTP, or the gateway's code in process."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from importlib.metadata import entry_points
from typing import Protocol

from mvcnet.geometry import Region
from mvcnet.model import Manifest
from mvcnet.schema import Diagnosis, Options


class Gateway(Protocol):
    def model(self) -> Manifest: ...

    def diagnose_regions(self, regions: Sequence[Region], options: Options) -> Diagnosis: ...


def open_gateway(url: str | None) -> AbstractContextManager[Gateway]:
    if url is not None:
        from mvcnet_client.clients import Client

        return Client(url)
    (entry,) = entry_points(group="mvcnet.gateway")
    local: AbstractContextManager[Gateway] = entry.load()()
    return local
