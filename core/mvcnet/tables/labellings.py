"""What a lesion table's rows say of lesions in a library, and the cells that say it again."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from mvcnet.errors import MvcnetError
from mvcnet.schema import Labelling, StoredLesion
from mvcnet.tables.columns import Columns
from mvcnet.tables.lesion_table import ALIASES, PLACE_COLUMNS
from mvcnet.tables.row import Row
from mvcnet.tables.writing import unguarded

_NOT_METADATA = {*PLACE_COLUMNS, "label", "patient_id", "series_uid", "scan_hash", "library_id"}
# As columns of an exported table, these would be read as more than the user's text.
_RESERVED = {
    *_NOT_METADATA,
    "metadata",
    "mask",
    "mask_path",
    "mask_label",
    "seriesinstanceuid",
    "series_instance_uid",
}
# One of these alone is no centre, but a column of the user's.
_INDEX_COLUMNS = ({"column", "row"}, {"i", "j", "k"})


def labelling_of(row: Row) -> Labelling:
    """Read a row's label, patient and own id. Its other columns are the metadata."""
    cells = row.cells
    lone = {name for names in _INDEX_COLUMNS if len(names & cells.keys()) == 1 for name in names}
    own_names = [name for name in cells if name in lone or name not in _NOT_METADATA]
    metadata: dict[str, Any] = {row.headers[name]: str(cells[name]) for name in own_names}
    packed = _json_object(cells.get("metadata", ""))
    if packed is not None:
        del metadata[row.headers["metadata"]]
        metadata |= packed
    is_scan = cells.get("patient_id") == _scan_as_patient(cells.get("scan_hash", ""))
    fields: dict[str, Any] = {
        "label": cells.get("label"),
        "patient_key": None if is_scan else cells.get("patient_id"),
        "lesion_id": None if _has_library_id_only(row) else cells.get("lesion_id"),
        "metadata": metadata,
    }
    try:
        return Labelling(**{name: value for name, value in fields.items() if value})
    except MvcnetError as error:
        raise row.error(error.detail) from None


def _json_object(text: str) -> dict[str, Any] | None:
    with suppress(ValueError, RecursionError):
        value = json.loads(text)
        if isinstance(value, dict):
            return value
    return None


def _scan_as_patient(scan_hash: str) -> str:
    """Without a key, the scan is all that is known to belong to one patient."""
    return f"scan-{scan_hash}"


def _has_library_id_only(row: Row) -> bool:
    """An export has the library's id in `lesion_id` where the lesion has no other."""
    lesion_id = row.cells.get("lesion_id", "")
    if "library_id" in row.headers:
        return lesion_id == row.cells.get("library_id")
    return "scan_hash" in row.cells and bool(re.fullmatch("[0-9a-f]{24}", lesion_id))


def own_columns(lesions: Sequence[StoredLesion]) -> list[str]:
    """Choose the keys of the metadata that can be columns, and be read back as they are."""
    keys = list(dict.fromkeys(key for lesion in lesions for key in lesion.metadata))
    names = Columns((), ALIASES).names_of(keys)
    keys_by_name = defaultdict(list)
    for key, name in zip(keys, names, strict=True):
        if _fits_a_cell(key) and name not in _RESERVED:
            keys_by_name[name].append(key)
    return [spellings[0] for spellings in keys_by_name.values()]


def _fits_a_cell(value: object) -> bool:
    if not isinstance(value, str) or "\r" in value or "\0" in value:
        return False
    return bool(value) and value == unguarded(value.strip())


def cells_of(
    lesion: StoredLesion, scan_hash: bytes, place: Mapping[str, object], columns: Sequence[str]
) -> dict[str, object]:
    """Give a stored lesion's row, with its `place` cells and its metadata in `own_columns`."""
    own = {key: lesion.metadata.get(key) for key in columns}
    own = {key: value if _fits_a_cell(value) else None for key, value in own.items()}
    rest = {key: value for key, value in lesion.metadata.items() if own.get(key) is None}
    return {
        "lesion_id": lesion.lesion_id or lesion.id,
        "patient_id": lesion.patient_key or _scan_as_patient(scan_hash.hex()),
        **place,
        "label": lesion.label,
        **own,
        "library_id": lesion.id,
        "scan_hash": scan_hash.hex(),
        **({"metadata": json.dumps(rest, ensure_ascii=False)} if rest else {}),
    }
