"""Masks as annotations and in a table's rows. They are synthetic, but for LIDC's consensus."""

import nibabel
import nrrd
import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

from mvcnet.geometry import Grid
from mvcnet.marks import row_lesion, row_shares
from mvcnet.scan import open_scan
from mvcnet.scan.files import in_memory
from mvcnet.tables import read_lesion_table, write_table
from tests.support.checks import refused
from tests.support.mark_files import (
    ORIGIN,
    POINTS,
    SOURCES,
    SPACING,
    VOXEL_MM3,
    ball,
    centroid,
    image_of,
    marked,
    mask_file,
)
from tests.support.phantoms import CENTER, save

LARGE, SMALL = ball((-14, 0, 0), 18), ball((14, 8, 6), 8)
LABELS = (3 * LARGE + 200 * SMALL).astype(np.uint8)
# Falls from 1 to 0 across the edge of LARGE, where it is a half.
SOFT = np.clip(0.5 + (9 - np.linalg.norm(POINTS - CENTER - (-14, 0, 0), axis=-1)) / 3, 0, 1)


def assert_finds(found, **masks):
    assert [lesion.id for lesion in found.lesions] == list(masks)
    for lesion, volume_mm3, mask in zip(
        found.lesions, found.volumes_mm3, masks.values(), strict=True
    ):
        assert lesion.center_lps_mm == pytest.approx(centroid(mask), abs=0.03)
        assert volume_mm3 == pytest.approx(mask.sum() * VOXEL_MM3, rel=0.01)


@pytest.mark.parametrize("ending", [".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd"])
def test_a_label_map_from_disk_and_as_an_upload(tmp_path, ending):
    path = mask_file(tmp_path / f"m{ending}", LABELS)
    uploaded = [in_memory(file.name, file.read_bytes()) for file in tmp_path.iterdir()]
    for source in (path, tmp_path, uploaded):
        assert_finds(marked(source), **{"3": LARGE, "200": SMALL})
    assert_finds(marked(path, names=["200"]), **{"200": SMALL})


def test_the_gateway_reads_an_uploaded_mask(tmp_path, client):
    path = mask_file(tmp_path / "Müller.nii.gz", LARGE.astype(np.uint8))
    scan = mask_file(tmp_path / "ct.nii.gz", np.where(LARGE, 30, -850).astype(np.int16))
    (lesion,) = client.diagnose(scan, annotations=path, upload=True).lesions
    assert lesion.id == "Müller"
    assert lesion.center_lps_mm == pytest.approx(centroid(LARGE), abs=0.001)


@pytest.mark.parametrize(
    "voxels",
    [
        255 * LARGE.astype(np.uint8),
        LARGE.astype(np.float32),
        np.where(LARGE, 1, np.nan),
        np.where(LARGE, 1, -1).astype(np.int8),
        0.02 + 0.96 * SOFT,
        (255 * SOFT).round().astype(np.uint8),
        (100 * SOFT).round().astype(np.uint8),
        (255 * SOFT).astype(np.float32),
    ],
)
def test_ones_probabilities_and_shares_are_one_lesion(tmp_path, voxels):
    assert_finds(marked(mask_file(tmp_path / "m.nrrd", voxels)), m=LARGE)


def test_labels_that_touch_or_enclose_each_other_stay_labels(tmp_path):
    core, half = ball((-14, 0, 0), 10), POINTS[..., 1] > CENTER[1]
    parts = {"85": LARGE & ~core, "170": SMALL & half, "255": core}
    labels = sum(int(label) * mask for label, mask in parts.items()).astype(np.uint8)
    assert_finds(marked(mask_file(tmp_path / "m.nrrd", labels)), **parts)


@pytest.mark.parametrize("axes", ["RAS", "SPL", "AIR"])
def test_the_diameter_is_axial_whichever_way_the_axes_run(tmp_path, axes):
    box = np.zeros_like(LABELS)
    box[5:20, 30:35, 20:30] = 1
    (lesion,) = marked(mask_file(tmp_path / "m.mha", sitk.DICOMOrient(image_of(box), axes))).lesions
    assert lesion.center_lps_mm == pytest.approx(centroid(box > 0), abs=0.001)
    assert lesion.diameter_mm == pytest.approx(np.hypot(4, 8), abs=0.01)


def test_a_mask_on_a_finer_turned_and_cropped_grid(tmp_path):
    grid = sitk.Image((60, 60, 60), sitk.sitkUInt8)
    grid.SetSpacing((0.5, 0.6, 0.7))
    grid.SetDirection(sitk.VersorTransform((1, 2, 3), 0.6).GetMatrix())
    grid.SetOrigin(centroid(LARGE) - grid.TransformIndexToPhysicalPoint((30, 30, 30)))
    turned = sitk.Resample(
        image_of(LARGE.astype(np.uint8)), grid, interpolator=sitk.sitkNearestNeighbor
    )
    assert_finds(marked(mask_file(tmp_path / "m.nii.gz", turned)), m=LARGE)


@pytest.mark.parametrize("is_old", [False, True])
def test_slicers_segmentation_with_names_and_overlapping_layers(tmp_path, is_old):
    organ = ball((0, 0, 0), 46)
    layers = [LARGE, SMALL, organ] if is_old else [LARGE + 2 * SMALL, organ]
    header = {
        "space": "left-posterior-superior",
        "space directions": np.vstack([np.full(3, np.nan), np.diag(SPACING)]),
        "space origin": ORIGIN,
        "kinds": ["list", "domain", "domain", "domain"],
        "Segment2_Tags": "TerminologyEntry:List~SCT^123037004^Anatomical Structure~SCT^1^Herz~^^|",
    }
    for number, (name, layer, label) in enumerate([("left", 0, 1), ("right", 0, 2), ("H", 1, 1)]):
        header[f"Segment{number}_Name"] = name
        if not is_old:
            header |= {f"Segment{number}_Layer": layer, f"Segment{number}_LabelValue": label}
    path = tmp_path / "s.seg.nrrd"
    nrrd.write(str(path), np.array([layer.T for layer in layers], np.uint8), header)
    found = marked(path)
    assert_finds(found, left=LARGE, right=SMALL)
    assert [passed.name for passed in found.passed_over] == ["H"]
    assert_finds(marked(path, names=["H"]), H=organ)


def test_a_networks_softmax_has_a_background_layer(tmp_path):
    found = marked(mask_file(tmp_path / "m.mha", np.stack([1 - SOFT, SOFT], -1)))
    assert_finds(found, **{"layer 1": LARGE})
    assert "background" in found.passed_over[0].reason


def test_a_folder_with_a_file_for_each_structure(tmp_path):
    masks = {"lung_nodules": SMALL, "aorta": LARGE, "lung_upper_lobe_left": LARGE, "x": 0 * LARGE}
    for name, mask in masks.items():
        mask_file(tmp_path / f"{name}.nii.gz", mask.astype(np.uint8))
    found = marked(tmp_path)
    assert_finds(found, lung_nodules=SMALL)
    assert [passed.name for passed in found.passed_over] == ["aorta", "lung_upper_lobe_left", "x"]


@pytest.mark.parametrize(
    ("voxels", "words"),
    [
        (np.where(LARGE, 30, -850).astype(np.int16), "not the scan"),
        (3 * SOFT, "nearest neighbour"),
        (0.4 * SOFT, "a half"),
        (0 * LABELS, "empty"),
    ],
)
def test_a_volume_that_is_no_usable_mask(tmp_path, voxels, words):
    with refused("invalid_mark", words):
        marked(mask_file(tmp_path / "m.nii.gz", voxels))


def test_an_array_that_was_saved_without_the_scans_geometry(tmp_path):
    nibabel.Nifti1Image(LABELS.T, np.eye(4)).to_filename(tmp_path / "m.nii.gz")
    with refused("mark_on_other_scan", "no origin or spacing"):
        marked(tmp_path / "m.nii.gz")
    save(SOURCES, tmp_path / "ct")
    with refused("mark_on_other_scan", "line 2", "no origin or spacing"):
        row_lesion(row_of(tmp_path, mask="m.nii.gz"), tmp_path)


@pytest.mark.parametrize(
    ("origin", "signs", "cause"),
    [(0, (1, 1, 1), "no origin"), (0, (-1, -1, 1), "no origin"), (ORIGIN, (1, 1, 1), "mirrored")],
)
def test_an_array_that_was_saved_with_a_part_of_the_geometry(tmp_path, origin, signs, cause):
    affine = nibabel.affines.from_matvec(np.diag(SPACING * signs), origin)
    nibabel.Nifti1Image(LABELS.T, affine).to_filename(tmp_path / "m.nii")
    with refused("mark_on_other_scan", cause):
        marked(tmp_path / "m.nii")


def test_a_mask_that_is_rightly_stored_against_x_and_y(tmp_path):
    path = mask_file(tmp_path / "m.nii", sitk.DICOMOrient(image_of(LABELS), "RAS"))
    assert_finds(marked(path), **{"3": LARGE, "200": SMALL})


@pytest.mark.parametrize("stored_as", ["uint8", "int8", "int16"])
def test_labels_that_nibabel_scaled_to_fill_their_type(tmp_path, stored_as):
    affine = nibabel.load(mask_file(tmp_path / "a.nii", LABELS)).affine
    image = nibabel.Nifti1Image((3.0 * LARGE + 7.0 * SMALL).T, affine, dtype=stored_as)
    image.to_filename(tmp_path / "m.nii")
    assert nibabel.load(tmp_path / "m.nii").dataobj.slope < 1
    assert_finds(marked(tmp_path / "m.nii"), **{"3": LARGE, "7": SMALL})


def test_a_mask_that_was_resampled_by_splines(tmp_path):
    box = np.zeros(LARGE.shape)
    box[8:16, 30:45, 30:45] = 1
    moved = ndimage.shift(box, 0.3, order=3)
    assert moved.max() > 1.3
    (lesion,) = marked(mask_file(tmp_path / "m.nrrd", moved)).lesions
    assert lesion.center_lps_mm == pytest.approx(centroid(box > 0), abs=0.1)


def test_readers_masks_that_were_added_up_are_one_lesion(tmp_path):
    readers = [ball((-14, 0, 0), diameter_mm) for diameter_mm in (18, 20, 22, 24)]
    path = mask_file(tmp_path / "m.nrrd", np.sum(readers, axis=0, dtype=np.uint8))
    found = marked(path)
    assert_finds(found, **{"4": LARGE})
    assert [mark.name for mark in found.passed_over] == ["1", "2", "3"]
    assert "added up" in found.passed_over[0].reason


def test_a_mask_label_as_pandas_writes_it(tmp_path):
    mask_file(tmp_path / "m.nrrd", LABELS)
    lesion = row_lesion(row_of(tmp_path, mask="m.nrrd", mask_label="200.0"), tmp_path)
    assert lesion.center_lps_mm == pytest.approx(centroid(SMALL), abs=0.001)


def row_of(folder, **cells):
    write_table(folder / "table.csv", [{"scan": "ct", **cells}])
    return read_lesion_table(folder / "table.csv")[0]


def at(point):
    return dict(zip(("x_mm", "y_mm", "z_mm"), point.tolist(), strict=True))


def test_a_rows_mask_stands_in_for_its_centre(tmp_path):
    mask_file(tmp_path / "m.nrrd", LARGE.astype(np.uint8))
    lesion = row_lesion(row_of(tmp_path, ID="a", Mask="m.nrrd"), tmp_path)
    assert (lesion.id, lesion.diameter_mm) == ("a", pytest.approx(18, abs=1.2))
    assert lesion.center_lps_mm == pytest.approx(centroid(LARGE), abs=0.001)
    assert row_lesion(row_of(tmp_path, mask="m.nrrd", diameter_mm=7), tmp_path).diameter_mm == 7
    with_center = row_lesion(row_of(tmp_path, mask="lost.nrrd", **at(CENTER)), tmp_path)
    assert with_center.center_lps_mm == pytest.approx(CENTER)
    with refused("invalid_table", "line 2", "lost.nrrd"):
        row_lesion(row_of(tmp_path, mask="lost.nrrd"), tmp_path)


@pytest.mark.parametrize(("voxels", "label"), [(LABELS, "200"), (LABELS.clip(0, 1), "m-2")])
def test_a_row_says_which_of_its_masks_lesions_it_is(tmp_path, voxels, label):
    mask_file(tmp_path / "m.nrrd", voxels)
    with refused("invalid_mark", "line 2", "2 lesions", repr(label), "mask_label"):
        row_lesion(row_of(tmp_path, mask="m.nrrd"), tmp_path)
    with refused("invalid_table", "'9'", repr(label)):
        row_lesion(row_of(tmp_path, mask="m.nrrd", mask_label=9), tmp_path)
    lesion = row_lesion(row_of(tmp_path, mask="m.nrrd", mask_label=label), tmp_path)
    assert lesion.center_lps_mm == pytest.approx(centroid(SMALL), abs=0.001)


def test_an_uploaded_table_cannot_name_a_mask_on_the_gateways_disk(tmp_path):
    path = mask_file(tmp_path / "m.nrrd", LABELS)
    with refused("invalid_table", "the mask itself"):
        marked(in_memory("t.csv", f"mask\n{path}\n".encode()))


@pytest.mark.parametrize(
    ("voxels", "own"), [(LABELS, LARGE), (LABELS.clip(0, 1), LARGE), (SOFT + SMALL, SOFT)]
)
def test_a_rows_shares_are_its_own_parts_on_any_grid(tmp_path, voxels, own):
    mask_file(tmp_path / "m.nii.gz", sitk.DICOMOrient(image_of(voxels), "RIA"))
    row = row_of(tmp_path, mask="m.nii.gz", **at(CENTER + (-10, 2, 1)))
    steps = np.array([(0.6, 0.8, 0), (-0.8, 0.6, 0)])
    positions = CENTER + [(0, -35 + 0.3 * depth, depth) for depth in (-9, -4, -3.3, 0.5, 6, 40)]
    grid = Grid(positions, steps, np.zeros(6), 50, 55)
    points = positions[:, None, None] + np.mgrid[:55, :50].T @ steps
    expected = ndimage.map_coordinates(own * 1.0, ((points - ORIGIN) / SPACING).T[::-1], order=1).T
    assert expected.sum() > 500
    np.testing.assert_allclose(row_shares(row, tmp_path, grid), expected, atol=1e-4)
    assert row_shares(row_of(tmp_path, **at(CENTER)), tmp_path, grid) is None
    with refused("invalid_mark", "nothing at"):
        row_shares(row, tmp_path, grid, CENTER + (0, -25, 0))


def test_lidcs_consensus_masks_are_shares_of_one_lesion(real_data):
    folder = real_data / "lidc-cubes"
    for row in read_lesion_table(folder / "nodules.csv")[::60]:
        (lesion,) = marked(folder / row.text("mask"), folder / row.text("scan")).lesions
        center = row_lesion(row, folder).center_lps_mm
        assert np.linalg.norm(np.subtract(lesion.center_lps_mm, center)) < 3
        with open_scan(folder / row.text("scan")) as scan:
            volume_mm3 = row_shares(row, folder, scan.grid).sum()
        assert volume_mm3 == pytest.approx(row.number("volume_mm3"), rel=0.03)
