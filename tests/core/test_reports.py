import io
import subprocess

import highdicom as hd
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from mvcnet.schema import Lesion
from tests.support import phantoms
from tests.support.checks import NODULES, SOLID, refused
from tests.support.phantoms import LESION, series
from tests.support.rewriting import multi_frame
from tests.support.services import program

IODS = {"report": "Comprehensive3DSR", "key_image": "SCImage", "segmentation": "Segmentation"}


def reports_of(diagnosis):
    return [pydicom.dcmread(io.BytesIO(file.to_bytes())) for file in diagnosis.reports]


def assert_valid(diagnosis, folder):
    for file in diagnosis.reports:
        (path := folder / file.sop_instance_uid).write_bytes(file.to_bytes())
        checked = subprocess.run([program("dciodvfy"), path], capture_output=True, text=True).stderr
        assert IODS[file.kind] in checked
        assert not [line for line in checked.splitlines() if line.startswith("Error")]
    dumped = subprocess.run(
        [program("dsrdump"), "+Pl", folder / diagnosis.reports[0].sop_instance_uid],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "For research only" in dumped.stdout


def test_a_real_report_holds_the_result_and_is_filed_in_the_study(lidc, client, tmp_path):
    wrong = Lesion(id="heart", center_lps_mm=(20, -30, -200), diameter_mm=10)
    diagnosis = client.diagnose(lidc / "ct", [SOLID, wrong], include=["report"])
    report, *pictures, outlines = reports_of(diagnosis)
    source = pydicom.dcmread(lidc / "ct/1-065.dcm")
    assert len(pictures) == 2
    for dataset in (report, *pictures, outlines):
        assert (dataset.StudyInstanceUID, dataset.PatientID) == (
            source.StudyInstanceUID,
            source.PatientID,
        )
        assert dataset.SeriesInstanceUID != source.SeriesInstanceUID
    assert report.VerificationFlag == "UNVERIFIED"
    answered, abstained = hd.sr.srread(
        io.BytesIO(diagnosis.reports[0].to_bytes())
    ).content.get_planar_roi_measurement_groups()
    values = [measurement.value for measurement in answered.get_measurements()]
    measured = diagnosis.lesions[0].measured
    sizes = [measured.diameter_mm, measured.short_axis_mm, measured.volume_mm3]
    assert values == [31, *sizes, 0.01, 0.99]  # never 0 or 1
    codes = [(m.name.value, m.unit.value) for m in answered.get_measurements()[1:4]]
    assert codes == [("103339001", "mm"), ("103340004", "mm"), ("118565006", "mm3")]
    assert [segment.TrackingUID for segment in outlines.SegmentSequence] == [answered.tracking_uid]
    assert diagnosis.lesions[0].outline is None
    assert diagnosis.lesions[0].probabilities["malignant"] > 0.985
    np.testing.assert_allclose(answered.roi.value, [[367.2, 350.76]], atol=0.01)
    assert len(abstained.get_measurements()) == 1
    assert "No answer" in abstained[0].ContentSequence[-2].TextValue
    assert "not the probability of cancer" in answered[0].ContentSequence[-1].TextValue
    assert_valid(diagnosis, tmp_path)


def test_the_same_marks_give_the_same_uids_locally_and_on_the_gateway(lidc, client):
    def uids(lesion, upload):
        return [
            f.sop_instance_uid
            for f in client.diagnose(lidc / "ct", lesion, include=["report"], upload=upload).reports
        ]

    assert uids(SOLID, False) == uids(SOLID, True)
    assert set(uids(SOLID, False)).isdisjoint(uids(NODULES[3], False))


@pytest.mark.parametrize(
    ("character_set", "name"),
    [
        (None, None),
        ("ISO_IR 100", "Müller^Zoë"),
        (["", "ISO 2022 IR 87"], "Yamada^Tarou=山田^太郎"),
    ],
)
def test_de_identified_scans_and_names_beyond_ascii(client, character_set, name, tmp_path):
    images = series()
    for image in images if name else ():
        image.SpecificCharacterSet, image.PatientName, image.StudyID = (
            character_set,
            name,
            name[-3:],
        )
    diagnosis = client.diagnose(
        images, LESION.model_copy(update={"id": "größte"}), include=["report"], upload=True
    )
    for dataset in reports_of(diagnosis):
        assert (dataset.PatientName, dataset.StudyID) == (name or "", (name or "")[-3:])
    assert_valid(diagnosis, tmp_path)


def test_a_report_marks_the_point_that_was_diagnosed(client):
    for scan in (series(), [multi_frame(series())]):
        report = reports_of(client.diagnose(scan, LESION, include=["report"]))[0]
        (again,) = client.diagnose(scan, annotations=report).lesions
        assert (*again.center_lps_mm, again.diameter_mm) == pytest.approx(
            (*LESION.center_lps_mm, 10), abs=1e-3
        )


def segments_of(diagnosis):
    """Each segment's volume and centroid, as highdicom reads them."""
    seg = hd.seg.segread(io.BytesIO(diagnosis.reports[-1].to_bytes()))
    volume = seg.get_volume(combine_segments=True)
    for number in seg.segment_numbers:
        voxels = np.argwhere(volume.array == number)
        yield len(voxels) * volume.voxel_volume, volume.map_indices_to_reference(voxels).mean(0)


def test_the_real_segmentation_reads_back_to_what_was_measured(lidc, client):
    again = Lesion(center_lps_mm=np.add(SOLID.center_lps_mm, 2).tolist())
    diagnosis = client.diagnose(lidc / "ct", [SOLID, NODULES[3], again], include=["report"])
    for lesion, found in zip(diagnosis.lesions[:2], segments_of(diagnosis), strict=True):
        assert found[0] == pytest.approx(lesion.measured.volume_mm3, abs=1)  # half a voxel
        np.testing.assert_allclose(found[1], lesion.measured.center_lps_mm, atol=0.6)


@pytest.mark.parametrize("form", ["axial", "sagittal", "multi-frame"])
def test_a_balls_segment_lies_on_the_ball(client, form, tmp_path):
    axes = ((0, 1, 0), (0, 0, -1)) if form == "sagittal" else ((1, 0, 0), (0, 1, 0))
    images = series(phantoms.blob("solid", 12), axes=axes, spacing=(0.8, 1.0), size=(64, 48))
    for image in images:
        image.FrameOfReferenceUID = "1.2.3.4"  # dciodvfy refuses one that is the study's UID too
    scan = [multi_frame(images)] if form == "multi-frame" else images
    diagnosis = client.diagnose(scan, LESION, include=["report"])
    ((volume_mm3, center_lps_mm),) = segments_of(diagnosis)
    assert volume_mm3 == pytest.approx(diagnosis.lesions[0].measured.volume_mm3, abs=1)
    np.testing.assert_allclose(center_lps_mm, phantoms.CENTER, atol=0.5)
    assert_valid(diagnosis, tmp_path)


def test_images_with_no_frame_of_reference_still_get_their_report(client):
    images = series(phantoms.blob("solid", 12))
    for image in images:
        del image.FrameOfReferenceUID
    diagnosis = client.diagnose(images, LESION, include=["report"])
    assert [file.kind for file in diagnosis.reports][:2] == ["report", "key_image"]


def test_a_volume_has_no_report(client, tmp_path):
    sitk.WriteImage(phantoms.volume(), tmp_path / "a.mha")
    for upload in (False, True):
        with refused("report_needs_dicom"):
            client.diagnose(tmp_path / "a.mha", LESION, include=["report"], upload=upload)
