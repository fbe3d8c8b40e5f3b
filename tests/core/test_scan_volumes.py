"""Volumes as other programs write them, from disk and as uploads."""

import gzip
import subprocess

import nibabel
import nrrd
import numpy as np
import pytest
import SimpleITK as sitk

from mvcnet.pipeline import cut_lesions
from mvcnet.scan import Limits, ScanFile, open_scan
from mvcnet.scan.files import files_on_disk, in_memory
from mvcnet.scan.opening import files_to_upload
from mvcnet.scan.volume import open_volume
from mvcnet.schema import Lesion
from tests.support import phantoms
from tests.support.checks import SOLID, assert_same_numbers, refused
from tests.support.phantoms import CENTER, LESION, SPEC, ramp, save, series, view_points, views_of
from tests.support.rewriting import read_all, zipped
from tests.support.services import program
from tests.support.volumes import (
    FORMS,
    SHEARED,
    TO_RAS,
    by_itk,
    by_nibabel,
    by_pynrrd,
    edited,
    sampled,
    with_identity,
)

EXPECTED = ramp(view_points(CENTER, SPEC))


@pytest.mark.parametrize("form", FORMS)
def test_a_form_reads_rightly_from_disk_from_a_zip_and_as_an_upload(form, tmp_path, client):
    path = FORMS[form](tmp_path)
    np.testing.assert_allclose(views_of(path), EXPECTED, atol=0.05)
    archive = in_memory("a.zip", zipped({f.name: f.read() for f in files_to_upload(path)}))
    np.testing.assert_array_equal(views_of(archive), views_of(path))
    local, uploaded = (client.diagnose(path, LESION, upload=up).lesions[0] for up in (False, True))
    assert_same_numbers(local, uploaded)
    assert local.center_voxel == uploaded.center_voxel == pytest.approx((22, 20, 12), abs=1e-3)


BAD_FORMS = {
    "no spacing": (edited(by_itk("a.mhd"), rb"ElementSpacing.*\n"), "invalid_geometry", "ElementSpacing"),
    "zero spacing": (edited(by_itk("a.mha"), rb"ElementSpacing.*", b"ElementSpacing = 1 1 0"), "invalid_geometry", "spacing"),
    "no space": (edited(by_itk("a.nrrd"), rb"space: .*", b"space dimension: 3"), "invalid_geometry", "orientation"),
    "no byte order": (edited(by_itk("a.nrrd"), rb"endian.*\n"), "damaged_file", "endian"),
    "no data file": (edited(by_itk("a.mhd"), rb"a\.raw", b"b.raw"), "no_scan", "b.raw"),
    "short data": (edited(by_itk("a.mhd"), data=lambda d: d[:-2]), "damaged_file", "end early"),
    "wrong checksum": (edited(by_itk("a.mhd", True), data=lambda d: d[:-4] + bytes(4)), "damaged_file", "corrupt"),
    "wrong CRC": (edited(by_pynrrd("a.nhdr"), data=lambda d: d[:-8] + bytes(4) + d[-4:]), "damaged_file", "corrupt"),
    "one file twice": (edited(by_itk("a.mhd"), rb"a\.raw", b"LIST\na.raw\na.raw"), "damaged_file", "twice"),
    "endless skipping": (edited(by_itk("a.nhdr"), b"(?=data file)", b"line skip: 99999999\n"), "damaged_file", "absurd"),
    "empty gzip members": (edited(by_pynrrd("a.nhdr"), data=lambda d: gzip.compress(b"") * 999 + d), "damaged_file", "corrupt"),
    "a column too few": (edited(by_itk("a.mhd"), b"DimSize = 44", b"DimSize = 43"), "damaged_file", "3840 bytes more"),
    "a row too few": (edited(by_itk("a.nrrd"), b"sizes: 44 40", b"sizes: 44 39"), "damaged_file", "4224 bytes more"),
    "too narrow a type": (edited(by_itk("a.mha"), b"MET_FLOAT", b"MET_SHORT"), "damaged_file", "bytes more"),
    "identity beside voxel sizes": (by_nibabel(edit=lambda image, _: with_identity(image)), "invalid_geometry", "voxel sizes"),
    "bzip2": (by_pynrrd(encoding="bzip2"), "unsupported_encoding", "bzip2"),
}  # fmt: skip


@pytest.mark.parametrize("form", BAD_FORMS)
def test_a_bad_form_is_refused_alike_from_disk_and_as_an_upload(form, tmp_path, client):
    write, code, word = BAD_FORMS[form]
    path = write(tmp_path)
    for upload in (False, True):
        with refused(code, word):
            client.diagnose(path, LESION, upload=upload)


def dcm2niix(folder, out):
    """The volume as the scanner made it, without the copies that undo a tilt."""
    command = [program("dcm2niix"), "-z", "i", "-b", "n", "-f", "scan", "-o", out, folder]
    subprocess.run(command, check=True, capture_output=True)
    return out / "scan.nii.gz"


def test_dcm2niix_of_an_oblique_series(tmp_path):
    images = series(axes=((1, 0, 0), (0, 0.8, -0.6)))
    path = dcm2niix(save(images, tmp_path / "ct"), tmp_path)
    np.testing.assert_allclose(views_of(path), EXPECTED, atol=0.2)


def test_dcm2niix_of_a_real_tilted_head_follows_its_sform_unless_that_is_distorted(
    real_data, tmp_path
):
    images = sorted(read_all(real_data / "tilted-head"), key=lambda i: i.ImagePositionPatient[2])
    path = dcm2niix(save(images[:13], tmp_path / "ct"), tmp_path)  # these are evenly spaced
    written = nibabel.load(path)
    down = TO_RAS[:3, :3] @ -written.affine[:3, 1] / images[0].PixelSpacing[0]
    center = (TO_RAS @ written.affine @ (250, 200, 6, 1))[:3]
    lesion = Lesion(center_lps_mm=tuple(center), diameter_mm=10)
    if np.allclose(down, images[0].ImageOrientationPatient[3:], atol=1e-3):
        (region,) = cut_lesions(path, [lesion], lambda _: 20).regions
        found = region.sample(np.zeros((3, 1), np.float32))[0]
        assert found == pytest.approx(images[6].pixel_array[511 - 200, 250], abs=0.1)
    else:  # before v1.0.20230411
        with refused("invalid_geometry", "dcm2niix"):
            views_of(path, lesion)


@pytest.mark.parametrize("name", ["a.nii.gz", "a.mhd", "a.nrrd"])
def test_plastimatch_of_a_real_chest(name, lidc, tmp_path):
    folder = save(read_all(lidc / "ct")[58:71], tmp_path / "ct")
    command = [program("plastimatch"), "convert", "--input", folder, "--output-type", "short"]
    subprocess.run([*command, "--output-img", tmp_path / name], check=True, capture_output=True)
    expected = views_of(folder, SOLID)
    np.testing.assert_allclose(views_of(tmp_path / name, SOLID), expected, atol=0.5)


def volume_at(path, limits=None):
    (file,) = files_on_disk(str(path))
    return open_volume(file, [], limits or Limits())


def test_a_masks_layers_fields_and_shear(tmp_path):
    layers = np.random.default_rng(0).integers(0, 3, (2, 5, 6, 7), np.uint8)
    _, affine = sampled(SHEARED)
    header = {
        "space": "left-posterior-superior",
        "space origin": affine[:3, 3],
        "space directions": np.vstack([[np.nan] * 3, SHEARED.T]),
        "kinds": ["list", "domain", "domain", "domain"],
        "Segment0_Name": "nodule: 1",
    }
    nrrd.write(str(path := tmp_path / "a.seg.nrrd"), layers, header)
    path.write_bytes(path.read_bytes().replace(b"nodule", "Läsion".encode()))
    stacked = nibabel.Nifti1Image(np.moveaxis(layers, 0, -1), TO_RAS @ affine)
    stacked.to_filename(tmp_path / "a.nii.gz")
    assert volume_at(path).fields["Segment0_Name"] == "Läsion: 1"
    for found in (path, tmp_path / "a.nii.gz"):
        volume = volume_at(found)
        np.testing.assert_array_equal(volume.voxels(), layers.transpose(0, 3, 2, 1))
        np.testing.assert_allclose(volume.steps_lps_mm, SHEARED.T, atol=1e-5)
        np.testing.assert_allclose(volume.origin_lps_mm, affine[:3, 3], atol=1e-5)
        with refused("too_many_files"):
            volume_at(found, Limits(max_files=13))
        with refused("not_ct", "channels"), open_scan(found):
            pass


def hash_of(source, lesion=LESION):
    return cut_lesions(source, [lesion], lambda _: 12).regions[0].scan_hash


def patient(seed, size):
    """Noisy lung within padding, in whole HU."""
    voxels = np.random.default_rng(seed).integers(-900, -800, size, np.int16)
    image = sitk.GetImageFromArray(np.pad(voxels, 3, constant_values=-1024))
    image.SetOrigin(CENTER - np.divide(image.GetSize(), 2))
    return image


@pytest.mark.parametrize("size", [(31, 40, 45), (95, 110, 121)], ids=["small", "sampled"])
def test_a_volumes_hash_follows_its_anatomy_and_not_its_storage(size, tmp_path):
    image = patient(0, size)
    hashes = {hash_of(image), hash_of(image, Lesion(center_voxel=(5, 5, 5), diameter_mm=4))}
    for name, orientation, kind in (
        ("a.nii.gz", "RAS", sitk.sitkFloat32),
        ("a.mha", "SAL", sitk.sitkInt32),
        ("a.nrrd", "PIR", sitk.sitkFloat64),
    ):
        sitk.WriteImage(sitk.Cast(sitk.DICOMOrient(image, orientation), kind), tmp_path / name)
        hashes.add(hash_of(tmp_path / name))
    assert len(hashes) == 1
    assert hash_of(patient(1, size)) not in hashes


def test_large_volumes_that_are_nearly_all_padding_have_their_own_hashes():
    def padded(seed):
        image = phantoms.volume(phantoms.blob("solid", 3, seed), size=6)
        return sitk.ConstantPad(image, [1] * 3, [110] * 3, -1024)

    assert hash_of(padded(0)) != hash_of(padded(1))


def test_only_a_part_of_a_large_uncompressed_volume_is_read(tmp_path):
    sitk.WriteImage(patient(0, (400, 60, 60)), path := tmp_path / "a.nii")
    counts = []

    def opener():
        stream = path.open("rb")
        read = stream.read
        stream.read = lambda size: counts.append(size) or read(size)
        return stream

    hash_of(ScanFile("a.nii", path.stat().st_size, opener))
    assert 0 < sum(counts) < path.stat().st_size / 10
