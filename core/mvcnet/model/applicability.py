"""The rules by which a model abstains."""

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from mvcnet.geometry import Region
from mvcnet.model.outline import Outline
from mvcnet.schema import Abstention

_NEAR_MM = 2.5  # a point this far outside an outline, and a tenth of its size, still means it
# Readers differ by a quarter, and a sphere's diameter can be 0.6 of the longest.
_MISMATCH_RATIO, _MISMATCH_MM = 1.8, 3.0
_SPACING_JUDGED_MM = 32


class Applicability(BaseModel):
    """The lesions and scans that a model answers for. A rule that is None does not apply."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    diameter_mm: tuple[float, float] | None = None
    max_diameter_mm_of_class: dict[str, float] = Field(
        default={}, description="A larger lesion is never given this label"
    )
    max_spacing_mm: float | None = None
    min_lesion_score: float | None = Field(default=None, description="Of its outliner or gate")
    min_value_score: float | None = Field(default=None, description="That the values are HU")
    lesion_kind: str = "lesion"

    def of_diameter(self, diameter_mm: float | None, verb: str = "is") -> Abstention | None:
        """Abstain on a diameter outside the range."""
        if diameter_mm is None or self.diameter_mm is None:
            return None
        low, high = self.diameter_mm
        if low <= diameter_mm <= high:
            return None
        return Abstention(
            code="diameter_out_of_range",
            message=f"The model applies to diameters of {low:g} to {high:g} mm, and this {verb} "
            f"{diameter_mm:g} mm.",
        )

    def of_label(self, label: str, size_mm: float) -> Abstention | None:
        """Abstain on a label that the model has never seen on so large a lesion."""
        most_mm = self.max_diameter_mm_of_class.get(label)
        if most_mm is None or size_mm <= most_mm:
            return None
        return Abstention(
            code="diameter_out_of_range",
            message=f"This lesion spans at least {size_mm:.0f} mm, and the model cannot vouch that "
            f"one of more than {most_mm:g} mm is {label}.",
        )

    def of_spacing(self, region: Region) -> Abstention | None:
        """Abstain on slices or pixels that are too coarse near the point."""
        spacing_mm = region.at_most(_SPACING_JUDGED_MM).coarsest_spacing_mm
        if self.max_spacing_mm is None or round(spacing_mm, 1) <= self.max_spacing_mm:
            return None
        return Abstention(
            code="spacing_out_of_range",
            message=f"The model applies to slices up to {self.max_spacing_mm:g} mm thick or "
            f"apart, and these reach {spacing_mm:.1f} mm. Use a thinner reconstruction.",
        )

    def of_lesion_score(self, score: float | None) -> Abstention | None:
        """Abstain where the outliner or the gate doubts that there is a lesion."""
        if score is None or score >= (self.min_lesion_score or 0):
            return None
        return self._no_lesion()

    def of_value_score(self, score: float) -> Abstention | None:
        """Abstain on values that are unlike the HU which the model has learned."""
        if score >= (self.min_value_score or 0):
            return None
        return Abstention(
            code="unusual_values",
            message=f"The values around this point are unlike the HU around a {self.lesion_kind}. "
            "They may be shifted, rescaled or windowed. Send the CT as the scanner made it.",
        )

    def of_outline(self, region: Region, outline: Outline | None) -> Abstention | None:
        """Abstain unless the outline is of a whole lesion that lies under the Region's point."""
        if outline is None or not _lies_under(outline, region):
            return self._no_lesion()
        ends = _ends_reached(outline, region)
        if (ends & region.scan_ends).any():
            return Abstention(
                code="lesion_cut_off",
                message="The scan ends in the lesion, so it cannot be measured. Send a scan that "
                "holds all of it.",
            )
        if ends.any() or outline.overflows:
            return Abstention(
                code="diameter_out_of_range",
                message="What lies under this point is larger than the model can outline.",
            )
        return None

    def _no_lesion(self) -> Abstention:
        sizes = " of {:g} to {:g} mm".format(*self.diameter_mm) if self.diameter_mm else ""
        return Abstention(
            code="no_lesion",
            message=f"The model sees no {self.lesion_kind}{sizes} at this point. Check the point "
            "and its frame (LPS or RAS) in the preview. A mass that is too large for it, or a very "
            "faint lesion, can get this answer too.",
        )


def size_mismatch(given_mm: float | None, measured_mm: float) -> Abstention | None:
    """Abstain where the caller cannot have meant the lesion that was outlined."""
    if given_mm is None:
        return None
    smaller, larger = sorted((given_mm, measured_mm))
    if larger <= max(_MISMATCH_RATIO * smaller, smaller + _MISMATCH_MM):
        return None
    return Abstention(
        code="size_mismatch",
        message=f"The lesion at this point measures {measured_mm:.1f} mm, and {given_mm:g} mm was "
        "given. Check the point, and give the longest diameter in millimetres or none.",
    )


def _lies_under(outline: Outline, region: Region) -> bool:
    point, extent_mm = region.center_lps_mm, outline.extent_mm
    is_in_cavity = np.linalg.norm(point - outline.center_lps_mm) < extent_mm / 4
    distance_mm = np.linalg.norm(outline.inside_lps_mm - point, axis=1).min()
    return bool(is_in_cavity or distance_mm <= _NEAR_MM + extent_mm / 10)


def _ends_reached(outline: Outline, region: Region) -> np.ndarray:
    """3 x 2: whether an outline reaches the first and the last slice, row and column."""
    grid, points = region.grid, outline.inside_lps_mm
    depths = points @ grid.normal
    slices = np.minimum(np.searchsorted(grid.depths_mm, depths), grid.shape[0] - 1)
    columns, rows = ((points - grid.positions_lps_mm[slices]) @ grid.lps_to_pixel).T
    across_mm, down_mm, _ = grid.spacing_mm
    gaps_mm = [
        (depths.min() - grid.depths_mm[0], grid.depths_mm[-1] - depths.max()),
        (rows.min() * down_mm, (grid.rows - 1 - rows.max()) * down_mm),
        (columns.min() * across_mm, (grid.columns - 1 - columns.max()) * across_mm),
    ]
    return np.asarray(np.array(gaps_mm) < 0.75 * outline.pitch_mm)
