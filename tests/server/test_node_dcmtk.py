"""The DICOM node against DCMTK's archive, which cannot transcode, and the images it is sent."""

import io
import stat
from functools import partial

import httpx
import pydicom
import pytest
from pydicom import uid

from mvcnet_server.demo.process import free_port
from tests.support import services
from tests.support.node_marks import as_new, saved, screen_capture, segment
from tests.support.rewriting import read_all, recoded
from tests.support.services import wait_until
from tests.support.stored_study import marks

NODE_PORT = free_port()
JPEG_LOSSLESS = ("--prefer-lossless", "--propose-lossless")
send = partial(services.storescu, "DCMTK", NODE_PORT)


@pytest.fixture(scope="module")
def slices(lidc, tmp_path_factory):
    """The 40 slices around a nodule as they are, in JPEG Lossless, and a capture among them."""
    folder, images = tmp_path_factory.mktemp("slices"), read_all(lidc / "ct")[45:85]
    jpeg = [recoded(image, uid.JPEGLosslessSV1) for image in images]
    return {
        "plain": saved(folder / "plain", images),
        "jpeg": saved(folder / "jpeg", jpeg),
        "capture": saved(folder / "capture", [screen_capture(images[0])]),
    }


def assert_reported(archive, client, lidc):
    """The archive holds the numbers and the outline that the whole series gives the SDK."""
    direct = client.diagnose(lidc / "ct", annotations=marks(lidc), include=["report"])
    expected = [pydicom.dcmread(io.BytesIO(file.to_bytes())) for file in direct.reports]
    stored = [pydicom.dcmread(path) for path in archive.store.glob("*.dcm")]

    def contents(dataset):
        digest = dataset.SOPInstanceUID.rpartition(".")[0]  # the time of writing follows it
        numbers = [e.value for e in dataset.iterall() if e.keyword == "NumericValue"]
        return digest, numbers, dataset.get("PixelData")

    assert sorted(map(contents, stored)) == sorted(map(contents, expected))


@pytest.mark.parametrize(
    ("retrieve", "held_as"), [("get", "jpeg"), ("move", "jpeg"), ("move", "plain")]
)
def test_a_series_with_a_capture_is_retrieved_in_the_syntax_that_it_is_held_in(
    slices, gateway, client, lidc, tmp_path, retrieve, held_as
):
    report, seg = marks(lidc)
    files = [*slices["capture"], *slices[held_as], seg]
    with (
        services.dcmqrscp(tmp_path, files, NODE_PORT, *JPEG_LOSSLESS) as archive,
        services.node(tmp_path, archive, gateway, NODE_PORT, retrieve, attempts=1) as running,
    ):
        assert send(report) == 0
        wait_until(lambda: running.events("job done") or running.events("job failed"))
        assert running.events("report stored")[0]["images_fetched"] >= 40
    assert_reported(archive, client, lidc)


def test_sent_images_are_private_bounded_and_kept_through_a_kill_until_their_job_is_done(
    slices, gateway, client, cli, lidc, tmp_path
):
    """The archive does not have the scan, and is down when the marks come."""
    archive, data = services.dcmqrscp(tmp_path, [], NODE_PORT), tmp_path / "node-data"
    room_gb = (sum(path.stat().st_size for path in slices["jpeg"]) + 100_000) / 1e9
    settings = {"attempts": 1, "max_images_gb": room_gb, "keep_images_minutes": 1e-4}
    with services.node(tmp_path, archive, gateway, NODE_PORT, **settings) as running:
        assert send("--propose-lossless", *marks(lidc), *slices["jpeg"]) == 0
        assert send(*slices["capture"]) != 0
        wait_until(lambda: running.events("job failed"))
        wait_until(lambda: len(running.events("instances received")) == 2)
        assert running.events("instances received")[1]["counts"] == {"refused_no_room": 1}
        ready = httpx.get(f"{running.status_url}/readyz")
        assert (ready.status_code, ready.json()) == (
            503,
            {"pacs": "pacs_unreachable", "gateway": "up", "disk": "up"},
        )
        metrics = f"{running.status_url}/metrics"
        assert 'mvcnet_node_peer_up{peer="pacs"} 0.0' in httpx.get(metrics).text
        # The second sending may have had the job tried again.
        wait_until(lambda: 'mvcnet_node_jobs{state="failed"} 1.0' in httpx.get(metrics).text)
        running.stop()
        assert len(list(data.rglob("*.dcm"))) == 40
        modes = [path.stat().st_mode for path in (data, *data.rglob("*"))]
        assert not any(mode & (stat.S_IRWXG | stat.S_IRWXO) for mode in modes)
        with archive:
            running.start()
            assert httpx.get(f"{running.status_url}/healthz").is_success
            assert httpx.get(f"{running.status_url}/readyz").is_success
            cli("pacs", "node", running.config, "--retry")
            wait_until(lambda: running.events("job done"))
        wait_until(lambda: running.events("held images erased"))
    assert_reported(archive, client, lidc)
    assert not list(data.rglob("*.dcm"))


def test_an_archive_that_takes_no_seg_gets_the_rest_and_the_list_says_so(
    slices, gateway, cli, lidc, tmp_path
):
    classes = (
        "VerificationSOPClass", "MOVEStudyRootQueryRetrieveInformationModel", "CTImageStorage",
        "Comprehensive3DSRStorage", "SecondaryCaptureImageStorage",
    )  # fmt: skip
    contexts = [f"PresentationContext{n} = {name}\\Plain" for n, name in enumerate(classes, 1)]
    lines = ["[[TransferSyntaxes]]", "[Plain]", "TransferSyntax1 = LittleEndianExplicit"]
    lines += ["[[PresentationContexts]]", "[Few]", *contexts]
    lines += ["[[Profiles]]", "[Old]", "PresentationContexts = Few", ""]
    (profiles := tmp_path / "profiles.cfg").write_text("\n".join(lines))
    flags = ("--assoc-config-file", profiles, "Old", "Old")  # nor does it offer C-FIND
    with (
        services.dcmqrscp(tmp_path, slices["plain"], NODE_PORT, *flags) as archive,
        services.node(tmp_path, archive, gateway, NODE_PORT, "move") as running,
    ):
        assert send(marks(lidc)[1]) == 0
        wait_until(lambda: running.events("job done"))
        listing = cli("pacs", "node", running.config, "--list")
        running.process.terminate()
        assert running.process.wait(60) == 0
    assert "reported" in listing and "does not take the SOP class of its segmentation" in listing
    stored = [pydicom.dcmread(path).Modality for path in archive.store.glob("*.dcm")]
    assert sorted(stored) == ["OT", "SR"]


def test_a_missing_study_is_not_found_and_a_refused_scan_is_tried_once(
    slices, gateway, cli, lidc, tmp_path
):
    with_gap = slices["plain"][:18] + slices["plain"][21:]
    elsewhere = as_new(segment(lidc, "Elsewhere"), StudyInstanceUID="1.2.3")
    with (
        services.dcmqrscp(tmp_path, with_gap, NODE_PORT) as archive,
        services.node(tmp_path, archive, gateway, NODE_PORT) as running,
    ):
        assert send(marks(lidc)[1], *saved(tmp_path / "sent", [elsewhere])) == 0
        wait_until(lambda: len(running.events("job failed")) == 2)
        first, second = cli("pacs", "node", running.config, "--list").split("\n\n")
    assert "1 attempt\n" in first and "[missing_slices]" in first
    assert "3 attempts\n" in second and "[pacs_not_found]" in second
