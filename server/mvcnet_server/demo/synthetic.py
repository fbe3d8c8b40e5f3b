"""A synthetic chest CT, for the demo and the viewer's sample. It shows no patient."""

import io
import zipfile
from functools import cache
from typing import Any

import numpy as np
from pydicom import Dataset, FileMetaDataset
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid

from mvcnet.geometry import Array
from mvcnet.schema import Lesion

NODULES = (
    Lesion(id="spiculated", center_lps_mm=(-78, 18, 22), diameter_mm=22),
    Lesion(id="calcified", center_lps_mm=(88, 30, -30), diameter_mm=7),
)
_SIZE, _PIXEL_MM, _SLICES, _STEP_MM = 352, 1.0, 100, 2.5
_INTERCEPT = -1024


class _Chest:
    """Shapes painted over one another, each with the soft edge that a scanner gives."""

    def __init__(self) -> None:
        side = (np.arange(_SIZE) - _SIZE / 2) * _PIXEL_MM
        self.axes = side, side, (np.arange(_SLICES) - _SLICES / 2) * _STEP_MM
        self.hu = np.full((_SLICES, _SIZE, _SIZE), -1000, np.float32)

    def ellipsoid(self, center: Any, radii: Any, hu: float) -> None:
        """A radius of more than the scan's length makes a cylinder."""
        radii = np.broadcast_to(radii, 3)
        spans = [
            slice(*np.searchsorted(axis, (c - r - 2, c + r + 2)))
            for axis, c, r in zip(self.axes, center, radii, strict=True)
        ]
        x, y, z = (
            ((axis[span] - c) / r).astype(np.float32) ** 2
            for axis, span, c, r in zip(self.axes, spans, center, radii, strict=True)
        )
        depth_mm = (1 - np.sqrt(z[:, None, None] + y[:, None] + x)) * np.float32(min(radii))
        block = self.hu[tuple(spans[::-1])]
        block += np.clip(depth_mm / 1.5 + 0.5, 0, 1) * (hu - block)

    def tube(self, start: Array, end: Array, radius: float, hu: float) -> None:
        for point in np.linspace(
            start, end, 2 + int(np.linalg.norm(end - start) / max(radius, 1.2))
        ):
            self.ellipsoid(point, (radius, radius, radius + 0.5), hu)

    def vessels(
        self, start: Array, heading: Array, radius: float, rng: np.random.Generator
    ) -> None:
        end = start + heading / np.linalg.norm(heading) * (9 + 4 * radius) * (1, 1.2, 1.5)
        self.tube(start, end, radius, 30)
        for _ in range(2 if radius > 0.9 else 0):
            self.vessels(
                end, heading / np.linalg.norm(heading) + rng.normal(0, 0.5, 3), radius * 0.66, rng
            )


def chest_hu() -> Array:
    """Paint the synthetic chest, as HU in slices x rows x columns."""
    rng, chest = np.random.default_rng(7), _Chest()
    chest.ellipsoid((0, 0, 0), (168, 120, 2000), -100)
    chest.ellipsoid((0, 0, 0), (156, 108, 2000), 45)
    for side in (-1, 1):
        chest.ellipsoid((side * 74, 6, -15), (62, 80, 128), -860)
        for _ in range(7):
            heading = np.array([side * rng.uniform(0.3, 0.9), *rng.uniform(-1, 1, 2)])
            chest.vessels(np.array([side * 30.0, 5, rng.uniform(-35, 5)]), heading, 3.0, rng)
        chest.ellipsoid((side * 62, 0, -150), (84, 92, 62), 55)
        for level in range(-100, 125, 25):
            for angle in np.linspace(-1.2, 1.3, 70):
                rib = side * (40 + 104 * np.cos(angle)), 96 * np.sin(angle), level + 14 * angle
                chest.ellipsoid(rib, (4, 4, 6), 550)
    chest.ellipsoid((14, -38, -48), (56, 46, 52), 60)
    chest.ellipsoid((0, -4, 90), (8, 8, 85), -1000)
    for level in range(-120, 125, 24):
        chest.ellipsoid((0, 62, level), (17, 16, 12), 380)
    large, small = (np.array(nodule.center_lps_mm) for nodule in NODULES)
    chest.ellipsoid(large, (10, 9, 9), 35)
    for direction in rng.normal(size=(22, 3)):
        direction /= np.linalg.norm(direction)
        chest.ellipsoid(large + 6.5 * direction, rng.uniform(2.5, 4.5), 35)
        chest.tube(large + 9 * direction, large + rng.uniform(13, 17) * direction, 0.7, -150)
    chest.ellipsoid(small, 3.4, 800)
    return np.asarray(chest.hu + 12 * rng.standard_normal(chest.hu.shape, np.float32))


def chest_series() -> list[Dataset]:
    """Build the synthetic chest as DICOM images, with the same UIDs every time."""

    def uid(name: str) -> str:
        return generate_uid(entropy_srcs=["mvcnet synthetic chest", name])

    images = []
    for index, hu in enumerate(chest_hu()):
        image = Dataset()
        image.file_meta = FileMetaDataset()
        image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        image.SOPClassUID, image.SOPInstanceUID = CTImageStorage, uid(str(index))
        image.StudyInstanceUID, image.SeriesInstanceUID = uid("study"), uid("series")
        image.FrameOfReferenceUID = uid("frame")
        image.PatientName, image.PatientID = "Synthetic^Phantom", "SYNTHETIC"
        image.Modality, image.SeriesDescription = "CT", "Synthetic chest, not a patient"
        image.ImageType, image.InstanceNumber = ["DERIVED", "SECONDARY", "AXIAL"], index + 1
        corner = -_SIZE / 2 * _PIXEL_MM
        image.ImagePositionPatient = [corner, corner, (index - _SLICES / 2) * _STEP_MM]
        image.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
        image.PixelSpacing, image.SliceThickness = [_PIXEL_MM] * 2, _STEP_MM
        image.RescaleSlope, image.RescaleIntercept = 1, _INTERCEPT
        stored = np.maximum(hu - _INTERCEPT, 0).astype(np.uint16)
        image.set_pixel_data(stored, "MONOCHROME2", 12, generate_instance_uid=False)
        images.append(image)
    return images


@cache
def chest_zip() -> bytes:
    """Pack the synthetic chest's images into a zip."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for image in chest_series():
            file = io.BytesIO()
            image.save_as(file, enforce_file_format=True)
            archive.writestr(f"synthetic-{image.InstanceNumber:03d}.dcm", file.getvalue())
    return buffer.getvalue()
