"""Opens a NIfTI, MetaImage or NRRD file, and streams its voxels a slice at a time.

Files on disk, in archives and in uploads all take this one path, and no native image decoder runs.
"""

import math
import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from typing import IO
from urllib.parse import unquote

import numpy as np

from mvcnet.errors import Code, refusal
from mvcnet.geometry import Array, is_sound
from mvcnet.scan.files import ScanFile, base_name, files_on_disk
from mvcnet.scan.policy import Limits
from mvcnet.scan.streams import CHUNK_BYTES, MOST_INFLATION, inflated, skip_to
from mvcnet.scan.volume.layout import Layout, unsupported
from mvcnet.scan.volume.metaimage import read_metaimage_layout
from mvcnet.scan.volume.nifti import read_nifti_layout
from mvcnet.scan.volume.nrrd import read_nrrd_layout

_LAYOUT_READERS: dict[str, Callable[[ScanFile], Layout]] = {
    ".nii": read_nifti_layout,
    ".nii.gz": read_nifti_layout,
    ".mha": read_metaimage_layout,
    ".mhd": read_metaimage_layout,
    ".nrrd": read_nrrd_layout,
    ".nhdr": read_nrrd_layout,
}
VOLUME_SUFFIXES = tuple(_LAYOUT_READERS)
_MOST_BYTES_A_PIXEL = 8
_MOST_COUNTED = 10_000
_MOST_AS_TEXT = 1 << 26  # parsing more would take minutes
_LONGEST_NUMBER = 400
_MOST_PADDING_BYTES = 16
_ENDS_EARLY = "its voxels end early"


@dataclass(frozen=True, eq=False)
class Volume:
    """A volume file's geometry and fields, and its voxels on demand, whatever they mean."""

    name: str
    origin_lps_mm: Array  # the centre of the first voxel
    steps_lps_mm: Array  # 3 x 3: the moves to the next column, row and slice, which may be sheared
    layout: Layout
    data_files: Sequence[ScanFile]

    @property
    def shape(self) -> tuple[int, int, int]:
        """Slices, rows and columns."""
        return self.layout.size[::-1]

    @property
    def layers(self) -> int:
        """How many values each voxel has: layers, channels or time points."""
        return self.layout.channels * self.layout.repeats

    @property
    def fields(self) -> Mapping[str, str]:
        """NRRD's key/value pairs, all of MetaImage's fields, or NIfTI's `descrip`."""
        return self.layout.fields

    def voxels(self) -> Array:
        """Read the whole volume into memory: layers x slices x rows x columns."""
        found = defaultdict(list)
        for layer, _, plane in self.planes():
            found[layer].append(plane)
        return np.array([found[layer] for layer in range(self.layers)])

    def planes(
        self, slices: Iterable[int] | None = None, verify: bool = True
    ) -> Iterator[tuple[int, int, Array]]:
        """Yield the layer, the index and the rows x columns of these slices, or of all.

        They come in the file's order. With `verify`, a compressed file is then read to its end,
        where its checksum is, so what was yielded can be trusted only once the loop has ended.
        """
        layout, (count, rows, columns) = self.layout, self.shape
        wanted = range(count) if slices is None else sorted(set(slices))
        numbers = (turn * count + index for turn in range(layout.repeats) for index in wanted)
        each = count * layout.repeats // len(self.data_files)
        slope, intercept = layout.rescale
        for part, held in groupby(numbers, key=lambda number: number // each):
            within = [number % each for number in held]
            for number, values in _read(self.data_files[part], layout, each, within, verify):
                turn, index = divmod(part * each + number, count)
                if (slope, intercept) != (1, 0):
                    with np.errstate(all="ignore"):
                        values = values.astype(np.float64) * slope + intercept
                channels = values.reshape(rows, columns, layout.channels)
                for channel in range(layout.channels):
                    yield turn * layout.channels + channel, index, channels[:, :, channel]


def open_volume(file: ScanFile, others: Sequence[ScanFile], limits: Limits) -> Volume:
    """Read the header of a volume, which need not be a CT: a mask, for one, may have layers.

    The data file of a header that was uploaded, or lies in an archive, must be among `others`.
    """
    layout = _read_layout(file)
    columns, rows, slices = layout.size
    planes = slices * layout.repeats
    limits.check_frame(rows, columns)
    limits.check_frame(rows, max(columns, layout.plane_bytes // rows // _MOST_BYTES_A_PIXEL))
    limits.check_files(planes * layout.channels)
    storage = layout.storage
    skipped = storage.skipped_bytes * max(1, len(storage.data_names))
    limits.check_unpacked(skipped + planes * layout.plane_bytes)
    data_files = _data_files(file, storage.data_names, others) or [file]
    if len({data.path or id(data) for data in data_files}) < len(data_files):
        raise file.damaged("it names one data file twice")
    if planes % len(data_files):
        raise file.damaged("its data files do not each hold the same number of whole slices")
    needed = planes // len(data_files) * layout.plane_bytes
    for data in data_files:
        room = data.size - max(storage.start, 0)
        room *= MOST_INFLATION if storage.is_compressed else 1
        room *= layout.dtype.itemsize if storage.is_text else 1
        if room < storage.skipped_bytes + needed:
            raise data.damaged(_ENDS_EARLY)
    _check_no_surplus(file, layout, data_files)
    if layout.placement_lps_mm is None:
        raise refusal(
            Code.INVALID_GEOMETRY,
            f"{file.name!r} does not say how it lies in the patient. Save it with its "
            f"{layout.missing}.",
        )
    origin, steps = layout.placement_lps_mm[3], layout.placement_lps_mm[:3]
    check_placement(origin, steps)
    return Volume(file.name, origin, steps, layout, data_files)


def _check_no_surplus(header: ScanFile, layout: Layout, data_files: Sequence[ScanFile]) -> None:
    """Headers for raw data are often typed by hand, and a size that is too small garbles it."""
    storage = layout.storage
    is_a_part = storage.start < 0 or storage.skipped_bytes or storage.skipped_lines
    if storage.is_compressed or storage.is_text or is_a_part:
        return
    needed = layout.size[2] * layout.repeats * layout.plane_bytes
    surplus = sum(data.size - storage.start for data in data_files) - needed
    # One row or column more in each slice would leave at least this much. Less is padding.
    least = needed // max(layout.size[:2])
    if surplus >= max(least, _MOST_PADDING_BYTES * len(data_files)):
        raise header.damaged(f"its data has {surplus} bytes more than its sizes and type need")


def check_placement(origin_lps_mm: Array, steps_lps_mm: Array) -> None:
    """Refuse a volume's origin and steps unless they are finite, in scale and span three axes."""
    if np.abs(steps_lps_mm[2]).max() < 1e3 and is_sound(origin_lps_mm, steps_lps_mm[:2]):
        normal = np.cross(*steps_lps_mm[:2])
        if abs(steps_lps_mm[2] @ normal) > 1e-3 * np.linalg.norm(normal):
            return
    raise refusal(Code.INVALID_GEOMETRY, "The volume's spacing or direction is not usable.")


def data_files_on_disk(file: ScanFile) -> list[ScanFile]:
    """List the files in which a header on disk keeps its voxels; none for any other file."""
    if file.path is None or not file.name.lower().endswith(VOLUME_SUFFIXES):
        return []
    return _data_files(file, _read_layout(file).storage.data_names, [])


def _read_layout(file: ScanFile) -> Layout:
    readers = [read for end, read in _LAYOUT_READERS.items() if file.name.lower().endswith(end)]
    if not readers:
        endings = ", ".join(VOLUME_SUFFIXES)
        raise refusal(Code.NO_SCAN, f"{file.name!r} does not end as a volume does: {endings}.")
    try:
        with np.errstate(all="ignore"):  # numbers out of range are refused with the placement
            layout = readers[0](file)
    except KeyError as error:
        raise file.damaged(f"its header has no {error.args[0]}") from None
    except ValueError as error:
        raise file.damaged(f"its header is corrupt ({str(error)[:80]})") from None
    storage = layout.storage
    is_plain = not (storage.is_compressed or storage.is_text)
    if not (
        1 <= layout.channels <= _MOST_COUNTED
        and storage.start >= (-1 if is_plain else 0)
        and storage.skipped_lines <= _MOST_COUNTED
        and storage.skipped_bytes < 1 << 50
    ):
        raise file.damaged("its header is corrupt (a count of channels, lines or bytes is absurd)")
    if (
        storage.is_text
        and math.prod(layout.size) * layout.repeats * layout.channels > _MOST_AS_TEXT
    ):
        raise unsupported(file, f"more than {_MOST_AS_TEXT} voxels as text")
    return layout


def _data_files(
    header: ScanFile, names: Sequence[str], others: Sequence[ScanFile]
) -> list[ScanFile]:
    """Find each name beside a header on disk, or else among the files that came with it."""
    by_name = defaultdict(list)
    for other in others if names else ():
        if other is not header:
            by_name[_comparable(other.name)].append(other)
    files = []
    for name in names:
        found = _on_disk(header, name) or by_name[_comparable(name)]
        if len(found) != 1:
            raise refusal(
                Code.NO_SCAN,
                f"{header.name!r} keeps its voxels in {base_name(name)[:200]!r}. Send exactly one "
                "such file with it.",
            )
        files.append(found[0])
    return files


def _on_disk(header: ScanFile, name: str) -> list[ScanFile]:
    """Only the user's own header may name a path. A pair that was moved still lies side by side."""
    if header.path is not None:
        for relative in (name.replace("\\", "/"), base_name(name)):
            path = os.path.join(os.path.dirname(header.path), relative)
            if os.path.isfile(path):
                return list(files_on_disk(path))
    return []


def _comparable(name: str) -> str:
    """Clients percent-encode a file's name, and macOS decomposes its accents."""
    return unicodedata.normalize("NFC", unquote(base_name(name)))


def _read(
    file: ScanFile, layout: Layout, count: int, wanted: Sequence[int], verify: bool
) -> Iterator[tuple[int, Array]]:
    """Read some of the `count` planes that one data file holds, in rising order."""
    storage, size = layout.storage, layout.plane_bytes
    with file.open() as stored:
        skip_to(stored, storage.start if storage.start >= 0 else file.size - count * size)
        for _ in range(storage.skipped_lines):
            if not stored.readline(CHUNK_BYTES).endswith(b"\n"):
                raise file.damaged(_ENDS_EARLY)
        # The slack lets a file's own end be reached, and bounds what follows the voxels.
        most = storage.skipped_bytes + count * size + CHUNK_BYTES
        stream = inflated(stored, most) if storage.is_compressed else stored
        start = stream.tell() + storage.skipped_bytes
        skip_to(stream, start)
        if storage.is_text:
            yield from _text_planes(file, stream, size // layout.dtype.itemsize, wanted)
            return
        for number in wanted:
            skip_to(stream, start + number * size)
            data = stream.read(size)
            if len(data) < size:
                raise file.damaged(_ENDS_EARLY)
            values = np.frombuffer(data, layout.dtype)
            yield number, values.astype(layout.dtype.newbyteorder("="), copy=False)
        if verify and storage.is_compressed:
            skip_to(stream, most)
            if stream.tell() < start + count * size:
                raise file.damaged(_ENDS_EARLY)
        if verify:
            skip_to(stored, file.size)  # a zip checks a member's CRC when its end is reached


def _text_planes(
    file: ScanFile, stream: IO[bytes], length: int, wanted: Sequence[int]
) -> Iterator[tuple[int, Array]]:
    numbers, kept = map(float, _words(stream)), set(wanted)
    for number in range(wanted[-1] + 1):
        try:
            values = np.fromiter(islice(numbers, length), np.float64, length)
        except ValueError:
            raise file.damaged("its voxels are not numbers, or end early") from None
        if number in kept:
            yield number, values


def _words(stream: IO[bytes]) -> Iterator[bytes]:
    rest = b""
    while chunk := stream.read(CHUNK_BYTES):
        words = (rest + chunk).replace(b",", b" ").split()
        is_cut = bool(words) and chunk.endswith(words[-1][-1:])
        rest = words.pop()[:_LONGEST_NUMBER] if is_cut else b""
        yield from words
    yield from rest.split()
