import io

import highdicom as hd
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from mvcnet.geometry import Grid
from mvcnet.reports.dicom.sides import side_of
from mvcnet.scan.files import in_memory
from mvcnet.schema import Lesion
from tests.support import phantoms
from tests.support.checks import NODULES, SOLID, refused
from tests.support.mark_files import item
from tests.support.phantoms import LESION, series
from tests.support.reports import assert_valid, reports_of
from tests.support.rewriting import multi_frame, to_bytes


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
    ratings = [round(value, 1) for value in diagnosis.lesions[0].attributes.values()]
    assert values == [31, *sizes, measured.mean_hu, 0.01, 0.99, *ratings]  # never 0 or 1
    texture = answered.get_measurements(name=hd.sr.CodedConcept("C41144", "NCIt", "Texture"))[0]
    assert texture.value == round(diagnosis.lesions[0].attributes["texture"], 1)
    assert texture.unit.value == "{1:5}"
    assert texture.method.meaning == "Predicted rating: 1 ground-glass, 5 solid"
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


def test_images_with_no_frame_of_reference_get_a_segmentation_that_claims_none(client, tmp_path):
    images = series(phantoms.blob("solid", 12), size=(47, 45))  # frames that end within a byte
    for image in images:
        del image.FrameOfReferenceUID
    diagnosis = client.diagnose(images, LESION, include=["report"])
    assert [file.kind for file in diagnosis.reports] == ["report", "key_image", "segmentation"]
    seg = reports_of(diagnosis)[-1]
    assert "FrameOfReferenceUID" not in seg
    by_uid = {image.SOPInstanceUID: image for image in images}
    values_hu = []
    for groups, marked in zip(seg.PerFrameFunctionalGroupsSequence, seg.pixel_array, strict=True):
        image = by_uid[groups.DerivationImageSequence[0].SourceImageSequence[0][0x81155].value]
        values_hu += list(pydicom.pixels.apply_rescale(image.pixel_array, image)[marked > 0])
    assert np.mean(np.array(values_hu) > -400) > 0.9  # the ball has 30 HU, and the rest -850
    assert len(values_hu) * 2 == pytest.approx(diagnosis.lesions[0].measured.volume_mm3, abs=1)
    assert_valid(diagnosis, tmp_path)


def test_every_object_keeps_what_files_it_under_its_patient_and_study(client, tmp_path):
    kept = {
        "IssuerOfPatientID": "Klinikum Süd",
        "StudyDescription": "Thorax nativ",
        "PatientIdentityRemoved": "YES",
        "DeidentificationMethod": "synthetic",
    }
    images = series(phantoms.blob("solid", 12))
    for image in images:
        image.update(kept | {"SpecificCharacterSet": "ISO_IR 100", "FrameOfReferenceUID": "1.2.3"})
        image.OtherPatientIDsSequence = [item(PatientID="Nr. ä1", TypeOfPatientID="TEXT")]
    lesion = LESION.model_copy(update={"id": "a\\b\tc " + "W" * 150})
    diagnosis = client.diagnose(images, lesion, include=["report"])
    assert len(diagnosis.reports) == 3
    for dataset in reports_of(diagnosis):
        assert {keyword: dataset.get(keyword) for keyword in kept} == kept
        assert dataset.OtherPatientIDsSequence[0].PatientID == "Nr. ä1"
    assert_valid(diagnosis, tmp_path)


def test_an_anonymisers_leavings_give_valid_objects(client, tmp_path):
    """Each image has a series of its own, no method is named, and the weight has a comma."""
    images = series(phantoms.blob("solid", 12))
    for image in images:
        image.SeriesInstanceUID, image.FrameOfReferenceUID = pydicom.uid.generate_uid(), "1.2.3"
        image.PatientIdentityRemoved, image.DeidentificationMethod = "YES", ""
        image.PatientAge, image.PatientWeight = "061Y", "7777.5"
    files = [
        in_memory(f"{number}.dcm", to_bytes(image).replace(b"7777.5", b"70,500", 1))
        for number, image in enumerate(images)
    ]
    diagnosis = client.diagnose(files, LESION, include=["report"])
    seg = reports_of(diagnosis)[-1]
    assert (seg.PatientIdentityRemoved, seg.PatientAge, seg.get("PatientWeight")) == (
        "YES",
        "061Y",
        None,
    )
    series_of = {image.SOPInstanceUID: image.SeriesInstanceUID for image in images}
    assert len(seg.ReferencedSeriesSequence) == seg.NumberOfFrames
    for named in seg.ReferencedSeriesSequence:
        (image,) = named.ReferencedInstanceSequence
        assert series_of[image.ReferencedSOPInstanceUID] == named.SeriesInstanceUID
    assert_valid(diagnosis, tmp_path)


@pytest.mark.parametrize("kind", ["sr", "seg"])
def test_a_report_keeps_the_tracking_uid_of_its_mark(lidc, client, kind):
    measurements, segment = (next(lidc.glob(f"*/{n}*")) for n in ("3000615", "3000614"))
    if kind == "sr":
        (group,) = hd.sr.srread(measurements).content.get_volumetric_roi_measurement_groups()
        expected, marks = group.tracking_uid, [measurements, segment]
    else:
        marks = pydicom.dcmread(segment)
        expected = marks.SegmentSequence[0].TrackingUID = "1.2.3.4.5"
    diagnosis = client.diagnose(lidc / "ct", annotations=marks, include=["report"])
    report = hd.sr.srread(io.BytesIO(diagnosis.reports[0].to_bytes()))
    assert diagnosis.lesions[0].mark_tracking_uid == expected
    assert report.content.get_planar_roi_measurement_groups()[0].tracking_uid == expected
    assert reports_of(diagnosis)[-1].SegmentSequence[0].TrackingUID == expected


def test_the_key_image_names_and_shows_the_lesions_slice(lidc, client):
    diagnosis = client.diagnose(lidc / "ct", SOLID, include=["report"])
    picture = reports_of(diagnosis)[1]
    image = pydicom.dcmread(lidc / "ct/1-064.dcm")
    assert (
        abs(image.ImagePositionPatient[2] - diagnosis.lesions[0].measured.center_lps_mm[2]) < 1.25
    )
    assert f"left side, series {image.SeriesNumber}, image 64." in picture.ImageComments
    windowed = np.interp(
        pydicom.pixels.apply_rescale(image.pixel_array, image), (-1000, 400), (0, 255)
    )
    drawn = np.abs(picture.pixel_array[:512, :512] - windowed)[30:-30, 30:-30] > 2
    rows, columns = np.nonzero(drawn)  # the outline, and the box around it
    assert (columns.mean() + 30, rows.mean() + 30) == pytest.approx((367, 351), abs=4)
    assert drawn[301:341, 317:357].sum() > 60  # an outline of 27 mm, well inside the box


@pytest.mark.parametrize(
    ("column", "first_column", "origin_mm", "side"),
    [(367, 0, 0, "left"), (367, 0, -400, "left"), (150, 0, 400, "right"), (262, 0, 0, None), (300, 280, 0, None)],
)  # fmt: skip
def test_the_side_is_the_patients_whatever_the_origin_and_unsaid_in_doubt(
    lidc, column, first_column, origin_mm, side
):
    """The spine lies at column 250. A field that holds one lung alone does not show the midline."""
    image = pydicom.dcmread(lidc / "ct/1-064.dcm")
    values_hu = pydicom.pixels.apply_rescale(image.pixel_array, image)[:, first_column:]
    positions = np.array([(origin_mm, 0, 0), (origin_mm, 0, 2.5)])
    grid = Grid(positions, np.eye(2, 3) * 0.82, np.zeros(2), *values_hu.shape)
    assert side_of(grid.pixel_to_lps(0, column - first_column, 350), values_hu, grid, 0) == side


def test_a_volume_has_no_report(client, tmp_path):
    sitk.WriteImage(phantoms.volume(), tmp_path / "a.mha")
    for upload in (False, True):
        with refused("report_needs_dicom"):
            client.diagnose(tmp_path / "a.mha", LESION, include=["report"], upload=upload)
