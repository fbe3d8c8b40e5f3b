"""Takes a table's rows through the pipeline, a scan at a time and in bounded memory."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from mvcnet.errors import MvcnetError
from mvcnet.examining import Examiner, check_same_model, examine_each
from mvcnet.geometry import Region
from mvcnet.model import Manifest
from mvcnet.pipeline import OpenScan, open_rows
from mvcnet.scan.base import CutsByIndex
from mvcnet.schema import LesionResult, Options
from mvcnet.tables import Row, with_table_series

_LESIONS_A_REQUEST = 8


def diagnose_rows(
    examiner: Examiner, manifest: Manifest, rows: Sequence[Row], folder: Path, options: Options
) -> Iterator[tuple[int, LesionResult | MvcnetError]]:
    """Yield each row's index with its result or its refusal, in the order in which they are done.

    A gateway that fails stops the run, since every later row would fail too. So does one whose
    model is no longer `manifest`'s.
    """

    def options_of(index: int) -> Options:
        patient = rows[index].cells.get("patient_id", "").replace("\0", "") or None
        return options.model_copy(update={"patient_key": patient and patient[:200]})

    def identified(index: int, region: Region) -> Region:
        return with_table_series(region, rows[index])

    for opened in open_rows(rows, folder):
        if not isinstance(opened, OpenScan):
            yield from opened.items()
            continue
        requests = _requests(opened.scan.cut_each(opened.lesions, manifest.likely_side_mm), rows)
        for index, answer in examine_each(examiner, opened.scan, requests, options_of, identified):
            if isinstance(answer, MvcnetError):
                yield index, answer
            else:
                check_same_model(answer.model, manifest.fingerprint)
                yield index, LesionResult.of(answer.cut.placement, answer.finding)


def _requests(groups: Iterable[CutsByIndex], rows: Sequence[Row]) -> Iterator[CutsByIndex]:
    """Split cuts into a few of one patient each. A group is emptied, to make room for the next."""
    for cuts in groups:
        by_patient = defaultdict(list)
        for index in cuts:
            by_patient[rows[index].cells.get("patient_id")].append(index)
        for indexes in by_patient.values():
            for start in range(0, len(indexes), _LESIONS_A_REQUEST):
                yield {i: cuts.pop(i) for i in indexes[start : start + _LESIONS_A_REQUEST]}
