"""What an expert would write just to cut the views. It runs no network."""

import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import pydicom
from pydicom import uid
from pydicom.encaps import get_frame
from pydicom.pixels import iter_pixels
from scipy.ndimage import map_coordinates

_TAGS = ["SeriesInstanceUID", "ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing"]
_DECODERS = {
    uid.JPEGLosslessSV1: imagecodecs.jpeg8_decode,
    uid.JPEG2000Lossless: imagecodecs.jpeg2k_decode,
}
_X, _Y, _Z = np.eye(3)
_ACROSS = [_X, _X, _Y, _X + _Y, _X - _Y, _X + _Z, _X - _Z, _X, _X]
_DOWN = [_Y, -_Z, -_Z, -_Z, -_Z, _Y, _Y, _Y + _Z, _Y - _Z]
_AXES = np.stack([_ACROSS, _DOWN], axis=1)
_AXES /= np.linalg.norm(_AXES, axis=2, keepdims=True)
_STEPS = np.arange(40) - 19.5
_PLANES = (
    _AXES[:, None, None, 0] * _STEPS[:, None] + _AXES[:, None, None, 1] * _STEPS[:, None, None]
)


def cut_views(files: Sequence[Any], centers: Any) -> np.ndarray:
    """Nine views of 40 mm around one centre or several, from an axial series' paths or open files."""
    headers = [pydicom.dcmread(f, stop_before_pixels=True, specific_tags=_TAGS) for f in files]
    depths = np.array([float(header.ImagePositionPatient[2]) for header in headers])
    near, stored = _near(depths, centers), []
    for index in near:
        if hasattr(files[index], "seek"):
            files[index].seek(0)
        image = pydicom.dcmread(files[index])
        stored.append(_pixels(image))
    corner, spacing = headers[0].ImagePositionPatient[:2], headers[0].PixelSpacing
    views = _sample(np.stack(stored), depths[near], corner, spacing, centers)
    return views * float(image.RescaleSlope) + float(image.RescaleIntercept)


def cut_from_zip(file: Any, centers: Any) -> np.ndarray:
    with zipfile.ZipFile(file) as archive:
        return cut_views([archive.open(member) for member in archive.infolist()], centers)


def cut_from_multi_frame(file: Any, centers: Any) -> np.ndarray:
    header = pydicom.dcmread(file, stop_before_pixels=True)
    groups, shared = header.PerFrameFunctionalGroupsSequence, header.SharedFunctionalGroupsSequence
    positions = np.array([g.PlanePositionSequence[0].ImagePositionPatient for g in groups], float)
    near = _near(positions[:, 2], centers)
    if hasattr(file, "seek"):
        file.seek(0)
    stored = np.stack(list(iter_pixels(file, indices=near.tolist())))
    spacing = shared[0].PixelMeasuresSequence[0].PixelSpacing
    return _sample(stored, positions[near, 2], positions[0, :2], spacing, centers)


def cut_from_volume(path: Path, centers: Any) -> np.ndarray:
    """nibabel reads a NIfTI only as far as the slices asked for; other volumes need SimpleITK."""
    if ".nii" in path.name:
        import nibabel

        image = nibabel.load(path)
        corner, spacing = image.affine[:3, 3] * (-1, -1, 1), image.header.get_zooms()
        depths = corner[2] + spacing[2] * np.arange(image.shape[2])
        near = _near(depths, centers)
        taken = slice(near[0], near[-1] + 1)
        return _sample(image.dataobj[..., taken].T, depths[taken], corner[:2], spacing[:2], centers)
    import SimpleITK as sitk

    image = sitk.ReadImage(path)
    corner, spacing = image.GetOrigin(), image.GetSpacing()
    depths = corner[2] + spacing[2] * np.arange(image.GetDepth())
    return _sample(sitk.GetArrayViewFromImage(image), depths, corner[:2], spacing[:2], centers)


def center_of_mask(path: Path) -> np.ndarray:
    import nibabel

    mask = nibabel.load(path)
    voxels = np.asanyarray(mask.dataobj)
    marked = np.unravel_index(np.flatnonzero(voxels.T), voxels.T.shape)[::-1]
    return (mask.affine @ (*np.mean(marked, axis=1), 1))[:3] * (-1, -1, 1)


def _near(depths: np.ndarray, centers: Any) -> np.ndarray:
    order = np.argsort(depths)
    distances = np.abs(depths[order, None] - np.atleast_2d(centers)[:, 2]).min(axis=1)
    return order[distances < 23]


def _pixels(image: pydicom.Dataset) -> np.ndarray:
    """imagecodecs has the fastest decoders that install from a wheel."""
    decode = _DECODERS.get(image.file_meta.TransferSyntaxUID)
    if decode is None:
        return image.pixel_array
    stored = decode(get_frame(image.PixelData, 0, number_of_frames=1))
    return stored.view(np.int16) if image.PixelRepresentation else stored


def _sample(stored: Any, depths: Any, corner: Any, spacing: Any, centers: Any) -> np.ndarray:
    points = _PLANES + np.asarray(centers)[..., None, None, None, :]
    pixels = (points[..., :2] - np.array(corner, float)) / np.array(spacing, float)
    slices = np.interp(points[..., 2], depths, np.arange(len(depths)))
    return map_coordinates(stored, [slices, pixels[..., 1], pixels[..., 0]], np.float32, order=1)
