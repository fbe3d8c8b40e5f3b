"""The mvcnet SDK: diagnose lesions in this process or through a gateway, and keep a library."""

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
    from mvcnet.scan import ScanArray
    from mvcnet.schema import Diagnosis, Lesion
    from mvcnet_client.async_client import AsyncClient
    from mvcnet_client.client import Client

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
    "ScanArray",
    "ScanError",
    "SetupError",
    "UnavailableError",
]


def __getattr__(name: str) -> Any:
    """Loaded on first use, since `mvcnet --help` imports this package too."""
    if name not in __all__:
        raise AttributeError(name)
    modules = {
        "Client": "mvcnet_client.client",
        "AsyncClient": "mvcnet_client.async_client",
        "ScanArray": "mvcnet.scan",
    }
    return getattr(import_module(modules.get(name, "mvcnet.schema")), name)
