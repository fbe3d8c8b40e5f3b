"""Volumes that a caller holds in memory: numpy arrays, and SimpleITK and nibabel images."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from mvcnet.errors import Code, MvcnetError, refusal
from mvcnet.geometry import Array, CubeSide, Region
from mvcnet.scan.base import RAS_TO_LPS
from mvcnet.scan.policy import Policy
from mvcnet.scan.volume.reading import check_placement
from mvcnet.scan.volume.scan import VolumeScan, check_is_one_stack
from mvcnet.schema import Lesion, Placement

ARRAY_EXAMPLE = 'ScanArray(voxels_hu, spacing_mm=(2.5, 0.7, 0.7), axes="SPL")'
# For each letter: the axis of LPS along which it runs, and in which sense.
_DIRECTIONS = {"L": (0, 1), "R": (0, -1), "P": (1, 1), "A": (1, -1), "S": (2, 1), "I": (2, -1)}
_MM_IN_NIFTI_UNIT = {"meter": 1000.0, "micron": 0.001}


@dataclass(frozen=True, eq=False)
class ScanArray:
    """A CT as a numpy array of HU, with the geometry that an array lacks.

    `spacing_mm` and `axes` follow the array's own order, and so does a lesion's `center_voxel`.
    Each letter of `axes` says towards which side of the patient that index rises: Left or Right,
    Posterior or Anterior, Superior or Inferior. Axial slices stacked from the feet up are "SPL".
    `origin_lps_mm` is the centre of the first voxel, and is needed only for centres in millimetres.

    >>> scan = ScanArray(voxels_hu, spacing_mm=(2.5, 0.7, 0.7), axes="SPL")
    >>> client.diagnose(scan, {"center_voxel": (75, 350, 367)})
    """

    voxels_hu: Array = field(repr=False)
    _: KW_ONLY
    spacing_mm: Sequence[float]
    axes: str
    origin_lps_mm: Sequence[float] | None = None


def is_in_memory(source: object) -> bool:
    """Tell whether this is an array with its geometry, a SimpleITK image or a NIfTI image."""
    return (
        isinstance(source, ScanArray)
        or hasattr(source, "GetDirection")
        or (hasattr(source, "dataobj") and hasattr(source, "get_sform"))
    )


def open_in_memory(source: Any, policy: Policy) -> VolumeScan:
    """Open what `is_in_memory` accepts."""
    if isinstance(source, ScanArray):
        return _StatedArray(source, policy)
    if hasattr(source, "GetDirection"):
        return _ItkImage(source, policy)
    return _nibabel_image(source, policy)


class _Voxels(VolumeScan):
    """An array of slices x rows x columns."""

    def __init__(self, voxels: Array, origin: Array, steps: Array, policy: Policy) -> None:
        if voxels.dtype.kind not in "iuf":
            raise refusal(
                Code.NOT_HOUNSFIELD, f"The voxels are of the type {voxels.dtype}, and not HU."
            )
        policy.limits.check_frame(*voxels.shape[1:])
        policy.limits.check_files(len(voxels))
        policy.limits.check_unpacked(2 * math.prod(voxels.shape))
        check_placement(origin, steps)
        super().__init__(voxels.shape, origin, steps, policy)
        self._voxels = voxels

    def _planes(self, slices: set[int]) -> Iterator[tuple[int, Array]]:
        return ((index, self._voxels[index]) for index in sorted(slices))


class _ItkImage(_Voxels):
    def __init__(self, image: Any, policy: Policy) -> None:
        import SimpleITK

        size = image.GetSize()
        check_is_one_stack(size[:3], image.GetNumberOfComponentsPerPixel() + len(size[3:]))
        origin = np.array(image.GetOrigin())
        steps = (np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()).T
        if np.array_equal(steps, np.eye(3)) and not origin.any():
            raise _no_geometry(
                "the spacing of 1 mm and the origin that GetImageFromArray makes up",
                "Call its CopyInformation, or its SetSpacing, SetOrigin and SetDirection",
            )
        super().__init__(SimpleITK.GetArrayViewFromImage(image), origin, steps, policy)
        self._image = image  # the view does not keep it alive


def _nibabel_image(image: Any, policy: Policy) -> VolumeScan:
    check_is_one_stack(image.shape[:3], math.prod(image.shape[3:]))
    # For a file with neither form, nibabel makes up an affine from the voxel sizes.
    has_form = image.header["sform_code"] > 0 or image.header["qform_code"] > 0
    if image.affine is None or not has_form or np.array_equal(image.affine, np.eye(4)):
        raise _no_geometry("no affine, or the identity", "Make it with the scan's own affine")
    unit_mm = _MM_IN_NIFTI_UNIT.get(image.header.get_xyzt_units()[0], 1)
    placement_lps_mm = image.affine[:3].T * RAS_TO_LPS * unit_mm
    voxels = np.asanyarray(image.dataobj).reshape(image.shape[:3]).T
    return _Voxels(voxels, placement_lps_mm[3], placement_lps_mm[:3], policy)


def _no_geometry(what_it_has: str, remedy: str) -> MvcnetError:
    return refusal(
        Code.INVALID_GEOMETRY,
        f"The image has {what_it_has}, so the lesion's size would be wrong. {remedy}; or state "
        f"the geometry of its array: {ARRAY_EXAMPLE}.",
    )


class _StatedArray(_Voxels):
    """Its slices are the axial ones, whichever of the array's axes runs from foot to head."""

    def __init__(self, array: ScanArray, policy: Policy) -> None:
        voxels = np.asarray(array.voxels_hu)
        check_is_one_stack(voxels.shape[:3], 1 + len(voxels.shape[3:]))
        lps_axes, senses = _parsed_axes(array.axes)
        spacing_mm = _three_numbers(array.spacing_mm, "spacing_mm")
        if spacing_mm.min() <= 0:
            raise refusal(Code.INVALID_GEOMETRY, "spacing_mm is positive; axes gives the sense.")
        origin = np.zeros(3)
        if array.origin_lps_mm is not None:
            origin = _three_numbers(array.origin_lps_mm, "origin_lps_mm")
        self._has_origin = array.origin_lps_mm is not None
        steps = np.eye(3)[lps_axes] * (spacing_mm * senses)[:, None]
        x_y_z = np.argsort(lps_axes)
        super().__init__(voxels.transpose(x_y_z[::-1]), origin, steps[x_y_z], policy)
        self._index_steps, self._array_shape = steps, voxels.shape

    def cut(
        self, lesions: Sequence[Lesion], side_mm: CubeSide
    ) -> tuple[list[Placement], list[Region]]:
        """Cut the lesions, but none whose centre would count from an origin that nobody stated."""
        if not self._has_origin and any(one.center_lps_mm or one.center_ras_mm for one in lesions):
            raise refusal(
                Code.INVALID_LESION,
                "A centre in millimetres needs the ScanArray's origin_lps_mm. State that, or give "
                "the centre as center_voxel.",
            )
        return super().cut(lesions, side_mm)

    def _explain_outside(self, lesion: Lesion, center_lps_mm: Array) -> str:
        if lesion.center_voxel is None:
            return super()._explain_outside(lesion, center_lps_mm)
        index = ", ".join(f"{at:g}" for at in lesion.center_voxel)
        return (
            f"center_voxel ({index}) is outside the array, whose shape is {self._array_shape}. "
            "It follows the array's own order, as in voxels_hu[center_voxel]."
        )


def _parsed_axes(axes: object) -> tuple[Array, Array]:
    letters = [str(letter).upper() for letter in axes] if isinstance(axes, Sequence) else []
    directions = [_DIRECTIONS.get(letter, (-1, 0)) for letter in letters]
    if sorted(axis for axis, _ in directions) != [0, 1, 2]:
        raise refusal(
            Code.INVALID_GEOMETRY,
            f"axes is {axes!r}. Say towards which side each index rises, with one of L and R, one "
            'of P and A, and one of S and I. Axial slices from the feet up are "SPL".',
        )
    lps_axes, senses = np.array(directions).T
    return lps_axes, senses


def _three_numbers(values: Any, name: str) -> Array:
    try:
        numbers = np.array(values, float).reshape(3)
    except TypeError, ValueError:
        numbers = np.full(3, np.nan)
    if not np.isfinite(numbers).all():
        raise refusal(Code.INVALID_GEOMETRY, f"{name} must be three finite numbers.")
    return numbers
