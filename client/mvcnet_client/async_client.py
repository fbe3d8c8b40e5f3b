"""The SDK for asyncio: each of `Client`'s calls in a thread, with its requests on the loop."""

import asyncio
import contextvars
import functools
import os
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import AsyncExitStack, nullcontext
from typing import Any, Concatenate, Self

import httpx

from mvcnet.model import Device
from mvcnet_client.client import Client
from mvcnet_client.remote_gateway import RETRIES, TIMEOUT_SECONDS, Connection, RemoteGateway
from mvcnet_client.session import DEFAULT_URL

_CALLS_AT_ONCE = 32  # as many as a gateway admits by default
# In a call's thread: the caller's loop, and a future that is done once the caller stops waiting.
_caller: contextvars.ContextVar[tuple[asyncio.AbstractEventLoop, Future[None]]]
_caller = contextvars.ContextVar("caller")


def _awaitable[**P, T](
    call: Callable[Concatenate[Client, P], T],
) -> Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]]:
    @functools.wraps(call)
    async def method(self: AsyncClient, /, *args: P.args, **kwargs: P.kwargs) -> T:
        loop, context = asyncio.get_running_loop(), contextvars.copy_context()
        has_left: Future[None] = Future()
        context.run(_caller.set, (loop, has_left))
        work = functools.partial(call, self._blocking, *args, **kwargs)
        try:
            return await loop.run_in_executor(self._threads, context.run, work)
        finally:
            has_left.set_result(None)

    method.__doc__ = (call.__doc__ or "").replace("client.", "await client.")
    return method


class AsyncClient:
    """`Client` for asyncio. A call that is cancelled drops its request, and sends no other.

    >>> async with AsyncClient("http://localhost:8080") as client:
    ...     await client.model()
    """

    def __init__(
        self,
        url: str = DEFAULT_URL,
        *,
        api_key: str | None = None,
        timeout_seconds: float = TIMEOUT_SECONDS,
        retries: int = RETRIES,
        ca_file: str | None = None,
    ) -> None:
        connection = Connection(url, api_key, timeout_seconds, retries, ca_file)
        gateway = RemoteGateway(connection, self._send)
        self._http = httpx.AsyncClient(**gateway.http_options)
        blocking = Client.__new__(Client)
        blocking._open(nullcontext(gateway))  # without connections of its own
        self._wrap(blocking)
        self._cleanup.push_async_callback(self._http.aclose)

    @classmethod
    def local(
        cls,
        *,
        model_repository: str | os.PathLike[str] | None = None,
        data_dir: str | os.PathLike[str] | None = None,
        device: Device | None = None,
    ) -> Self:
        """Load the model into this process, as `Client.local` does.

        A call that is cancelled is no longer waited for, but runs to its end in its thread.

        >>> async with AsyncClient.local() as client:
        ...     await client.model()
        """
        client = cls.__new__(cls)
        client._wrap(
            Client.local(model_repository=model_repository, data_dir=data_dir, device=device)
        )
        return client

    def _wrap(self, blocking: Client) -> None:
        self._blocking, self._threads = blocking, ThreadPoolExecutor(_CALLS_AT_ONCE)
        self._cleanup = AsyncExitStack()
        self._cleanup.enter_context(blocking)
        self._cleanup.callback(self._threads.shutdown, wait=False)

    def _send(self, request: httpx.Request) -> httpx.Response:
        loop, has_left = _caller.get()
        if has_left.done():
            raise CancelledError
        response = asyncio.run_coroutine_threadsafe(self._http.send(request), loop)
        has_left.add_done_callback(lambda _: response.cancel())
        return response.result()

    async def close(self) -> None:
        """Close the connections. Leaving an `async with` block does this too.

        >>> await client.close()
        """
        await self._cleanup.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    model = _awaitable(Client.model)
    diagnose = _awaitable(Client.diagnose)
    diagnose_table = _awaitable(Client.diagnose_table)
    diagnose_regions = _awaitable(Client.diagnose_regions)
    diagnose_in_pacs = _awaitable(Client.diagnose_in_pacs)
    hold_scan = _awaitable(Client.hold_scan)
    release_scan = _awaitable(Client.release_scan)
    add_lesions = _awaitable(Client.add_lesions)
    add_regions = _awaitable(Client.add_regions)
    list_lesions = _awaitable(Client.list_lesions)
    get_lesion = _awaitable(Client.get_lesion)
    get_region = _awaitable(Client.get_region)
    relabel_lesion = _awaitable(Client.relabel_lesion)
    erase_lesion = _awaitable(Client.erase_lesion)
