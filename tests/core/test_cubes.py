"""The MetaImage cubes that data sets and the library's export hold, as ITK reads them."""

import numpy as np
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from mvcnet.pipeline import cut_lesions
from mvcnet.schema import Lesion
from mvcnet.tables import write_cube


def test_itk_finds_each_voxel_of_an_oblique_cube_where_the_scan_had_it(tmp_path):
    voxels = np.random.default_rng(0).integers(-1000, 1500, (20, 24, 28), np.int16)
    scan = sitk.GetImageFromArray(voxels)
    scan.SetSpacing((0.7, 0.9, 1.25))
    scan.SetOrigin((-31.5, 12.25, -180.0))
    scan.SetDirection(Rotation.from_euler("xz", (20, 35), degrees=True).as_matrix().ravel())
    lesion = Lesion(center_lps_mm=scan.TransformIndexToPhysicalPoint((14, 12, 10)))
    (region,) = cut_lesions(scan, [lesion], lambda _: 96).regions

    cube = sitk.ReadImage(tmp_path / write_cube(region, tmp_path, "cube")["scan"])

    assert cube.GetPixelID() == sitk.sitkInt16
    on_the_scans_grid = sitk.Resample(cube, scan, interpolator=sitk.sitkNearestNeighbor)
    np.testing.assert_array_equal(sitk.GetArrayFromImage(on_the_scans_grid), voxels)
