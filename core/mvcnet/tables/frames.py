"""Tables that a caller holds in memory, as pyarrow Tables."""

from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

from mvcnet.errors import Code, refusal


def as_arrow(table: Any) -> Any:
    """Convert a DataFrame, a list of dicts or a dict of columns, keeping each column's type.

    A column for which Arrow has no one type, such as one of Paths, becomes text.
    """
    import pyarrow

    frames = [kind for kind in type(table).__mro__ if kind.__name__ == "DataFrame"]
    library = frames[-1].__module__.partition(".")[0] if frames else None
    try:
        if library == "pandas":
            return _from_pandas(table)
        if isinstance(table, Mapping):
            return pyarrow.table({str(name): _column(cells) for name, cells in table.items()})
        if isinstance(table, list | tuple) and all(isinstance(row, Mapping) for row in table):
            names = dict.fromkeys(name for row in table for name in row)
            return as_arrow({name: [row.get(name) for row in table] for name in names})
        if library == "polars":
            return _from_polars(table)
        is_one_column = len(getattr(table, "shape", ())) == 1
        if hasattr(table, "__arrow_c_stream__") and not is_one_column:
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
        if hasattr(cells, "sparse"):  # as get_dummies can give
            cells = cells.sparse.to_dense()
            frame.isetitem(position, cells)
        if dtype.name == "category" and dtype.categories.dtype.name == "interval":
            # What pandas.cut gives. Arrow takes it, but cannot turn it back into a DataFrame.
            frame.isetitem(position, cells.cat.rename_categories(str))
        elif dtype.kind in "Oc" and _typed(cells) is None:
            frame.isetitem(position, cells.astype(object).map(str, na_action="ignore"))
    return pyarrow.Table.from_pandas(frame)


def _from_polars(frame: Any) -> Any:
    """polars would hand over a column of Python objects as their addresses."""
    import pyarrow

    columns = {
        series.name: _column(series.to_list()) if series.dtype.is_object() else series.to_arrow()
        for series in frame.get_columns()
    }
    return pyarrow.table(columns)


def _column(cells: Sequence[Any]) -> Any:
    if isinstance(cells, str | bytes | Set) or not isinstance(cells, Iterable):
        raise ValueError("a dict holds a list for each column. Put a single row in a list.")
    if isinstance(cells, Mapping):  # whose keys would pass for the cells
        raise ValueError("a dict holds a list for each column, not a dict. Pass the DataFrame.")
    typed = _typed(cells)
    if typed is None:
        return _typed([None if cell is None else str(cell) for cell in cells])
    return typed


def _typed(cells: Any) -> Any:
    import pyarrow

    try:
        return pyarrow.array(cells, from_pandas=True)
    except pyarrow.ArrowException, OverflowError:
        return None
