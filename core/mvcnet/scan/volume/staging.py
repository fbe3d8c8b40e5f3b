"""Copies an uploaded volume to one self-contained file, since ITK reads only from paths.

MetaImage and NRRD headers can name any file as their data. The copy's header is rebuilt from
known fields, and its data can come only from the same upload.
"""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from mvcnet.errors import Code, refusal
from mvcnet.scan.files import ScanFile, base_name

_MAX_HEADER_BYTES = 1 << 20
_PLAIN_VALUE = re.compile(r'[\w ,.+()"-]{1,400}', re.ASCII)
_METAIMAGE_FIELDS = re.compile(
    "ObjectType|NDims|DimSize|BinaryData|(BinaryData|Element)ByteOrderMSB|CompressedData(Size)?"
    "|TransformMatrix|Rotation|Orientation|Offset|Position|Origin|AnatomicalOrientation"
    "|HeaderSize|Element(Spacing|Size|Type|NumberOfChannels)"
)
_NRRD_FIELDS = re.compile(
    "type|dimension|sizes|kinds|endian|encoding|spacings|(byte|line) ?skip"
    "|space( ?(dimension|directions|origin|units))?"
)


def stage_volume(file: ScanFile, others: Sequence[ScanFile], folder: Path) -> Path:
    """Copy a volume into `folder` as one file, and give its path."""
    name = file.name.lower()
    data, start = file, 0
    if name.endswith((".nii", ".nii.gz")):
        target, header = "volume.nii.gz" if name.endswith(".gz") else "volume.nii", ""
    else:
        with file.open() as stream:
            lines = stream.read(_MAX_HEADER_BYTES).decode("latin-1").split("\n")
        if name.endswith((".mha", ".mhd")):
            target, (header, data_name, used) = "volume.mha", _metaimage_header(file, lines)
        else:
            target, (header, data_name, used) = "volume.nrrd", _nrrd_header(lines)
        if data_name is None:
            start = sum(len(line) + 1 for line in lines[:used])
        else:
            data = _data_file(file, data_name, others)
    with (folder / target).open("wb") as copy, data.open() as stream:
        copy.write(header.encode())
        stream.read(start)
        shutil.copyfileobj(stream, copy, 1 << 20)
    return folder / target


def _metaimage_header(file: ScanFile, lines: Sequence[str]) -> tuple[str, str | None, int]:
    header = ""
    for used, line in enumerate(lines, 1):
        key, _, value = (part.strip() for part in line.partition("="))
        if key == "ElementDataFile":
            return header + f"{key} = LOCAL\n", None if value.upper() == "LOCAL" else value, used
        if _METAIMAGE_FIELDS.fullmatch(key) and _PLAIN_VALUE.fullmatch(value):
            header += f"{key} = {value}\n"
    raise file.damaged("its header has no ElementDataFile")


def _nrrd_header(lines: Sequence[str]) -> tuple[str, str | None, int]:
    header, data_name = "NRRD0005\n", None
    used = next((count for count, line in enumerate(lines, 1) if not line.strip()), len(lines))
    for line in lines[:used]:
        key, _, value = (part.strip() for part in line.partition(":"))
        if key.lower() in ("data file", "datafile"):
            data_name = value
        elif _NRRD_FIELDS.fullmatch(key.lower()) and _PLAIN_VALUE.fullmatch(value):
            header += f"{key}: {value}\n"
    return header + "\n", data_name, used


def _data_file(header: ScanFile, data_name: str, others: Sequence[ScanFile]) -> ScanFile:
    wanted = base_name(data_name.encode("latin-1").decode(errors="replace"))
    found = [f for f in others if base_name(f.name) == wanted and f is not header]
    if len(found) != 1:
        raise refusal(
            Code.NO_SCAN,
            f"{header.name!r} keeps its voxels in {wanted!r}. Send exactly one such file with it.",
        )
    return found[0]
