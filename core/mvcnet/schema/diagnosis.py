"""The reply to a request for a diagnosis."""

import base64
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, Field, PrivateAttr

from mvcnet.geometry import Array, LpsPoint, PixelPoint, Point, VoxelPoint
from mvcnet.schema.library import SimilarLesion
from mvcnet.schema.measurements import Measurements

ReportKind = Literal["report", "key_image", "segmentation"]


@dataclass(frozen=True)
class _Display:
    """How a result is drawn. That is no part of its value, and so is neither compared nor saved."""

    html_of: Callable[[Any], str] | None = field(default=None, compare=False)

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        return type(self), ()  # it can reach the gateway, and so holds the key


class _Showable(BaseModel):
    _display: _Display = PrivateAttr(default_factory=_Display)

    def _repr_html_(self) -> str | None:
        return self._display.html_of(self) if self._display.html_of else None


def show_with(result: _Showable, html_of: Callable[[Any], str]) -> None:
    """Have a Diagnosis or a LesionResult shown in a notebook as the HTML that `html_of` gives."""
    result._display = _Display(html_of)


class Placement(BaseModel):
    """Where a lesion lies in its scan, in each frame that the scan has."""

    id: str
    center_lps_mm: LpsPoint
    diameter_mm: float | None = Field(description="As given; or else as measured, if it was")
    center_pixel: PixelPoint | None = None
    center_voxel: VoxelPoint | None = None
    instance_number: int | None = None
    sop_instance_uid: str | None = None
    frame_number: int | None = None
    mark_volume_mm3: float | None = Field(
        default=None, description="The volume of its mark, where that is a segment or an outline"
    )
    mark_tracking_uid: str | None = Field(
        default=None, description="The Tracking Unique Identifier of its mark in an SR or a SEG"
    )


class PassedOver(BaseModel):
    """A mark that gave no lesion, and why."""

    name: str
    reason: str


class Abstention(BaseModel):
    """Why the model does not apply."""

    code: str
    message: str


class View(BaseModel):
    """One view's embedding."""

    name: str
    embedding: list[float]


class ViewEvidence(BaseModel):
    """What one view adds to the decision, and where in the view."""

    name: str
    scores: dict[str, float] = Field(description="This view's term in each class's logit")
    heat_map: list[list[float]] = Field(
        description="By row and column: how far the view's support for the likeliest class falls "
        "when that patch is replaced by lung"
    )
    picture: str = Field(description="A PNG of the view, in base64")


class Evidence(BaseModel):
    """A class's logit is its base score plus its score in every view."""

    base_scores: dict[str, float] = Field(description="The bias and the diameter's term")
    views: list[ViewEvidence]


class Finding(BaseModel):
    """What the model and the library say of one Region. It knows nothing of the scan."""

    label: str | None
    probabilities: dict[str, float] | None
    abstained: Abstention | None
    measured: Measurements | None = Field(default=None, description="Null if nothing was outlined")
    attributes: dict[str, float] | None = Field(
        default=None, description="The model's side outputs, on the scales in its manifest"
    )
    summary: str | None = Field(default=None, description="Its type and size, in words")
    suspicion: str | None = Field(default=None, description="Its predicted rating, in words")
    outline: list[list[LpsPoint]] | None = Field(
        default=None,
        description="Closed polygons on the scan's own slices. One inside another is a hole",
    )
    views: list[View]
    search_vector: list[float]
    similar: list[SimilarLesion]
    preview: str | None = Field(default=None, description="A PNG of the views, in base64")
    evidence: Evidence | None = None

    @property
    def embeddings(self) -> Array:
        """The views' embeddings as one float32 array: views x embedding size."""
        return np.array([view.embedding for view in self.views], np.float32)


class LesionResult(Finding, Placement, _Showable):
    """One lesion of a diagnosis: where it lies, and what was found."""

    @classmethod
    def of(cls, placement: Placement, finding: Finding) -> Self:
        """Join what the scan's reader knows of a lesion to what the model found."""
        found = {name: getattr(finding, name) for name in Finding.model_fields}
        place = dict(placement)
        if placement.diameter_mm is None and finding.measured:
            place["diameter_mm"] = finding.measured.diameter_mm
        return cls(**place, **found)


class ModelIdentity(BaseModel):
    """Which model answered."""

    name: str
    fingerprint: str


class ScanFacts(BaseModel):
    """Which scan was read."""

    series_uid: str | None
    spacing_mm: Point = Field(description="Between columns, rows and slices")


class DicomFile(BaseModel):
    """A report, a key image or a segmentation."""

    kind: ReportKind
    sop_instance_uid: str
    data: str = Field(description="The file, in base64")

    def to_bytes(self) -> bytes:
        """Decode the file, to be saved or read with pydicom."""
        return base64.b64decode(self.data)


class NotStored(BaseModel):
    """Which of a diagnosis's `reports` the PACS did not keep, and why."""

    code: str = Field(description="As in a refusal")
    detail: str
    sop_instance_uids: list[str]


class Diagnosis(_Showable):
    """The results for the lesions of one request, in the order given."""

    model: ModelIdentity
    scan: ScanFacts
    lesions: list[LesionResult]
    passed_over: list[PassedOver] = []
    reports: list[DicomFile] = []
    not_stored: NotStored | None = Field(default=None, description="Set if store_report failed")
