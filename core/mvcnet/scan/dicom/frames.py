"""What a DICOM file's header says of each CT slice in it."""

import math
from dataclasses import dataclass
from functools import cached_property

from mvcnet.errors import Code, refusal
from mvcnet.scan.dicom import elements as tags
from mvcnet.scan.dicom.elements import Elements, Values, read_elements, text
from mvcnet.scan.files import ScanFile

_CT_IMAGE = "1.2.840.10008.5.1.4.1.1.2"
MULTI_FRAME_CT = (_CT_IMAGE + ".1", _CT_IMAGE + ".2")
_NOT_SLICES = (b"LOCALIZER", b"SCREEN SAVE", b"DOSE_INFO")


@dataclass(frozen=True)
class Frame:
    """One slice: a file, or one frame of a multi-frame file."""

    file: ScanFile
    number: int | None  # from 1, in a multi-frame file
    values: Values
    big_endian: bool
    position_lps_mm: tuple[float, ...]

    def text(self, tag: int) -> str:
        return text(self.values.get(tag))

    def numbers(self, tag: int, count: int) -> tuple[float, ...] | None:
        return numbers(self.values.get(tag), count)

    def scalar(self, tag: int, default: float) -> float:
        return (self.numbers(tag, 1) or (default,))[0]

    def unsigned(self, tag: int) -> int:
        return int.from_bytes(self.values.get(tag, b"")[:2], "big" if self.big_endian else "little")

    @cached_property
    def up_to_pixels(self) -> Elements | None:
        return read_elements(self.file, before=tags.PIXEL_DATA)

    @property
    def instance_number(self) -> int | None:
        found = self.numbers(tags.INSTANCE_NUMBER, 1)
        return int(found[0]) if found else None


@dataclass(frozen=True)
class Contents:
    """A DICOM file's CT slices or, if it has none, what it is."""

    series_uid: str
    kind: str
    frames: list[Frame]


def read_header(file: ScanFile) -> Elements | None:
    return read_elements(file, before=tags.RESCALE_TYPE + 1)


def read_contents(file: ScanFile) -> Contents | None:
    """None if the file is not DICOM. Raises if it is DICOM and cannot be placed."""
    elements = file.header or read_header(file)
    if elements is None:
        return None
    values = elements.values
    series_uid, modality = text(values.get(tags.SERIES_UID)), text(values.get(tags.MODALITY))
    sop_class = text(values.get(tags.SOP_CLASS_UID))
    if modality != "CT":
        if not modality and sop_class.startswith(_CT_IMAGE):
            raise file.damaged("it has no Modality")
        return Contents(series_uid, modality or "a DICOM index or an empty header", [])
    image_type = values.get(tags.IMAGE_TYPE, b"")
    is_picture = sop_class not in ("", _CT_IMAGE, *MULTI_FRAME_CT)
    if is_picture or any(word in image_type for word in _NOT_SLICES):
        return Contents(series_uid, "a localizer or a screen capture", [])
    per_frame: list[tuple[int | None, Values]] = [(None, values)]
    if sop_class in MULTI_FRAME_CT:
        per_frame = list(enumerate(_frame_values(file), 1))
    frames = []
    for number, frame_values in per_frame:
        position = numbers(frame_values.get(tags.POSITION), 3)
        if position is None or tags.PIXEL_SPACING not in frame_values:
            raise refusal(
                Code.INVALID_GEOMETRY,
                f"{file.name!r} has no usable ImagePositionPatient or PixelSpacing. "
                "Export the series again with its geometry.",
            )
        big_endian = elements.syntax == tags.BIG_ENDIAN
        frames.append(Frame(file, number, frame_values, big_endian, position))
    return Contents(series_uid, modality, frames)


def _frame_values(file: ScanFile) -> list[Values]:
    """Each frame's functional groups, over the shared ones, over the file's own elements."""
    elements = read_elements(file, before=tags.PIXEL_DATA)
    values = dict(elements.values) if elements else {}
    shared = values.pop(tags.SHARED_GROUPS, [{}])[0]
    groups = values.pop(tags.PER_FRAME_GROUPS, [])
    if not groups or numbers(values.get(tags.NUMBER_OF_FRAMES), 1) != (len(groups),):
        raise file.damaged("it does not describe each of its frames")
    return [values | shared | group for group in groups]


def numbers(value: bytes | None, count: int) -> tuple[float, ...] | None:
    try:
        numbers = tuple(map(float, (value or b"").rstrip(b"\0").split(b"\\")))
    except ValueError:
        return None
    return numbers if len(numbers) == count and math.isfinite(sum(numbers)) else None
