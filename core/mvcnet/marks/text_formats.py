"""3D Slicer's markups, and the lesion table as an annotation."""

import csv
import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from mvcnet.errors import Code, refusal
from mvcnet.geometry import Array
from mvcnet.marks.mark import Mark, Origin
from mvcnet.marks.shapes import Shape
from mvcnet.scan.base import RAS_TO_LPS
from mvcnet.tables import (
    ALIASES,
    CENTER_COLUMNS,
    Row,
    decoded,
    group_by_scan,
    lesion_of,
    parse_table,
)

_TO_LPS = {"LPS": np.ones(3), "1": np.ones(3), "RAS": RAS_TO_LPS, "0": RAS_TO_LPS}


def text_marks(data: bytes, name: str, diameter_mm: float | None) -> list[Mark]:
    """Read the marks of a `.mrk.json`, a `.fcsv` or a lesion table."""
    text = decoded(data, name)
    if text.lstrip().startswith("{") or name.lower().endswith(".json"):
        return [mark for markup in json.loads(text)["markups"] for mark in _markup(markup, name)]
    if "markups fiducial file" in text[:500].lower() or name.lower().endswith(".fcsv"):
        return list(_fiducials("\n".join(text.splitlines()), name))
    size_columns = [] if diameter_mm else ["diameter_mm"]
    rows = parse_table(text, name, [CENTER_COLUMNS, *size_columns], ALIASES)
    groups = group_by_scan(rows)
    if len(groups) > 1:
        raise refusal(
            Code.MARK_ON_OTHER_SCAN,
            f"{name} lists {len(groups)} scans. Keep one's rows, or use `mvcnet batch`.",
        )
    uid = rows[0].cells.get("series_uid")
    origin = Origin(frozenset([uid]), None) if uid else None
    return [Mark(row.place, origin=origin, lesion=lesion_of(row, diameter_mm)) for row in rows]


def _to_lps(system: object, name: str) -> Array:
    signs = _TO_LPS.get(str(system).upper())
    if signs is None:
        raise refusal(
            Code.INVALID_MARK,
            f"{name} does not say whether it is in LPS or RAS. Save it again in Slicer.",
        )
    return signs


def _markup(markup: dict[str, Any], file_name: str) -> Iterator[Mark]:
    signs, kind = _to_lps(markup.get("coordinateSystem"), file_name), markup["type"]
    units = markup.get("coordinateUnits", "mm")
    if (units[0] if isinstance(units, list) else units) != "mm":
        raise refusal(Code.INVALID_MARK, f"{file_name} is not in millimetres.")
    placed = [
        p
        for p in markup.get("controlPoints", [])
        if p.get("positionStatus", "defined") == "defined"
    ]
    positions = np.array([point["position"] for point in placed], float)
    points = positions.reshape(len(placed), 3) * signs
    name = str(markup.get("name") or file_name.removesuffix(".json").removesuffix(".mrk"))
    if kind == "Fiducial":
        for point, position in zip(placed, points, strict=True):
            yield Mark(str(point.get("label", "")), [Shape("point", position[None])])
    elif kind == "ROI":
        center = np.array([markup["center"]], float) * signs
        yield Mark(name, [Shape("point", center)], float(max(markup["size"])))
    elif (kind == "Line" and len(points) == 2) or (kind == "ClosedCurve" and len(points) > 2):
        yield Mark(name, [Shape("line" if kind == "Line" else "outline", points)])
    else:
        raise refusal(
            Code.INVALID_MARK,
            f"{file_name} holds a {str(kind)[:20]} of {len(points)} points, which marks no lesion. "
            "Use a point list, a line, a closed curve or an ROI.",
        )


def _fiducials(text: str, name: str) -> Iterator[Mark]:
    settings = dict(re.findall(r"^#\s*(\w+)\s*=\s*(.*?)\s*$", text.lower(), re.MULTILINE))
    signs = _to_lps(settings.get("coordinatesystem", "").strip(","), name)
    columns = [column.strip() for column in settings.get("columns", "").split(",")]
    if not {"x", "y", "z"} <= set(columns):
        raise refusal(
            Code.INVALID_MARK,
            f"{name} has no '# columns = id,x,y,z,…' line. Save it again in Slicer.",
        )
    for number, cells in enumerate(csv.reader(text.splitlines()), 1):
        if any(map(str.strip, cells)) and not cells[0].startswith("#"):
            # Slicer writes more cells than it names.
            by_column = dict(zip(columns, map(str.strip, cells), strict=False))
            row = Row(by_column, f"{name}, line {number}", decimal_marks={"."})
            position = np.array([[row.number(axis) for axis in "xyz"]]) * signs
            yield Mark(row.cells.get("label", ""), [Shape("point", position)])
