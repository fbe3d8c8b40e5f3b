"""Diagnoses a table of lesions. Results go to a journal first, so that a killed run resumes."""

import hashlib
import json
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from mvcnet.errors import Code, MvcnetError, refusal
from mvcnet.model import Manifest
from mvcnet.pipeline import CutsByIndex, Examiner, cut_rows
from mvcnet.saving import replacing
from mvcnet.schema import LesionResult, Options
from mvcnet.tables import Row, read_lesion_table, write_table

Record = dict[str, Any]

_LESIONS_A_REQUEST = 8
_MEASURED = {
    "measured_diameter_mm": "diameter_mm",
    "short_axis_mm": "short_axis_mm",
    "volume_mm3": "volume_mm3",
    "mean_hu": "mean_hu",
}
_COPIED = {
    "patient_id": "patient_id",
    "scan": "scan",
    "series_uid": "series_uid",
    "label": "given_label",
}


def run_batch(
    examiner: Examiner, table: Path, scans: Path | None, output: Path, similar: int
) -> int:
    """Diagnose each row of `table` into `output`, and return how many rows failed."""
    if output.suffix.lower() not in (".csv", ".parquet") or output.resolve() == table.resolve():
        raise refusal(Code.INVALID_SETTINGS, "The output must be a new .csv or .parquet file.")
    rows, manifest, folder = read_lesion_table(table), examiner.manifest, scans or table.parent
    with_vectors = output.suffix.lower() == ".parquet"
    context = manifest.fingerprint, similar, str(folder.resolve())
    keys = [hashlib.sha256(repr((context, row.cells)).encode()).hexdigest() for row in rows]
    output.parent.mkdir(parents=True, exist_ok=True)
    journal = output.with_name(output.name + ".journal")
    records = _read_journal(journal)
    todo = [index for index, key in enumerate(keys) if key not in records]
    waiting = [rows[index] for index in todo]
    bar = tqdm(
        total=len(rows), initial=len(rows) - len(todo), unit="lesion", disable=None, file=sys.stderr
    )
    with bar, journal.open("a", encoding="utf-8") as log:
        for outcomes in cut_rows(waiting, folder, manifest.widest_side_mm):
            for index, result in _diagnose(examiner, manifest, waiting, outcomes, similar):
                key = keys[todo[index]]
                records[key] = _record(result, manifest, with_vectors)
                # The line break comes first, to end a line that a kill left unfinished.
                log.write("\n" + json.dumps([key, records[key]]))
            log.flush()
            bar.update(len(outcomes))
    results = [
        {"lesion_id": row.cells.get("lesion_id", str(number))}
        | {name: row.cells.get(column) for column, name in _COPIED.items()}
        | records[key]
        for number, (row, key) in enumerate(zip(rows, keys, strict=True), 1)
    ]
    with replacing(output) as partial:
        (_write_parquet if with_vectors else write_table)(partial, results)
    journal.unlink()
    return sum(result["error_code"] is not None for result in results)


def _read_journal(path: Path) -> dict[str, Record]:
    """Rows that failed are tried again, since their scan may have been mended."""
    records = {}
    for line in path.read_text(encoding="utf-8").split("\n") if path.exists() else ():
        try:
            key, record = json.loads(line)
        except ValueError:
            continue
        if record["error_code"] is None:
            records[key] = record
    return records


def _diagnose(
    examiner: Examiner,
    manifest: Manifest,
    rows: Sequence[Row],
    outcomes: CutsByIndex,
    similar: int,
) -> Iterator[tuple[int, LesionResult | MvcnetError]]:
    """A gateway that fails stops the run, since every later row would fail too."""
    by_patient = defaultdict(list)
    for index, cut in outcomes.items():
        if isinstance(cut, MvcnetError):
            yield index, cut
        else:
            by_patient[rows[index].cells.get("patient_id")].append((index, cut))
    for patient, cuts in by_patient.items():
        options = Options(similar=similar, patient_key=patient and patient[:200])
        for start in range(0, len(cuts), _LESIONS_A_REQUEST):
            some = cuts[start : start + _LESIONS_A_REQUEST]
            findings = examiner.examine([cut.region for _, cut in some], options)
            if findings.model.fingerprint != manifest.fingerprint:
                raise refusal(
                    Code.ENGINE_UNAVAILABLE, "The gateway changed its model. Run this again."
                )
            for (index, cut), finding in zip(some, findings.lesions, strict=True):
                yield index, LesionResult.of(cut.placement, finding)


def _record(result: LesionResult | MvcnetError, manifest: Manifest, with_vectors: bool) -> Record:
    place = ("x_mm", "y_mm", "z_mm", "diameter_mm")
    shares = [f"probability_{name}" for name in manifest.classes]
    described = [*_MEASURED, "summary"] if manifest.outliner else []
    described += [f"attribute_{scale.name}" for scale in manifest.attributes]
    vectors = [f"embedding_{name}" for name in manifest.views.names] if with_vectors else []
    record: Record = dict.fromkeys(
        [
            *place,
            "predicted_label",
            *shares,
            "abstained",
            *described,
            "similar_ids",
            "error_code",
            "error",
        ]
    )
    record |= {"model_fingerprint": manifest.fingerprint}
    record |= dict.fromkeys([*vectors, "search_vector"] if with_vectors else [])
    if isinstance(result, MvcnetError):
        return record | {"error_code": result.code, "error": result.detail}
    record |= zip(place, (*result.center_lps_mm, result.diameter_mm), strict=True)
    record |= {f"probability_{name}": p for name, p in (result.probabilities or {}).items()}
    record |= {f"attribute_{name}": value for name, value in (result.attributes or {}).items()}
    if result.measured:
        record |= {column: getattr(result.measured, name) for column, name in _MEASURED.items()}
        record["summary"] = result.summary
    if with_vectors:
        record |= zip(vectors, (view.embedding for view in result.views), strict=True)
        record["search_vector"] = result.search_vector
    return record | {
        "predicted_label": result.label,
        "abstained": result.abstained and result.abstained.code,
        "similar_ids": " ".join(lesion.id for lesion in result.similar),
    }


def _write_parquet(path: Path, records: Sequence[Record]) -> None:
    import pyarrow
    import pyarrow.parquet

    def kind(column: str) -> Any:
        if column.startswith(("embedding_", "search_vector")):
            return pyarrow.list_(pyarrow.float32())
        is_number = column.endswith(("_mm", "_mm3", "_hu")) or column.startswith(
            ("probability_", "attribute_")
        )
        return pyarrow.float64() if is_number else pyarrow.string()

    schema = pyarrow.schema([(column, kind(column)) for column in records[0]])
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(list(records), schema), path)
