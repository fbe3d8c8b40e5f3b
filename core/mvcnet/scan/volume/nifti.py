"""The header of a single-file NIfTI-1 or NIfTI-2 volume (nifti1.h and nifti2.h)."""

import math
import struct
from typing import Any

import numpy as np

from mvcnet.errors import Code, refusal
from mvcnet.geometry import Array
from mvcnet.scan.base import RAS_TO_LPS
from mvcnet.scan.files import ScanFile
from mvcnet.scan.streams import GZIP_MAGIC, inflated
from mvcnet.scan.volume.layout import Layout, Storage, three_axes, unsupported

# Each field's offset and struct format, by the size of the header, which tells its version.
_FIELDS = {
    348: {
        "dim": (40, "8h"), "datatype": (70, "h"), "pixdim": (76, "8f"), "vox_offset": (108, "f"),
        "scl": (112, "2f"), "xyzt_units": (123, "B"), "descrip": (148, "80s"), "codes": (252, "2h"),
        "quatern": (256, "6f"), "srow": (280, "12f"), "magic": (344, "3s"),
    },
    540: {
        "dim": (16, "8q"), "datatype": (12, "h"), "pixdim": (104, "8d"), "vox_offset": (168, "q"),
        "scl": (176, "2d"), "xyzt_units": (500, "i"), "descrip": (240, "80s"), "codes": (344, "2i"),
        "quatern": (352, "6d"), "srow": (400, "12d"), "magic": (4, "3s"),
    },
}  # fmt: skip
_TYPES = {
    2: "u1", 4: "i2", 8: "i4", 16: "f4", 64: "f8", 128: "u1", 256: "i1", 512: "u2", 768: "u4",
    1024: "i8", 1280: "u8", 2304: "u1",
}  # fmt: skip
_COLOUR_CHANNELS = {128: 3, 2304: 4}
_MM_IN_UNIT = {1: 1000.0, 3: 0.001}
_EXTENSION_FLAG_BYTES = 4

type _Fields = dict[str, tuple[Any, ...]]


def read_nifti_layout(file: ScanFile) -> Layout:
    """Read a NIfTI header. Raises ValueError if it is corrupt."""
    with file.open() as stream:
        is_compressed = stream.read(2) == GZIP_MAGIC
    with file.open() as stream:
        head = (inflated(stream, max(_FIELDS)) if is_compressed else stream).read(max(_FIELDS))
    header_bytes, order, fields = _unpack(head)
    (datatype,), (count, *sizes) = fields["datatype"], fields["dim"]
    if datatype not in _TYPES:
        raise unsupported(file, f"voxels of the NIfTI type {datatype}")
    (offset,), (slope, intercept) = fields["vox_offset"], fields["scl"]
    if not 1 <= count <= 7 or not 0 <= offset < 1 << 40:
        raise ValueError("its dim or vox_offset is not usable")
    size, repeats = three_axes(sizes[:count])
    _check_tilt(file, fields)
    is_scaled = slope != 0 and math.isfinite(slope)
    skipped = max(int(offset), header_bytes + _EXTENSION_FLAG_BYTES)
    return Layout(
        size,
        np.dtype(order + _TYPES[datatype]),
        _placement(fields),
        Storage(is_compressed=is_compressed, skipped_bytes=skipped),
        channels=_COLOUR_CHANNELS.get(datatype, 1),
        repeats=repeats,
        rescale=(slope, intercept if math.isfinite(intercept) else 0) if is_scaled else (1, 0),
        fields={"descrip": fields["descrip"][0].partition(b"\0")[0].decode(errors="replace")},
        missing="orientation, as an affine that fits its voxel sizes",
    )


def _unpack(head: bytes) -> tuple[int, str, _Fields]:
    for size, places in _FIELDS.items():
        for order in "<>":
            if len(head) >= size and head.startswith(struct.pack(order + "i", size)):
                fields = {
                    name: struct.unpack_from(order + form, head, at)
                    for name, (at, form) in places.items()
                }
                if fields["magic"][0] in (b"n+1", b"n+2"):
                    return size, order, fields
    raise ValueError("it does not begin as a NIfTI file does")


def _placement(fields: _Fields) -> Array | None:
    """The sform comes first: it alone can hold shear, and tools that move a volume update it."""
    qform_code, sform_code = fields["codes"]
    if sform_code > 0 and any(fields["srow"]) and not _is_placeholder(fields):
        ras = np.reshape(fields["srow"], (3, 4)).T
    elif qform_code > 0:
        ras = _qform(fields)
    else:
        return None
    return np.asarray(ras * RAS_TO_LPS * _MM_IN_UNIT.get(fields["xyzt_units"][0] & 7, 1))


def _is_placeholder(fields: _Fields) -> bool:
    """Whether the sform is the identity that scripts pass to nibabel, and pixdim contradicts it."""
    is_identity = np.array_equal(fields["srow"], np.eye(3, 4).ravel())
    spacing = np.abs(fields["pixdim"][1:4])
    return is_identity and bool(spacing.all()) and not np.allclose(spacing, 1, atol=1e-3)


def _check_tilt(file: ScanFile, fields: _Fields) -> None:
    """Refuse the sform that dcm2niix wrote for a gantry tilt before v1.0.20230411.

    It shears the rows and not the slices, which stretches the pixels beyond their own pixdim and
    shortens the step between slices. No true shear does both.
    """
    steps = np.reshape(fields["srow"], (3, 4)).T[:3]
    lengths = np.linalg.norm(steps, axis=1)
    across, down, onward = lengths / fields["pixdim"][1:4]
    is_sheared = abs(steps[1] @ steps[2]) > 0.02 * lengths[1] * lengths[2]
    is_distorted = abs(across - 1) < 1e-3 and down > 1.001 and onward < 0.999
    if fields["codes"][1] > 0 and is_sheared and is_distorted:
        raise refusal(
            Code.INVALID_GEOMETRY,
            f"{file.name!r} has a sheared sform that contradicts its voxel sizes, as dcm2niix gave "
            "a tilted scan before 2023. Send the DICOM series instead.",
        )


def _qform(fields: _Fields) -> Array:
    axis = np.array(fields["quatern"][:3])
    rest = 1 - axis @ axis
    if rest < 1e-7:  # a half turn, which rounding has left a little off
        axis, rest = axis / np.linalg.norm(axis), 0
    cross = np.cross(np.eye(3), axis)
    rotation = np.eye(3) + 2 * np.sqrt(rest) * cross + 2 * cross @ cross
    handedness, *spacing = fields["pixdim"][:4]
    steps = rotation * np.abs(spacing) * (1, 1, -1 if handedness < 0 else 1)
    return np.vstack([steps.T, fields["quatern"][3:]])
