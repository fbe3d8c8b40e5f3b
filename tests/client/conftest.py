import zipfile

import numpy as np
import pytest
import SimpleITK as sitk

from mvcnet.model import shipped_repository
from mvcnet_client import Client
from mvcnet_server.demo.synthetic import NODULES


@pytest.fixture(scope="session")
def chest_volume(tmp_path_factory, chest):
    """The synthetic chest as a compressed volume, as ITK reads and writes it."""
    folder = tmp_path_factory.mktemp("chest-volume")
    with zipfile.ZipFile(chest) as archive:
        archive.extractall(folder / "ct")
    names = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder / "ct"))
    sitk.WriteImage(sitk.Cast(sitk.ReadImage(names), sitk.sitkInt16), folder / "chest.nii.gz")
    return folder / "chest.nii.gz"


@pytest.fixture(scope="session")
def chest_labels(chest_volume):
    """A label map with a ball on each nodule, and a slab for the couch."""
    scan = sitk.ReadImage(chest_volume)
    axes = zip(scan.GetOrigin(), scan.GetSpacing(), scan.GetSize(), strict=True)
    z, y, x = np.ix_(*reversed([start + step * np.arange(size) for start, step, size in axes]))
    labels = np.zeros(scan.GetSize()[::-1], np.uint8)
    for value, nodule in enumerate(NODULES, 1):
        cx, cy, cz = nodule.center_lps_mm
        labels[(x - cx) ** 2 + (y - cy) ** 2 + (z - cz) ** 2 < nodule.diameter_mm**2 / 4] = value
    labels[10:12, 330:335, 150:200] = 3
    image = sitk.GetImageFromArray(labels)
    image.CopyInformation(scan)
    sitk.WriteImage(image, chest_volume.with_name("labels.mhd"), useCompression=True)
    for index, name in enumerate(("Nodule, right", "Nodule 2", "Couch")):
        image.SetMetaData(f"Segment{index}_Name", name)
        image.SetMetaData(f"Segment{index}_ID", f"Segment_{index + 1}")
        image.SetMetaData(f"Segment{index}_LabelValue", str(index + 1))
        image.SetMetaData(f"Segment{index}_Layer", "0")
    sitk.WriteImage(image, chest_volume.with_name("labels.seg.nrrd"), useCompression=True)
    return chest_volume.with_name("labels.seg.nrrd")


@pytest.fixture(scope="session")
def local(tmp_path_factory):
    """Shared, so no test adds to its library."""
    settings = {
        "model_repository": shipped_repository(),
        "data_dir": tmp_path_factory.mktemp("local"),
    }
    with Client.local(**settings) as opened:
        yield opened
