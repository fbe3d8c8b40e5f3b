"""Moves many lesions into the library from a table, and out of it as a table with cubes."""

import json
import sys
from pathlib import Path
from typing import Any

from tqdm import tqdm

from mvcnet.errors import Code, MvcnetError, RequestError, refusal
from mvcnet.pipeline import cut_rows
from mvcnet.printing import printable
from mvcnet.schema import Labelling
from mvcnet.tables import (
    PLACE_COLUMNS,
    TABLE_FILE,
    Row,
    read_lesion_table,
    stored_side_mm,
    with_table_series,
    write_cube,
    write_table,
)
from mvcnet_client.client import Client

_NOT_METADATA = {*PLACE_COLUMNS, "label", "patient_id", "series_uid", "scan_hash", "metadata"} - {
    "lesion_id"
}


def import_table(client: Client, table: Path, scans: Path | None) -> tuple[int, int]:
    """Add a table's lesions to the library.

    Returns how many rows were added, and how many failed. Running it again adds no twins.
    """
    rows, failed = read_lesion_table(table), 0
    with tqdm(total=len(rows), unit="lesion", disable=None, file=sys.stderr) as bar:
        for outcomes in cut_rows(rows, scans or table.parent, stored_side_mm):
            for index, outcome in outcomes.items():
                error = outcome if isinstance(outcome, MvcnetError) else None
                try:
                    if not isinstance(outcome, MvcnetError):
                        region = with_table_series(outcome.region, rows[index])
                        client.add_regions([region], _labelling(rows[index]))
                except RequestError as refused:
                    error = refused
                if error:
                    failed += 1
                    bar.write(printable(rows[index].placed(error).detail), sys.stderr)
            bar.update(len(outcomes))
    return len(rows) - failed, failed


def _labelling(row: Row) -> Labelling:
    """Other columns become metadata, unless an export's metadata column is there."""
    fields: dict[str, Any] = {
        "label": row.cells.get("label"),
        "patient_key": row.cells.get("patient_id"),
    }
    try:
        others = {column: text for column, text in row.cells.items() if column not in _NOT_METADATA}
        fields["metadata"] = (
            json.loads(row.cells["metadata"]) if "metadata" in row.cells else others
        )
    except ValueError:
        raise row.error("metadata must be a JSON object.") from None
    return Labelling(**{name: value for name, value in fields.items() if value})


def export_table(client: Client, folder: Path) -> int:
    """Write the library as a table with cubes, and return how many lesions it has."""
    if (folder / TABLE_FILE).exists():
        raise refusal(Code.INVALID_SETTINGS, f"{folder / TABLE_FILE} exists. Name another folder.")
    rows = []
    for number, lesion in enumerate(tqdm(client.list_lesions(), disable=None, file=sys.stderr), 1):
        region = client.get_region(lesion.id)
        rows.append(
            {
                "lesion_id": lesion.id,
                # Without a key, the scan is all that is known to belong to one patient.
                "patient_id": lesion.patient_key or f"scan-{region.scan_hash.hex()}",
                **write_cube(region, folder, f"{number:06d}"),
                "label": lesion.label,
                "scan_hash": region.scan_hash.hex(),
                "metadata": json.dumps(lesion.metadata, ensure_ascii=False),
            }
        )
    if not rows:
        raise refusal(Code.NOT_FOUND, "The library holds no lesions.")
    write_table(folder / TABLE_FILE, rows)
    return len(rows)
