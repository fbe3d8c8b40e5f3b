"""The same series in the other forms that scanners and archives give it."""

import copy
import io
import zipfile

import imagecodecs
import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate

ENCODERS = {
    uid.JPEGLosslessSV1: lambda a: imagecodecs.jpeg8_encode(
        a.view(np.uint16), lossless=True, predictor=1, bitspersample=16
    ),
    uid.JPEGLSLossless: lambda a: imagecodecs.jpegls_encode(a.view(np.uint16)),
    uid.JPEG2000Lossless: lambda a: imagecodecs.jpeg2k_encode(
        a, codecformat="j2k", reversible=True
    ),
    uid.HTJ2KLossless: lambda a: imagecodecs.htj2k_encode(a, reversible=True),
}


def read_all(folder):
    return [pydicom.dcmread(path) for path in sorted(folder.iterdir())]


def to_bytes(image):
    image.save_as(buffer := io.BytesIO(), enforce_file_format=True)
    return buffer.getvalue()


def zipped(files, method=zipfile.ZIP_STORED):
    """`files` maps names to bytes, or is a list of datasets."""
    if not isinstance(files, dict):
        files = {f"{number}.dcm": to_bytes(image) for number, image in enumerate(files)}
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method, compresslevel=1) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def recoded(image, syntax, fragments=1):
    image = copy.deepcopy(image)
    if syntax == uid.RLELossless:
        image.compress(syntax, generate_instance_uid=False)
    elif syntax in ENCODERS:
        frames = image.pixel_array.reshape(-1, image.Rows, image.Columns)
        encoded = [bytes(ENCODERS[syntax](frame)) for frame in frames]
        image.PixelData = encapsulate(encoded, fragments, has_bot=False)
        image["PixelData"].VR, image["PixelData"].is_undefined_length = "OB", True
    image.file_meta.TransferSyntaxUID = syntax
    return image


def item(**values):
    dataset = Dataset()
    dataset.update(values)
    return dataset


def multi_frame(images, sop_class=uid.EnhancedCTImageStorage):
    def macro(image, *keywords):
        return [item(**{keyword: image.get(keyword) for keyword in keywords})]

    moved = {
        "PlaneOrientationSequence": ["ImageOrientationPatient"],
        "PixelMeasuresSequence": ["PixelSpacing", "SliceThickness"],
        "PlanePositionSequence": ["ImagePositionPatient"],
        "PixelValueTransformationSequence": ["RescaleSlope", "RescaleIntercept"],
    }
    shared, per_frame = list(moved)[:2], list(moved)[2:]
    whole = copy.deepcopy(images[0])
    whole.SOPClassUID, whole.NumberOfFrames = sop_class, len(images)
    whole.SharedFunctionalGroupsSequence = [item(**{n: macro(whole, *moved[n]) for n in shared})]
    whole.PerFrameFunctionalGroupsSequence = [
        item(**{n: macro(i, *moved[n]) for n in per_frame}) for i in images
    ]
    for keywords in moved.values():
        for keyword in keywords:
            delattr(whole, keyword)
    whole.PixelData = b"".join(image.PixelData for image in images)
    return whole
