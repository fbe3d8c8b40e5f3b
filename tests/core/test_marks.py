import json

import highdicom as hd
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid
from pydicom.sr.coding import Code

from mvcnet.marks import read_marks
from mvcnet.scan import open_scan
from mvcnet.scan.files import in_memory
from tests.support.checks import NODULES, refused
from tests.support.mark_files import marked
from tests.support.phantoms import CENTER, save, series, volume
from tests.support.rewriting import item

IMAGES = series(spacing=(0.5, 0.8))
MIDDLE = IMAGES[12]  # CENTER is at its column 23.7, row 23.7


def lesions_of(source, scan=IMAGES, diameter_mm=None):
    with open_scan(scan) as opened:
        return read_marks(source, diameter_mm).on(opened).lesions


def assert_marks(source, diameter_mm, center=CENTER, **options):
    (lesion,) = lesions_of(source, **options)
    np.testing.assert_allclose(lesion.center_lps_mm, center, atol=0.01)
    assert lesion.diameter_mm == pytest.approx(diameter_mm, abs=0.02)


def code(value, scheme="DCM"):
    return [item(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=value)]


def dicom(modality, **values):
    return item(
        SOPClassUID=uid.ComprehensiveSRStorage,
        SOPInstanceUID=uid.generate_uid(),
        Modality=modality,
        **values,
    )


def report(*content):
    group = item(
        ValueType="CONTAINER", ConceptNameCodeSequence=code("125007"), ContentSequence=list(content)
    )
    return dicom("SR", ContentSequence=[item(ValueType="CONTAINER", ContentSequence=[group])])


def on_image(kind, *points, image=MIDDLE):
    reference = item(
        ReferencedSOPClassUID=image.SOPClassUID, ReferencedSOPInstanceUID=image.SOPInstanceUID
    )
    source = item(ValueType="IMAGE", ReferencedSOPSequence=[reference])
    return item(
        ValueType="SCOORD", GraphicType=kind, GraphicData=list(points), ContentSequence=[source]
    )


def length(concept, value, unit, shape):
    measured = item(NumericValue=value, MeasurementUnitsCodeSequence=code(unit, "UCUM"))
    return item(
        ValueType="NUM",
        ConceptNameCodeSequence=code(concept),
        MeasuredValueSequence=[measured],
        ContentSequence=[shape],
    )


def test_the_thirteen_real_seg_and_sr_files(lidc, client):
    pairs = list(
        zip(sorted((lidc / "seg").iterdir()), sorted((lidc / "sr").iterdir()), strict=True)
    )
    assert len(pairs) == 13
    for seg, sr in pairs:
        (stated,) = [
            float(node.MeasuredValueSequence[0].NumericValue)
            for node in pydicom.dcmread(sr).ContentSequence[-1].ContentSequence[0].ContentSequence
            if node.ConceptNameCodeSequence[0].CodeMeaning == "Diameter"
        ]
        nodule = NODULES[int(seg.name.split("Nodule_")[1][0])]
        for marks in ([seg], [sr, seg]):
            (found,) = client.diagnose(lidc / "ct", annotations=marks).lesions
            assert np.linalg.norm(np.subtract(found.center_lps_mm, nodule.center_lps_mm)) < 2.5, (
                seg.name
            )
            assert found.diameter_mm == pytest.approx(stated, rel=0.1), seg.name
    assert client.diagnose(lidc / "ct", annotations=marks, upload=True).lesions == [found]


def test_real_marks_on_another_scan_or_without_their_seg(lidc, client):
    seg, sr = (min((lidc / kind).iterdir()) for kind in ("seg", "sr"))
    for upload in (False, True):
        for scan in (IMAGES, lidc / "cubes/LIDC-IDRI-0003-1.mha"):
            with refused("mark_on_other_scan"):
                client.diagnose(scan, annotations=seg, upload=upload)
        with refused("invalid_mark", "SEG"):
            client.diagnose(lidc / "ct", annotations=sr, upload=upload)


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_a_segment_gives_its_centroid_and_its_diameter_between_pixel_corners(kind):
    sources = series(spacing=(0.5, 0.8))
    for source in sources:
        source.update(
            dict.fromkeys(
                (
                    "PatientID",
                    "PatientName",
                    "PatientBirthDate",
                    "PatientSex",
                    "StudyID",
                    "StudyDate",
                    "StudyTime",
                    "AccessionNumber",
                ),
                "",
            )
        )
    mask = np.zeros((25, 48, 48), np.uint8)
    mask[11:14, 20:25, 20:26] = 1
    nodule = Code("27925004", "SCT", "Nodule")
    segment = hd.seg.SegmentDescription(1, "Nodule", nodule, nodule, "MANUAL")
    seg = hd.seg.Segmentation(
        sources, mask, kind, [segment], hd.UID(), 2, hd.UID(), 1, "test", "test", "1", "1"
    )
    assert_marks(
        seg, np.hypot(3, 4), CENTER + ((22.5 - 23.7) * 0.5, (22 - 23.7) * 0.8, 0), scan=sources
    )


def test_an_rtstruct_is_weighed_by_area_not_by_its_points():
    def square(half, height, shift):
        corners = np.array([(-1, -1), (0, -1), (0.5, -1), (1, -1), (1, 1), (-1, 1)]) * half + (
            shift,
            0,
        )
        return item(
            ContourData=np.round([CENTER + (*corner, height) for corner in corners], 3)
            .ravel()
            .tolist()
        )

    structures = dicom(
        "RTSTRUCT",
        StructureSetROISequence=[
            item(
                ROINumber=4, ROIName="GTV", ReferencedFrameOfReferenceUID=MIDDLE.FrameOfReferenceUID
            )
        ],
        ROIContourSequence=[
            item(ReferencedROINumber=4, ContourSequence=[square(4, 0, 0), square(2, 2, 1)])
        ],
    )
    assert_marks(structures, 8 * 2**0.5, CENTER + (0.2, 0, 0.4))
    with refused("mark_on_other_scan", "GTV"):
        lesions_of(structures, series())


def test_sr_lengths_as_ohif_saves_them():
    long, short = on_image("POLYLINE", 14.2, 24.2, 34.2, 24.2), on_image("POLYLINE", 20, 20, 20, 25)
    assert_marks(report(length("G-D7FE", 10, "mm", long)), 10)
    assert_marks(report(length("G-A186", 4, "mm", short), length("G-A185", 1.01, "cm", long)), 10.1)


def test_sr_points_and_circles():
    assert_marks(report(on_image("CIRCLE", 24.2, 24.2, 24.2, 29.2)), 8)
    point = report(on_image("POINT", 24.2, 24.2))
    assert lesions_of(point, diameter_mm=7)[0].diameter_mm == 7
    assert lesions_of(point)[0].diameter_mm is None
    with refused("mark_on_other_scan"):
        lesions_of(point, series(), 7)
    spot = item(
        ValueType="SCOORD3D",
        GraphicType="POINT",
        GraphicData=CENTER.tolist(),
        ReferencedFrameOfReferenceUID=MIDDLE.FrameOfReferenceUID,
    )
    assert_marks(report(length("81827009", 6, "mm", spot)), 6)


def test_reports_that_others_wrote(real_data):
    marks = read_marks(real_data / "formats/sr/sr_document_with_multiple_groups.dcm").marks
    found = [(mark.name, mark.shapes[0].kind, mark.diameter_mm) for mark in marks]
    assert found == [
        ("LungNodule0001", "circle", 10),
        ("Aorta0001", "outline", 20),
        ("Vertebra0001", "point", None),
    ]


def markups(system, kind, points, **more):
    signs = (-1, -1, 1) if system == "RAS" else 1
    placed = [{"label": "N", "position": ((CENTER + point) * signs).tolist()} for point in points]
    markup = {"type": kind, "coordinateSystem": system, "controlPoints": placed, **more}
    return in_memory("N.mrk.json", json.dumps({"markups": [markup]}).encode())


@pytest.mark.parametrize("system", ["LPS", "RAS"])
def test_slicer_markups_in_either_frame(system):
    center = CENTER * ((-1, -1, 1) if system == "RAS" else 1)
    assert_marks(markups(system, "Line", [(-3, -4, 0), (3, 4, 0)]), 10)
    assert_marks(markups(system, "ROI", [], center=center.tolist(), size=[5, 9, 7]), 9)
    assert_marks(markups(system, "ClosedCurve", [(-5, 0, 0), (0, 2, 0), (5, 0, 0), (0, -2, 0)]), 10)
    fcsv = (
        f"# Markups fiducial file version = 5.6\r\n# CoordinateSystem = {system}\r\n"
        f"# columns = id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID\r\n"
        f'1,{",".join(map(str, center))},0,0,0,1,1,1,0,"N, left",,,2,0\r\n'
    )
    for file in (markups(system, "Fiducial", [(0, 0, 0)]), in_memory("N.fcsv", fcsv.encode())):
        np.testing.assert_allclose(lesions_of(file, diameter_mm=5)[0].center_lps_mm, CENTER)


def test_slicer_files_that_others_wrote(real_data):
    first, _ = read_marks(real_data / "formats/slicer-markups/L1.fcsv").marks
    assert (first.name, first.shapes[0].points.tolist()) == ("L1-P1", [[-43.3769, -23.1343, 0]])
    with refused("invalid_mark", "Curve"):
        read_marks(real_data / "formats/slicer-markups/OC_1.mrk.json")


def test_a_table_as_an_annotation():
    (lesion,) = lesions_of(
        in_memory("a.csv", b"x_ras_mm;y_ras_mm;z_ras_mm\n1,5;2;3\n"), diameter_mm=9
    )
    assert (lesion.center_ras_mm, lesion.diameter_mm) == ((1.5, 2, 3), 9)
    with refused("mark_on_other_scan"):
        lesions_of(
            in_memory("a.csv", b"seriesuid,coordX,coordY,coordZ,diameter_mm\n1.2.3,1,2,3,4\n")
        )


@pytest.mark.parametrize(
    "file",
    [
        markups(None, "Fiducial", [(0, 0, 0)]),
        markups("LPS", "ClosedCurve", [(0, 0, 0), (1, 1, 0), (np.nan, 0, 0)]),
        in_memory("a.json", b'{"markups": 3'),
        dicom("SEG"),
        MIDDLE,
        report(),
    ],
)
def test_a_file_that_marks_nothing_usable(file):
    with refused("invalid_mark"):
        lesions_of(file, diameter_mm=5)


def test_the_reports_of_cornerstones_own_writer(real_data, lidc):
    reports = sorted((real_data / "formats/cornerstone-sr").iterdir())
    assert len(reports) == 11
    with open_scan(lidc / "ct") as scan:
        found = read_marks(reports).on(scan)
    assert [(passed.name, passed.reason) for passed in found.passed_over] == [
        ("nodule", "It is an angle.")
    ]
    assert [lesion.id for lesion in found.lesions] == [
        *(f"nodule-{number}" for number in range(1, 11)),
        "other",
    ]
    for path, lesion in zip([*reports[1:], reports[-1]], found.lesions, strict=True):
        assert lesion.center_lps_mm == pytest.approx((72.01, 77.32, -191.5), abs=0.01), path.name
        assert lesion.diameter_mm == (None if path.stem in ("ArrowAnnotate", "Probe") else 31)


def text(concept, value):
    return item(ValueType="TEXT", ConceptNameCodeSequence=code(concept), TextValue=value)


def in_space(kind, *offsets, **more):
    return item(
        ValueType="SCOORD3D",
        GraphicType=kind,
        GraphicData=(CENTER + offsets).ravel().tolist(),
        ReferencedFrameOfReferenceUID=MIDDLE.FrameOfReferenceUID,
        **more,
    )


def by_tool(tool, *content):
    """With a label that was dragged away, whose place Cornerstone saves before the others."""
    label = in_space("POINT", (9, 9, 0), ConceptNameCodeSequence=code("TextPosition"))
    return report(text("112039", f"Cornerstone3DTools@^0.1.0:{tool}"), label, *content)


CORONAL_BOX = [(-6, 0, -4), (6, 0, -4), (6, 0, 4), (-6, 0, 4), (-6, 0, -4)]


@pytest.mark.parametrize(
    ("tool", "kind", "offsets", "diameter_mm"),
    [
        ("ArrowAnnotate", "POLYLINE", [(0, 0, 0), (9, 0, 9)], None),
        ("Probe", "POINT", [(0, 0, 0)], None),
        ("Length", "POLYLINE", [(0, -3, -4), (0, 3, 4)], 10),
        ("CircleROI", "CIRCLE", [(0, 0, 0), (0, 3, 4)], 10),
        ("RectangleROI", "POLYLINE", CORONAL_BOX, 12),
        (
            "PlanarFreehandROI",
            "POLYGON",
            [(-6, 0, 0), (0, 2, 2), (6, 0, 0), (0, -2, -2), (-6, 0, 0)],
            12,
        ),
    ],
)
def test_ohifs_tools_in_patient_coordinates(tool, kind, offsets, diameter_mm):
    measured = length("410668003", None, "mm", in_space(kind, *offsets))
    found = marked(by_tool(tool, measured, text("121106", "RUL")), IMAGES)
    (lesion,) = found.lesions
    assert (lesion.id, lesion.diameter_mm, found.volumes_mm3) == ("RUL", diameter_mm, [None])
    assert lesion.center_lps_mm == pytest.approx(CENTER, abs=0.001)


def test_older_ohif_saves_the_label_as_a_code_and_no_label_leaves_the_tools_name():
    line = in_space("POLYLINE", (-3, 0, 0), (3, 0, 0))
    free_text = item(CodeValue="CORNERSTONEFREETEXT", CodeMeaning="apex")
    labelled = by_tool("Length", line, item(ValueType="CODE", ConceptCodeSequence=[free_text]))
    lesions = lesions_of([labelled, by_tool("Length", line), by_tool("Length", line)])
    assert [lesion.id for lesion in lesions] == ["apex", "Length-1", "Length-2"]


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (report(length("1", 90, "deg", in_space("POLYLINE", *CORONAL_BOX[:3]))), "angle"),
        (by_tool("Probe:KeyImage", on_image("POINT", 0, 0)), "whole image"),
        (by_tool("EllipticalROI"), "no coordinates"),
        (by_tool("PlanarFreehandROI", in_space("POLYLINE", *CORONAL_BOX[:3])), "open curve"),
        (report(on_image("POINT", 9, 9, image=series(depths=[0])[0])), "another scan"),
        (markups("LPS", "Angle", CORONAL_BOX[:3]), "'Angle'"),
        (markups("LPS", "Line", [(0, 0, 0)]), "1 point,"),
    ],
)
def test_one_mark_does_not_sink_the_rest(other, words):
    found = marked([other, report(on_image("CIRCLE", 24.2, 24.2, 24.2, 29.2))], IMAGES)
    assert [lesion.diameter_mm for lesion in found.lesions] == [8]
    assert words in found.passed_over[0].reason


def test_separate_shapes_in_one_measurement_group_are_separate_lesions():
    circles = [in_space("CIRCLE", (x, 0, z), (x, 3, z)) for x in (-10, 10) for z in (-2, 0, 2)]
    for shapes in (circles, [in_space("MULTIPOINT", (-10, 0, 0), (10, 0, 0))]):
        centers = [lesion.center_lps_mm for lesion in lesions_of(report(*shapes))]
        np.testing.assert_allclose(centers - CENTER, [(-10, 0, 0), (10, 0, 0)], atol=0.001)


def test_the_volume_that_a_report_states():
    measured = length("118565006", 0.25, "cm3", on_image("POINT", 24.2, 24.2))
    assert marked(report(measured), IMAGES).volumes_mm3 == [250]


FCSV = (
    "# Markups fiducial file version = 5.6\n# CoordinateSystem = LPS\n"
    "# columns = id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID\n"
    "1,11,-23,41,0,0,0,1,1,1,0,a,,,2,0\n2,12,-24,42,0,0,0,1,1,1,0,b,,,2,0\n"
)


@pytest.mark.parametrize(
    "text",
    [
        FCSV.replace(",,,2", ",,\r,2"),
        FCSV.replace(",a,", ",a\r,").replace("\n", "\r\n"),
        FCSV.replace("41,", "41\r,"),
        FCSV.replace("\n", "\r\r\n"),
        FCSV.replace("\n", "\r"),
        FCSV.replace("0\n2", "0\r2"),
    ],
)
def test_stray_carriage_returns_in_slicers_files(text):
    lesions = lesions_of(in_memory("F.fcsv", text.encode()))
    found = [(lesion.id, lesion.center_lps_mm) for lesion in lesions]
    assert found == [("a", (11, -23, 41)), ("b", (12, -24, 42))]


@pytest.mark.parametrize(
    ("column", "named", "scan", "is_same"),
    [
        ("scan", "p1/ct.nii.gz", "p1/ct.nii.gz", True),
        ("scan", "D:\\data\\CT.nrrd", "p1/ct.nii.gz", True),
        ("scan", "p1", "p1/ct.nii.gz", True),
        ("seriesuid", "ct", "p1/ct.nii.gz", True),
        ("scan", "p1/dicom", "p1/dicom", True),
        ("scan", "other.nii.gz", "p1/ct.nii.gz", False),
        ("scan", "p2/ct.nii.gz", "p1/ct.nii.gz", False),
        ("seriesuid", "1.2.3", "p1/ct.nii.gz", False),
        ("scan", "p2/dicom", "p1/dicom", False),
    ],
)
def test_a_table_that_names_another_scan_is_refused(tmp_path, column, named, scan, is_same):
    for patient in ("p1", "p2"):
        save(IMAGES[11:14], tmp_path / patient / "dicom")
        sitk.WriteImage(volume(size=8), tmp_path / patient / "ct.nii.gz")
    (tmp_path / "t.csv").write_text(f"{column},x_mm,y_mm,z_mm\n{named},11,-23,41\n")
    if is_same:
        assert lesions_of(tmp_path / "t.csv", tmp_path / scan)[0].center_lps_mm == (11, -23, 41)
    else:
        with refused("mark_on_other_scan", named):
            lesions_of(tmp_path / "t.csv", tmp_path / scan)


def test_a_slicer_point_is_left_out_only_if_it_is_known_not_to_be_placed():
    def file(*statuses):
        points = [{"label": s, "position": [11, -23, 41], "positionStatus": s} for s in statuses]
        markup = {"type": "Fiducial", "coordinateSystem": "LPS", "controlPoints": points}
        return in_memory("F.mrk.json", json.dumps({"markups": [markup]}).encode())

    assert [lesion.id for lesion in lesions_of(file("undefined", "Defined"))] == ["Defined"]
    with refused("invalid_mark", "'placed'"):
        lesions_of(file("defined", "placed"))
