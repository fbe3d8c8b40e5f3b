import asyncio
import subprocess
import sys

import httpx
import pytest

import mvcnet_client
from mvcnet_client import AsyncClient, Client, Lesion, RequestError, ScanError
from mvcnet_server.demo.process import free_port, running_gateway
from mvcnet_server.demo.synthetic import NODULES
from tests.support.checks import SOLID, refused
from tests.support.phantoms import LESION, series


def test_everything_public_can_be_imported():
    assert all(getattr(mvcnet_client, name).__name__ == name for name in mvcnet_client.__all__)


def test_both_clients_offer_the_same_calls_and_results(gateway, client, chest):
    async def diagnose():
        async with AsyncClient(gateway.url) as other:
            with pytest.raises(ScanError):
                await other.diagnose(series(depths=[0]), LESION)
            return await asyncio.gather(
                *(other.diagnose(chest, NODULES, upload=up) for up in (False, True))
            )

    assert asyncio.run(diagnose()) == [client.diagnose(chest, NODULES)] * 2
    assert {n for n in dir(Client) if n[0] != "_"} == {n for n in dir(AsyncClient) if n[0] != "_"}


def test_only_the_region_leaves_the_caller(client, lidc, monkeypatch):
    bodies, send = [], httpx.Client.send
    monkeypatch.setattr(
        httpx.Client, "send", lambda self, r: bodies.append(b"".join(r.stream)) or send(self, r)
    )
    diagnosis = client.diagnose(
        lidc / "ct", SOLID.model_copy(update={"id": "Jane's"}), include=["report"]
    )
    sent = b"".join(bodies)
    assert 0 < len(sent) < 0.01 * sum(path.stat().st_size for path in (lidc / "ct").iterdir())
    for private in ("LIDC", "1.3.6.1", "20000101", "1-065", "Jane"):
        assert private.encode() not in sent
    assert diagnosis.lesions[0].id == "Jane's"


def test_a_wrong_lesion_raises_from_the_same_tree():
    with pytest.raises(RequestError, match="diameter_mm"):
        Lesion(center_lps_mm=(1, 2, 3), diameter_mm=float("nan"))


def test_no_gateway_and_no_scan(client, tmp_path):
    with (
        Client(f"127.0.0.1:{free_port()}", retries=1) as lonely,
        refused("gateway_unreachable", "mvcnet serve"),
    ):
        lonely.model()
    with refused("no_scan", "does not exist"):
        client.diagnose(tmp_path / "missing", LESION)


def test_a_client_outlives_a_restart_with_another_model(tmp_path, four_class_model, chest):
    port = free_port()
    with Client(f"127.0.0.1:{port}") as client:
        with running_gateway(tmp_path, port=port, model_repository=four_class_model):
            assert len(client.diagnose(chest, NODULES).lesions[0].views) == 3
        with running_gateway(tmp_path, port=port):
            assert len(client.diagnose(chest, NODULES).lesions[0].views) == 9


def test_help_imports_nothing_heavy_and_a_missing_extra_is_named(chest):
    def run(*arguments, without):
        script = f"""
import sys
class Uninstalled:
    def find_spec(name, *_):
        if name in {without}:
            raise ModuleNotFoundError(name, name=name)
sys.meta_path.insert(0, Uninstalled)
from mvcnet.cli import main
sys.exit(main())"""
        return subprocess.run(
            [sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True
        )

    assert "diagnose" in run("--help", without=["numpy", "pydantic", "httpx"]).stdout
    assert '".[cpu,train]"' in run("train", "a.csv", without=["torch"]).stderr
    lesion = ["--center-lps-mm", "-78,18,22", "--diameter-mm", 22]
    assert '".[cpu]"' in run("diagnose", chest, *lesion, without=["faiss"]).stderr
    assert "malignant" in run("diagnose", chest, *lesion, without=["torch", "fastapi"]).stdout


def test_a_cancelled_call_drops_its_request_and_is_not_retried():
    async def cancel_one():
        connections = asyncio.Queue()
        silent = await asyncio.start_server(
            lambda *pair: connections.put_nowait(pair), "127.0.0.1", 0
        )
        async with silent, AsyncClient(f"127.0.0.1:{silent.sockets[0].getsockname()[1]}") as client:
            call = asyncio.create_task(client.model())
            reader, writer = await connections.get()
            await reader.readuntil(b"\r\n\r\n")
            call.cancel()
            assert await reader.read() == b""
            writer.close()
            await asyncio.to_thread(client._threads.shutdown)
            assert call.cancelled() and connections.empty()

    asyncio.run(asyncio.wait_for(cancel_one(), 60))
