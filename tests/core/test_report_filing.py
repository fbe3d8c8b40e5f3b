"""The series, UIDs, times and instance numbers of results that separate calls made."""

from collections import defaultdict
from datetime import UTC, datetime, timedelta

import pytest

from mvcnet.pipeline import diagnose
from mvcnet.reports.dicom import Filing
from mvcnet.schema import Options
from tests.support import phantoms
from tests.support.checks import NODULES, SOLID
from tests.support.phantoms import LESION
from tests.support.reports import reports_of

BEGUN = datetime(2027, 3, 4, 22, 6, 7, 800_000, UTC)
# General Series, SR Document Series, Frame of Reference and General Equipment (PS3.3).
OF_THE_SERIES = (
    "Modality", "SeriesNumber", "SeriesDate", "SeriesTime", "SeriesDescription", "Laterality",
    "BodyPartExamined", "FrameOfReferenceUID", "Manufacturer", "ManufacturerModelName",
    "DeviceSerialNumber", "SoftwareVersions",
)  # fmt: skip


@pytest.fixture
def images():
    return phantoms.series(phantoms.blob("solid", 12))


@pytest.fixture
def written(client, images):
    def write(filing, lesion=LESION):
        options = Options(include=("report",))
        return diagnose(client.examiner, images, [lesion], options, filing=filing).reports

    return write


def uids(reports):
    return {report.sop_instance_uid for report in reports}


def test_a_scans_results_share_one_series_of_each_kind(lidc, client):
    by_series = defaultdict(list)
    for lesions, upload in ((SOLID, False), (NODULES[3], True), ([NODULES[2], SOLID], True)):
        diagnosis = client.diagnose(lidc / "ct", lesions, include=["report"], upload=upload)
        for dataset in reports_of(diagnosis):
            by_series[dataset.SeriesInstanceUID].append(dataset)
    assert [len(datasets) for datasets in by_series.values()] == [3, 4, 3]
    for datasets in by_series.values():
        assert len({str(list(map(dataset.get, OF_THE_SERIES))) for dataset in datasets}) == 1
        assert len({dataset.InstanceNumber for dataset in datasets}) == len(datasets)
    numbers = [report.InstanceNumber for report in next(iter(by_series.values()))]
    assert numbers == sorted(numbers)


def test_a_report_tells_the_time_at_which_it_was_made(client, images):
    before = datetime.now() - timedelta(milliseconds=100)
    for dataset in reports_of(client.diagnose(images, LESION, include=["report"])):
        made = datetime.strptime(dataset.ContentDate + dataset.ContentTime, "%Y%m%d%H%M%S.%f")
        assert before <= made <= datetime.now()


def test_the_time_is_in_the_zone_that_the_study_states(written, images):
    for image in images:
        image.TimezoneOffsetFromUTC = "+0530"
    dataset = written(Filing(BEGUN))[0].dataset
    assert (dataset.ContentDate, dataset.ContentTime) == ("20270305", "033607.8")
    assert dataset.TimezoneOffsetFromUTC == "+0530"


def test_a_job_that_is_tried_again_gives_the_same_bytes(written):
    assert written(Filing(BEGUN)) == written(Filing(BEGUN))


def test_objects_that_differ_in_anything_share_no_uid(written, images):
    first = uids(written(Filing(BEGUN)))
    assert len(first) == 3 and all(len(uid) <= 64 for uid in first)
    assert first.isdisjoint(uids(written(Filing(BEGUN + timedelta(milliseconds=100)))))
    assert first.isdisjoint(uids(written(Filing(BEGUN), LESION.model_copy(update={"id": "b"}))))
    for image in images:
        image.PatientName = "Corrected^Name"
    assert first.isdisjoint(uids(written(Filing(BEGUN))))


def test_what_an_archive_holds_is_written_again_to_the_byte(written):
    first = written(Filing(BEGUN))
    later = Filing(BEGUN + timedelta(days=3), lambda _: ["1.2.3", *uids(first)])
    assert written(later) == first
    assert uids(first).isdisjoint(uids(written(later, LESION.model_copy(update={"id": "b"}))))


def test_the_gateway_and_the_sdk_write_the_same_but_for_the_time(lidc, client):
    def timeless(upload):
        datasets = reports_of(
            client.diagnose(lidc / "ct", SOLID, include=["report"], upload=upload)
        )
        for dataset in datasets:
            dataset.SOPInstanceUID = dataset.SOPInstanceUID.rpartition(".")[0]
            del dataset.ContentDate, dataset.ContentTime, dataset.InstanceNumber
        return datasets

    assert timeless(False) == timeless(True)
