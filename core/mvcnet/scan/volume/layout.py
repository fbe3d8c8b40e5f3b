"""What a volume file's header says, in the same terms for every format."""

import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mvcnet.errors import Code, MvcnetError, refusal
from mvcnet.geometry import Array
from mvcnet.scan.files import ScanFile

_MAX_HEADER_BYTES = 1 << 20
MM_IN_UNIT = {"m": 1000.0, "cm": 10.0, "um": 0.001, "micron": 0.001, "microns": 0.001}
_MOST_AXES = 16
_MOST_DATA_FILES = 100_000
_NUMBERED_NAME = re.compile(r"([^%]{0,255}%0?\d?[di][^%]{0,255}?)((?: +-?\d{1,9}){0,4})")


@dataclass(frozen=True)
class Storage:
    """Where the voxels' bytes are. With several data files, this holds for each."""

    data_names: Sequence[str] = ()  # none if the voxels follow the header
    start: int = 0  # in the file as it is stored; -1 if the voxels are its last bytes
    skipped_lines: int = 0
    is_compressed: bool = False
    skipped_bytes: int = 0  # after the lines, and after inflating
    is_text: bool = False


@dataclass(frozen=True, eq=False)
class Layout:
    """A volume's size, type, place and storage."""

    size: tuple[int, int, int]  # columns, rows and slices
    dtype: np.dtype[Any]
    # 4 x 3: the moves to the next column, row and slice, and the first voxel's centre.
    placement_lps_mm: Array | None
    storage: Storage
    channels: int = 1  # values that lie together in each voxel
    repeats: int = 1  # whole volumes that follow one another
    rescale: tuple[float, float] = (1.0, 0.0)
    fields: Mapping[str, str] = field(default_factory=dict)
    missing: str = "orientation"  # what the header lacks, where it gives no placement

    @property
    def plane_bytes(self) -> int:
        """The bytes of one slice, with all its channels."""
        return self.size[0] * self.size[1] * self.channels * self.dtype.itemsize


def header_lines(file: ScanFile) -> Iterator[bytes]:
    """Yield a file's lines, each with its ending, for as long as a header can be."""
    with file.open() as stream:
        while line := stream.readline(_MAX_HEADER_BYTES):
            if stream.tell() >= _MAX_HEADER_BYTES:
                raise ValueError("it does not end")
            yield line


def three_axes(sizes: Sequence[int]) -> tuple[tuple[int, int, int], int]:
    """Split a header's sizes into columns, rows and slices, and the count of such volumes."""
    if not 0 < len(sizes) <= _MOST_AXES or min(sizes) < 1 or math.prod(sizes) > 1 << 50:
        raise ValueError("a size is not usable")
    columns, rows, slices, *others = [*sizes, 1, 1]
    return (columns, rows, slices), math.prod(others)


def data_names(value: str, later_lines: Iterable[bytes], count: int) -> list[str]:
    """List the data files that a header names: one, a LIST, or a pattern such as `%03d.raw 1 9 1`.

    A pattern without numbers counts from 1 to `count`.
    """
    if value.split()[:1] == ["LIST"]:
        return [os.fsdecode(line.strip()) for line in later_lines if line.strip()] or [value]
    numbered = _NUMBERED_NAME.fullmatch(value)
    if numbered is None:
        return [value]
    given = [int(word) for word in numbered[2].split()]
    first = given[0] if given else 1
    last = given[1] if len(given) > 1 else first + count - 1
    step = given[2] if len(given) > 2 else 1
    numbers = range(first, last + (1 if step > 0 else -1), step)
    if not 0 < len(numbers) <= _MOST_DATA_FILES:
        raise ValueError("its pattern of data files is not usable")
    return [numbered[1] % number for number in numbers]


def unsupported(file: ScanFile, what: str) -> MvcnetError:
    """Build the refusal for a valid header that asks for something that is not read."""
    return refusal(
        Code.UNSUPPORTED_ENCODING,
        f"{file.name!r} has {what}. Save it with plain or gzip-compressed integers or floats.",
    )
