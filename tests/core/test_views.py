import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from mvcnet.geometry import (
    PLANES,
    Grid,
    Region,
    ViewSpec,
    cut_views,
    interpolate,
    interpolate_lattice,
)
from mvcnet.pipeline import cut_lesions
from mvcnet.schema import Lesion
from mvcnet.tables import write_cube
from tests.support import phantoms
from tests.support.checks import NODULES, refused
from tests.support.phantoms import CENTER, LESION, SPEC, ramp, series, view_points, views_of

EXPECTED = ramp(view_points(CENTER, SPEC))
rotations = st.tuples(*[st.floats(-180, 180)] * 3).map(
    lambda a: Rotation.from_euler("xyz", a, True).as_matrix()
)
spacings = st.floats(0.8, 1.6)


def test_views_come_in_the_documented_order():
    assert list(PLANES) == list(phantoms.DIRECTIONS)


def test_the_phantom_would_expose_a_swap_a_mirror_or_a_shift():
    shifts = [ramp(view_points(CENTER + 0.1 * axis, SPEC)) for axis in np.eye(3)]
    for wrong in (
        EXPECTED[:, ::-1],
        EXPECTED[:, :, ::-1],
        EXPECTED.swapaxes(1, 2),
        np.roll(EXPECTED, 1, 0),
        *shifts,
    ):
        assert np.abs(wrong - EXPECTED).max(axis=(1, 2)).min() > 0.2


@given(rotations, spacings, spacings, st.floats(-0.4, 0.4), st.randoms())
def test_any_dicom_geometry_gives_the_analytic_views(turn, across, down, tilt, random):
    depths = np.cumsum([random.uniform(1.2, 3) for _ in range(36)])
    images = series(
        axes=turn[:2],
        spacing=(across, down),
        size=(48, 66),
        depths=depths - depths.mean(),
        tilt=tilt,
        thickness=2.5,
    )
    random.shuffle(images)
    np.testing.assert_allclose(views_of(images), EXPECTED, atol=0.1)


@given(rotations, st.tuples(spacings, spacings, spacings), st.booleans())
def test_any_volume_geometry_gives_the_analytic_views(turn, spacing, mirrored):
    steps = turn * np.array(spacing)[:, None] * [[1], [1], [-1 if mirrored else 1]]
    origin = CENTER - np.full(3, 22.3) @ steps
    image = sitk.GetImageFromArray(ramp(origin + np.mgrid[:46, :46, :46].T @ steps))
    image.SetOrigin(origin.tolist())
    image.SetSpacing(spacing)
    image.SetDirection((steps.T / spacing).ravel().tolist())
    np.testing.assert_allclose(views_of(image), EXPECTED, atol=0.01)
    by_index = Lesion(center_voxel=(22.3, 22.3, 22.3), diameter_mm=10)
    np.testing.assert_allclose(views_of(image, by_index), EXPECTED, atol=0.01)


def test_every_frame_names_the_same_point():
    images = series(spacing=(1.0, 0.9))
    pixel = {"center_pixel": (23.7, 23.7), "diameter_mm": 10}
    for lesion in (
        Lesion(center_ras_mm=tuple(CENTER * (-1, -1, 1)), diameter_mm=10),
        Lesion(**pixel, instance_number=13),
        Lesion(**pixel, sop_instance_uid=images[12].SOPInstanceUID),
    ):
        np.testing.assert_allclose(views_of(images, lesion), EXPECTED, atol=0.1)


def test_a_lesion_at_the_edge_stays_centred_and_is_padded_with_air():
    views = views_of(series(depths=range(-24, 3, 2)))
    height = view_points(CENTER, SPEC)[..., 2] - CENTER[2]
    np.testing.assert_allclose(views[height <= 2], EXPECTED[height <= 2], atol=0.1)
    assert (height > 3).any() and (views[height > 3] == -1024).all()


def test_a_model_sees_no_more_than_its_cubes_held():
    views = views_of(series(), spec=SPEC.model_copy(update={"visible_mm": 10}))
    hidden = np.abs(view_points(CENTER, SPEC) - CENTER).max(axis=-1) > 5
    assert (views[hidden] == -1024).all()
    np.testing.assert_allclose(views[~hidden], EXPECTED[~hidden], atol=0.1)


@pytest.mark.parametrize("lesion", NODULES.values())
def test_views_of_a_real_series_match_simpleitk(lidc, lesion):
    image = sitk.ReadImage(
        sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(lidc / "ct")), sitk.sitkFloat32
    )
    spec = ViewSpec(pixels=40, field_mm=40)
    for view, points in zip(
        views_of(lidc / "ct", lesion, spec), view_points(lesion.center_lps_mm, spec), strict=True
    ):
        across, down = points[0, 1] - points[0, 0], points[1, 0] - points[0, 0]
        direction = np.array([across, down, np.cross(across, down)]).T.ravel()
        plane = sitk.Resample(
            image,
            (40, 40, 1),
            sitk.Transform(),
            sitk.sitkLinear,
            points[0, 0],
            (1, 1, 1),
            direction,
        )
        np.testing.assert_allclose(view, sitk.GetArrayFromImage(plane)[0], atol=0.05)


def region_of(source, side_mm):
    return cut_lesions(source, [LESION], lambda _: side_mm).regions[0]


def test_a_region_survives_its_format_and_a_crop_is_what_the_scan_gives():
    images = series(tilt=0.2)
    cropped = Region.from_bytes(region_of(images, 30).to_bytes()).crop(18)
    np.testing.assert_array_equal(cropped.voxels_hu, region_of(images, 18).voxels_hu)
    np.testing.assert_allclose(cut_views(cropped, SPEC), EXPECTED, atol=0.1)


def test_a_region_that_is_too_small_is_refused_unless_the_scan_ends_there():
    with refused("region_too_small", "18 mm"):
        region_of(series(), 10).crop(18)
    assert region_of(series(), 200).crop(300).voxels_hu.shape == (25, 48, 48)


@given(st.data())
def test_a_corrupt_region_is_refused_or_harmless(data):
    encoded = bytearray(SMALL_REGION)
    encoded[data.draw(st.integers(0, 1100))] = data.draw(st.integers(0, 255))
    try:
        region = Region.from_bytes(bytes(encoded))
    except Exception as error:
        assert error.code == "invalid_region"
    else:
        assert np.isfinite(cut_views(region, SPEC)).all()


SMALL_REGION = region_of(series(), 6).to_bytes()


@pytest.mark.parametrize("tilt", [0, 0.3])
def test_a_written_cube_gives_the_same_views(tmp_path, tilt):
    cells = write_cube(region_of(series(tilt=tilt), 30), tmp_path, "cube")
    np.testing.assert_allclose(views_of(tmp_path / cells["scan"]), EXPECTED, atol=0.6)


@given(
    st.tuples(*[st.sampled_from([-1, 1])] * 3),
    spacings,
    st.tuples(*[st.floats(-12, 12)] * 3),
)
def test_a_cube_along_the_scans_axes_is_what_each_of_its_points_gives(signs, step_mm, center):
    """Slice steps are uneven, any axis may run backwards, and the cube passes the scan's ends."""
    random = np.random.default_rng(0)
    voxels_hu = random.uniform(-1000, 400, (9, 20, 24)).astype(np.float32)
    depths = signs[2] * (np.cumsum(random.uniform(1, 4, 9)) - 12)
    positions = [(-10.03 * signs[0], -9.07 * signs[1], depth) for depth in depths]
    steps = np.diag([signs[0] * step_mm, signs[1] * 0.9, 0])[:2]
    grid, center = Grid(np.array(positions), steps, np.zeros(9), 20, 24), np.array(center)
    offsets = 1.5 * (np.indices((16,) * 3, np.float32).reshape(3, -1)[::-1] - 7.5)
    expected = interpolate(grid, voxels_hu, center, offsets).reshape(16, 16, 16)
    found = interpolate_lattice(grid, voxels_hu, center, [1.5 * (np.arange(16) - 7.5)] * 3)
    # A plane of points may lie on the scan's very face, where rounding decides.
    on_a_face = (expected == -1024) != (found == -1024)
    assert on_a_face.mean() <= 1 / 16
    np.testing.assert_allclose(found[~on_a_face], expected[~on_a_face], atol=0.05)
