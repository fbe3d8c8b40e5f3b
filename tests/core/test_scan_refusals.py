"""Bad scans get the same refusal from the SDK's reader and from the gateway."""

import copy
import gzip
import zipfile

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid
from pydicom.encaps import encapsulate, get_frame

from mvcnet.errors import MvcnetError
from mvcnet.scan.files import in_memory
from mvcnet.schema import Lesion
from tests.support import phantoms
from tests.support.checks import assert_problem, assert_same_numbers, fields_of, post, refused
from tests.support.phantoms import CENTER, LESION, save, series, set_pixels, views_of
from tests.support.rewriting import ENCODERS, multi_frame, recoded, to_bytes, zipped

LONG = range(-60, 61, 2)


@pytest.fixture
def both(client):
    def refuse(source, code, *words, lesion=LESION, **options):
        for upload in (False, True):
            with refused(code, *words):
                client.diagnose(source, lesion, upload=upload, **options)

    return refuse


def changed(images, **values):
    for image in images:
        image.update(values)
    return images


def test_several_series_are_listed_and_one_can_be_named(real_data, both, client):
    lesion = Lesion(center_lps_mm=(-57.5, -102.8, 202.6), diameter_mm=77)
    folders = sorted((real_data / "siemens-8mm").iterdir())
    uids = [client.diagnose(folder, lesion).scan.series_uid for folder in folders]
    both(
        real_data / "siemens-8mm",
        "ambiguous_series",
        *uids,
        f"{len(list(folders[0].iterdir()))} slices",
        lesion=lesion,
    )
    assert (
        client.diagnose(
            real_data / "siemens-8mm", lesion, series_uid=uids[1], upload=True
        ).scan.series_uid
        == uids[1]
    )
    both(real_data / "siemens-8mm", "series_not_found", *uids, lesion=lesion, series_uid="1.2.3")


def test_a_volume_beside_a_series_is_ambiguous(tmp_path, both):
    sitk.WriteImage(phantoms.volume(), save(series(), tmp_path) / "mask.nii.gz")
    both(tmp_path, "ambiguous_series", "mask.nii.gz")


@pytest.mark.parametrize("offset", [0, 0.7])
def test_two_acquisitions_in_one_series(offset, both):
    first = changed(series(), AcquisitionNumber=1)
    second = series(depths=np.arange(-24, 25, 2) + offset)
    both(
        first + changed(second, SeriesInstanceUID=first[0].SeriesInstanceUID, AcquisitionNumber=2),
        "repeated_positions",
    )


def test_two_orientations_in_one_series_but_not_a_lone_reference_image(both, client):
    axial = series()
    coronal = changed(
        series(axes=((1, 0, 0), (0, 0, -1))), SeriesInstanceUID=axial[0].SeriesInstanceUID
    )
    both(axial + coronal, "mixed_geometry")
    assert_same_numbers(
        *(client.diagnose(s, LESION).lesions[0] for s in (axial, [coronal[0], *axial]))
    )


@pytest.mark.parametrize("missing", [[30], [29, 30, 31], [28, 30, 32], range(5, 56)])
def test_slices_missing_through_the_lesion(missing, both):
    images = [image for index, image in enumerate(series(depths=LONG)) if index not in missing]
    both(images, "missing_slices", f"instance {missing[0]} at LPS")


def test_a_gap_or_a_damaged_slice_elsewhere_is_harmless(client, tmp_path):
    images = series(depths=range(-80, 61, 2))  # the faults lie beyond the outliner's widest field
    paths = sorted(save(images[:3] + images[8:], tmp_path).iterdir())
    paths[5].write_bytes(paths[5].read_bytes()[:2000])
    paths[6].write_bytes(paths[6].read_bytes()[:400])
    for upload in (False, True):
        assert_same_numbers(
            *(client.diagnose(s, LESION, upload=upload).lesions[0] for s in (tmp_path, images))
        )


def test_a_single_slice(both, tmp_path):
    both(series(depths=[0]), "single_slice")
    sitk.WriteImage(phantoms.volume()[:, :, 25:26], tmp_path / "slice.mha")
    both(tmp_path / "slice.mha", "single_slice")


def test_files_that_are_not_ct(both, tmp_path):
    both(changed(series(), Modality="MR"), "not_ct", "MR")
    both(changed(series(), ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]), "not_ct", "localizer")
    (tmp_path / "notes.txt").write_text("no scan")
    both(tmp_path, "no_scan", "DICOM")


def test_values_that_cannot_be_hounsfield_units(both, tmp_path):
    both(changed(series(slope=1), RescaleIntercept=0), "not_hounsfield")
    both(changed(series(), RescaleType="MGML"), "not_hounsfield", "MGML")
    for field in (
        lambda p: phantoms.ramp(p) / 1000,
        lambda p: np.where(p[..., 0] > CENTER[0], np.nan, -800),
    ):
        sitk.WriteImage(phantoms.volume(field), tmp_path / "scan.mha")
        both(tmp_path / "scan.mha", "not_hounsfield")


@pytest.mark.parametrize(
    "values",
    [
        {"PixelSpacing": [0, 0]},
        {"ImageOrientationPatient": [1, 0, 0, 1, 0, 0]},
        {"ImagePositionPatient": None},
    ],
)
def test_unusable_geometry(values, both):
    both(changed(series(), **values), "invalid_geometry")


@pytest.mark.parametrize(
    "syntax",
    [uid.ExplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.RLELossless, *ENCODERS],
    ids=lambda s: s.keyword,
)
@pytest.mark.parametrize("kept", [-150, 400])
def test_a_needed_slice_that_is_cut_short(syntax, kept, tmp_path, both):
    path = (
        save([recoded(image, syntax) for image in series(phantoms.blob("solid", 9))], tmp_path)
        / "0012.dcm"
    )
    path.write_bytes(path.read_bytes()[:kept])
    both(tmp_path, "damaged_file", "0012.dcm")


@pytest.mark.parametrize("syntax", [uid.RLELossless, *ENCODERS], ids=lambda s: s.keyword)
def test_a_compressed_frame_that_is_cut_short_in_a_whole_file(syntax, both):
    images = [recoded(image, syntax) for image in series(phantoms.blob("solid", 9))]
    images[12].PixelData = encapsulate(
        [get_frame(images[12].PixelData, 0, number_of_frames=1)[:-600]]
    )
    both(images, "damaged_file")


def test_pixels_that_do_not_fit_the_header(both):
    images = series()
    set_pixels(images[12], np.zeros((60, 60), np.uint16))
    images[12].Rows = images[12].Columns = 48
    both(images, "damaged_file", "rows and columns")


def test_a_needed_slice_whose_end_is_zeros(both):
    images = series()
    images[12].PixelData = images[12].PixelData[:2000].ljust(48 * 48 * 2, b"\0")
    both(images, "damaged_file", "all zero")


def test_a_zips_checksum_covers_a_multi_frame_file_too(tmp_path, both):
    images = series(depths=LONG)
    data = zipped([multi_frame(images)])
    at = data.index(images[30].PixelData) + 2000
    (tmp_path / "scan.zip").write_bytes(data[:at] + b"\xff\xff" + data[at + 2 :])
    both(tmp_path / "scan.zip", "damaged_file")


def test_a_damaged_zip(tmp_path, both):
    images = series()
    data, path = zipped(images), tmp_path / "scan.zip"
    path.write_bytes(data[: len(data) // 2])
    both(path, "damaged_file", "zip")
    at = data.index(images[12].PixelData) + 2000
    path.write_bytes(data[:at] + b"\xff\xff" + data[at + 2 :])
    both(path, "damaged_file", "12.dcm")
    path.write_bytes(zipped(images, zipfile.ZIP_BZIP2))
    both(path, "unsupported_encoding")


@pytest.mark.parametrize(
    ("name", "compressed"),
    [
        ("a.nii", False),
        ("a.nii.gz", True),
        ("a.mha", False),
        ("a.mha", True),
        ("a.nrrd", False),
        ("a.nrrd", True),
    ],
)
@pytest.mark.parametrize("size", [36, 70])
def test_a_volume_that_is_cut_short(name, compressed, size, tmp_path, both):
    sitk.WriteImage(
        phantoms.volume(phantoms.blob("solid", 9), size=size), path := tmp_path / name, compressed
    )
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    both(path, "damaged_file")


def test_a_nifti_file_without_an_orientation(tmp_path, both):
    sitk.WriteImage(phantoms.volume(), path := tmp_path / "a.nii")
    data = path.read_bytes()
    (path := tmp_path / "b.nii.gz").write_bytes(gzip.compress(data[:252] + bytes(4) + data[256:]))
    both(path, "invalid_geometry", "orientation")


def test_a_centre_outside_gives_the_bounds_and_a_hint(both):
    def at(*center):
        return Lesion(center_lps_mm=center, diameter_mm=10)

    both(series(), "center_outside_scan", "x -12.4 to 34.6", "z 17.9 to 65.9", lesion=at(0, 0, 500))
    both(
        series(),
        "center_outside_scan",
        "As center_ras_mm it would be inside",
        lesion=at(-11.3, 23.7, 41.9),
    )
    both(series(), "center_outside_scan", "center_pixel", lesion=at(24, 30, 12))


def test_an_index_of_the_wrong_kind(both, tmp_path):
    both(
        series(),
        "invalid_lesion",
        "center_pixel",
        lesion=Lesion(center_voxel=(9, 9, 9), diameter_mm=5),
    )
    by_pixel = Lesion(center_pixel=(9, 9), instance_number=99, diameter_mm=5)
    both(series(), "invalid_lesion", "0 slices", lesion=by_pixel)
    sitk.WriteImage(phantoms.volume(), tmp_path / "a.mha")
    both(tmp_path / "a.mha", "invalid_lesion", "center_voxel", lesion=by_pixel)


SLICES = series(depths=(-2, 0, 2), size=(24, 24))
SAMPLES = [
    [to_bytes(image) for image in images]
    for images in (
        SLICES,
        [multi_frame(SLICES)],
        [recoded(i, uid.DeflatedExplicitVRLittleEndian) for i in SLICES],
    )
]


@settings(max_examples=400)
@given(st.sampled_from(SAMPLES), st.integers(128, 1100), st.binary(min_size=1, max_size=4))
def test_any_damage_to_a_header_is_refused_or_survived(files, at, junk):
    files = copy.copy(files)
    files[0] = files[0][:at] + junk + files[0][at + len(junk) :]
    try:
        views = views_of([in_memory("slice", data) for data in files])
    except MvcnetError as error:
        assert 400 <= error.status < 500
    else:
        assert np.isfinite(views).all()


@pytest.mark.parametrize("name", ["scan.mhd", "scan.nhdr"])
@pytest.mark.parametrize("named", ["{}", "../../../../../../../..{}", "LIST\n{}"])
def test_an_uploaded_header_cannot_name_a_file_on_the_gateway(gateway, tmp_path, name, named):
    sitk.WriteImage(phantoms.volume(), tmp_path / name)
    header = (tmp_path / name).read_text().replace("scan.raw", named.format(tmp_path / "scan.raw"))
    assert_problem(post(gateway.url, fields_of(LESION), {name: header.encode()}), 422, "no_scan")


@pytest.mark.parametrize(
    "line", ["ElementDataFile: {}", "elementdatafile = {}", "Comment = x\rElementDataFile = {}"]
)
def test_nor_can_it_do_so_in_a_spelling_that_only_itk_reads(gateway, tmp_path, line):
    sitk.WriteImage(phantoms.volume(), tmp_path / "scan.mhd")
    ending = line.format(tmp_path / "scan.raw") + "\nElementDataFile = LOCAL"
    header = (tmp_path / "scan.mhd").read_text().replace("ElementDataFile = scan.raw", ending)
    assert_problem(
        post(gateway.url, fields_of(LESION), {"scan.mha": header.encode()}), 422, "damaged_file"
    )


def test_paths_in_a_zip_or_an_upload_write_nothing(gateway, tmp_path):
    sitk.WriteImage(phantoms.volume(), tmp_path / "scan.mha")
    data = (tmp_path / "scan.mha").read_bytes()
    for name in (f"{tmp_path}/out.mha", f"../../../../../../..{tmp_path}/out.mha"):
        assert (
            post(gateway.url, fields_of(LESION), {"a.zip": zipped({name: data})}).status_code == 200
        )
        assert post(gateway.url, fields_of(LESION), {name: data}).status_code == 200
    assert not (tmp_path / "out.mha").exists()
