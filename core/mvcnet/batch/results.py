"""The table of results: its columns, and their types."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from mvcnet.errors import MvcnetError
from mvcnet.model import Manifest
from mvcnet.schema import LesionResult
from mvcnet.tables import Row

Record = dict[str, Any]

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


def record_of(result: LesionResult | MvcnetError, manifest: Manifest, with_vectors: bool) -> Record:
    """Lay out a result, or a refusal, under the columns that this model gives."""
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
            "similar_lesion_ids",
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
        record |= zip(vectors, result.embeddings, strict=True)
        record["search_vector"] = np.array(result.search_vector, np.float32)
    return record | {
        "predicted_label": result.label,
        "abstained": result.abstained and result.abstained.code,
        "similar_ids": " ".join(lesion.id for lesion in result.similar),
        "similar_lesion_ids": _spaced(lesion.lesion_id or lesion.id for lesion in result.similar),
    }


def _spaced(ids: Iterable[str]) -> str:
    """A site's own id may hold a space, and is then quoted as in CSV."""
    line = io.StringIO()
    csv.writer(line, delimiter=" ", lineterminator="").writerow(ids)
    return line.getvalue()


def with_row_columns(rows: Sequence[Row], records: Sequence[Record]) -> list[Record]:
    """Put in front of each record the cells that say which row it answers."""
    return [
        {"lesion_id": row.cells.get("lesion_id", str(number))}
        | {name: row.cells.get(column) for column, name in _COPIED.items()}
        | record
        for number, (row, record) in enumerate(zip(rows, records, strict=True), 1)
    ]


def arrow_table(records: Sequence[Record]) -> Any:
    """Build a pyarrow Table, whose columns keep their types even if every row failed."""
    import pyarrow

    def kind(column: str) -> Any:
        if column.startswith(("embedding_", "search_vector")):
            return pyarrow.list_(pyarrow.float32())
        is_number = column.endswith(("_mm", "_mm3", "_hu")) or column.startswith(
            ("probability_", "attribute_")
        )
        return pyarrow.float64() if is_number else pyarrow.string()

    schema = pyarrow.schema([(column, kind(column)) for column in records[0]])
    return pyarrow.Table.from_pylist(list(records), schema)
