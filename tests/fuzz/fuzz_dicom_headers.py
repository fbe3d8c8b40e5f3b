"""Fuzzes the DICOM header walk: python tests/fuzz/fuzz_dicom_headers.py SECONDS"""

from harness import fuzz, read_scan

# isort: split
from pydicom import uid

from tests.support.phantoms import series
from tests.support.rewriting import multi_frame, recoded, to_bytes

IMAGES = series(depths=(-2, 0, 2), size=(8, 8))
for number, image in enumerate(IMAGES):
    image.SOPInstanceUID, image.SeriesInstanceUID = f"1.2.{number}", "1.3"
    image.StudyInstanceUID = image.FrameOfReferenceUID = "1.4"
    image.SpecificCharacterSet, image.SeriesDescription = ["", "ISO 2022 IR 87"], "胸部"
    image.ImageType, image.RescaleType = ["ORIGINAL", "PRIMARY", "AXIAL"], "HU"
    image.add_new("PixelPaddingValue", "US", 0)
FIRST, MIDDLE, LAST = map(to_bytes, IMAGES)
SYNTAXES = (uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.RLELossless)


def target(data):
    read_scan({"alone": data})
    read_scan({"fuzzed": data, "middle": MIDDLE, "last": LAST})


if __name__ == "__main__":
    forms = [IMAGES[0], multi_frame(IMAGES)]
    seeds = [*forms, IMAGES[1], *(recoded(form, syntax) for form in forms for syntax in SYNTAXES)]
    fuzz(target, [*map(to_bytes, seeds), FIRST[132:]])
