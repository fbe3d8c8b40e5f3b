"""`Client.local()`, against a running gateway."""

import asyncio
import os
import subprocess
import sys

from mvcnet_client import AsyncClient, Client
from mvcnet_server.demo.process import running_gateway
from mvcnet_server.demo.synthetic import NODULES
from tests.support.checks import NODULES as REAL
from tests.support.checks import refused


def test_it_answers_as_a_gateway_does_and_leaves_nothing_on_disk(client, chest):
    expected = client.diagnose(chest, NODULES, include=["outline"])
    with Client.local() as local:
        held = local.hold_scan(chest)
        assert held.series == client.hold_scan(chest).series
        for scan, upload in ((chest, False), (chest, True), (held, False)):
            assert local.diagnose(scan, NODULES, upload=upload, include=["outline"]) == expected
        local.release_scan(held)
        with refused("not_found"):
            local.diagnose(held, NODULES)
        with refused("unknown_pacs", "Client(url)"):
            local.diagnose_in_pacs("main", study_uid="1.2", series_uid="1.3", lesions=NODULES)
        assert local.model().fingerprint == expected.model.fingerprint
        assert local.list_lesions() == []
    assert not os.path.exists(os.environ["MVCNET_DATA_DIR"])


def test_its_library_is_searched_at_once_and_is_a_gateways_too(chest, lidc, tmp_path):
    with Client.local(data_dir=tmp_path) as local, Client.local(data_dir=tmp_path) as earlier:
        (stored,) = local.add_lesions(
            lidc / "ct", {"id": "mine", **REAL[3].model_dump(exclude={"id"})}
        )
        for one in (local, earlier):
            (found,) = one.diagnose(chest, NODULES[0], similar_source="site").lesions
            assert [other.lesion_id for other in found.similar] == ["mine"]
        with running_gateway(tmp_path, data_dir=tmp_path) as gateway, Client(gateway.url) as client:
            assert client.list_lesions() == [stored]
            client.erase_lesion(stored.id)
        assert local.diagnose(chest, NODULES[0], similar_source="site").lesions[0].similar == []


def test_it_loads_the_model_that_it_is_given(request, tmp_path):
    stored = request.config.rootpath / "tests/stored/model-repository-1"
    with Client.local(model_repository=stored) as local:
        assert len(local.model().views.names) == 3
    with refused("invalid_model", "mvcnet export"):
        Client.local(model_repository=tmp_path)
    with refused("invalid_settings", "device"):
        Client.local(device="gpu")


def test_async_clients_of_both_kinds_diagnose_a_table(gateway, local, chest):
    rows = [{"scan": chest, "x_mm": -78, "y_mm": 18, "z_mm": 22}]

    async def tables():
        async with AsyncClient.local() as here, AsyncClient(gateway.url) as there:
            return await asyncio.gather(here.diagnose_table(rows), there.diagnose_table(rows))

    assert asyncio.run(tables()) == [local.diagnose_table(rows)] * 2


def test_without_the_gateways_packages_it_names_the_extra():
    script = (
        "import sys; sys.modules['faiss'] = None; from mvcnet_client import Client; Client.local()"
    )
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "SetupError: This needs faiss" in printed and '".[cpu]"' in printed
