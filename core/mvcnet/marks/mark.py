"""A mark, apart from its file's format."""

import csv
import struct
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from mvcnet.errors import Code, MvcnetError, refusal
from mvcnet.marks.origin import Origin
from mvcnet.marks.shapes.drawn import Shape
from mvcnet.marks.shapes.voxels import Voxels
from mvcnet.schema import Lesion

MAX_NAME_LENGTH = 200
EMPTY = "It is empty."
# What libraries raise on a file that lacks what its kind promises.
_MALFORMED = (
    ArithmeticError, AttributeError, EOFError, LookupError, OSError, RuntimeError, StopIteration,
    TypeError, ValueError, csv.Error, struct.error,
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class Mark:
    """One named thing that somebody drew, segmented or listed."""

    name: str
    shapes: Sequence[Shape] = ()
    voxels: Voxels | None = None
    lesion: Lesion | None = None  # a table's row, which is one already
    diameter_mm: float | None = None  # where the file states it
    volume_mm3: float | None = None  # likewise
    terms: Sequence[str] = ()  # its codes and their meanings
    origin: Origin | None = None
    segment: tuple[str, int] | None = None  # the SEG instance and segment that it is, or refers to
    tracking_uid: str | None = None  # of the finding, in an SR or a SEG
    tracking_id: str | None = None  # likewise, in words
    label_value: int | None = None  # in a label map
    fault: str | None = None  # why it can give no lesion
    doubt: str | None = None  # why its file says that it is no lesion; picking it overrules this

    def __post_init__(self) -> None:
        # A name goes into replies, and JSON lets a file hold what UTF-8 cannot.
        name = self.name.replace("\0", "").encode(errors="replace").decode()
        object.__setattr__(self, "name", name.strip()[:MAX_NAME_LENGTH])

    @property
    def is_filled(self) -> bool:
        """Whether it covers an area or a volume, as a point or a line does not."""
        return self.voxels is not None or any(shape.encloses for shape in self.shapes)

    @property
    def lacks_its_segment(self) -> bool:
        """Whether it is a report's mark whose place is in a SEG that was not given."""
        return self.segment is not None and self.voxels is None and self.fault is None

    def is_called(self, name: str) -> bool:
        """Tell whether a caller means this mark: by its name in any case, or by its label value."""
        wanted = _folded(name.strip())
        is_label_value = self.label_value is not None and wanted == str(self.label_value)
        return is_label_value or wanted == _folded(self.name)


def _folded(name: str) -> str:
    """An accent may be one character with its letter, or follow it, as macOS writes it."""
    return unicodedata.normalize("NFD", name).casefold()


@contextmanager
def refusing_damage(file_name: str) -> Iterator[None]:
    """Turn what libraries raise on a damaged file into a refusal that names it."""
    try:
        yield
    except _MALFORMED as error:
        raise refusal(
            Code.INVALID_MARK,
            f"{file_name!r} is damaged, or lacks a part that its format needs. Save it again.",
        ) from error


def read_one(read: Callable[[], Mark], name: str) -> Mark:
    """Read one mark of a file. If it is faulty, it says so and the others are still read."""
    try:
        return read()
    except MvcnetError as error:
        if error.code != Code.INVALID_MARK:
            raise
        return Mark(name, fault=error.detail)
    except _MALFORMED:
        return Mark(name, fault="Its coordinates are damaged or missing.")
