"""What a DICOM file's header says of each CT slice in it."""

from dataclasses import dataclass, replace
from functools import cached_property

from mvcnet.errors import Code, refusal
from mvcnet.scan.dicom import elements as tags
from mvcnet.scan.dicom.elements import Elements, read_elements
from mvcnet.scan.files import ScanFile
from mvcnet.scan.header import Header

_CT_IMAGE = "1.2.840.10008.5.1.4.1.1.2"
MULTI_FRAME_CT = (_CT_IMAGE + ".1", _CT_IMAGE + ".2")
_NOT_SLICES = ("LOCALIZER", "SCREEN SAVE", "DOSE_INFO")


@dataclass(frozen=True)
class Frame:
    """One slice: a file, or one frame of a multi-frame file."""

    file: ScanFile
    number: int | None  # from 1, in a multi-frame file
    header: Header
    position_lps_mm: tuple[float, ...]

    def text(self, tag: int) -> str:
        """Give one of the slice's elements as text."""
        return self.header.text(tag)

    @property
    def shape(self) -> tuple[int, int]:
        """The slice's rows and columns."""
        return self.header.unsigned(tags.ROWS), self.header.unsigned(tags.COLUMNS)

    @cached_property
    def up_to_pixels(self) -> Elements | None:
        """The file's header as far as its pixels, which tells where they begin."""
        return read_elements(self.file, before=tags.PIXEL_DATA)

    @property
    def instance_number(self) -> int | None:
        """The slice's InstanceNumber, if it has one."""
        found = self.header.numbers(tags.INSTANCE_NUMBER, 1)
        return int(found[0]) if found else None


@dataclass(frozen=True)
class Contents:
    """A DICOM file's CT slices or, if it has none, what it is."""

    series_uid: str
    kind: str
    frames: list[Frame]


def read_header(file: ScanFile) -> Elements | None:
    """Read the elements that place and scale a slice; None if the file is not DICOM."""
    return read_elements(file, before=tags.RESCALE_TYPE + 1)


def read_contents(file: ScanFile) -> Contents | None:
    """Find a file's CT slices; None if it is not DICOM. One that cannot be placed is refused."""
    header = file.header or read_header(file)
    if header is None:
        return None
    series_uid, modality = header.text(tags.SERIES_UID), header.text(tags.MODALITY)
    sop_class = header.text(tags.SOP_CLASS_UID)
    if modality != "CT":
        if not modality and sop_class.startswith(_CT_IMAGE):
            raise file.damaged("it has no Modality")
        return Contents(series_uid, modality or "a DICOM index or an empty header", [])
    image_type = header.text(tags.IMAGE_TYPE)
    is_picture = sop_class not in ("", _CT_IMAGE, *MULTI_FRAME_CT)
    if is_picture or any(word in image_type for word in _NOT_SLICES):
        return Contents(series_uid, "a localizer or a screen capture", [])
    if sop_class in MULTI_FRAME_CT:
        return Contents(series_uid, modality, _frames_within(file))
    return Contents(series_uid, modality, [_placed(file, None, header)])


def _placed(file: ScanFile, number: int | None, header: Header) -> Frame:
    position = header.numbers(tags.POSITION, 3)
    if position is None or tags.PIXEL_SPACING not in header.values:
        raise refusal(
            Code.INVALID_GEOMETRY,
            f"{file.name!r} has no usable ImagePositionPatient or PixelSpacing. "
            "Export the series again with its geometry.",
        )
    return Frame(file, number, header, position)


def _frames_within(file: ScanFile) -> list[Frame]:
    """Lay each frame's functional groups over the shared ones, over the file's own elements."""
    header = read_elements(file, before=tags.PIXEL_DATA)
    groups = header.values.pop(tags.PER_FRAME_GROUPS, []) if header else []
    if not header or not groups or header.scalar(tags.NUMBER_OF_FRAMES, 0) != len(groups):
        raise file.damaged("it does not describe each of its frames")
    shared = header.values.pop(tags.SHARED_GROUPS, [{}])[0]
    headers = [replace(header, values=header.values | shared | group) for group in groups]
    return [_placed(file, number, own) for number, own in enumerate(headers, 1)]
