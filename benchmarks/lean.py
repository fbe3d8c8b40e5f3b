"""What an expert would write just to cut the views. It runs no network."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pydicom
from scipy.ndimage import map_coordinates

from tests.support.phantoms import DIRECTIONS

_TAGS = ["SeriesInstanceUID", "ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing"]
_AXES = np.array(list(DIRECTIONS.values()), float)
_AXES /= np.linalg.norm(_AXES, axis=2, keepdims=True)
_STEPS = np.arange(40) - 19.5
_PLANES = (
    _AXES[:, None, None, 0] * _STEPS[:, None] + _AXES[:, None, None, 1] * _STEPS[:, None, None]
)


def cut_views(files: Sequence[Any], center: Sequence[float]) -> np.ndarray:
    """Nine views of 40 mm from an axial series, given as paths or open files."""
    headers = [pydicom.dcmread(f, stop_before_pixels=True, specific_tags=_TAGS) for f in files]
    depths = np.array([float(header.ImagePositionPatient[2]) for header in headers])
    near = [index for index in np.argsort(depths) if abs(depths[index] - center[2]) < 23]
    corner = np.array(headers[0].ImagePositionPatient[:2], float)
    pixels = (_PLANES[..., :2] + center[:2] - corner) / np.array(headers[0].PixelSpacing, float)
    slices = np.interp(_PLANES[..., 2] + center[2], depths[near], np.arange(len(near)))
    stored = []
    for index in near:
        if hasattr(files[index], "seek"):
            files[index].seek(0)
        image = pydicom.dcmread(files[index])
        stored.append(image.pixel_array)
    at = [slices, pixels[..., 1], pixels[..., 0]]
    views = map_coordinates(np.stack(stored), at, np.float32, order=1)
    return views * float(image.RescaleSlope) + float(image.RescaleIntercept)
