"""Real CT is never taken for anything else, and what was made from it is not taken for CT."""

import copy

import numpy as np
import pytest
import SimpleITK as sitk

from mvcnet.geometry import Box
from mvcnet.scan import open_scan
from tests.support.checks import SOLID, refused
from tests.support.phantoms import views_of
from tests.support.rewriting import read_all


def read(source):
    with open_scan(source) as scan:
        return scan.read([Box(*(slice(0, size) for size in scan.grid.shape))])[0]


def image_of(voxels, pixel_mm):
    image = sitk.GetImageFromArray(voxels.astype(np.float32))
    image.SetSpacing((pixel_mm, pixel_mm, 2))
    return image


def noisy(voxels):
    return voxels + np.random.default_rng(0).normal(0, 100, voxels.shape).round()


@pytest.fixture(scope="module")
def slabs(real_data, lidc):
    """Five middle slices of each whole scan, with its own padding, and its pixel size."""
    found = []
    for path in sorted(real_data.glob("*-scans/*.nii")):
        voxels = sitk.GetArrayFromImage(sitk.ReadImage(path))
        found.append((voxels[len(voxels) // 2 :][:5].astype(float), 1))
    for folder in (lidc / "ct", real_data / "siemens-8mm/series2", real_data / "tilted-head"):
        images = read_all(folder)
        middle = images[len(images) // 2 :][:5]
        voxels = np.array([i.pixel_array * i.RescaleSlope + i.RescaleIntercept for i in middle])
        found.append((voxels.astype(float), float(middle[0].PixelSpacing[0])))
    return found


NOT_HU = {
    "mean-centred": (lambda hu: hu - hu.mean().round(), "they"),
    "raised": (lambda hu: hu + 250, "shift"),
    "raised after clipping": (lambda hu: hu.clip(-1000) + 400, "shift"),
    "lowered": (lambda hu: hu - 400, "air"),
    "intercept missing": (lambda hu: hu + 1024, "intercept"),
    "intercept twice": (lambda hu: hu - 1024, "twice"),
    "halved": (lambda hu: hu / 2, "they"),
    "lung window": (lambda hu: hu.clip(-1250, 250), "cut off above 250"),
    "mediastinal window": (lambda hu: hu.clip(-125, 225), "window"),
    "eight bits": (lambda hu: ((hu.clip(-1000, 400) + 1000) * 255 / 1400).round(), "no air"),
    "z-scores": (lambda hu: (hu - hu.mean()) / hu.std(), "normalised"),
    "a map in padding": (lambda hu: np.where(hu < -300, -1024, np.abs(hu) / 3), "padding aside"),
}


@pytest.mark.parametrize("case", NOT_HU)
def test_values_made_from_ct_are_refused_with_the_cause(case, slabs):
    convert, word = NOT_HU[case]
    for voxels, pixel_mm in slabs:
        with refused("not_hounsfield", word):
            read(image_of(convert(voxels), pixel_mm))


@pytest.mark.parametrize("intercept", [None, -2048, -724])
def test_a_series_with_the_wrong_intercept(intercept, lidc, client):
    images = copy.deepcopy(read_all(lidc / "ct")[52:77])
    views_of(images, SOLID)
    for image in images:
        image.RescaleIntercept = intercept
    for upload in (False, True):
        with refused("not_hounsfield"):
            client.diagnose(images, SOLID, upload=upload)


def test_whole_cropped_noisy_and_enhanced_scans_keep_their_values(slabs):
    for voxels, pixel_mm in slabs:
        rows, columns = (size // 2 for size in voxels.shape[1:])
        for width_mm in (50, 100, 160, 200, 2000):
            half = round(width_mm / pixel_mm / 2)
            top, left = max(rows - half, 0), max(columns - half, 0)
            crop = voxels[:, top : rows + half, left : columns + half]
            enhanced = np.where(crop > 60, crop + 150, crop)
            for hu in (crop, noisy(crop), enhanced, crop.clip(-1000, 1000)):
                np.testing.assert_array_equal(read(image_of(hu, pixel_mm)), hu.clip(-1024))


def test_every_real_cube_is_accepted_and_has_its_own_hash(real_data):
    paths, identities = sorted((real_data / "lidc-cubes/cubes").iterdir()), set()
    for path in paths:
        with open_scan(path) as scan:
            lesion = SOLID.model_copy(
                update={"center_lps_mm": tuple(scan.grid.pixel_to_lps(10, 10, 10))}
            )
            identities.add(scan.cut([lesion], lambda _: 120)[1][0].scan_hash)
    assert len(identities) == len(paths) == 928
    for path in paths[::20]:
        read(image_of(noisy(read(path)), 1))
