"""What the model says of one row, under the columns of the table of results."""

from typing import Any

import numpy as np

from mvcnet.errors import MvcnetError
from mvcnet.model import Manifest
from mvcnet.schema import LesionResult

type Record = dict[str, Any]

PLACE = ("x_mm", "y_mm", "z_mm", "diameter_mm")
NEIGHBOURS = ("similar_lesion_ids", "similar_labels", "similarities")
VECTOR_STARTS = ("embedding_", "search_vector")
_MEASURED = {
    "measured_diameter_mm": "diameter_mm",
    "short_axis_mm": "short_axis_mm",
    "volume_mm3": "volume_mm3",
    "mean_hu": "mean_hu",
}


def record_columns(manifest: Manifest, with_vectors: bool) -> list[str]:
    """List the columns that this model gives."""
    vectors = [*(f"embedding_{name}" for name in manifest.views.names), "search_vector"]
    return [
        *PLACE,
        "predicted_label",
        *(f"probability_{name}" for name in manifest.classes),
        "abstained",
        *([*_MEASURED, "summary"] if manifest.outliner else []),
        *(f"attribute_{scale.name}" for scale in manifest.attributes),
        "similar_ids",
        *NEIGHBOURS,
        "error_code",
        "error",
        "model_fingerprint",
        *(vectors if with_vectors else []),
    ]


def blank_record(manifest: Manifest, with_vectors: bool) -> Record:
    """Make the record of a row that this model has not answered."""
    record: Record = dict.fromkeys(record_columns(manifest, with_vectors))
    return record | {"model_fingerprint": manifest.fingerprint}


def record_of(result: LesionResult | MvcnetError, manifest: Manifest, with_vectors: bool) -> Record:
    """Lay out a result, or a refusal, under the columns that this model gives."""
    record = blank_record(manifest, with_vectors)
    if isinstance(result, MvcnetError):
        # A file's name may hold bytes that are no text, which neither Arrow nor UTF-8 takes.
        detail = result.detail.encode(errors="backslashreplace").decode()
        return record | {"error_code": result.code.value, "error": detail}
    record |= zip(PLACE, (*result.center_lps_mm, result.diameter_mm), strict=True)
    record |= {f"probability_{name}": p for name, p in (result.probabilities or {}).items()}
    record |= {f"attribute_{name}": value for name, value in (result.attributes or {}).items()}
    if result.measured:
        record |= {column: getattr(result.measured, name) for column, name in _MEASURED.items()}
        record["summary"] = result.summary
    if with_vectors:
        names = [f"embedding_{view.name}" for view in result.views]
        record |= zip(names, result.embeddings, strict=True)
        record["search_vector"] = np.array(result.search_vector, np.float32)
    return record | {
        "predicted_label": result.label,
        "abstained": result.abstained and result.abstained.code,
        "similar_ids": " ".join(lesion.id for lesion in result.similar),
        "similar_lesion_ids": [lesion.lesion_id or lesion.id for lesion in result.similar],
        "similar_labels": [lesion.label for lesion in result.similar],
        "similarities": [lesion.similarity for lesion in result.similar],
    }
