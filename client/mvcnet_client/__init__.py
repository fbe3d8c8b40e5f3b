"""The mvcnet SDK."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mvcnet.errors import (
    AccessError,
    LimitError,
    MvcnetError,
    PacsError,
    RequestError,
    ScanError,
    SetupError,
    UnavailableError,
)

if TYPE_CHECKING:
    from mvcnet.schema import Diagnosis, Lesion
    from mvcnet_client.clients import AsyncClient, Client

__all__ = [
    "AccessError",
    "AsyncClient",
    "Client",
    "Diagnosis",
    "Lesion",
    "LimitError",
    "MvcnetError",
    "PacsError",
    "RequestError",
    "ScanError",
    "SetupError",
    "UnavailableError",
]


def __getattr__(name: str) -> Any:
    """Loaded on first use, since `mvcnet --help` imports this package too."""
    if name not in __all__:
        raise AttributeError(name)
    module = "mvcnet_client.clients" if name.endswith("Client") else "mvcnet.schema"
    return getattr(import_module(module), name)
