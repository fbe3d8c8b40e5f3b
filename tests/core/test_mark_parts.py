"""A mark is not always one blob, whichever program wrote it. The masks are synthetic."""

import io
import struct
import zlib
from functools import partial

import imagecodecs
import nibabel
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.sr.coding import Code
from scipy import ndimage

from mvcnet.marks import PassedOver
from mvcnet.scan.files import in_memory
from tests.support import mark_files as files
from tests.support.checks import refused
from tests.support.mark_files import (
    ORIGIN,
    POINTS,
    SOURCES,
    SPACING,
    VOXEL_MM3,
    ball,
    centroid,
    marked,
    ring,
    rod,
    rtstruct,
    seg,
)
from tests.support.phantoms import CENTER, save, series
from tests.support.rewriting import item

LARGE, SMALL = ball((-14, 0, 0), 18), ball((14, 8, 6), 8)


def nibabel_mask(folder, mask):
    to_lps = np.diag([*SPACING, 1])
    to_lps[:3, 3] = ORIGIN
    image = nibabel.Nifti1Image(mask.T.astype(np.float64), np.diag([-1, -1, 1, 1]) @ to_lps)
    image.to_filename(folder / "N.nii.gz")
    return folder / "N.nii.gz"


OF_VOXELS = {
    "highdicom binary": lambda _, mask: seg({"N": mask}),
    "highdicom fractional": lambda _, mask: seg({"N": 0.8 * mask}, "FRACTIONAL"),
    "highdicom label map": lambda _, mask: seg({"N": mask}, "LABELMAP"),
    "dcmqi": files.dcmqi_seg,
    "nibabel": nibabel_mask,
    "itk": lambda folder, mask: files.mask_file(folder / "N.mhd", mask.astype(np.uint8)),
}
OF_CONTOURS = {
    "plastimatch": files.plastimatch_rtstruct,
    "rt-utils": files.rt_utils_rtstruct,
    "rt-utils with pin holes": partial(files.rt_utils_rtstruct, use_pin_hole=True),
}


@pytest.mark.parametrize("writer", OF_VOXELS | OF_CONTOURS)
def test_parts_specks_cavities_and_crescents_as_programs_write_them(tmp_path, writer):
    hollow = ball((-13, -13, 0), 26) & ~ball((-10, -13, 0), 12)
    crescent = (
        ball((13, 14, 0), 24) & ~ball((13, 18, 0), 21) & (np.abs(POINTS - CENTER)[..., 2] < 5)
    )
    above, below = ball((16, -16, 8), 10), ball((16, -16, -6), 8)
    specks = np.zeros_like(hollow)
    specks[12, 70, 3] = specks[20, 3:5, 3:5] = specks[3, 60, 10:30] = True
    save(SOURCES, tmp_path / "ct")
    file = (OF_VOXELS | OF_CONTOURS)[writer](tmp_path, hollow | crescent | above | below | specks)

    found = marked(file)

    assert [lesion.id for lesion in found.lesions] == ["N-1", "N-2", "N-3", "N-4"]
    assert found.passed_over == []
    is_exact = writer in OF_VOXELS
    # rt-utils draws through the centres of the outermost pixels, which leaves half of them out.
    lost = 0 if is_exact else 0.35 if "rt-utils" in writer else 0.03
    parts = (hollow, crescent, above, below)
    assert found.volumes_mm3 == pytest.approx([p.sum() * VOXEL_MM3 for p in parts], lost, 0.01)
    for lesion, part, diameter_mm in zip(found.lesions, parts, (26, 24, 10, 8), strict=True):
        assert lesion.diameter_mm == pytest.approx(diameter_mm, abs=1.3)
        if part is not crescent:
            assert lesion.center_lps_mm == pytest.approx(centroid(part), abs=0.001 + lost)

    def depth_mm_at(point):
        index = ((point - ORIGIN) / SPACING).round().astype(int)
        return ndimage.distance_transform_edt(crescent, SPACING[::-1])[tuple(index[::-1])]

    assert depth_mm_at(centroid(crescent)) == 0
    assert depth_mm_at(found.lesions[1].center_lps_mm) > 1.5
    assert np.linalg.norm(found.lesions[1].center_lps_mm - centroid(crescent)) < 5


def test_a_small_nodule_beside_a_large_mass_is_no_speck():
    found = marked(seg({"N": ball((-8, 0, 0), 40) | ball((18, 0, 0), 4.5)}))
    assert [lesion.diameter_mm for lesion in found.lesions] == pytest.approx([40, 4.5], abs=1.2)


def test_contours_on_every_second_slice_are_one_lesion():
    found = marked(rtstruct({"N": rod((0, 0, 0), 10, (-8, -4, 0, 4, 8))}))
    assert found.volumes_mm3 == pytest.approx([np.pi * 100 * 20], rel=0.01)


@pytest.mark.parametrize("as_seg", [False, True])
def test_two_single_slices_above_each_other_are_two_lesions(as_seg):
    discs = ball((0, 0, -6), 8)
    discs[:9], discs[10:] = False, False
    discs |= np.roll(discs, 6, axis=0)
    found = marked(seg({"N": discs}) if as_seg else rtstruct({"N": rod((0, 0, 0), 4, (-6, 6))}))
    heights = sorted(lesion.center_lps_mm[2] - CENTER[2] for lesion in found.lesions)
    assert heights == pytest.approx([-6, 6])
    assert found.volumes_mm3 == pytest.approx([np.pi * 16 * 2] * 2, rel=0.05)


def test_an_island_in_a_hole_is_filled_and_a_repeated_contour_is_no_hole():
    outer, hole, island = (ring((0, 0, 0), radius) for radius in (20, 15, 8))
    found = marked(rtstruct({"N": [hole, outer, island, outer]}))
    assert found.volumes_mm3 == pytest.approx([2 * np.pi * (400 - 225), 2 * np.pi * 64], rel=0.01)


@pytest.mark.parametrize(("geometry", "area"), [("CLOSED_PLANAR", 112), ("CLOSEDPLANAR_XOR", 108)])
def test_contours_that_overlap_add_up_unless_they_are_xor(geometry, area):
    square = np.array([(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0)])
    contours = [CENTER + 10 * square, CENTER + (8, 8, 0) + 4 * square]
    assert marked(rtstruct({"N": contours}, geometry=geometry)).volumes_mm3 == [2 * area]


def test_parts_on_a_tilted_series_with_uneven_steps():
    depths = (-9, -8, -7, -6, -1, 4, 9, 14, 19)
    scan = series(depths=depths, tilt=0.3)
    contours = [ring((0, 0.3 * depth, depth), 5) for depth in (-7, -6, -1, 4, 14)]
    structures = rtstruct({"N": contours})
    structures.StructureSetROISequence[0].ReferencedFrameOfReferenceUID = scan[0].StudyInstanceUID
    # Each slice reaches halfway to its neighbours.
    expected = np.pi * 25 * np.array([1 + 3 + 5 + 5, 5])
    assert marked(structures, scan).volumes_mm3 == pytest.approx(expected, rel=0.01)


PLANNING = {
    "Nodule": rod((0, 0, 0), 5),
    "target 2": [[CENTER + (9, 9, 0)]],
    "CouchSurface": rod((0, 20, 0), 3),
    "Lung_L": rod((0, 0, 0), 20),
    "SpinalCord": rod((0, 20, 0), 4),
    "PTV_nodule": rod((0, 0, 0), 10),
    "ISO 1": [[CENTER]],
    "Aussen": rod((0, 0, 0), 25),
    "Herz": rod((9, 0, 0), 12),
    "Struktur 7": rod((0, 0, 0), 110),
    "Struktur 8": rod((0, 0, 0), 300),
    "Struktur 9": [],
    "far": [[CENTER + (0, 0, 300)]],
    "torn": [np.full((3, 3), 1e9)],
}


def test_what_is_no_lesion_is_passed_over_with_its_reason():
    types = {"Nodule": "ORGAN", "Aussen": "EXTERNAL", "Herz": "ORGAN"}
    found = marked(rtstruct(PLANNING, types))
    assert [(lesion.id, lesion.diameter_mm) for lesion in found.lesions] == [
        ("Nodule", 10),
        ("target 2", None),
    ]
    assert found.volumes_mm3 == [pytest.approx(np.pi * 25 * 6, rel=0.01), None]
    words = ("couch", "organ", "organ", "margin", "isocentre", "EXTERNAL", "ORGAN", "220 mm")
    words += ("600 mm", "empty", "outside", "damaged")
    assert [passed.name for passed in found.passed_over] == list(PLANNING)[2:]
    for passed, word in zip(found.passed_over, words, strict=True):
        assert word in passed.reason


def test_a_part_beyond_the_slices_that_were_sent_does_not_sink_its_mark():
    found = marked(seg({"N": LARGE | ball((14, 8, 18), 8)}), SOURCES[:17])
    assert found.lesions[0].center_lps_mm == pytest.approx(centroid(LARGE), abs=0.001)
    assert [lesion.id for lesion in found.lesions] == ["N"]
    assert "A part of it lies outside" in found.passed_over[0].reason


def test_marks_are_picked_by_name_whatever_they_are_called():
    structures = rtstruct(PLANNING)
    found = marked(structures, names=["lung_l", "Struktur 7", "Struktur 9"])
    assert [(lesion.id, lesion.diameter_mm) for lesion in found.lesions] == [
        ("Lung_L", 40),
        ("Struktur 7", 220),
    ]
    assert found.passed_over == [PassedOver("Struktur 9", "It is empty.")]
    with refused("invalid_mark", "'GTV'", "'Nodule', 'target 2'"):
        marked(structures, names=["Nodule", "GTV"])


def test_if_every_mark_is_passed_over_the_error_has_the_reasons():
    with refused("invalid_mark", "'Body': ", "body's outline", "'Couch': ", "pick it by name"):
        marked(rtstruct({"Body": rod((0, 0, 0), 20), "Couch": rod((0, 20, 0), 3)}))


@pytest.mark.parametrize(
    "name", ["RUL", "lung nodule", "lung_017", "GTVp", "low_dose_iso", "Metastasis, rib 4"]
)
def test_a_lesion_may_be_named_after_its_place(name):
    assert marked(rtstruct({name: rod((0, 0, 0), 5)})).lesions[0].id == name


def test_a_segment_that_is_coded_as_anatomy_is_passed_over():
    anatomy = Code("123037004", "SCT", "Anatomical Structure")
    found = marked(seg({"a": LARGE, "tumour": SMALL}, "BINARY", anatomy, Code("1", "SCT", "Herz")))
    assert [lesion.id for lesion in found.lesions] == ["tumour"]
    assert "anatomical structure" in found.passed_over[0].reason


def test_ids_are_distinct_across_files():
    sources = [seg({"N": LARGE | SMALL, "N-1": SMALL}), rtstruct({"N": rod((0, 0, 0), 3)})]
    assert [lesion.id for lesion in marked(sources).lesions] == ["N-2", "N-3", "N-1", "N-4"]


def test_an_rtstruct_as_ohif_saves_it_names_its_series_and_calls_all_organs():
    structures = rtstruct({"Segment 1": rod((0, 0, 0), 5)}, {"Segment 1": "ORGAN"})
    structures.ReferencedSeriesSequence = [item(SeriesInstanceUID=SOURCES[0].SeriesInstanceUID)]
    assert marked(structures).lesions[0].diameter_mm == 10
    structures.ReferencedSeriesSequence[0].SeriesInstanceUID = "1.2.3"
    with refused("mark_on_other_scan"):
        marked(structures)


def saved(dataset, syntax):
    dataset.ensure_file_meta()
    dataset.file_meta.TransferSyntaxUID = syntax
    buffer = io.BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    return in_memory("mark.dcm", buffer.getvalue())


@pytest.mark.filterwarnings("ignore:The value for the data element")
def test_a_lesions_contour_that_is_stored_as_un():
    file = saved(rtstruct({"N": [ring((0, 0, 0), 9, 4000)]}), uid.ExplicitVRLittleEndian)
    assert b"\x06\x30\x50\x00UN" in file.read()
    (lesion,) = marked(file).lesions
    assert (*lesion.center_lps_mm, lesion.diameter_mm) == pytest.approx((*CENTER, 18), abs=0.01)


def bits_of(frame):
    return np.packbits(frame, bitorder="little").tobytes()


def rle(data):
    return struct.pack("<16I", 1, 64, *[0] * 14) + imagecodecs.packbits_encode(data)


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (uid.RLELossless, lambda frame: rle(bits_of(frame))),
        (uid.RLELossless, lambda frame: rle(frame.tobytes())),
        ("1.2.840.10008.1.2.8.1", lambda frame: zlib.compress(bits_of(frame), wbits=-15)),
        (uid.JPEG2000Lossless, partial(imagecodecs.jpeg2k_encode, codecformat="j2k")),
        (uid.ExplicitVRLittleEndian, bits_of),  # each frame padded to a byte
        (uid.DeflatedExplicitVRLittleEndian, None),
    ],
)
def test_a_binary_seg_in_each_encoding(syntax, encode):
    plain = pydicom.dcmread(io.BytesIO(saved(seg({"N": LARGE}), uid.ExplicitVRLittleEndian).read()))
    if syntax == uid.ExplicitVRLittleEndian:
        plain.PixelData = b"".join(map(encode, plain.pixel_array))
    elif encode:
        plain.PixelData = encapsulate([encode(frame) for frame in plain.pixel_array])
        plain["PixelData"].VR, plain["PixelData"].is_undefined_length = "OB", True
    # pydicom does not know deflated frames, so the file gets its syntax afterwards.
    is_unknown = syntax == "1.2.840.10008.1.2.8.1"
    data = saved(plain, uid.JPEGLSLossless if is_unknown else syntax).read()
    data = (
        data.replace(uid.JPEGLSLossless.encode(), syntax.encode() + b"\0") if is_unknown else data
    )
    found = marked(in_memory("seg.dcm", data))
    assert found.lesions[0].center_lps_mm == pytest.approx(centroid(LARGE), abs=0.001)
    assert found.volumes_mm3 == pytest.approx([LARGE.sum() * VOXEL_MM3])


@pytest.mark.parametrize("syntax", [uid.RLELossless, uid.JPEGLSLossless])
def test_a_label_map_seg_that_highdicom_compressed(syntax):
    found = marked(seg({"A": LARGE, "B": SMALL}, "LABELMAP", transfer_syntax_uid=syntax))
    assert found.volumes_mm3 == pytest.approx([LARGE.sum() * VOXEL_MM3, SMALL.sum() * VOXEL_MM3])


def test_a_fractional_seg_of_ones_is_a_mask_and_a_faint_one_says_so():
    (lesion,) = marked(seg({"N": LARGE / 255}, "FRACTIONAL")).lesions
    assert lesion.center_lps_mm == pytest.approx(centroid(LARGE), abs=0.001)
    with refused("invalid_mark", "half the maximum"):
        marked(seg({"N": 0.3 * LARGE}, "FRACTIONAL"))
