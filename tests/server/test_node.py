"""The DICOM node, against a real Orthanc that holds lidc-0003."""

import re

import pytest

from mvcnet_server.demo.process import free_port
from tests.support import services
from tests.support.services import wait_until
from tests.support.stored_study import (
    assert_stored,
    delete_reports,
    marks,
    orthanc_with_study,
    stored_plan,
    stored_reports,
)

NODE_PORT = free_port()


@pytest.fixture(scope="module")
def running_orthanc(lidc, tmp_path_factory):
    with orthanc_with_study(
        tmp_path_factory.mktemp("orthanc"),
        lidc,
        DicomModalities={"node": ["MVCNET", "127.0.0.1", NODE_PORT]},
    ) as server:
        yield server


@pytest.fixture
def orthanc(running_orthanc):
    yield running_orthanc
    delete_reports(running_orthanc)


def push(orthanc, *instances):
    return orthanc.api.post(
        "/modalities/node/store", json=[orthanc.ids.get(i, i) for i in instances]
    )


@pytest.mark.parametrize(
    ("retrieve", "sent"),
    [("get", ["3000614", "3000615"]), ("move", ["3000615"]), ("get", ["3000615"])],
)
def test_the_node_answers_an_sr_and_its_seg_with_one_report(
    orthanc, gateway, client, lidc, tmp_path, retrieve, sent
):
    with services.node(
        tmp_path, orthanc, gateway, NODE_PORT, retrieve, settle_seconds=5
    ) as running:
        assert push(orthanc, *sent).is_success
        wait_until(lambda: running.events("job done") == 1)
        assert_stored(
            orthanc,
            client.diagnose(lidc / "ct", annotations=marks(lidc), upload=True, include=["report"]),
        )
        # Neither the same marks again nor its own report make another.
        assert push(orthanc, "3000615", "3000614").is_success
        report = orthanc.api.post(
            "/tools/lookup", content=stored_reports(orthanc)[0].SOPInstanceUID
        ).json()[0]["ID"]
        assert push(orthanc, report).is_success
        assert running.events("mark accepted") == len(sent) + 2
        wait_until(lambda: running.events("job done") == 3 - len(sent))
        assert len(stored_reports(orthanc)) == 3
        wait_until(lambda: not list(tmp_path.rglob("*.dcm")))
    assert (
        b"LIDC-IDRI"
        not in (tmp_path / "node-data/jobs.sqlite").read_bytes()
        + (tmp_path / "node.log").read_bytes()
    )


def test_the_node_ignores_other_marks_and_refuses_strangers_and_unasked_images(
    orthanc, gateway, tmp_path
):
    with services.node(tmp_path, orthanc, gateway, NODE_PORT, triggers=["liver"]) as running:
        assert services.echo("STRANGER", NODE_PORT) != 0
        assert push(orthanc, "1-001.d").is_error
        assert push(orthanc, "3000614").is_success
        wait_until(lambda: running.events("job done"))
    assert stored_reports(orthanc) == []


def test_the_node_answers_for_the_nodule_among_other_structures(orthanc, gateway, lidc, tmp_path):
    with (
        stored_plan(orthanc, lidc) as plan,
        services.node(tmp_path, orthanc, gateway, NODE_PORT) as running,
    ):
        assert push(orthanc, plan[1]).is_success
        wait_until(lambda: running.events("job done"))
        assert running.events("marks passed over") == 1
    assert [report.Modality for report in stored_reports(orthanc)] == ["SR", "OT", "SEG"]


def test_a_pacs_stopped_halfway_and_a_killed_node_lose_no_accepted_work(
    orthanc, gateway, client, cli, lidc, tmp_path
):
    with services.node(
        tmp_path, orthanc, gateway, NODE_PORT, attempts=2, timeout_seconds=5
    ) as running:
        assert push(orthanc, "3000614").is_success
        wait_until(lambda: list(tmp_path.rglob("*.dcm")))
        orthanc.stop()
        try:
            wait_until(lambda: running.events("job failed"))
            running.stop()
        finally:
            orthanc.start()
        assert re.search(
            r"failed +2 .*pacs_unreachable", cli("pacs", "node", running.config, "--list")
        )
        cli("pacs", "node", running.config, "--retry")
        running.start()
        wait_until(lambda: list(tmp_path.rglob("*.dcm")))
        running.stop()
        running.start()
        wait_until(lambda: running.events("job done"))
        assert_stored(
            orthanc,
            client.diagnose(
                lidc / "ct", annotations=marks(lidc)[1], upload=True, include=["report"]
            ),
        )
        assert len(cli("pacs", "node", running.config, "--list").splitlines()) == 1
        wait_until(lambda: not list(tmp_path.rglob("*.dcm")))
