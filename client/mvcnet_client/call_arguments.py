"""Turns the arguments that several calls share into parts of a request."""

from collections.abc import Sequence
from urllib.parse import quote

from mvcnet import pipeline
from mvcnet.errors import Code, refusal
from mvcnet.marks import MarkSource, read_marks
from mvcnet.schema import (
    Lesion,
)


def api_path(*parts: str) -> str:
    """Join a route's path, so that no part can step out of it."""
    return "/v1/" + "/".join(quote(part, safe="").replace(".", "%2E") for part in parts)


def listed(lesions: Lesion | Sequence[Lesion]) -> Sequence[Lesion]:
    """Take one lesion as a list of one."""
    return [lesions] if isinstance(lesions, Lesion) else lesions


def targets_of(
    lesions: Lesion | Sequence[Lesion], annotations: "MarkSource | None", diameter_mm: float | None
) -> pipeline.Targets:
    """Choose what a call is about: the lesions given, or those that the files mark."""
    if annotations is None:
        return listed(lesions)
    if lesions:
        raise refusal(Code.INVALID_REQUEST, "Give either lesions or annotations, not both.")
    return read_marks(annotations, diameter_mm)
