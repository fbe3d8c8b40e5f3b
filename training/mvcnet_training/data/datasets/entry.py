"""One lesion as a data set lists it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from mvcnet.geometry import Array, Grid
from mvcnet.schema import Lesion

_BENIGN_UP_TO, _MALIGNANT_FROM = 2.5, 3.5


@dataclass(frozen=True)
class Entry:
    """A lesion, its scan, and the columns that its row will have."""

    patient: str
    scan: Path
    series_uid: str | None
    lesion: Lesion
    columns: Mapping[str, object] = field(default_factory=dict)
    mask: tuple[Grid, Array] | None = None  # the share of each voxel that is inside
    names_source: bool = False  # whether the columns have a series_uid or a scan_hash


def rated(malignancy_mean: float) -> dict[str, object]:
    """The columns for a mean rating from 1 to 5. Near 3 there is no label."""
    label = None
    if not _BENIGN_UP_TO < malignancy_mean < _MALIGNANT_FROM:
        label = "benign" if malignancy_mean <= _BENIGN_UP_TO else "malignant"
    return {"label": label, "malignancy_mean": round(malignancy_mean, 3)}
