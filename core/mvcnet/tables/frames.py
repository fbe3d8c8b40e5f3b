"""Tables that a caller holds in memory, as pyarrow Tables."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from mvcnet.errors import Code, refusal


def as_arrow(table: Any) -> Any:
    """Convert a DataFrame, a list of dicts or a dict of columns, keeping each column's type.

    A column for which Arrow has no one type, such as one of Paths, becomes text.
    """
    import pyarrow

    is_pandas = type(table).__module__.partition(".")[0] == "pandas" and hasattr(table, "columns")
    try:
        if is_pandas:
            return _from_pandas(table)
        if isinstance(table, Mapping):
            return pyarrow.table({str(name): _column(cells) for name, cells in table.items()})
        if isinstance(table, list | tuple) and all(isinstance(row, Mapping) for row in table):
            names = dict.fromkeys(name for row in table for name in row)
            return as_arrow({name: [row.get(name) for row in table] for name in names})
        if hasattr(table, "to_arrow"):  # polars, whose stream has types that pandas cannot take
            return pyarrow.table(table.to_arrow())
        if hasattr(table, "__arrow_c_stream__") or hasattr(table, "__arrow_c_array__"):
            return pyarrow.table(table)
    except (pyarrow.ArrowException, TypeError, ValueError) as error:
        raise refusal(Code.INVALID_TABLE, f"The table cannot be read: {error}") from error
    raise refusal(
        Code.INVALID_TABLE,
        f"The type {type(table).__name__} is not taken here. A table is a path, a pandas or polars "
        "DataFrame, a pyarrow Table, a list of dicts or a dict of columns.",
    )


def _from_pandas(frame: Any) -> Any:
    """Arrow's own conversion records the index and the dtypes, so that they come back."""
    import pyarrow

    frame = frame.set_axis([str(name) for name in frame.columns], axis="columns")
    for position, dtype in enumerate(frame.dtypes):
        cells = frame.iloc[:, position]
        if dtype.kind == "O" and _typed(cells) is None:
            frame.isetitem(position, cells.astype(object).map(str, na_action="ignore"))
    return pyarrow.Table.from_pandas(frame)


def _column(cells: Sequence[Any]) -> Any:
    if isinstance(cells, str | bytes) or not isinstance(cells, Iterable):
        raise ValueError("a dict holds a list for each column. Put a single row in a list.")
    typed = _typed(cells)
    if typed is None:
        return _typed([None if cell is None else str(cell) for cell in cells])
    return typed


def _typed(cells: Any) -> Any:
    import pyarrow

    try:
        return pyarrow.array(cells, from_pandas=True)
    except (pyarrow.ArrowException, OverflowError):
        return None
