"""lidc-0003 in a real Orthanc, and the reports that are stored beside it."""

import io
from contextlib import contextmanager

import pydicom
from pydicom.uid import generate_uid

from tests.support import mark_files, services
from tests.support.checks import SOLID
from tests.support.rewriting import to_bytes


@contextmanager
def orthanc_with_study(folder, lidc, *flags, **settings):
    """An Orthanc that holds the scan and its marks. `ids` has each file by its first 7 letters."""
    with services.orthanc(folder, *flags, **settings) as server:
        server.ids = {}
        for path in (*(lidc / "ct").iterdir(), *lidc.glob("s[er]*/*.dcm")):
            stored = server.api.post("/instances", content=path.read_bytes())
            server.ids[path.name[:7]] = stored.json()["ID"]
        yield server


def delete_reports(orthanc):
    for instance in own_instances(orthanc):
        orthanc.api.delete(f"/instances/{instance}")


def own_instances(orthanc):
    query = {"Level": "Instance", "Query": {"SeriesDescription": "mvcnet*"}}
    return orthanc.api.post("/tools/find", json=query).json()


def stored_reports(orthanc):
    datasets = [
        pydicom.dcmread(io.BytesIO(orthanc.api.get(f"/instances/{i}/file").content))
        for i in own_instances(orthanc)
    ]
    return sorted(datasets, key=lambda dataset: ["SR", "OT", "SEG"].index(dataset.Modality))


def assert_stored(orthanc, direct):
    """The PACS holds exactly what a direct upload gives, in the one study that it has."""
    report, picture, outlines = stored_reports(orthanc)
    expected, expected_picture, expected_outlines = (
        pydicom.dcmread(io.BytesIO(file.to_bytes())) for file in direct.reports
    )
    # A UID ends in the time of writing. What comes before stands for all the rest of the object.
    assert (report.SOPInstanceUID.rpartition(".")[0], picture.PixelData) == (
        expected.SOPInstanceUID.rpartition(".")[0],
        expected_picture.PixelData,
    )
    assert outlines.PixelData == expected_outlines.PixelData
    numbers = [
        [e.value for e in d.iterall() if e.keyword == "NumericValue"] for d in (report, expected)
    ]
    assert numbers[0] == numbers[1] and len(numbers[0]) == 15
    assert len(orthanc.api.get("/studies").json()) == 1


def marks(lidc):
    return [
        next(lidc.glob(f"*/{number}*")) for number in ("3000615", "3000614")
    ]  # an SR, and its SEG


@contextmanager
def stored_plan(orthanc, lidc):
    """A synthetic structure set in the PACS: a nodule, a margin around it, and an empty one."""
    image = pydicom.dcmread(lidc / "ct/1-001.dcm")
    offset = SOLID.center_lps_mm - mark_files.CENTER
    drawn = {"Nodule": mark_files.rod(offset, 14), "Nodule PTV": mark_files.rod(offset, 25)}
    structures = mark_files.rtstruct(drawn | {"Nodule 2": []})
    for element in structures.iterall():
        if element.keyword.endswith("FrameOfReferenceUID"):
            element.value = image.FrameOfReferenceUID
    study = mark_files.item(
        RTReferencedSeriesSequence=[mark_files.item(SeriesInstanceUID=image.SeriesInstanceUID)]
    )
    structures.ReferencedFrameOfReferenceSequence = [
        mark_files.item(
            FrameOfReferenceUID=image.FrameOfReferenceUID, RTReferencedStudySequence=[study]
        )
    ]
    structures.PatientID, structures.StudyInstanceUID = image.PatientID, image.StudyInstanceUID
    structures.SeriesInstanceUID = generate_uid()
    structures.file_meta = image.file_meta
    stored = orthanc.api.post("/instances", content=to_bytes(structures)).json()["ID"]
    yield structures.SOPInstanceUID, stored
    orthanc.api.delete(f"/instances/{stored}")
