"""The shipped model outlines the lesion under a point, and abstains where it cannot."""

import multiprocessing
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from matplotlib.path import Path as Polygon

from mvcnet.geometry import AIR_HU, Grid
from mvcnet.model import EmbeddedEngine, Outline, assess, read_manifest, shipped_repository
from mvcnet.pipeline import cut_lesions
from mvcnet.schema import Lesion
from tests.support import phantoms
from tests.support.checks import NODULES


@pytest.fixture(scope="module")
def engine():
    return EmbeddedEngine(shipped_repository(), read_manifest(shipped_repository()))


@pytest.fixture(scope="module")
def nodules(lidc):
    """The four nodules of a patient that the model has not seen, with no diameter."""
    regions = cut_lesions(lidc / "ct", list(NODULES.values()), lambda _: 130).regions
    return {n: replace(r, diameter_mm=None) for n, r in zip(NODULES, regions, strict=True)}


def one(engine, region, **changes):
    (found,) = assess(engine, [replace(region, **changes)])
    return found


def code(found):
    return found.abstention and found.abstention.code


def moved(region, *offset):
    return replace(region, center_lps_mm=region.center_lps_mm + offset)


def ball(diameter_mm, pixel_mm=1.0, slice_mm=1.0, hu=30, axes=(0, 1, 2)):
    """A synthetic ball in lung, with each voxel the mean of what it covers."""
    spacing, side_mm = np.array([pixel_mm, pixel_mm, slice_mm]), max(50, diameter_mm + 30)
    x, y, z = ((np.arange(side_mm // step) + 0.37) * step - side_mm / 2 for step in spacing)
    share = 0
    for dx, dy in np.ndindex(3, 3):
        across = (x + (dx - 1) * pixel_mm / 3) ** 2 + (y[:, None] + (dy - 1) * pixel_mm / 3) ** 2
        height = np.sqrt(np.maximum(0, diameter_mm**2 / 4 - across))
        top, bottom = (
            np.clip(z[:, None, None] + end * slice_mm / 2, -height, height) for end in (1, -1)
        )
        share += (top - bottom) / slice_mm / 9
    noise = np.random.default_rng(0).normal(0, 10, share.shape)
    image = sitk.GetImageFromArray((-850 + share * (hu + 850) + noise).astype(np.float32))
    image.SetSpacing(spacing.tolist())
    image.SetOrigin((x[0], y[0], z[0]))
    image = sitk.PermuteAxes(image, axes)
    return cut_lesions(image, [Lesion(center_lps_mm=(0, 0, 0))], lambda _: 300).regions[0]


@pytest.mark.parametrize("axes", [(2, 0, 1), (0, 2, 1)])
def test_a_volumes_order_of_axes_does_not_change_a_measurement(engine, axes):
    plain = one(engine, ball(8, 0.7, 5.0)).measured
    turned = one(engine, ball(8, 0.7, 5.0, axes=axes)).measured
    assert turned.volume_mm3 == pytest.approx(plain.volume_mm3, rel=0.002)


@pytest.mark.parametrize("number", [2, 3, 4])
def test_it_measures_what_the_readers_measured(engine, nodules, number):
    measured, readers = one(engine, nodules[number]).measured, NODULES[number]
    assert measured.diameter_mm == pytest.approx(readers.diameter_mm, rel=0.15)
    assert measured.center_lps_mm == pytest.approx(readers.center_lps_mm, abs=1.5)
    assert measured.short_axis_mm < measured.diameter_mm


@pytest.mark.parametrize(("number", "reach_mm"), [(2, 7), (3, 2.5), (4, 3)])
def test_any_point_inside_gives_the_same_answer(engine, nodules, number, reach_mm):
    center = one(engine, nodules[number])
    for offset in reach_mm * np.vstack([np.eye(3), -np.eye(3)]):
        found = one(engine, moved(nodules[number], *offset))
        assert found.measured.volume_mm3 == pytest.approx(center.measured.volume_mm3, rel=0.05)
        assert found.outputs["probabilities"] == pytest.approx(
            center.outputs["probabilities"], abs=0.03
        )


def test_of_two_nodules_side_by_side_the_one_under_the_point_is_answered(engine, nodules):
    ground_glass, solid = (one(engine, nodules[number]) for number in (1, 2))
    assert solid.measured.center_lps_mm[2] == pytest.approx(-191.1, abs=2)
    assert ground_glass.measured.center_lps_mm[2] == pytest.approx(-213.6, abs=3)
    assert ground_glass.measured.mean_hu < -450 < -250 < solid.measured.mean_hu
    textures = [found.attributes(engine.manifest)["texture"] for found in (ground_glass, solid)]
    assert textures[0] < 2.5 and textures[1] > 3.7


def test_a_given_diameter_is_checked_and_changes_no_number(engine, nodules):
    alone, given = one(engine, nodules[4]), one(engine, nodules[4], diameter_mm=11)
    assert code(given) is None
    assert np.array_equal(alone.outputs["embeddings"], given.outputs["embeddings"])
    for wrong_mm in (7, 30):
        found = one(engine, nodules[4], diameter_mm=wrong_mm)
        assert code(found) == "size_mismatch" and found.measured == alone.measured
        assert f"{alone.measured.diameter_mm:.1f} mm, and {wrong_mm} mm" in found.abstention.message


@pytest.mark.parametrize("end", [slice(None, 65), slice(64, None)])
def test_a_scan_that_ends_in_the_nodule(engine, lidc, end):
    import pydicom

    images = sorted(map(pydicom.dcmread, (lidc / "ct").iterdir()), key=lambda i: i.InstanceNumber)
    (region,) = cut_lesions(images[end], [NODULES[2]], lambda _: 96).regions
    found = one(engine, region)
    assert code(found) == "lesion_cut_off" and found.measured is None


@pytest.mark.parametrize(
    "change",
    [
        lambda hu: hu + 300,
        lambda hu: hu - 200,
        lambda hu: hu / 2,
        lambda hu: np.clip(hu, -160, 240),
    ],
)
def test_values_that_are_not_hu_get_no_answer(engine, nodules, change):
    for region in nodules.values():
        found = one(engine, region, voxels_hu=np.maximum(change(region.voxels_hu), AIR_HU))
        assert code(found) in ("unusual_values", "no_lesion")


def test_low_dose_noise_keeps_the_answer(engine, nodules):
    region = nodules[2]
    noise = 100 * np.random.default_rng(0).standard_normal(region.voxels_hu.shape, np.float32)
    clean, noisy = one(engine, region), one(engine, region, voxels_hu=region.voxels_hu + noise)
    assert code(noisy) is None
    assert noisy.measured.volume_mm3 == pytest.approx(clean.measured.volume_mm3, rel=0.15)


def test_vessels_of_an_unseen_scan_get_no_answer(engine, lidc):
    from scipy import ndimage

    (lung,) = cut_lesions(
        lidc / "ct", [Lesion(center_lps_mm=(-70, 30, -190))], lambda _: 150
    ).regions
    amid_lung = ndimage.uniform_filter((lung.voxels_hu < -600).astype(float), (5, 15, 15)) > 0.7
    dense = np.argwhere((lung.voxels_hu > -200) & amid_lung)
    points = np.array([lung.grid.pixel_to_lps(s, c, r) for s, r, c in dense])
    points = points[np.abs(points - lung.center_lps_mm).max(axis=1) < 27]
    chosen = np.random.default_rng(0).choice(points, 60, replace=False)
    found = assess(engine, [replace(lung, center_lps_mm=point) for point in chosen])
    assert sum(code(vessel) is None for vessel in found) <= 1


@pytest.mark.parametrize("diameter_mm", [6, 8, 14, 28])
def test_a_phantoms_volume_does_not_depend_on_slices_or_pixels(engine, diameter_mm):
    geometries = [(0.6, 0.6), (0.7, 1.25), (1, 1), (0.7, 2.5), (0.9, 3), (0.7, 5)]
    volumes = [one(engine, ball(diameter_mm, *sizes)).measured.volume_mm3 for sizes in geometries]
    assert max(volumes) < 1.1 * min(volumes)
    assert np.mean(volumes) == pytest.approx(np.pi * diameter_mm**3 / 6, rel=0.1)


@pytest.mark.parametrize("diameter_mm", [56, 70, 110])
def test_a_mass_beyond_the_range_is_never_answered(engine, diameter_mm):
    for hu in (30, 700):
        mass = ball(diameter_mm, 1.5, 2.5, hu=hu)
        for offset_mm in (0, diameter_mm / 4, diameter_mm / 2 - 2):
            for given_mm in (None, 10, 40):
                assert one(engine, moved(mass, offset_mm, 0, 0), diameter_mm=given_mm).abstention


def test_a_real_calcified_nodule_enlarged_to_a_mass_is_never_called_benign(engine, real_data):
    image, mask = (
        sitk.ReadImage(real_data / f"lidc-cubes/{kind}/LIDC-IDRI-0933-3.mha")
        for kind in ("cubes", "consensus")
    )
    inside = np.argwhere(sitk.GetArrayFromImage(mask) > 127)[:, ::-1]
    for factor in (3, 3.5):
        image.SetSpacing([factor] * 3)
        voxels = np.random.default_rng(0).choice(inside, 6)
        lesions = [Lesion(center_voxel=tuple(voxel)) for voxel in voxels]
        for found in assess(engine, cut_lesions(image, lesions, lambda _: 96).regions):
            assert found.abstention or found.outputs["probabilities"][1] > 0.5


def test_the_range_holds_from_head_to_foot_too(engine):
    def long_mass(points):
        radius = np.linalg.norm((points - phantoms.CENTER) / (14, 13, 29), axis=-1)
        return np.interp(radius, (0.97, 1.03), (30, -850))

    point = Lesion(center_lps_mm=tuple(phantoms.CENTER))
    (region,) = cut_lesions(phantoms.volume(long_mass, size=90), [point], lambda _: 96).regions
    assert one(engine, region).abstention


def test_a_smaller_region_gives_the_same_numbers_or_asks_for_more(engine, nodules):
    whole, enough = (one(engine, nodules[3].crop(side)) for side in (96, 44))
    assert whole.measured == enough.measured
    np.testing.assert_allclose(whole.outputs["embeddings"], enough.outputs["embeddings"], atol=1e-4)
    lacking, other = assess(engine, [nodules[2].crop(44), nodules[3].crop(44)])
    assert (lacking.abstention.code, lacking.measured) == ("region_too_small", None)
    assert other.measured == whole.measured


def test_an_outline_measures_an_ellipsoid_and_draws_its_cavity():
    z, y, x = (np.indices((32, 32, 32)) - 15.5) * 1.5
    along, across = (x + y) / 2**0.5, (x - y) / 2**0.5
    outer = np.sqrt((along / 18) ** 2 + (across / 10) ** 2 + (z / 12) ** 2)
    cavity = np.sqrt(x**2 + y**2 + z**2)
    shares = np.clip((1 - outer) * 12 / 1.5 + 0.5, 0, 1) * np.clip((cavity - 5) / 1.5 + 0.5, 0, 1)
    outline = Outline(shares, np.full(shares.shape, 40.0), phantoms.CENTER - 15.5 * 1.5, 1.5, 1)
    measured = outline.measured
    assert measured.center_lps_mm == pytest.approx(phantoms.CENTER, abs=0.01)
    assert (measured.diameter_mm, measured.short_axis_mm) == pytest.approx((36, 20), abs=1.5)
    assert measured.volume_mm3 == pytest.approx(4 / 3 * np.pi * (18 * 10 * 12 - 5**3), rel=0.02)
    positions = phantoms.CENTER + [(-40, -40, depth) for depth in range(-20, 21, 4)]
    slices = Grid(positions, 0.7 * np.eye(3)[:2], np.zeros(11), 120, 120)
    polygons = [np.array(points) - phantoms.CENTER for points in outline.polygons(slices)]
    assert all(np.array_equal(polygon[0], polygon[-1]) for polygon in polygons)
    assert {round(depth, 2) for polygon in polygons for depth in polygon[:, 2]} <= {
        *range(-12, 13, 4)
    }
    middle = [Polygon(polygon[:, :2]) for polygon in polygons if abs(polygon[0, 2]) < 0.01]
    depths = [sum(p.contains_point(at) for p in middle) for at in ((0, 0), (11, 11), (11, -11))]
    assert depths == [2, 1, 0]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_can_go_on_using_the_engine(engine, nodules):
    """Researchers hand a loaded model to multiprocessing and to PyTorch's loaders."""
    regions, forking = [nodules[2], nodules[3]], multiprocessing.get_context("fork")
    expected = [found.measured for found in assess(engine, regions)]
    ours, theirs = forking.Pipe()
    child = forking.Process(
        target=lambda: theirs.send([found.measured for found in assess(engine, regions)]),
        daemon=True,
    )
    child.start()
    assert ours.poll(60) and ours.recv() == expected
    child.join()
