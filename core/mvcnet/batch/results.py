"""The table of results: the caller's columns, and then the model's."""

import csv
import io
import json
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mvcnet.batch.cohort import Cohort
from mvcnet.batch.records import NEIGHBOURS, PLACE, VECTOR_STARTS, Record
from mvcnet.errors import MvcnetError
from mvcnet.tables import ALIASES, Row, write_table
from mvcnet.tables.lesion_table import RESTATED_COLUMNS

_LOG = logging.getLogger("mvcnet")
_COPIED = {
    "patient_id": "patient_id",
    "scan": "scan",
    "series_uid": "series_uid",
    "given_label": "label",
}


@dataclass(frozen=True)
class Results:
    """A cohort, and under the model's `columns` a record for each of its rows."""

    cohort: Cohort
    columns: Sequence[str]
    records: Sequence[Record]

    def as_arrow(self) -> Any:
        """Build a pyarrow Table, whose columns keep their types even if every row failed."""
        import pyarrow

        columns, new_names = self._joined()
        own = {new_names.get(name, name) for name, _ in self.cohort.own_columns}
        for name, cells in columns.items():
            if isinstance(cells, list):
                is_text = name in own and name not in RESTATED_COLUMNS
                columns[name] = pyarrow.array(cells, "string" if is_text else _arrow_type(name))
        return pyarrow.table(columns, metadata=_renamed(self.cohort.metadata, new_names))

    def write_csv(self, path: Path) -> None:
        """Write the table as CSV, in which spaces part the members of a list."""
        columns, _ = self._joined()
        columns |= {name: [_spaced(members) for members in columns[name]] for name in NEIGHBOURS}
        lists = [c if isinstance(c, list) else c.to_pylist() for c in columns.values()]
        lines = zip(*lists, strict=True)
        write_table(path, [dict(zip(columns, cells, strict=True)) for cells in lines])

    def _joined(self) -> tuple[dict[str, Any], dict[str, str]]:
        """Give all the columns, and the new names of those of the caller's that had to move.

        A result's name always means the result, so a column of the caller's gives way to it.
        """
        added, new_names = self._added(), {}
        own: dict[str, Any] = {}
        taken = {*added, *(name for name, _ in self.cohort.own_columns)}
        for name, cells in self.cohort.own_columns:
            if name in (*RESTATED_COLUMNS, "given_label") and name not in own:
                restated = added.pop(name)
                # Of a file's text, the restated cells are the same, but have numbers as numbers.
                is_as_good = name in RESTATED_COLUMNS and isinstance(cells, list)
                own[name] = restated if is_as_good else cells
            elif name in added or name in own:
                new_name = name
                while new_name in taken:
                    new_name = f"given_{new_name}"
                taken.add(new_name)
                new_names[name] = new_name
                own[new_name] = cells
            else:
                own[name] = cells
        if new_names:
            moves = ", ".join(f"{old!r} is now {new!r}" for old, new in new_names.items())
            _LOG.warning("The results have columns of the same names as yours, so %s.", moves)
        return own | added, new_names

    def _added(self) -> dict[str, list[Any]]:
        rows = self.cohort.rows
        added: dict[str, list[Any]] = {
            "lesion_id": [row.cells.get("lesion_id", str(n)) for n, row in enumerate(rows, 1)]
        }
        added |= {name: [row.cells.get(cell) for row in rows] for name, cell in _COPIED.items()}
        added |= {name: [record[name] for record in self.records] for name in self.columns}
        for name in PLACE:
            pairs = zip(added[name], rows, strict=True)
            added[name] = [_given(row, name) if found is None else found for found, row in pairs]
        return added


def _given(row: Row, name: str) -> float | None:
    """A row that failed keeps the numbers that it came with."""
    with suppress(MvcnetError):
        return row.number(ALIASES.get(name, name))
    return None


def _arrow_type(column: str) -> Any:
    import pyarrow

    if column.startswith(VECTOR_STARTS):
        return pyarrow.list_(pyarrow.float32())
    if column in NEIGHBOURS:
        return pyarrow.list_(pyarrow.float64() if column == "similarities" else pyarrow.string())
    has_unit = column.endswith(("_mm", "_mm3", "_hu"))
    is_number = has_unit or column.startswith(("probability_", "attribute_"))
    return pyarrow.float64() if is_number else pyarrow.string()


def _renamed(metadata: Mapping[bytes, bytes], new_names: Mapping[str, str]) -> dict[bytes, bytes]:
    """pandas finds its index and its dtypes again by the columns' names."""
    if b"pandas" not in metadata:
        return dict(metadata)
    pandas = json.loads(metadata[b"pandas"])
    for column in pandas["columns"]:
        if column["field_name"] in new_names:
            column["name"] = column["field_name"] = new_names[column["field_name"]]
    pandas["index_columns"] = [
        new_names.get(index, index) if isinstance(index, str) else index
        for index in pandas["index_columns"]
    ]
    return {**metadata, b"pandas": json.dumps(pandas).encode()}


def _spaced(members: Sequence[object] | None) -> str:
    """A site's own id or label may hold a space, and is then quoted as in CSV."""
    line = io.StringIO()
    cells = ["NA" if member is None else member for member in members or ()]
    csv.writer(line, delimiter=" ", lineterminator="").writerow(cells)
    return line.getvalue()
