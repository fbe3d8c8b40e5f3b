"""Joins a table's own columns with the metadata that a stored lesion has already."""

from collections.abc import Mapping
from typing import Any

from mvcnet.tables.columns import Columns


def with_cells(metadata: Mapping[str, Any], cells: Mapping[str, Any]) -> dict[str, Any]:
    """Lay a row's filled cells over a lesion's metadata, whose other keys stay."""
    joined = dict(metadata)
    for header, name in zip(cells, Columns((), {}).names_of(cells), strict=True):
        # A library of format 1 has the column "My Note" under the key "my_note".
        is_renamed = header not in metadata and name in metadata and name not in cells
        joined[name if is_renamed else header] = cells[header]
    return joined
