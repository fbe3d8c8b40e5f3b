"""The header of a MetaImage volume, .mha or .mhd."""

import os
from collections.abc import Mapping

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

_TYPES = {
    "MET_CHAR": "i1", "MET_UCHAR": "u1", "MET_SHORT": "i2", "MET_USHORT": "u2", "MET_INT": "i4",
    "MET_UINT": "u4", "MET_LONG": "i4", "MET_ULONG": "u4", "MET_LONG_LONG": "i8",
    "MET_ULONG_LONG": "u8", "MET_FLOAT": "f4", "MET_DOUBLE": "f8",
}  # fmt: skip


def read_metaimage_layout(file: ScanFile) -> Layout:
    """Read a MetaImage header. Raises ValueError or KeyError if it is corrupt."""
    lines, header_bytes, fields = header_lines(file), 0, {}
    for line in lines:
        header_bytes += len(line)
        key, _, value = (part.strip() for part in line.partition(b"="))
        if key == b"ElementDataFile":  # the last field
            data_name = os.fsdecode(value)
            break
        fields[key.decode(errors="replace")] = value.decode(errors="replace")
    else:
        raise KeyError("ElementDataFile")
    sizes = [int(word) for word in fields["DimSize"].split()[: int(fields["NDims"])]]
    size, repeats = three_axes(sizes)
    kind = fields["ElementType"].removesuffix("_ARRAY")
    if kind not in _TYPES:
        raise unsupported(file, f"voxels of the type {kind[:40]!r}")
    is_big = _is_true(fields.get("BinaryDataByteOrderMSB") or fields.get("ElementByteOrderMSB"))
    is_local = data_name.upper() == "LOCAL"
    storage = Storage(
        data_names=() if is_local else data_names(data_name, lines, size[2]),
        # HeaderSize counts from the start of the file that holds the voxels.
        start=int(fields.get("HeaderSize", 0)) or (header_bytes if is_local else 0),
        is_compressed=_is_true(fields.get("CompressedData")),
        is_text=not _is_true(fields.get("BinaryData", "True")),
    )
    return Layout(
        size,
        np.dtype((">" if is_big else "<") + _TYPES[kind]),
        _placement(fields, len(sizes)),
        storage,
        channels=int(fields.get("ElementNumberOfChannels", 1)),
        repeats=repeats,
        fields=fields,
        missing="ElementSpacing",
    )


def _is_true(value: str | None) -> bool:
    return (value or "").startswith(("T", "t", "1"))


def _placement(fields: Mapping[str, str], count: int) -> Array | None:
    spacing = _numbers(fields, count, "ElementSpacing", "ElementSize")
    if spacing is None:
        return None
    directions = _numbers(fields, count**2, "TransformMatrix", "Rotation", "Orientation")
    origin = _numbers(fields, count, "Origin", "Offset", "Position")
    axes = np.eye(count) if directions is None else directions.reshape(count, count)
    placement, kept = np.eye(4, 3), min(count, 3)
    placement[:kept, :kept] = (axes * spacing[:, None])[:kept, :kept]
    placement[3, :kept] = 0 if origin is None else origin[:kept]
    return placement * MM_IN_UNIT.get(fields.get("DistanceUnits", ""), 1)


def _numbers(fields: Mapping[str, str], count: int, *synonyms: str) -> Array | None:
    for name in synonyms:
        if name in fields:
            words = fields[name].split()
            if len(words) < count:
                raise ValueError(f"its {name} has too few numbers")
            return np.array([float(word) for word in words[:count]])
    return None
