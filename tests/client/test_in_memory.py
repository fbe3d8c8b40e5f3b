"""Scans and lesions as a notebook holds them."""

import io
import tarfile

import nibabel
import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk

from mvcnet_client import ScanArray
from tests.support.checks import NODULES, assert_same_numbers, refused

NODULE = NODULES[3]
POINT = {"center_lps_mm": NODULE.center_lps_mm}


@pytest.fixture(scope="module")
def image(lidc):
    """A part of a real scan, as ITK reads it. Its three sides differ."""
    whole = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(lidc / "ct"))
    return whole[240:380, 130:260, 60:105]


@pytest.fixture(scope="module")
def nifti(image, tmp_path_factory):
    sitk.WriteImage(image, path := tmp_path_factory.mktemp("nifti") / "ct.nii.gz")
    return path


@pytest.fixture(scope="module")
def expected(local, lidc):
    return local.diagnose(lidc / "ct", POINT).lesions[0]


@pytest.mark.parametrize("axes", ["SPL", "RAS", "IAL", "PSR"])
def test_an_array_in_any_order_gives_the_dicom_series_result(local, nifti, expected, axes):
    stored = nibabel.load(nifti)
    orientations = nibabel.io_orientation(stored.affine), nibabel.orientations.axcodes2ornt(axes)
    turned = stored.as_reoriented(nibabel.orientations.ornt_transform(*orientations))
    ras = np.multiply(NODULE.center_lps_mm, (-1, -1, 1))
    index = nibabel.affines.apply_affine(np.linalg.inv(turned.affine), ras)
    voxels, geometry = np.asarray(turned.dataobj), {"spacing_mm": turned.header.get_zooms()}
    diagnosis = local.diagnose(ScanArray(voxels, axes=axes, **geometry), {"center_voxel": index})
    assert_same_numbers(diagnosis.lesions[0], expected, 1e-3)
    assert diagnosis.lesions[0].center_voxel == pytest.approx(index, abs=1e-3)
    assert diagnosis.scan.spacing_mm == pytest.approx((0.8203, 0.8203, 2.5), abs=1e-3)
    geometry["origin_lps_mm"] = turned.affine[:3, 3] * (-1, -1, 1)
    (placed,) = local.diagnose(ScanArray(voxels, axes=axes, **geometry), [POINT]).lesions
    assert placed.measured.center_lps_mm == pytest.approx(expected.measured.center_lps_mm, abs=0.02)


def test_an_image_gives_its_files_result(local, image, nifti, expected):
    stored = nibabel.load(nifti)
    in_metres = nibabel.Nifti1Image(
        stored.get_fdata()[..., None], np.diag([1e-3] * 3 + [1]) @ stored.affine
    )
    in_metres.header.set_xyzt_units("meter")
    for scan in (image, stored, in_metres):
        (found,) = local.diagnose(scan, POINT).lesions
        assert_same_numbers(found, expected, 1e-3)
        index = image.TransformPhysicalPointToContinuousIndex(NODULE.center_lps_mm)
        assert found.center_voxel == pytest.approx(index, abs=1e-3)


def test_an_image_that_states_no_geometry_is_refused(local, image):
    voxels = sitk.GetArrayFromImage(image)
    formless = nibabel.Nifti1Image.from_bytes(nibabel.Nifti1Image(voxels, None).to_bytes())
    for scan, remedy in [
        (sitk.GetImageFromArray(voxels), "SetSpacing"),
        (nibabel.Nifti1Image(voxels, np.eye(4)), "affine"),
        (nibabel.Nifti1Image(voxels, None), "affine"),
        (formless, "affine"),
    ]:
        with refused("invalid_geometry", remedy, "ScanArray("):
            local.diagnose(scan, {"center_voxel": (20, 20, 20)})


@pytest.mark.parametrize(
    ("change", "code", "words"),
    [
        ({"axes": "zyx"}, "invalid_geometry", '"SPL"'),
        ({"axes": "SIL"}, "invalid_geometry", '"SPL"'),
        ({"spacing_mm": 0.7}, "invalid_geometry", "three"),
        ({"spacing_mm": (-2.5, 1, 1)}, "invalid_geometry", "positive"),
        ({"voxels_hu": np.zeros((9, 9))}, "single_slice", "whole scan"),
        ({"voxels_hu": np.zeros((9, 9, 9), bool)}, "not_hounsfield", "bool"),
        ({"origin_lps_mm": None}, "invalid_lesion", "origin_lps_mm"),
    ],
)
def test_an_array_that_is_wrongly_stated_is_refused(local, change, code, words):
    sound = {"voxels_hu": np.zeros((9, 9, 9)), "spacing_mm": (2.5, 1, 1), "axes": "SPL"}
    scan = ScanArray(**sound | {"origin_lps_mm": (0, 0, 0)} | change)
    with refused(code, words):
        local.diagnose(scan, {"center_lps_mm": (4, 4, 4)})


@pytest.mark.parametrize(
    ("scan", "words"),
    [
        (np.zeros((9, 9, 9)), "ScanArray("),
        (pd.DataFrame({"scan": ["a"]}), "diagnose_table"),
        ({"scan": "a"}, "A scan is a path"),
        (io.BytesIO(b"DICM"), "BytesIO"),
        (None, "A scan is a path"),
    ],
)
def test_a_scan_of_another_type_is_told_what_is_taken(local, client, scan, words):
    for call in (
        local.diagnose,
        local.add_lesions,
        lambda *given: client.diagnose(*given, upload=True),
    ):
        with refused("no_scan", words):
            call(scan, POINT)


@pytest.mark.parametrize(
    "lesions", [(1, 2, 3), np.ones(3), pd.DataFrame([POINT]), "seg.dcm", None, [{"x_mm": 1}]]
)
def test_a_lesion_of_another_type_is_told_what_is_taken(local, chest, lesions):
    with refused("invalid_lesion", "center_lps_mm", "diagnose_table"):
        local.diagnose(chest, lesions)


def test_a_dict_may_hold_a_frames_own_numbers(local, image):
    lesion = {"id": np.int64(7), "center_lps_mm": pd.Series(NODULE.center_lps_mm)}
    assert local.diagnose(image, lesion).lesions[0].id == "7"


def test_regions_of_another_type_are_refused(local):
    for call in (local.diagnose_regions, local.add_regions):
        with refused("invalid_request", "Regions"):
            call([np.zeros((9, 9, 9))], {})


@pytest.mark.parametrize(("ending", "packer"), [("bz2", "bzip2"), ("xz", "xz")])
def test_an_archive_that_is_not_read_is_named(local, lidc, tmp_path, ending, packer):
    with tarfile.open(path := tmp_path / f"ct.tar.{ending}", f"w:{ending}") as archive:
        archive.add(min((lidc / "ct").iterdir()), "1.dcm")
    with refused("unsupported_encoding", path.name, packer, ".tar.gz"):
        local.diagnose(path, POINT)


def test_an_index_in_the_wrong_order_is_explained_by_the_arrays_shape(local, image):
    scan = ScanArray(sitk.GetArrayFromImage(image), spacing_mm=(2.5, 0.82, 0.82), axes="SPL")
    with refused("center_outside_scan", "(68, 67, 23)", "shape is (45, 130, 140)"):
        local.diagnose(scan, {"center_voxel": (68, 67, 23)})


def test_a_path_may_start_at_home_and_one_extra_needs_no_list(local, nifti, expected, monkeypatch):
    monkeypatch.setenv("HOME", str(nifti.parent))
    (found,) = local.diagnose(f"~/{nifti.name}", POINT, include="outline").lesions
    assert found.summary == expected.summary and found.outline
