"""What earlier releases stored still opens whole. The samples are synthetic."""

import shutil
from pathlib import Path

import pytest

from mvcnet.schema import Options
from mvcnet_client import Client
from mvcnet_server.demo.process import running_gateway
from mvcnet_server.pacs.jobs import Jobs
from mvcnet_training.networks.checkpoint import load_checkpoint
from mvcnet_training.networks.predict import predict
from tests.support.services import wait_until

STORED = Path(__file__).with_name("stored")


def test_version_1_of_the_library_its_regions_the_repository_and_its_checkpoint(tmp_path):
    (tmp_path / "data").mkdir()
    shutil.copy(STORED / "library-1.sqlite", tmp_path / "data/library.sqlite")
    repository = STORED / "model-repository-1"
    with (
        running_gateway(tmp_path, model_repository=repository) as gateway,
        Client(gateway.url) as client,
    ):
        (lesion,) = client.list_lesions()
        assert (lesion.label, lesion.patient_key, lesion.metadata) == (
            "shell",
            "phantom",
            {"synthetic": True},
        )
        region = client.get_region(lesion.id)
        (result,) = client.diagnose_regions([region], Options()).lesions
    assert (
        result.probabilities["shell"] == pytest.approx(0.8864, abs=1e-3)
        and len(result.similar) == 5
    )
    assert predict(load_checkpoint(repository).network, [region]).probabilities[
        0, 2
    ] == pytest.approx(0.8864, abs=1e-3)
    with running_gateway(tmp_path) as gateway, Client(gateway.url) as client:
        wait_until(lambda: client.get_lesion(lesion.id).status == "searchable")


def test_version_1_of_the_nodes_queue(tmp_path):
    shutil.copy(STORED / "jobs-1.sqlite", tmp_path / "jobs.sqlite")
    assert Jobs(tmp_path).unfinished() == [("1.2.3", "waiting", 0, None)]
