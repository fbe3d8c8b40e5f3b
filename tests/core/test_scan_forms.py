"""The same anatomy gives the same views, however it is stored. Each form goes through the gateway."""

import copy
import random
import shutil
import zipfile

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid

from mvcnet.geometry import Box, ViewSpec
from mvcnet.scan import open_scan
from mvcnet.scan.dicom.elements import PIXEL_DATA, WANTED, read_elements
from mvcnet.scan.files import files_on_disk
from mvcnet.schema import Lesion
from tests.support.checks import SOLID, assert_same_numbers
from tests.support.phantoms import (
    CENTER,
    SPEC,
    decimals,
    ramp,
    save,
    series,
    set_pixels,
    view_points,
    views_of,
)
from tests.support.rewriting import ENCODERS, multi_frame, read_all, recoded, to_bytes, zipped

WIDE = ViewSpec(pixels=40, field_mm=40)


@pytest.fixture(scope="module")
def originals(lidc):
    return read_all(lidc / "ct")[52:77]


@pytest.fixture
def images(originals):
    return copy.deepcopy(originals)


@pytest.fixture(scope="module")
def volume(lidc):
    return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(lidc / "ct")))[
        300:430, 290:410, 55:95
    ]


@pytest.fixture
def check(lidc, client):
    def same_as_original(source, mean_error_hu=0.01):
        error = np.abs(views_of(source, SOLID, WIDE) - views_of(lidc / "ct", SOLID, WIDE))
        assert error.mean() <= mean_error_hu
        (local,), (uploaded,) = (
            client.diagnose(source, SOLID, upload=up).lesions for up in (False, True)
        )
        assert_same_numbers(local, uploaded)
        assert uploaded.probabilities == pytest.approx(
            client.diagnose(lidc / "ct", SOLID).lesions[0].probabilities, abs=0.02
        )

    return same_as_original


def test_order_names_nesting_duplicates_and_clutter_do_not_matter(
    images, lidc, real_data, tmp_path, check
):
    localizer, dose_screen = copy.deepcopy(images[:2])
    localizer.ImageType = ["ORIGINAL", "PRIMARY", "LOCALIZER"]
    dose_screen.SOPClassUID = uid.SecondaryCaptureImageStorage
    for other in (localizer, dose_screen):
        other.SOPInstanceUID, other.ImagePositionPatient = (
            uid.generate_uid(),
            images[12].ImagePositionPatient,
        )
    contents = [to_bytes(image) for image in [*images, *images[10:14], localizer, dose_screen]]
    random.Random(0).shuffle(contents)
    files = {f"Ünï {number % 3}/deep/{number}": data for number, data in enumerate(contents)}
    files |= {f"notes/{number}.txt": b"not DICOM" for number in range(1100)}
    files |= {"__MACOSX/._1.dcm": contents[0][:3000], ".DS_Store": bytes(300), "empty.dcm": b""}
    for path in (real_data / "formats/dicomdir/DICOMDIR", *lidc.glob("s[er]*/300061[45]*")):
        files[path.name] = path.read_bytes()
    (archive := tmp_path / "scan.zip").write_bytes(zipped(files, zipfile.ZIP_DEFLATED))
    shutil.unpack_archive(archive, tmp_path / "folder")
    check(archive)
    check(tmp_path / "folder")


def test_more_than_a_thousand_slices(client, tmp_path):
    folder = save(
        series(depths=np.arange(-550, 550) * 0.05, size=(24, 24), thickness=0.05), tmp_path
    )
    np.testing.assert_allclose(views_of(folder), ramp(view_points(CENTER, SPEC)), atol=0.1)
    lesion = Lesion(center_lps_mm=tuple(CENTER), diameter_mm=9)
    assert_same_numbers(
        *(client.diagnose(folder, lesion, upload=up).lesions[0] for up in (False, True))
    )


@pytest.mark.parametrize(
    "syntax",
    [*ENCODERS, uid.RLELossless, uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian],
    ids=lambda s: s.keyword,
)
def test_lossless_transfer_syntaxes(images, syntax, tmp_path, check):
    check(save([recoded(image, syntax, fragments=2) for image in images], tmp_path))


def test_every_transfer_syntax_that_others_wrote(real_data, client, tmp_path):
    """Each file holds the same slice. A copy with another position makes it a series."""
    paths = sorted((real_data / "formats/transfer-syntaxes").iterdir())
    assert len(paths) == 16
    first = pydicom.dcmread(paths[0], force=True)
    expected = np.maximum(first.pixel_array[200:260, 200:260] - 1024.0, -1024)
    for number, path in enumerate(paths):
        (folder := tmp_path / str(number)).mkdir()
        image = pydicom.dcmread(shutil.copy(path, folder), force=True)
        image.ImagePositionPatient[2] = round(image.ImagePositionPatient[2] + 2, 2)
        image.InstanceNumber += 1
        image.save_as(folder / "next.dcm")
        with open_scan(folder) as scan:
            (found,) = scan.read([Box(slice(0, 2), slice(200, 260), slice(200, 260))])
        is_lossy = path.name.split(".")[-2] in ("50", "51", "53", "55", "81", "91")
        assert np.abs(found - expected).mean() <= (25 if is_lossy else 0), path.name
        lesion = Lesion(
            center_pixel=(230, 230), instance_number=image.InstanceNumber, diameter_mm=10
        )
        assert_same_numbers(
            *(client.diagnose(folder, lesion, upload=up).lesions[0] for up in (False, True))
        )


@pytest.mark.parametrize(
    ("sop_class", "syntax"),
    [
        (uid.EnhancedCTImageStorage, uid.ExplicitVRLittleEndian),
        (uid.EnhancedCTImageStorage, uid.JPEGLSLossless),
        (uid.LegacyConvertedEnhancedCTImageStorage, uid.ImplicitVRLittleEndian),
    ],
)
def test_multi_frame(images, sop_class, syntax, tmp_path, check, client):
    random.Random(0).shuffle(images)
    check(save([recoded(multi_frame(images, sop_class), syntax, fragments=2)], tmp_path))
    place = client.diagnose(tmp_path, SOLID).lesions[0]
    assert images[place.frame_number - 1].InstanceNumber == 65


def test_a_multi_frame_file_that_others_wrote_lies_where_its_twin_does(real_data):
    with (
        open_scan(real_data / "formats/multiframe/image") as a,
        open_scan(real_data / "formats/multiframe/multiframe") as b,
    ):
        np.testing.assert_allclose(a.grid.positions_lps_mm, b.grid.positions_lps_mm, atol=1e-3)
        np.testing.assert_allclose(a.grid.pixel_steps_lps_mm, b.grid.pixel_steps_lps_mm, atol=1e-4)


def sliced(volume, like, tilt=0.0):
    """A volume's third axis as a DICOM series."""
    direction, spacing = np.reshape(volume.GetDirection(), (3, 3)), volume.GetSpacing()
    images = []
    for index, plane in enumerate(sitk.GetArrayFromImage(volume)):
        image, shift = copy.deepcopy(like), round(tilt * (index - volume.GetDepth() / 2))
        image.SOPInstanceUID, image.InstanceNumber, image.SliceThickness = (
            uid.generate_uid(),
            index,
            round(spacing[2], 3),
        )
        image.ImagePositionPatient = decimals(
            volume.TransformIndexToPhysicalPoint((0, shift, index))
        )
        image.ImageOrientationPatient, image.PixelSpacing = (
            decimals(direction.T[:2].ravel()),
            decimals(spacing[1::-1]),
        )
        set_pixels(image, (np.roll(plane, -shift, axis=0) + 1024).astype(np.int16))
        images.append(image)
    return images


@pytest.mark.parametrize(
    "orientation",
    ["LPS", "RPI", "RAS", "PRS", "LIP", "PIR"],
    ids=["head-first", "feet-first", "prone", "on-the-side", "coronal", "sagittal"],
)
def test_patient_positions_and_reformats(volume, originals, orientation, tmp_path, check):
    check(save(sliced(sitk.DICOMOrient(volume, orientation), originals[0]), tmp_path))


def test_gantry_tilt(volume, originals, tmp_path, check):
    check(save(sliced(volume, originals[0], tilt=1), tmp_path))


def test_oblique_overlapping_uneven_slices_with_oblong_pixels(volume, originals, tmp_path, check):
    turn = np.reshape(sitk.Euler3DTransform((0, 0, 0), 0.4, -0.3, 0.6).GetMatrix(), (3, 3))
    size, spacing = np.array([180, 140, 150]), np.array([0.4, 0.5, 0.5])
    origin = SOLID.center_lps_mm - turn @ (size * spacing / 2)
    oblique = sitk.Resample(
        volume, size.tolist(), sitk.Transform(), sitk.sitkLinear, origin, spacing, turn.ravel()
    )
    images = [image for index, image in enumerate(sliced(oblique, originals[0])) if index % 5 != 2]
    for image in images:
        image.SliceThickness = 1.5
    check(save(images, tmp_path), mean_error_hu=4)


def test_rescale_values_that_change_by_slice_and_unsigned_pixels(images, tmp_path, check):
    for number, image in enumerate(images):
        hu = np.clip(image.pixel_array - 1024.0, -1024, 3000)
        image.RescaleSlope, image.RescaleIntercept = 0.5 ** (number % 3), -1024 - 10 * number
        del image.PixelPaddingValue
        set_pixels(image, ((hu - image.RescaleIntercept) / image.RescaleSlope).astype(np.uint16))
    check(save(images, tmp_path))


@pytest.mark.parametrize("signed", [False, True])
def test_twelve_stored_bits_with_other_data_above_them(images, signed, tmp_path, check):
    for image in images:
        stored = np.clip(image.pixel_array, 0, 3000) - (1024 if signed else 0)
        image.RescaleIntercept, image.PixelRepresentation = 0 if signed else -1024, int(signed)
        image.BitsStored, image.HighBit = 12, 11
        del image.PixelPaddingValue
        image.PixelData = (stored.astype(np.uint16) & 0x0FFF | 0x4000).tobytes()
    check(save(images, tmp_path))


@pytest.mark.parametrize(
    ("dtype", "vr", "value"),
    [
        ("i2", "SS", -2000),
        ("i2", "US", 63536),
        ("u2", "US", 63536),
        ("u2", "SS", -2000),
        ("i2", None, -2000),
    ],
)
def test_padding_is_air_however_it_is_typed(dtype, vr, value):
    def padded(raw):
        images = series(slope=1)
        for image in images:
            stored = image.pixel_array.copy()
            stored[:, 28:] = raw
            set_pixels(image, stored.view(dtype))
            if vr and raw:
                image.add_new("PixelPaddingValue", vr, value)
        return images

    np.testing.assert_array_equal(views_of(padded(63536)), views_of(padded(0)))


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".mha", ".mhd", ".nrrd", ".nhdr"])
@pytest.mark.parametrize(
    ("orientation", "compressed"), [("LPS", False), ("SAL", True), ("RIP", False)]
)
def test_volume_files_in_any_axis_order(volume, suffix, orientation, compressed, tmp_path, check):
    sitk.WriteImage(sitk.DICOMOrient(volume, orientation), tmp_path / f"scan{suffix}", compressed)
    check(tmp_path / f"scan{suffix}", mean_error_hu=0.02)


def test_datasets_lists_of_paths_and_images(images, volume, lidc, client):
    expected = client.diagnose(lidc / "ct", SOLID).lesions[0]
    for source in (images, sorted((lidc / "ct").iterdir()), str(lidc / "ct") + "/", volume):
        assert_same_numbers(client.diagnose(source, SOLID).lesions[0], expected, 1e-3)


def test_a_real_tilted_scan_gives_each_image_its_own_pixels(real_data):
    for image in read_all(real_data / "tilted-head")[2::6]:
        lesion = Lesion(
            center_pixel=(250, 200), sop_instance_uid=image.SOPInstanceUID, diameter_mm=10
        )
        with open_scan(real_data / "tilted-head") as scan:
            _, (region,) = scan.cut([lesion], lambda _: 40)
        assert region.sample(np.zeros((3, 1), np.float32))[0] == pytest.approx(
            image.pixel_array[200, 250], abs=0.1
        )


def test_the_header_walk_agrees_with_pydicom_on_every_real_file(real_data):
    folders = (
        "formats/dicomdir",
        "formats/transfer-syntaxes",
        "formats/sr",
        "siemens-8mm",
        "tilted-head",
    )
    files = [file for folder in folders for file in files_on_disk(str(real_data / folder))]
    assert len(files) > 100
    for file in files:
        dataset, found = (
            pydicom.dcmread(file.path, force=True),
            read_elements(file, PIXEL_DATA).values,
        )
        raw = {tag: dataset.get_item(tag) for tag in WANTED - {PIXEL_DATA} if tag in dataset}
        assert raw.keys() == found.keys() - {PIXEL_DATA}, file.name
        assert all(
            found[tag] == (element.value or b"") for tag, element in raw.items() if element.is_raw
        ), file.name
