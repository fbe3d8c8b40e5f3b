"""The header of an NRRD volume, .nrrd or .nhdr."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from mvcnet.geometry import Array
from mvcnet.scan.files import ScanFile
from mvcnet.scan.volume.layout import (
    MM_IN_UNIT,
    Layout,
    Storage,
    data_names,
    header_lines,
    three_axes,
    unsupported,
)

_SPELLINGS = {
    "i1": "signed char, int8",
    "u1": "uchar, unsigned char, uint8",
    "i2": "short, signed short, int16",
    "u2": "ushort, unsigned short, uint16",
    "i4": "int, signed int, int32",
    "u4": "uint, unsigned int, uint32",
    "i8": "longlong, long long, signed long long, int64",
    "u8": "ulonglong, unsigned long long, uint64",
    "f4": "float",
    "f8": "double",
}
_TYPES = {name: code for code, names in _SPELLINGS.items() for name in names.split(", ")}
_GZIP, _TEXT = ("gzip", "gz"), ("ascii", "text", "txt")
# Other spaces, such as scanner-xyz, are taken as LPS, as ITK takes them.
_TO_LPS = {
    "ras": (-1, -1, 1),
    "right-anterior-superior": (-1, -1, 1),
    "las": (1, -1, 1),
    "left-anterior-superior": (1, -1, 1),
}
_VECTOR = re.compile(r"none|\(([^()]*)\)")


def read_nrrd_layout(file: ScanFile) -> Layout:
    """Read an NRRD header. Raises ValueError or KeyError if it is corrupt."""
    lines = []
    for line in header_lines(file):
        lines.append(line)
        if not line.strip():
            break
    if not lines or not lines[0].startswith(b"NRRD"):
        raise ValueError("it does not begin as an NRRD file does")
    fields, pairs, later_lines = _parse(lines[1:])
    sizes = [int(word) for word in fields["sizes"].split()]
    steps = [_vector(found) for found in _VECTOR.findall(fields.get("spacedirections", ""))]
    if len(sizes) != int(fields["dimension"]) or len(steps) not in (0, len(sizes)):
        raise ValueError("its dimension, sizes and space directions disagree")
    # An axis with no direction holds layers. Slicer puts it first.
    channels = 1
    if len(sizes) > 1 and steps and steps[0] is None:
        channels, sizes, steps = sizes[0], sizes[1:], steps[1:]
    if any(step is None for step in steps[:3]):
        raise unsupported(file, "its layers between its spatial axes")
    size, repeats = three_axes(sizes)
    storage = _storage(file, fields)
    if "datafile" in fields:
        storage = replace(storage, data_names=data_names(fields["datafile"], later_lines, size[2]))
    elif storage.start == 0:
        storage = replace(storage, start=sum(map(len, lines)))
    kind = fields["type"].lower().removesuffix("_t")
    kind = kind if kind in _TYPES else kind.removesuffix(" int")
    if kind not in _TYPES:
        raise unsupported(file, f"voxels of the type {kind[:40]!r}")
    needs_order = not storage.is_text and _TYPES[kind][1] != "1"
    order = ">" if needs_order and fields["endian"].lower() == "big" else "<"
    dtype, placement = np.dtype(order + _TYPES[kind]), _placement(fields, steps[:3])
    return Layout(size, dtype, placement, storage, channels, repeats, fields=pairs)


def _parse(lines: list[bytes]) -> tuple[dict[str, str], dict[str, str], list[bytes]]:
    """Give the fields, the key/value pairs, and the names that follow `data file: LIST`."""
    fields: dict[str, str] = {}
    pairs: dict[str, str] = {}
    for at, line in enumerate(lines):
        if line.startswith(b"#"):
            continue
        key, is_pair, value = line.rstrip(b"\r\n").partition(b":=")
        if is_pair and b": " not in key:
            pairs[key.decode(errors="replace")] = _unescaped(value.decode(errors="replace"))
            continue
        key, _, value = line.partition(b":")
        name = key.decode(errors="replace").lower().replace(" ", "")
        fields[name] = os.fsdecode(value.strip())
        if name == "datafile" and value.split()[:1] == [b"LIST"]:
            return fields, pairs, lines[at + 1 :]
    return fields, pairs, []


def _unescaped(value: str) -> str:
    return "\\".join(part.replace("\\n", "\n") for part in value.split("\\\\"))


def _vector(text: str) -> list[float] | None:
    return [float(number) for number in text.split(",")][:3] if text else None


def _storage(file: ScanFile, fields: Mapping[str, str]) -> Storage:
    encoding = fields["encoding"].lower()
    if encoding not in ("raw", *_GZIP, *_TEXT):
        raise unsupported(file, f"the encoding {encoding[:40]!r}")
    skipped = int(fields.get("byteskip", 0))
    return Storage(
        start=min(skipped, 0),
        skipped_lines=int(fields.get("lineskip", 0)) if skipped >= 0 else 0,
        is_compressed=encoding in _GZIP,
        skipped_bytes=max(skipped, 0),
        is_text=encoding in _TEXT,
    )


def _placement(fields: Mapping[str, str], steps: list[list[float] | None]) -> Array | None:
    if "space" not in fields or not steps:
        return None
    origin = _vector(fields.get("spaceorigin", "(0,0,0)").strip("()"))
    vectors = [*steps, *np.eye(3).tolist()[len(steps) :], origin]
    if any(vector is None or len(vector) != 3 for vector in vectors):
        raise ValueError("its space directions or origin are not vectors of three numbers")
    space = fields["space"].lower().replace(" ", "-").replace("_", "-").removesuffix("-time")
    signs = _TO_LPS.get(space.removesuffix("t") if len(space) == 4 else space, (1, 1, 1))
    units = [*re.findall(r'"([^"]*)"', fields.get("spaceunits", "")), "", "", ""]
    return np.asarray(np.array(vectors) * signs * [MM_IN_UNIT.get(u, 1) for u in units[:3]])
