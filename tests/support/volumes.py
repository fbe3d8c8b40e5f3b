"""One synthetic volume in the forms that other programs write, each by a function of a folder."""

import gzip
import re
import zlib

import nibabel
import nrrd
import numpy as np
import SimpleITK as sitk

from tests.support.phantoms import CENTER, ramp

SIZE = (44, 40, 24)
STRAIGHT = np.diag([1.0, 1.25, 2.0])
TURNED = np.reshape(sitk.Euler3DTransform((0, 0, 0), 0.4, -0.3, 2.6).GetMatrix(), (3, 3)) @ STRAIGHT
SHEARED = np.array([[1.0, 0, 0], [0, 1.25, 0.6], [0, 0, 2.0]])
TO_RAS = np.diag([-1, -1, 1, 1])


def sampled(axes=TURNED, size=SIZE, field=ramp):
    """Voxels as [column, row, slice], and the matrix from those indexes to LPS."""
    affine = np.eye(4)
    affine[:3] = np.column_stack([axes, CENTER - axes @ np.divide(size, 2)])
    points = np.moveaxis(np.indices(size), 0, -1) @ axes.T + affine[:3, 3]
    return field(points).astype(np.float32), affine


def by_itk(name, compressed=False):
    def write(folder):
        voxels, affine = sampled()
        image, spacing = sitk.GetImageFromArray(voxels.T), np.diag(STRAIGHT)
        image.SetOrigin(affine[:3, 3])
        image.SetSpacing(spacing)
        image.SetDirection((affine[:3, :3] / spacing).ravel())
        path = folder / re.sub(r"\..*", lambda ending: ending[0].lower(), name)
        sitk.WriteImage(image, path, compressed)
        return path.rename(folder / name)

    return write


def by_nibabel(axes=TURNED, kind=nibabel.Nifti1Image, order="<", edit=None, name="a.nii"):
    def write(folder):
        voxels, affine = sampled(axes)
        image = kind(voxels, None, kind.header_class(endianness=order))
        image.set_sform(TO_RAS @ affine, 2)
        if edit:
            edit(image, TO_RAS @ affine)
        image.to_filename(folder / name)
        return folder / name

    return write


def by_pynrrd(name="a.nrrd", axes=TURNED, signs=(1, 1, 1), dtype="<f4", **fields):
    def write(folder):
        voxels, affine = sampled(axes)
        header = {
            "space": "left-posterior-superior",
            "space directions": affine[:3, :3].T * signs,
            "space origin": affine[:3, 3] * signs,
        }
        named = {key.replace("_", " "): value for key, value in fields.items()}
        nrrd.write(str(folder / name), voxels.astype(dtype), header | named)
        return folder / name

    return write


def edited(write, pattern=b"^", replacement=b"", data=None):
    """Rewrite the header's text and, with `data`, the bytes of the one data file beside it."""

    def rewrite(folder):
        path = write(folder)
        text, count = re.subn(pattern, replacement, path.read_bytes(), count=1)
        assert count
        path.write_bytes(text)
        if data:
            (other,) = set(folder.iterdir()) - {path}
            other.write_bytes(data(other.read_bytes()))
        return path

    return rewrite


def _only_qform(image, affine):
    image.set_sform(None, 0)
    image.set_qform(affine, 1)


def _stale_qform(image, affine):
    image.set_qform(np.eye(4), 1)


def with_identity(image):
    """As a script leaves it that passes `np.eye(4)`, and then sets the voxel sizes."""
    image.set_sform(np.eye(4), 2)
    image.header.set_zooms(np.diag(STRAIGHT))


def _identity_beside_qform(image, affine):
    image.set_qform(affine, 1)
    with_identity(image)


def _in_metres(image, affine):
    image.set_sform(np.diag([1e-3, 1e-3, 1e-3, 1]) @ affine, 1)
    image.header.set_xyzt_units("meter")


def _with_extension(image, affine):
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"x" * 1000))


def _beside_its_namesake(folder):
    path = by_itk("a.nii.gz")(folder)
    nibabel.Nifti1Image(np.zeros(SIZE, np.float32), np.eye(4)).to_filename(folder / "a.nii")
    return path


def _in_gzip_members(folder):
    data = by_itk("a.nii")(folder).read_bytes()
    members = [gzip.compress(data[at : at + 9000]) for at in range(0, len(data), 9000)]
    (folder / "b.nii.gz").write_bytes(b"".join(members))
    return folder / "b.nii.gz"


def _a_file_a_slice(name, line):
    def write(folder):
        path = edited(by_itk(name), rb"a\.raw", line)(folder)
        for number, plane in enumerate(np.fromfile(folder / "a.raw", "f4").reshape(SIZE[2], -1)):
            plane.tofile(folder / f"s{number + 1:02d}.raw")
        (folder / "a.raw").unlink()
        return path

    return write


def _with_data_below(folder):
    path = edited(by_itk("a.mhd"), rb"a\.raw", b"data/other name.img")(folder)
    (folder / "data").mkdir()
    (folder / "a.raw").rename(folder / "data/other name.img")
    return path


def _as_big_endian(data):
    return np.frombuffer(data, "<f4").astype(">f4").tobytes()


_LIST = b"LIST\n" + b"\n".join(b"s%02d.raw" % (number + 1) for number in range(SIZE[2]))
_MHD, _NHDR, _DATA = by_itk("a.mhd"), by_itk("a.nhdr"), b"(?=ElementDataFile)"
FORMS = {
    **{f"itk {name}": by_itk(name) for name in ("M.Nii.gz", "A.NII", "Müller.mhd", "肺 1.nhdr")},
    "itk compressed mha": by_itk("a.mha", True),
    "nifti beside its namesake": _beside_its_namesake,
    "nifti in gzip members": _in_gzip_members,
    "nifti sheared": by_nibabel(SHEARED, edit=lambda image, affine: image.set_qform(affine, 1)),
    "nifti barely skewed": by_nibabel(STRAIGHT + 1e-4),
    "nifti stale qform": by_nibabel(edit=_stale_qform),
    "nifti identity beside a qform": by_nibabel(edit=_identity_beside_qform),
    "mhd with a last newline": edited(_MHD, data=lambda d: d + b"\r\n"),
    "nifti qform": by_nibabel(edit=_only_qform),
    "nifti left-handed qform": by_nibabel(TURNED * (1, -1, 1), edit=_only_qform),
    "nifti half-turn qform": by_nibabel(STRAIGHT, edit=_only_qform),
    "nifti in metres": by_nibabel(edit=_in_metres),
    "nifti scaled int16": by_nibabel(edit=lambda image, _: image.set_data_dtype("i2")),
    "nifti extension": by_nibabel(edit=_with_extension, name="a.nii.gz"),
    "nifti big-endian": by_nibabel(order=">"),
    "nifti-2": by_nibabel(kind=nibabel.Nifti2Image),
    "nifti-2 qform": by_nibabel(kind=nibabel.Nifti2Image, order=">", edit=_only_qform),
    "mhd HeaderSize": edited(_MHD, _DATA, b"HeaderSize = 1000\n", lambda d: b"x" * 1000 + d),
    "mhd HeaderSize -1": edited(_MHD, _DATA, b"HeaderSize = -1\n", lambda d: b"x" * 77 + d),
    "mhd no CompressedDataSize": edited(by_itk("a.mhd", True), rb"CompressedDataSize.*\n"),
    "mhd gzip": edited(_MHD, b"CompressedData = False", b"CompressedData = True", gzip.compress),
    "mhd zlib": edited(_MHD, b"CompressedData = False", b"CompressedData = true", zlib.compress),
    "mhd big-endian": edited(_MHD, b"MSB = False", b"MSB = True", _as_big_endian),
    "mhd ElementSize": edited(edited(_MHD, b"ElementSpacing", b"ElementSize"), b"Offset", b"Position"),
    "mhd from Windows": edited(_MHD, rb"(?s).*", lambda all: all[0].replace(b"\n", b"\r\n")),
    "mhd data below": _with_data_below,
    "mhd list": _a_file_a_slice("a.mhd", _LIST),
    "mhd pattern": _a_file_a_slice("a.mhd", b"s%02d.raw 1 24 1"),
    "nhdr list": _a_file_a_slice("a.nhdr", _LIST),
    "nhdr skips": edited(_NHDR, b"(?=data file)", b"line skip: 2\nbyte skip: 3\n", lambda d: b"a\nb\nxyz" + d),
    "nhdr byte skip -1": edited(_NHDR, b"(?=data file)", b"byteskip: -1\n", lambda d: b"xyz" + d),
    "nhdr gzip": by_pynrrd("a.nhdr"),
    "nrrd sheared": by_pynrrd(axes=SHEARED),
    "nrrd RAS": by_pynrrd(signs=(-1, -1, 1), space="RAS", encoding="raw", dtype=">f8"),
    "nrrd LAS": by_pynrrd(signs=(1, -1, 1), space="left-anterior-superior"),
    "nrrd in cm": by_pynrrd(signs=0.1, space_units=["cm"] * 3),
    "nrrd text": by_pynrrd(encoding="ascii"),
}  # fmt: skip
