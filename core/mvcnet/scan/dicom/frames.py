"""What a DICOM file's header says of each CT slice in it."""

from dataclasses import dataclass, replace
from functools import cached_property

from mvcnet.errors import Code, MvcnetError, refusal
from mvcnet.scan.dicom import elements as tags
from mvcnet.scan.dicom.elements import Elements, read_elements
from mvcnet.scan.dicom.kinds import other_kind
from mvcnet.scan.files import ScanFile
from mvcnet.scan.header import Header

_CT_IMAGE = "1.2.840.10008.5.1.4.1.1.2"
MULTI_FRAME_CT = (_CT_IMAGE + ".1", _CT_IMAGE + ".2")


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
class Unreadable:
    """A file that may be a slice, but whose header is corrupt or does not place it."""

    file: ScanFile
    error: MvcnetError
    header: Header | None = None

    def could_be_beside(self, frame: Frame) -> bool:
        """Say whether this could be a slice that is missing from that frame's stack."""
        if self.header is None:
            return True
        shape = self.header.unsigned(tags.ROWS), self.header.unsigned(tags.COLUMNS)
        return (shape == frame.shape or 0 in shape) and may_have_pixels(self.file)


@dataclass(frozen=True)
class Contents:
    """A DICOM file's CT slices or, if it has none, what it is."""

    series_uid: str
    kind: str
    frames: list[Frame]
    is_capture: bool = False  # a CT slice by all but its class


def may_have_pixels(file: ScanFile) -> bool:
    """Say whether a file has pixel data, or is too damaged to tell."""
    try:
        elements = read_elements(file, before=tags.PIXEL_DATA)
    except MvcnetError:
        return True
    return elements is not None and elements.values.get(tags.PIXEL_DATA, 0) > 0


def read_header(file: ScanFile) -> Elements | None:
    """Read the elements that place and scale a slice; None if the file is not DICOM."""
    return read_elements(file, before=tags.RESCALE_TYPE + 1)


def read_contents(file: ScanFile, header: Header) -> Contents:
    """Find a file's CT slices. A slice that cannot be placed is refused."""
    series_uid, modality = header.text(tags.SERIES_UID), header.text(tags.MODALITY)
    sop_class = header.text(tags.SOP_CLASS_UID)
    if modality != "CT" and (modality or not sop_class.startswith(_CT_IMAGE)):
        return Contents(series_uid, modality or "a DICOM index or an empty header", [])
    kind = other_kind(header.text(tags.IMAGE_TYPE))
    if kind:
        return Contents(series_uid, kind, [])
    if sop_class in MULTI_FRAME_CT:
        return Contents(series_uid, "CT", _frames_within(file))
    is_capture = sop_class not in ("", _CT_IMAGE)
    if is_capture and not _is_like_a_slice(header):
        return Contents(series_uid, "a screen capture with no geometry or no CT numbers", [])
    return Contents(series_uid, "CT", [_placed(file, None, header)], is_capture)


def _is_like_a_slice(header: Header) -> bool:
    """Anonymisers and converters class whole CT series as Secondary Capture."""
    geometry = ((tags.POSITION, 3), (tags.ORIENTATION, 6), (tags.PIXEL_SPACING, 2))
    return (
        all(header.numbers(tag, count) for tag, count in geometry)
        and header.unsigned(tags.BITS_ALLOCATED) >= 16
        and header.unsigned(tags.SAMPLES_PER_PIXEL) <= 1
        and header.scalar(tags.NUMBER_OF_FRAMES, 1) == 1
    )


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
