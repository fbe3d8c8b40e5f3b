"""Synthetic scans whose value at every point is known, in any geometry."""

import numpy as np
import SimpleITK as sitk
from pydicom import Dataset, FileMetaDataset
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid

from mvcnet.geometry import ViewSpec, cut_views
from mvcnet.pipeline import cut_lesions
from mvcnet.schema import Lesion

CENTER = np.array([11.3, -23.7, 41.9])
LESION = Lesion(center_lps_mm=tuple(CENTER), diameter_mm=10)
SPEC = ViewSpec(pixels=12, field_mm=18)
# The documented directions of each view's columns and rows, written out apart from the product's.
DIRECTIONS = {
    "axial": ((1, 0, 0), (0, 1, 0)),
    "coronal": ((1, 0, 0), (0, 0, -1)),
    "sagittal": ((0, 1, 0), (0, 0, -1)),
    "xy_plus": ((1, 1, 0), (0, 0, -1)),
    "xy_minus": ((1, -1, 0), (0, 0, -1)),
    "xz_plus": ((1, 0, 1), (0, 1, 0)),
    "xz_minus": ((1, 0, -1), (0, 1, 0)),
    "yz_plus": ((1, 0, 0), (0, 1, 1)),
    "yz_minus": ((1, 0, 0), (0, 1, -1)),
}


def ramp(points):
    """Linear, so interpolation is exact; a swap, a mirror or a shift of 0.1 mm changes it."""
    return -300 + (points - CENTER) @ (7.0, -4.0, 2.5)


def view_points(center, spec):
    steps = (np.arange(spec.pixels) - (spec.pixels - 1) / 2) * spec.field_mm / spec.pixels
    views = []
    for across, down in DIRECTIONS.values():
        across, down = across / np.linalg.norm(across), down / np.linalg.norm(down)
        views.append(center + steps[None, :, None] * across + steps[:, None, None] * down)
    return np.array(views)


def views_of(source, lesion=LESION, spec=SPEC, **options):
    return cut_views(cut_lesions(source, [lesion], spec.cube_side_mm, **options).regions[0], spec)


def series(
    field=ramp,
    center=CENTER,
    axes=((1, 0, 0), (0, 1, 0)),
    spacing=(1.0, 1.0),
    size=(48, 48),
    depths=tuple(range(-24, 25, 2)),
    tilt=0.0,
    thickness=2.0,
    slope=0.1,
):
    """`spacing` and `size` are along columns, then rows. `tilt` shifts each slice down its rows."""
    across, down = np.array(axes, float)
    normal, study, uid = np.cross(across, down), generate_uid(), generate_uid()
    steps = np.array([across * spacing[0], down * spacing[1]])
    pixels = np.stack(np.meshgrid(np.arange(size[0]), np.arange(size[1])), -1) @ steps
    images = []
    for number, depth in enumerate(depths, 1):
        position = center + depth * (normal + tilt * down) - (np.array(size) / 2 - 0.3) @ steps
        image = Dataset()
        image.file_meta = FileMetaDataset()
        image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        image.preamble = bytes(128)
        image.SOPClassUID, image.SOPInstanceUID = CTImageStorage, generate_uid()
        image.StudyInstanceUID, image.SeriesInstanceUID, image.FrameOfReferenceUID = (
            study,
            uid,
            study,
        )
        image.Modality, image.InstanceNumber, image.SliceThickness = "CT", number, thickness
        image.ImagePositionPatient = decimals(position)
        image.ImageOrientationPatient = decimals([*across, *down])
        image.PixelSpacing = decimals(spacing[::-1])
        image.RescaleSlope, image.RescaleIntercept = slope, -1024
        set_pixels(
            image,
            (np.maximum(field(position + pixels) + 1024, 0) / slope).round().astype(np.uint16),
        )
        images.append(image)
    return images


def decimals(values):
    return [f"{value:.8f}" for value in values]


def set_pixels(image, stored, bits=16):
    image.set_pixel_data(
        np.ascontiguousarray(stored), "MONOCHROME2", bits, generate_instance_uid=False
    )


def save(images, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for number, image in enumerate(images):
        image.save_as(folder / f"{number:04d}.dcm", enforce_file_format=True)
    return folder


def volume(field=ramp, center=CENTER, size=50, spacing=1.0):
    origin = center - size * spacing / 2
    points = origin + np.mgrid[:size, :size, :size].T * spacing
    image = sitk.GetImageFromArray(field(points).astype(np.float32))
    image.SetOrigin(origin.tolist())
    image.SetSpacing([spacing] * 3)
    return image


def blob(kind, diameter_mm, seed=0):
    """A field with a solid ball, a calcified one, a shell or a rod in noisy lung."""
    rng = np.random.default_rng(seed)

    def field(points):
        offsets = points - CENTER
        radius = np.linalg.norm(offsets, axis=-1)
        inside = {
            "solid": radius < diameter_mm / 2,
            "calcified": radius < diameter_mm / 2,
            "shell": np.abs(radius - diameter_mm / 2) < 1,
            "rod": np.linalg.norm(offsets[..., :2], axis=-1) < 2,
        }[kind]
        return np.where(inside, 700 if kind == "calcified" else 30, -850) + rng.normal(
            0, 20, radius.shape
        )

    return field
