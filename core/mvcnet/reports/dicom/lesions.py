"""A diagnosed lesion, as each of its DICOM objects names and words it."""

from dataclasses import dataclass

import numpy as np

from mvcnet.model import Coded
from mvcnet.model.coding import LESION
from mvcnet.model.wording import shown_probabilities
from mvcnet.reports.dicom.elements import plain_text
from mvcnet.reports.dicom.series import ResultSeries
from mvcnet.schema import LesionResult

RESEARCH_ONLY = "For research only. Not a medical device. No person has verified this result."


@dataclass(frozen=True)
class ReportedLesion:
    """A lesion's result, and what ties its group in the report to its segment."""

    result: LesionResult
    name: str
    tracking_uid: str
    finding: Coded
    finding_site: Coded | None

    @property
    def outcome(self) -> str:
        """What the model answered, or why it did not, as a sentence."""
        result = self.result
        if result.abstained:
            return f"No answer: {result.abstained.message}"
        shares = shown_probabilities(result.probabilities or {})
        return f"Model output: {result.suspicion or result.label} ({shares})"


def reported(result: LesionResult, series: ResultSeries) -> ReportedLesion:
    """Name a lesion. Only one that the model answered for is called what the model is for."""
    place = np.round(result.center_lps_mm, 2).tolist()
    manifest = series.manifest
    return ReportedLesion(
        result,
        name=plain_text(result.id).strip() or "unnamed",
        tracking_uid=result.mark_tracking_uid or series.uid("lesion", place),
        finding=LESION if result.abstained else manifest.finding,
        finding_site=None if result.abstained else manifest.finding_site,
    )
