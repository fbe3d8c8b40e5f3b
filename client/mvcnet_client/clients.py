"""The blocking and the async client: two ways of driving the same flows."""

import asyncio
import functools
import ssl
import time
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

import httpx

from mvcnet_client import calls
from mvcnet_client.session import DEFAULT_URL, LOOPBACK_HOSTS, Flow, Session, Step

P = ParamSpec("P")
T = TypeVar("T")
Http = TypeVar("Http", httpx.Client, httpx.AsyncClient)


class _Base(Generic[Http]):
    _http_class: type[Http]

    def __init__(
        self,
        url: str = DEFAULT_URL,
        *,
        api_key: str | None = None,
        timeout_seconds: float = 300,
        retries: int = 3,
        ca_file: str | None = None,
    ) -> None:
        """`api_key` defaults to MVCNET_API_KEY. The timeout bounds each wait for the network."""
        self._session = Session(url, api_key, timeout_seconds, retries)
        url_parts = self._session.url
        # Loading certificates takes longer than a diagnosis, and plain HTTP needs none.
        verify = (
            ssl.create_default_context(cafile=ca_file) if ca_file else url_parts.scheme == "https"
        )
        # A proxy from the environment has no business seeing what stays on this host.
        trust_env = url_parts.host not in LOOPBACK_HOSTS
        self._http: Http = self._http_class(verify=verify, trust_env=trust_env)


class _Steps(Generic[T]):
    """A flow as a loop: set `outcome` after each step, to its result or its exception."""

    result: T

    def __init__(self, flow: Flow[T]) -> None:
        self._flow = flow
        self.outcome: Any = None

    def __iter__(self) -> Iterator[Step]:
        try:
            while True:
                outcome, self.outcome = self.outcome, None
                failed = isinstance(outcome, Exception)
                yield self._flow.throw(outcome) if failed else self._flow.send(outcome)
        except StopIteration as end:
            self.result = end.value


def _blocking(
    call: Callable[Concatenate[Session, P], Flow[T]],
) -> Callable[Concatenate["Client", P], T]:
    @functools.wraps(call)
    def method(client: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        steps = _Steps(call(client._session, *args, **kwargs))
        for step in steps:
            try:
                if isinstance(step, httpx.Request):
                    steps.outcome = client._http.send(step)
                elif callable(step):
                    steps.outcome = step()
                else:
                    time.sleep(step)
            except Exception as error:
                steps.outcome = error
        return steps.result

    return method


def _awaitable(
    call: Callable[Concatenate[Session, P], Flow[T]],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    @functools.wraps(call)
    async def method(client: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        steps = _Steps(call(client._session, *args, **kwargs))
        for step in steps:
            try:
                if isinstance(step, httpx.Request):
                    steps.outcome = await client._http.send(step)
                elif callable(step):
                    steps.outcome = await asyncio.to_thread(step)
                else:
                    await asyncio.sleep(step)
            except Exception as error:
                steps.outcome = error
        return steps.result

    return method


class Client(_Base[httpx.Client]):
    """A connection to a gateway. Threads may share one."""

    _http_class = httpx.Client

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    model = _blocking(calls.model)
    diagnose = _blocking(calls.diagnose)
    diagnose_regions = _blocking(calls.diagnose_regions)
    diagnose_in_pacs = _blocking(calls.diagnose_in_pacs)
    hold_scan = _blocking(calls.hold_scan)
    release_scan = _blocking(calls.release_scan)
    add_lesions = _blocking(calls.add_lesions)
    add_regions = _blocking(calls.add_regions)
    list_lesions = _blocking(calls.list_lesions)
    get_lesion = _blocking(calls.get_lesion)
    get_region = _blocking(calls.get_region)
    relabel_lesion = _blocking(calls.relabel_lesion)
    erase_lesion = _blocking(calls.erase_lesion)


class AsyncClient(_Base[httpx.AsyncClient]):
    """`Client` for asyncio. Scans are read in a thread."""

    _http_class = httpx.AsyncClient

    async def close(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    model = _awaitable(calls.model)
    diagnose = _awaitable(calls.diagnose)
    diagnose_regions = _awaitable(calls.diagnose_regions)
    diagnose_in_pacs = _awaitable(calls.diagnose_in_pacs)
    hold_scan = _awaitable(calls.hold_scan)
    release_scan = _awaitable(calls.release_scan)
    add_lesions = _awaitable(calls.add_lesions)
    add_regions = _awaitable(calls.add_regions)
    list_lesions = _awaitable(calls.list_lesions)
    get_lesion = _awaitable(calls.get_lesion)
    get_region = _awaitable(calls.get_region)
    relabel_lesion = _awaitable(calls.relabel_lesion)
    erase_lesion = _awaitable(calls.erase_lesion)
