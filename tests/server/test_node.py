"""The DICOM node, against a real Orthanc that holds lidc-0003."""

import re
import signal
import subprocess
import sys
from collections import Counter
from functools import partial

import httpx
import psutil
import pydicom
import pytest
from pydicom import uid

from mvcnet_server.demo.process import free_port
from tests.support import services
from tests.support.disks import small_disk
from tests.support.node_marks import as_new, lesion_names, results, saved, screen_capture, segment
from tests.support.rewriting import item, read_all, to_bytes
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
INTO_THE_LIVER_MM, BESIDE_THE_SCAN_MM = (-150, -60, -130), (400, 0, 0)
send = partial(services.storescu, "ORTHANC", NODE_PORT)


@pytest.fixture(scope="module")
def running_orthanc(lidc, tmp_path_factory):
    modalities = {"node": ["MVCNET", "127.0.0.1", NODE_PORT]}
    folder = tmp_path_factory.mktemp("orthanc")
    with orthanc_with_study(folder, lidc, DicomModalities=modalities) as server:
        yield server


@pytest.fixture
def orthanc(running_orthanc):
    before = set(running_orthanc.api.get("/instances").json())
    yield running_orthanc
    for instance in set(running_orthanc.api.get("/instances").json()) - before:
        running_orthanc.api.delete(f"/instances/{instance}")


@pytest.fixture
def node(orthanc, gateway, tmp_path):
    return partial(services.node, tmp_path, orthanc, gateway, NODE_PORT)


@pytest.fixture
def direct(client, lidc):
    def diagnose(annotations, scan=lidc / "ct"):
        return client.diagnose(scan, annotations=annotations, include=["report"])

    return diagnose


def push(orthanc, *instances):
    return orthanc.api.post(
        "/modalities/node/store", json=[orthanc.ids.get(i, i) for i in instances]
    )


def listed(cli, running):
    return cli("pacs", "node", running.config, "--list")


def names_in_reports(orthanc):
    return [lesion_names(found) for found in stored_reports(orthanc) if found.Modality == "SR"]


@pytest.mark.parametrize(
    ("retrieve", "sent"),
    [("get", ["3000614", "3000615"]), ("move", ["3000615"]), ("get", ["3000615"])],
)
def test_the_node_answers_an_sr_and_its_seg_with_one_report(
    orthanc, node, client, cli, lidc, tmp_path, retrieve, sent
):
    with node(retrieve) as running:
        assert push(orthanc, *sent).is_success
        wait_until(lambda: running.events("job done"))
        assert_stored(
            orthanc,
            client.diagnose(lidc / "ct", annotations=marks(lidc), upload=True, include=["report"]),
        )
        # At most 82 mm of 2.5 mm slices, one more on each side, and one for its header.
        assert running.events("report stored")[0]["images_fetched"] <= 36
        # Neither the same marks again nor its own report make another.
        report = orthanc.api.post(
            "/tools/lookup", content=stored_reports(orthanc)[0].SOPInstanceUID
        ).json()[0]["ID"]
        assert push(orthanc, "3000615", "3000614", report).is_success
        jobs = [event["job"] for event in running.events("mark accepted")]
        assert len(jobs) == len(sent) + 2 and set(jobs[: len(sent)]) == {1}
        wait_until(lambda: len(running.events("job done")) == jobs[-1])
        assert len(running.events("report stored")) == 1 and len(stored_reports(orthanc)) == 3
        assert "It has had its report." in listed(cli, running).partition("Job 2: done")[2]
        wait_until(lambda: not list(tmp_path.rglob("*.dcm")))
    kept = (tmp_path / "node-data/jobs.sqlite").read_bytes() + running.log.read_bytes()
    assert b"LIDC-IDRI" not in kept
    assert not re.search(r"Nodule|1\.3\.6\.1", running.log.read_text())


def test_a_whole_study_is_taken_and_its_13_marks_share_one_report(orthanc, node, cli, lidc):
    image = pydicom.dcmread(lidc / "ct/1-001.dcm")
    for sop_class in (uid.SecondaryCaptureImageStorage, uid.MRImageStorage):
        other = as_new(screen_capture(image, sop_class), SeriesInstanceUID=uid.generate_uid())
        orthanc.api.post("/instances", content=to_bytes(other)).raise_for_status()
    with node() as running:
        assert push(orthanc, *orthanc.api.get("/studies").json()).is_success
        wait_until(lambda: running.events("job done"))
        # Orthanc opens another association when it meets a class that it has not proposed.
        counts = [Counter(event["counts"]) for event in running.events("instances received")]
        assert sum(counts, Counter()) == {"held": 142, "mark": 26}
        (stored,) = running.events("report stored")
        assert (stored["marks"], stored["images_held"], stored["images_fetched"]) == (13, 140, 0)
        found = [result for result, _ in results(listed(cli, running))]
    assert sorted(found) == ["joined"] * 13 + ["reported"] * 13
    assert [len(set(names)) for names in names_in_reports(orthanc)] == [13]
    assert len({report.SeriesInstanceUID for report in stored_reports(orthanc)}) == 3


def test_a_mark_of_any_name_is_reported_if_it_is_a_lesion_and_the_rest_are_listed(
    orthanc, node, cli, lidc, tmp_path
):
    damaged = segment(lidc, "Damaged")
    del damaged.PixelData
    segs = [
        segment(lidc, "Segment_1"),
        segment(lidc, "Segment_2", shift_mm=INTO_THE_LIVER_MM),
        segment(lidc, "Segment_3", shift_mm=BESIDE_THE_SCAN_MM),
        segment(lidc, "RLL tumour", shift_mm=INTO_THE_LIVER_MM),
        damaged,
    ]
    with stored_plan(orthanc, lidc) as plan, node() as running:
        assert send(*saved(tmp_path / "sent", segs)) == 0
        wait_until(lambda: running.events("job done"))
        assert sorted(*names_in_reports(orthanc)) == ["RLL tumour", "Segment_1"]
        delete_reports(orthanc)
        assert push(orthanc, plan[1]).is_success
        wait_until(lambda: len(running.events("job done")) == 2)
        assert names_in_reports(orthanc) == [["Nodule"]]
        reasons = [rest for result, rest in results(listed(cli, running)) if result != "reported"]
    expected = (
        "Segment_2 +The model sees no lung nodule", "Segment_3 +It lies outside", ".* is damaged",
        "Nodule PTV +Its name is that of a margin", "Nodule 2 +It is empty",
    )  # fmt: skip
    assert len(reasons) == len(expected)
    assert all(any(re.match(pattern, reason) for reason in reasons) for pattern in expected)


def test_ohifs_reports_are_answered(orthanc, node, cli, real_data):
    with node() as running:
        assert send(*(real_data / "formats/cornerstone-sr").iterdir()) == 0
        wait_until(lambda: running.events("job done"))
        others = [rest for result, rest in results(listed(cli, running)) if result != "reported"]
    assert [" ".join(rest.split()) for rest in others] == ["nodule It is an angle."]
    (names,) = names_in_reports(orthanc)
    assert len(names) == 11 and "other" in names  # of two_lengths, which does not say "nodule"


def test_own_triggers_pick_their_marks_whatever_they_are_and_no_others(orthanc, node, cli, lidc):
    with stored_plan(orthanc, lidc) as plan, node(triggers=["ptv"]) as running:
        assert services.echo("STRANGER", NODE_PORT) != 0
        assert services.echo("ORTHANC", NODE_PORT, called="OTHER") != 0
        wait_until(lambda: len(running.events("caller refused")) == 2)
        assert push(orthanc, plan[1], "3000614").is_success
        wait_until(lambda: running.events("job done"))
        assert listed(cli, running).count("It matches none of the triggers.") == 3
    assert names_in_reports(orthanc) == [["Nodule PTV"]]


def test_a_series_that_is_not_there_is_soon_given_up_and_stops_no_other(
    orthanc, node, cli, lidc, tmp_path
):
    segs = [segment(lidc, "Here"), segment(lidc, "Elsewhere", series_uid="1.2.3")]
    with node() as running:
        assert send(*saved(tmp_path / "sent", segs)) == 0
        wait_until(lambda: running.events("job failed"))
        listing = listed(cli, running)
        assert len(running.events("report stored")) == 1
    assert re.match(r"Job 1: failed, received .*, ended .*, 3 attempts", listing)
    assert re.search(r"failed +Elsewhere .*\[pacs_not_found\]", listing)
    assert re.search(r"reported +Here", listing) and names_in_reports(orthanc) == [["Here"]]


def test_a_failed_job_stays_until_it_is_discarded(node, cli, lidc, tmp_path):
    elsewhere = saved(tmp_path / "sent", [segment(lidc, "Elsewhere", series_uid="1.2.3")])
    with node(attempts=1, keep_jobs_days=1e-9) as running:
        assert send(*elsewhere) == 0
        wait_until(lambda: running.events("job failed"))
        running.stop()
        running.start()  # and tidies before its first job
        other_study = as_new(segment(lidc, "Heart"), StudyInstanceUID="1.2.4")
        assert send(*saved(tmp_path / "sent", [other_study])) == 0
        wait_until(lambda: running.events("job done"))
        command = [sys.executable, "-m", "mvcnet", "pacs", "node", running.config]
        second = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert second.returncode == 1 and "Another node is running" in second.stderr
    assert "Job 2 is not" in cli("pacs", "node", running.config, "--discard", 1, 2, status=1)
    assert listed(cli, running).startswith("Job 1: failed")
    assert cli("pacs", "node", running.config, "--discard", 1) == "Discarded 1 job.\n"
    assert b"LIDC-IDRI" not in (tmp_path / "node-data/jobs.sqlite").read_bytes()


def test_an_sr_that_was_given_up_is_settled_when_its_seg_comes(orthanc, node, lidc, tmp_path):
    seg, report = segment(lidc, "Late"), as_new(pydicom.dcmread(next(lidc.glob("sr/3000615*"))))
    old_uid = pydicom.dcmread(next(lidc.glob("seg/3000614*"))).SOPInstanceUID
    for element in report.iterall():
        if element.keyword == "ReferencedSOPInstanceUID" and element.value == old_uid:
            element.value = seg.SOPInstanceUID
    with node(attempts=1, settle_seconds=0.3) as running:
        assert send(*saved(tmp_path / "sent", [report])) == 0
        wait_until(lambda: running.events("job failed"))
        assert send(*saved(tmp_path / "sent", [seg])) == 0
        wait_until(lambda: len(running.events("job done")) == 2)
    assert names_in_reports(orthanc) == [["Late"]]


@pytest.mark.parametrize("retrieve", ["get", "move"])
def test_a_disk_with_no_room_for_an_image_is_not_blamed_on_the_pacs(node, cli, real_data, retrieve):
    with node(retrieve, attempts=1) as running:
        psutil.Process(running.process.pid).rlimit(psutil.RLIMIT_FSIZE, (400_000, 400_000))
        assert send(real_data / "formats/cornerstone-sr/Probe.dcm") == 0
        wait_until(lambda: running.events("job failed"))
    assert re.search(r"write to its data_dir.*\[storage_unavailable\]", listed(cli, running))


def test_a_node_whose_disk_is_full_is_not_ready_until_there_is_room(node, lidc, tmp_path):
    def state():
        ready, metrics = (httpx.get(f"{running.status_url}/{at}") for at in ("readyz", "metrics"))
        (gauge,) = re.findall(r"^mvcnet_node_disk_writable (.*)", metrics.text, re.M)
        return ready.status_code, ready.json()["disk"], gauge

    with small_disk(tmp_path / "disk", 40_000) as disk, node(data_dir=str(disk)) as running:
        assert state() == (200, "up", "1.0")
        with pytest.raises(OSError, match="No space"):
            (disk / "filler").write_bytes(bytes(41_000_000))
        assert send(marks(lidc)[1]) != 0
        assert state() == (503, "storage_unavailable", "0.0")
        (disk / "filler").unlink()
        assert state() == (200, "up", "1.0")
        assert send(marks(lidc)[1]) == 0
        wait_until(lambda: running.events("report stored"))


def test_a_mark_that_names_another_patient_than_its_images_is_passed_over(
    orthanc, node, cli, lidc, tmp_path
):
    own_id = pydicom.dcmread(lidc / "ct/1-001.dcm").PatientID
    patients = {
        "Stranger": {"PatientID": "OTHER"},
        "Padded": {"PatientID": f" {own_id}"},
        "Nameless": {"PatientID": ""},
        "Merged": {"PatientID": "OLD", "OtherPatientIDsSequence": [item(PatientID=own_id)]},
    }
    segs = [as_new(segment(lidc, name), **values) for name, values in patients.items()]
    report, its_seg = map(pydicom.dcmread, marks(lidc))
    its_seg.PatientID = "OTHER"
    with node() as running:
        assert send(*saved(tmp_path / "sent", [*segs, report, its_seg])) == 0
        wait_until(lambda: running.events("job done"))
        passed = [rest for result, rest in results(listed(cli, running)) if result == "passed over"]
        reason = "PatientID of the mark, or of the SEG that it refers to, is not that of the images"
        assert len(passed) == 2 and all(reason in rest for rest in passed)
        assert sorted(*names_in_reports(orthanc)) == ["Merged", "Nameless", "Padded"]
        delete_reports(orthanc)
        segs[0].PatientID = own_id
        assert send(*saved(tmp_path / "sent", segs[:1])) == 0
        wait_until(lambda: len(running.events("job done")) == 2)
    assert names_in_reports(orthanc) == [["Stranger"]]


def test_a_mark_that_is_edited_under_its_old_uid_is_reported_again(orthanc, node, lidc, tmp_path):
    first = segment(lidc, "First")
    same_uid = {"SOPInstanceUID": first.SOPInstanceUID}
    renamed = as_new(segment(lidc, "Renamed"), **same_uid)
    redrawn = as_new(segment(lidc, "Redrawn", "3000622"), **same_uid)
    with node() as running:
        for count, seg in enumerate((first, renamed, redrawn, redrawn), 1):
            assert send(*saved(tmp_path / "sent", [seg])) == 0
            wait_until(lambda count=count: len(running.events("job done")) == count)
    assert sorted(names_in_reports(orthanc)) == [["First"], ["Redrawn"]]


def test_marks_on_a_half_sent_series_are_reported_once_the_rest_has_come(
    orthanc, node, direct, cli, lidc, tmp_path
):
    """Its first part ends at image 65, within one nodule and short of another."""
    series_uid = uid.generate_uid()
    images = [as_new(image, SeriesInstanceUID=series_uid) for image in read_all(lidc / "ct")[44:90]]
    scan = saved(tmp_path / "scan", images)
    segs = [segment(lidc, n, n, series_uid=series_uid) for n in ("3000612", "3000614")]
    sent = saved(tmp_path / "sent", segs)
    with node(attempts=1) as running:
        assert send(*scan[:21], *sent) == 0
        wait_until(lambda: running.events("job failed"))
        assert len(re.findall("failed .* beyond the 21 images", listed(cli, running))) == 2
        assert not stored_reports(orthanc)
        assert send(*scan[21:]) == 0
        wait_until(lambda: running.events("job done"))
    (report,) = (found for found in stored_reports(orthanc) if found.Modality == "SR")
    stated = {float(e.value) for e in report.iterall() if e.keyword == "NumericValue"}
    volumes_mm3 = {lesion.measured.volume_mm3 for lesion in direct(sent, scan).lesions}
    assert len(volumes_mm3) == 2 and volumes_mm3 <= stated


def test_a_point_whose_scan_ended_in_the_lesion_is_reported_again(
    orthanc, node, lidc, real_data, tmp_path
):
    probe = pydicom.dcmread(real_data / "formats/cornerstone-sr/Probe.dcm")
    images, series_uid = read_all(lidc / "ct")[44:90], uid.generate_uid()
    for element in (e for dataset in (probe, *images) for e in dataset.iterall()):
        if element.keyword == "SeriesInstanceUID":
            element.value = series_uid
    scan, sent = saved(tmp_path / "scan", images), saved(tmp_path / "sent", [probe])
    with node() as running:
        for count, files in enumerate((scan[:10], scan[10:21], scan[21:], []), 1):
            assert send(*files, *sent) == 0
            ended = "job failed" if count == 1 else "job done"
            wait_until(lambda c=count, e=ended: len(running.events(e)) == max(1, c - 1))
    texts = [str(report) for report in stored_reports(orthanc) if report.Modality == "SR"]
    assert sorted("Long axis" in text for text in texts) == [False, True]


def test_a_mark_that_comes_while_the_first_is_worked_on_shares_its_report(
    orthanc, node, gateway, lidc
):
    with node() as running:
        gateway.process.send_signal(signal.SIGSTOP)
        try:
            assert push(orthanc, "3000614").is_success
            wait_until(lambda: list(running.config.parent.rglob("*.dcm")))
            assert push(orthanc, "3000615").is_success
            assert push(orthanc, "3000622").is_success
        finally:
            gateway.process.send_signal(signal.SIGCONT)
        wait_until(lambda: running.events("job done"))
    assert [len(names) for names in names_in_reports(orthanc)] == [2]


def test_an_untidy_series_gives_what_the_whole_of_it_gives(
    orthanc, node, direct, cli, lidc, tmp_path
):
    """Its slices differ in their intercepts, it has a gap, and it holds pictures of two classes."""
    series_uid, images = uid.generate_uid(), []
    for image in read_all(lidc / "ct")[34:98]:
        shift = image.InstanceNumber % 3
        image.PixelData = (image.pixel_array + shift).tobytes()
        changes = {"RescaleIntercept": -1024 - shift, "SeriesInstanceUID": series_uid}
        images += [as_new(image, **changes)] if image.InstanceNumber not in (52, 53) else []
    pictures = [screen_capture(images[0]), screen_capture(images[0], uid.MRImageStorage)]
    scan = saved(tmp_path / "scan", images)
    for path in scan + saved(tmp_path / "pictures", pictures[:1]):
        orthanc.api.post("/instances", content=path.read_bytes()).raise_for_status()

    def marked(label, number):
        return saved(tmp_path / "sent", [segment(lidc, label, number, series_uid=series_uid)])

    first, second = marked("First", "3000612"), marked("Second", "3000612")
    with node(attempts=1) as running:
        assert send(*first) == 0
        wait_until(lambda: running.events("job done"))
        assert_stored(orthanc, direct(first, scan))
        assert running.events("report stored")[0]["images_fetched"] <= 37
        delete_reports(orthanc)
        # A C-GET has no context for this class, and Orthanc stops at what it cannot send.
        orthanc.api.post("/instances", content=to_bytes(pictures[1])).raise_for_status()
        assert send(*second, *marked("At gap", "3000622")) == 0
        wait_until(lambda: running.events("job failed"))
        assert_stored(orthanc, direct(second, scan))
        assert re.search(r"failed +At gap .*\[pacs_partial_reply\]", listed(cli, running))


@pytest.mark.parametrize("may_find", [True, False])
def test_the_series_is_fetched_where_the_archive_lists_too_little(
    gateway, direct, cli, lidc, tmp_path, may_find
):
    """It cuts its listings short, or lets the node list nothing."""
    modality = {"AET": "MVCNET", "Host": "127.0.0.1", "Port": NODE_PORT, "AllowFind": may_find}
    settings = {"DicomModalities": {"node": modality}, "LimitFindInstances": 30}
    limits = {"attempts": 1, "timeout_seconds": 3}
    elsewhere = saved(tmp_path / "sent", [segment(lidc, "Elsewhere", series_uid="1.2.3")])
    with (
        services.orthanc(tmp_path, **settings) as orthanc,
        services.node(tmp_path, orthanc, gateway, NODE_PORT, **limits) as running,
    ):
        for path in sorted((lidc / "ct").iterdir())[45:85]:
            orthanc.api.post("/instances", content=path.read_bytes()).raise_for_status()
        assert send(marks(lidc)[1], *elsewhere) == 0
        wait_until(lambda: running.events("job failed"))
        assert re.search(r"failed +Elsewhere .*\[pacs_not_found\]", listed(cli, running))
        assert running.events("report stored")[0]["images_fetched"] == 40
        assert_stored(orthanc, direct(marks(lidc)[1]))


def test_a_pacs_stopped_halfway_and_a_killed_node_lose_no_accepted_work(
    orthanc, node, gateway, direct, cli, lidc, tmp_path
):
    def with_gateway_paused(begin, interrupt):
        gateway.process.send_signal(signal.SIGSTOP)
        try:
            begin()
            wait_until(lambda: list(tmp_path.rglob("*.dcm")))
            interrupt()
        finally:
            gateway.process.send_signal(signal.SIGCONT)

    with node(attempts=2, timeout_seconds=5) as running:
        try:
            with_gateway_paused(lambda: push(orthanc, "3000614").raise_for_status(), orthanc.stop)
            wait_until(lambda: running.events("job failed"))
            running.stop()
        finally:
            orthanc.start()
        assert re.search(r"failed, .* 2 attempts\n.*\n.*pacs_unreachable", listed(cli, running))
        assert cli("pacs", "node", running.config, "--retry") == "Queued 1 job again.\n"
        with_gateway_paused(running.start, running.stop)
        running.start()
        wait_until(lambda: running.events("job done"))
        assert_stored(orthanc, direct(marks(lidc)[1]))
        assert listed(cli, running).startswith("Job 1: done")
        wait_until(lambda: not list(tmp_path.rglob("*.dcm")))
