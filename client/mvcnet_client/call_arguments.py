"""Turns the arguments that several calls share into parts of a request."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import numpy as np

from mvcnet import pipeline
from mvcnet.errors import Code, MvcnetError, refusal
from mvcnet.geometry import Region
from mvcnet.marks import Marks, MarkSource, read_marks
from mvcnet.scan import ScanSource
from mvcnet.schema import Diagnosis, Lesion, Options

type Lesions = Lesion | Mapping[str, Any] | Sequence[Lesion | Mapping[str, Any]]


@dataclass(frozen=True)
class Question:
    """All that a call to `diagnose` asks about its scan."""

    lesions: Sequence[Lesion]
    annotations: MarkSource | None
    mark_names: tuple[str, ...]
    diameter_mm: float | None
    series_uid: str | None
    options: Options

    def answer(self, examiner: pipeline.Examiner, scan: ScanSource) -> Diagnosis:
        """Read the scan in this process, and have `examiner` look at its lesions."""
        targets = targets_of(self.lesions, self.annotations, self.diameter_mm, self.mark_names)
        return pipeline.diagnose(examiner, scan, targets, self.options, self.series_uid).as_reply()


def api_path(*parts: str) -> str:
    """Join a route's path, so that no part can step out of it."""
    return "/v1/" + "/".join(quote(part, safe="").replace(".", "%2E") for part in parts)


def listed(lesions: Lesions) -> list[Lesion]:
    """Take one lesion as a list of one, and a dict as the Lesion with those fields."""
    is_list = isinstance(lesions, Sequence) and not isinstance(lesions, str | bytes)
    return [_lesion(one) for one in (lesions if is_list else [lesions])]


def _lesion(given: object) -> Lesion:
    if isinstance(given, Lesion):
        return given
    if not isinstance(given, Mapping):
        raise _not_a_lesion(f"The type {type(given).__name__} is not taken here.")
    unknown = [name for name in given if name not in Lesion.model_fields]
    if unknown:
        raise _not_a_lesion(f"A lesion has no field {unknown[0]!r}.")
    # A DataFrame's cells are numpy's numbers, which pydantic would not take for an id.
    return Lesion(
        **{name: v.item() if isinstance(v, np.generic) else v for name, v in given.items()}
    )


def _not_a_lesion(cause: str) -> MvcnetError:
    return refusal(
        Code.INVALID_LESION,
        f'{cause} Give a Lesion, a dict such as {{"center_lps_mm": (72.0, 77.3, -191.1)}}, or a '
        f"list of them. Its fields are {', '.join(Lesion.model_fields)}. A table of lesions goes "
        "to diagnose_table, and a file of marks to annotations.",
    )


def check_regions(regions: Sequence[Region], extras: object, kind: type) -> None:
    """Refuse anything but a list of Regions, with `extras` of this kind."""
    is_list = isinstance(regions, Sequence) and all(isinstance(one, Region) for one in regions)
    if not (is_list and regions and isinstance(extras, kind)):
        raise refusal(
            Code.INVALID_REQUEST,
            f"Give a list of one or more Regions, and then a mvcnet.schema.{kind.__name__}.",
        )


def targets_of(
    lesions: Sequence[Lesion],
    annotations: MarkSource | None,
    diameter_mm: float | None,
    mark_names: Sequence[str],
) -> pipeline.Targets:
    """Choose what a call is about: the lesions given, or those that the files mark."""
    if annotations is None:
        return lesions
    if lesions:
        raise refusal(Code.INVALID_REQUEST, "Give either lesions or annotations, not both.")
    marks: Marks = read_marks(annotations, diameter_mm)
    return marks.picked(mark_names)
