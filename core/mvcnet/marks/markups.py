"""3D Slicer's markups, in .mrk.json, .fcsv and tables of control points, as marks."""

import csv
import json
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from mvcnet.errors import Code, refusal
from mvcnet.geometry import Array
from mvcnet.marks.mark import EMPTY, Mark, read_one
from mvcnet.marks.origin import stem
from mvcnet.marks.shapes.drawn import Shape
from mvcnet.marks.shapes.parts import unusable
from mvcnet.printing import counted
from mvcnet.scan.base import RAS_TO_LPS
from mvcnet.tables import Row
from mvcnet.tables.columns import Columns
from mvcnet.tables.reading import parse_table

_TO_LPS = {"LPS": np.ones(3), "1": np.ones(3), "RAS": RAS_TO_LPS, "0": RAS_TO_LPS}
# Slicer keeps a carriage return that it once read as part of a cell, and writes it back mid-row.
# So one ends a line only where a comment, or an id and three numbers, come next.
_RETURN_BEFORE_A_LINE = re.compile(r"\r(?=#|[^,\r\n]{1,200}(,[-+.\deE ]{1,40}){3})")
_CONTROL_POINT_HEADER = re.compile(r"^label([,;\t])(l\1p|r\1a)\1s\b", re.MULTILINE)
_MOST_CHARACTERS_TO_HEADER = 4096


def json_marks(text: str, file_name: str) -> Iterator[Mark]:
    """Yield a mark for each point of a point list, and for each other markup."""
    try:
        content = json.loads(text, strict=False)  # a label may hold a stray carriage return
    except json.JSONDecodeError as error:
        raise refusal(Code.INVALID_MARK, f"{file_name} is not JSON: {error}.") from error
    if not isinstance(content, dict) or "markups" not in content:
        raise refusal(Code.INVALID_MARK, f"{file_name} is JSON, but not 3D Slicer's markups.")
    for markup in content["markups"]:
        signs = _to_lps(markup.get("coordinateSystem"), file_name)
        units = markup.get("coordinateUnits", "mm")
        if (units[0] if isinstance(units, list) else units) != "mm":
            raise refusal(Code.INVALID_MARK, f"{file_name} is not in millimetres.")
        points = markup.get("controlPoints") or []
        placed = [point for point in points if _is_placed(point, file_name)]
        if markup["type"] == "Fiducial":
            for point in placed:
                label = str(point.get("label") or "")
                yield read_one(partial(_point, label, point.get("position"), signs), label)
        else:
            name = str(markup.get("name") or stem(file_name))
            yield read_one(partial(_figure, name, markup, placed, signs), name)


def _is_placed(point: dict[str, Any], file_name: str) -> bool:
    status = str(point.get("positionStatus", "defined")).strip().lower()
    if status not in ("defined", "undefined", "preview", "missing"):
        raise refusal(
            Code.INVALID_MARK,
            f"{file_name} has the unknown positionStatus {status[:20]!r}. Save it again in Slicer.",
        )
    return status == "defined"


def _to_lps(system: object, name: str) -> Array:
    signs = _TO_LPS.get(str(system).strip().upper())
    if signs is None:
        raise refusal(
            Code.INVALID_MARK,
            f"{name} does not say whether it is in LPS or RAS. Save it again in Slicer.",
        )
    return signs


def _point(name: str, position: Any, signs: Array, diameter_mm: float | None = None) -> Mark:
    point = np.array(position, float).reshape(1, 3) * signs
    return Mark(name, [Shape("point", point)], diameter_mm=diameter_mm)


def _figure(name: str, markup: dict[str, Any], placed: list[Any], signs: Array) -> Mark:
    kind = str(markup["type"])
    if kind == "ROI":
        longest_mm = float(np.array(markup["size"], float).max())
        if not 0 < longest_mm < 1e6:
            raise unusable(EMPTY)
        return _point(name, markup["center"], signs, longest_mm)
    points = np.array([point["position"] for point in placed], float).reshape(len(placed), 3)
    if (kind == "Line" and len(points) == 2) or (kind == "ClosedCurve" and len(points) > 2):
        return Mark(name, [Shape("line" if kind == "Line" else "curve", points * signs)])
    raise unusable(
        f"It is of the type {kind[:20]!r} with {counted(len(points), 'point')}, which marks no "
        "lesion. Use a point list, a line, a closed curve or an ROI."
    )


def fcsv_marks(text: str, name: str) -> Iterator[Mark]:
    """Yield a mark for each point of a .fcsv file."""
    lines = _RETURN_BEFORE_A_LINE.sub("\n", text).replace("\r", "").split("\n")
    settings = _settings(lines)
    signs = _to_lps(settings.get("coordinatesystem", "").strip(","), name)
    columns = [column.strip() for column in settings.get("columns", "").split(",")]
    if not {"x", "y", "z"} <= set(columns):
        raise refusal(
            Code.INVALID_MARK,
            f"{name} has no '# columns = id,x,y,z,…' line. Save it again in Slicer.",
        )
    for number, line in enumerate(lines, 1):
        # Line by line, so that a quotation mark in one label cannot swallow the next points.
        cells = [cell.strip() for cell in next(csv.reader([line], skipinitialspace=True))]
        if any(cells) and not cells[0].startswith("#"):
            # Slicer writes more cells than it names.
            row = Row(dict(zip(columns, cells, strict=False)), f"{name}, line {number}")
            yield _point(row.cells.get("label", ""), [row.number(axis) for axis in "xyz"], signs)


def is_control_point_table(text: str) -> bool:
    """Tell whether text has the header of the table to which Slicer exports control points."""
    start = text[:_MOST_CHARACTERS_TO_HEADER].lower().replace("\r", "\n")
    return bool(_CONTROL_POINT_HEADER.search(start.replace('"', "").replace(" ", "")))


def control_point_marks(data: bytes, name: str) -> Iterator[Mark]:
    """Yield a mark for each placed point of such a table, whose columns name its frame."""
    for row in parse_table(data, name, Columns(["label"], numeric=tuple("lpras"))):
        axes = "".join(list(row.headers)[1:4])
        if "defined" not in row.cells or row.number("defined"):
            position = [row.number(axis) for axis in axes]
            yield _point(row.cells.get("label", ""), position, _to_lps(axes, name))


def _settings(lines: list[str]) -> dict[str, str]:
    comments = [line.strip().lower() for line in lines if line.lstrip().startswith("#")]
    pairs = [comment.removeprefix("#").partition("=") for comment in comments]
    return {key.strip(): value.strip() for key, _, value in pairs}
