"""Works out whether a mask's values are labels, or shares of one thing."""

from dataclasses import dataclass, field

import numpy as np

from mvcnet.geometry import Array
from mvcnet.marks.shapes.parts import unusable

_MOST_LABELS = 1000
_WHOLE = 1e-3  # a NIfTI's scaling leaves labels such as 1.99999
_ROUGHEST_WHOLE = 0.2
_OVERSHOOT = 0.45  # of cubic resampling, as a share of the whole
_BYTE = 255
# Labels fill solid regions. The steps of a share are thin shells that border on each other.
_BORDERS_A_NEIGHBOUR = 0.25


@dataclass
class Census:
    """What the slices of one layer hold, gathered one slice at a time."""

    step: float = 0  # between the values that its file can hold, where that scales whole numbers
    slices: set[int] = field(default_factory=set)  # those that are not empty
    values: set[int] = field(default_factory=set)
    lowest: float = 0
    highest: float = 0
    is_whole: bool = True
    fills_the_corners: bool = True
    # For each value up to 255, how often it lies beside itself, and beside another that is not 0.
    beside_same: Array = field(default_factory=lambda: np.zeros(_BYTE + 1))
    beside_other: Array = field(default_factory=lambda: np.zeros(_BYTE + 1))

    def add(self, index: int, plane: Array) -> None:
        """Count one slice."""
        self.fills_the_corners &= bool(plane[[0, 0, -1, -1], [0, -1, 0, -1]].min() > 0.5)
        rows = np.flatnonzero(plane.any(axis=1))
        if not len(rows):
            return
        self.slices.add(index)
        band = finite(plane[rows[0] : rows[-1] + 1])
        self.lowest = min(self.lowest, float(band.min()))
        self.highest = max(self.highest, float(band.max()))
        if self.is_whole and band.dtype.kind == "f":
            # nibabel spreads floats over a whole integer type, so label 1 of 2 becomes 1.004.
            tolerance = min(_WHOLE + self.step / 2, _ROUGHEST_WHOLE)
            self.is_whole = bool(np.abs(band - band.round()).max() < tolerance)
        if self.is_whole and len(self.values) <= _MOST_LABELS:
            self._count(as_labels(band))

    def _count(self, labels: Array) -> None:
        self.values.update(np.unique(labels[labels > 0]).tolist())
        small = labels.clip(0, _BYTE)
        for first, second in ((small[1:], small[:-1]), (small[:, 1:], small[:, :-1])):
            are_marked = (first > 0) & (second > 0)
            first, second = first[are_marked], second[are_marked]
            differ = first != second
            self.beside_same += np.bincount(first[~differ], minlength=_BYTE + 1)
            for side in (first, second):
                self.beside_other += np.bincount(side[differ], minlength=_BYTE + 1)

    def full_share(self) -> float | None:
        """Give the value that means "wholly inside", or None if the values are labels."""
        full = 1 if self.highest <= 1 + _OVERSHOOT else 100 if self.highest <= 100 else _BYTE
        is_in_range = -_OVERSHOOT * full <= self.lowest and self.highest <= (1 + _OVERSHOOT) * full
        if not self.is_whole:
            if is_in_range and (full == 1 or self.highest > 50):
                return full
        elif self.lowest >= -1 and len(self.values) <= _MOST_LABELS:  # nnU-Net pads with -1
            return full if is_in_range and self.highest > 50 and self.shells() else None
        raise unusable(
            f"Its values, from {self.lowest:.4g} to {self.highest:.4g}, are neither labels nor "
            "shares of 1, 100 or 255. Send the mask and not the scan, and resample labels by "
            "nearest neighbour."
        )

    def shells(self) -> list[int]:
        """List the values that are only steps of a fading edge. Solid labels give none."""
        lower = [value for value in sorted(self.values)[:-1] if value < _BYTE]
        if len(lower) < (1 if self.highest == _BYTE else 2):
            return []
        is_shell = self.beside_other > _BORDERS_A_NEIGHBOUR * self.beside_same
        shells = [value for value in lower if is_shell[value]]
        return shells if len(shells) > len(lower) / 2 else []


def finite(plane: Array) -> Array:
    """Give a slice with 0 wherever it has no number."""
    return np.nan_to_num(plane, posinf=0, neginf=0) if plane.dtype.kind == "f" else plane


def as_labels(plane: Array) -> Array:
    """Give a slice's values as whole numbers, with 0 for the background."""
    if plane.dtype.itemsize <= 2 and plane.dtype.kind in "iu":
        return np.asarray(plane.astype(np.int32).clip(0))
    return np.asarray(finite(plane).astype(float).round().clip(0, 2**53).astype(np.int64))
