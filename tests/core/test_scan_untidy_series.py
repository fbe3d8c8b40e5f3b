"""Series that careless tools have touched: read where there is no doubt, else refused truly."""

import copy
import subprocess

import numpy as np
import pytest
from pydicom import uid

from mvcnet.scan import Policy, open_scan
from mvcnet.scan.opening import list_series
from tests.support.checks import assert_same_numbers, refused
from tests.support.phantoms import (
    CENTER,
    LESION,
    SPEC,
    ramp,
    save,
    series,
    set_pixels,
    view_points,
    views_of,
)
from tests.support.services import program

GEOMETRY = ("ImagePositionPatient", "ImageOrientationPatient")


def large(**options):
    """Slices long enough for the gateway to drop those that it does not need."""
    return series(size=(130, 130), spacing=(0.5, 0.5), **options)


def changed(images, without=(), **values):
    """Copies with new instance UIDs. A function gives a value for each."""
    images = copy.deepcopy(images)
    for image in images:
        image.SOPInstanceUID = uid.generate_uid()
        image.update({key: value() if callable(value) else value for key, value in values.items()})
        for keyword in without:
            delattr(image, keyword)
    return images


def as_captures(images, **options):
    return changed(images, SOPClassUID=uid.SecondaryCaptureImageStorage, **options)


def scattered(images, **options):
    return changed(images, SeriesInstanceUID=uid.generate_uid, **options)


def brightened(images, by=500):
    images = changed(images, InstanceNumber=0)
    for image in images:
        set_pixels(image, image.pixel_array + by)
    return images


def with_small_picture(images):
    (picture,) = changed(images[:1], GEOMETRY)
    set_pixels(picture, np.zeros((20, 20), np.uint16))
    return [*images, picture]


USABLE = {
    "twins": lambda s: s + changed(s[11:14] + s[12:13], InstanceNumber=99),
    "a twin of another acquisition": lambda s: s + changed(s[12:13], AcquisitionNumber=2),
    "all twins": lambda s: s + changed(s),
    "a twin with its own rescale": lambda s: s + changed(brightened(s[12:13], 0), RescaleType="HU"),
    "a twin without pixels": lambda s: changed(s[12:13], ["PixelData"], InstanceNumber=0) + s,
    "no pixels or place": lambda s: s + changed(s[:1], ["PixelData", *GEOMETRY]),
    "no image at all": lambda s: s + changed(s[:1], ["PixelData", "Rows", "PixelSpacing", *GEOMETRY]),
    "a picture of another size": with_small_picture,
    "an unplaced image of another series": lambda s: s + scattered(s[:1], without=GEOMETRY),
    "captures": as_captures,
    "some captures": lambda s: s[::2] + as_captures(s[1::2]),
    "captures over the CT": lambda s: s + as_captures(brightened(s[10:14])),
    "a series of captures beside it": lambda s: s + as_captures(brightened(large())),
    "a UID for each slice": scattered,
    "every UID for each capture": lambda s: scattered(as_captures(s), StudyInstanceUID=uid.generate_uid),
    "no modality": lambda s: changed(s, Modality=""),
    "a map beside it": lambda s: s + changed(large(), ImageType=["DERIVED", "PRIMARY", "VOLUME", "EFF_ATOMIC_NUM"]),
    "a projection beside it": lambda s: s + changed(large(), ImageType=["DERIVED", "SECONDARY", "REFORMATTED", "MIP"]),
    "a perfusion study's own images": lambda s: changed(s, ImageType=["ORIGINAL", "PRIMARY", "PERFUSION", "NONE"]),
}  # fmt: skip
UNUSABLE = {
    "a twin that differs": (lambda s: s + brightened(s[12:13], 1), "repeated_positions", "twice"),
    "a twin that lies aside": (lambda s: s + changed(s[12:13], ImagePositionPatient=[0, 0, 41.9]), "repeated_positions", "twice"),
    "an unplaced slice": (lambda s: s[9:] + changed(s[8:9], GEOMETRY), "invalid_geometry", "ImagePositionPatient"),
    "unplaced captures": (lambda s: as_captures(s, without=GEOMETRY), "not_ct", "no geometry"),
    "scattered with a gap": (lambda s: scattered(s[:12] + s[13:]), "missing_slices", "instance 12"),
    "two scans scattered": (lambda s: scattered(s + large(center=CENTER + 0.7)), "single_slice", "series UID of its own"),
    "two kernels scattered": (lambda s: scattered(s) + scattered(s, ConvolutionKernel="B70"), "ambiguous_series", "2 CT series"),
    "one intercept lost": (lambda s: s[:12] + changed(s[12:13], ["RescaleIntercept"]) + s[13:], "not_hounsfield", "intercept"),
    "blood volume": (lambda s: changed(s, ImageType=["DERIVED", "SECONDARY", "CT_CBV"]), "not_ct", "CBV"),
    "a projection": (lambda s: changed(s, ImageType=["DERIVED", "PRIMARY", "AXIAL", "CT_SOM5 MIP"]), "not_ct", "MIP"),
    "an unnamed map": (lambda s: changed(s, ImageType=["DERIVED", "PRIMARY", "PERFUSION"]), "not_ct", "perfusion"),
}  # fmt: skip


@pytest.mark.parametrize("case", USABLE)
def test_a_usable_series_gives_the_clean_ones_result(case, client):
    images = USABLE[case](large())
    np.testing.assert_allclose(views_of(images), ramp(view_points(CENTER, SPEC)), atol=0.1)
    (expected,) = client.diagnose(large(), LESION).lesions
    for upload in (False, True):
        assert_same_numbers(client.diagnose(images, LESION, upload=upload).lesions[0], expected)


@pytest.mark.parametrize("case", UNUSABLE)
def test_an_unusable_series_is_refused_for_its_true_cause(case, client):
    spoil, code, word = UNUSABLE[case]
    images = spoil(large())
    for upload in (False, True):
        with refused(code, word):
            client.diagnose(images, LESION, upload=upload)


@pytest.mark.parametrize("lost", ["ImageOrientationPatient", "Rows"])
def test_a_slice_without_its_layout_matters_only_at_the_lesion(lost, client):
    def without(place, images):
        return images[:place] + changed(images[place : place + 1], [lost]) + images[place + 1 :]

    tall = series(depths=np.arange(-80.0, 81, 2))
    (expected,) = client.diagnose(tall, LESION).lesions
    for upload in (False, True):
        (found,) = client.diagnose(without(2, tall), LESION, upload=upload).lesions
        assert_same_numbers(found, expected)
        for spoiled in (without(40, tall), without(0, tall[36:])):
            with refused("invalid_geometry", lost):
                client.diagnose(spoiled, LESION, upload=upload)


def test_any_slices_uid_names_a_scattered_series():
    images, hashes = scattered(series()), set()
    for named in (None, images[3].SeriesInstanceUID, images[9].SeriesInstanceUID):
        with open_scan(images, named) as scan:
            assert scan.grid.shape[0] == 25
            hashes.add(scan.cut([LESION], lambda _: 10)[1][0].scan_hash)
    assert len(hashes) == 1


def test_spellings_of_hounsfield():
    expected = views_of(series())
    for spelling in (
        "Houndsfield Unit",
        "hounsfield_units",
        "H.U.",
        "Hounsfeild",
        "Hounsfield (HU)",
    ):
        np.testing.assert_array_equal(views_of(changed(series(), RescaleType=spelling)), expected)
    for other in ("HU_MOD", "Z_EFF", "mg/ml", "%", "HU/100"):
        with refused("not_hounsfield", other):
            views_of(changed(series(), RescaleType=other))


@pytest.mark.parametrize(
    ("character_set", "text"),
    [
        ("ISO_IR 192", "Thorax dünn"),
        ("ISO_IR 100", "Thorax dünn"),
        ("ISO_IR 144", "Лёгкие"),
        ("GB18030", "胸部薄层"),
        (["", "ISO 2022 IR 87"], "胸部"),
    ],
)
def test_a_description_is_decoded_by_its_character_set(character_set, text):
    images = changed(series(), SpecificCharacterSet=character_set, SeriesDescription=text)
    assert list_series(images, Policy())[0].description == text


def test_a_description_that_dcmtk_converted(tmp_path):
    images = changed(
        series(depths=(0, 2)), SpecificCharacterSet="ISO_IR 100", SeriesDescription="dünn"
    )
    for path in save(images, tmp_path).iterdir():
        subprocess.run([program("dcmconv"), "--convert-to-utf8", "+tb", path, path], check=True)
        assert "dünn".encode() in path.read_bytes()
    assert list_series(tmp_path, Policy())[0].description == "dünn"
