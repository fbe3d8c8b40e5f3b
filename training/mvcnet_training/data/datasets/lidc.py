"""LIDC-IDRI as TCIA ships it: DICOM series, and an XML file of up to four readers' outlines."""

import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pydicom
from matplotlib.path import Path as Polygon

from mvcnet.errors import Code, MvcnetError, refusal
from mvcnet.geometry import Array, Box, Grid, as_point, longest_chord
from mvcnet.scan import open_scan
from mvcnet.schema import Lesion
from mvcnet_training.data.datasets.entry import Entry, rated

# The paper's selection.
_LEAST_READERS, _THICKEST_MM = 3, 2.5
_ATTRIBUTES = (
    "subtlety", "calcification", "sphericity", "margin", "lobulation", "spiculation", "texture",
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class _Outline:
    reader: int
    center_lps_mm: Array
    diameter_mm: float
    ratings: dict[str, float]
    voxels: set[tuple[int, int, int]]  # slice, row and column


def lidc(annotations: Path, scans: Path) -> Iterator[Entry]:
    """The nodules that at least three readers outlined, with the readers' mean ratings."""
    folders = _series_folders(scans)
    readings = {}
    for path in sorted(annotations.rglob("*.xml")) if annotations.is_dir() else [annotations]:
        try:
            root = ElementTree.parse(path).getroot()
        except ElementTree.ParseError as error:
            raise refusal(Code.INVALID_TABLE, f"{path} is not XML: {error}.") from error
        if (uid := root.findtext("{*}ResponseHeader/{*}SeriesInstanceUid", "").strip()) in folders:
            readings[uid] = path  # TCIA ships some files twice
    for uid, path in readings.items():
        folder, patient = folders[uid]
        try:
            with open_scan(folder, uid) as scan:
                grid = scan.grid
            is_thin = round(grid.thicknesses_mm.max(), 2) <= _THICKEST_MM
            outlines = list(_outlines(path, grid)) if is_thin else []
        except ValueError as error:
            raise refusal(
                Code.INVALID_TABLE, f"{path} has a value that is no number: {error}."
            ) from error
        except MvcnetError as error:
            print(f"Skipped {patient}: {error}", file=sys.stderr)
            continue
        for group in _nodules(outlines):
            if len(group) >= _LEAST_READERS:
                yield Entry(
                    patient,
                    folder,
                    uid,
                    _consensus(group),
                    _columns(uid, group),
                    _mean_mask(group, grid),
                )


def _series_folders(root: Path) -> dict[str, tuple[Path, str]]:
    """TCIA gives each series a folder, so one header a folder is enough."""
    found = {}
    for folder, _, names in os.walk(root):
        if name := next((name for name in names if name.endswith(".dcm")), None):
            header = pydicom.dcmread(Path(folder, name), stop_before_pixels=True, force=True)
            if header.get("Modality") == "CT":
                found[str(header.SeriesInstanceUID)] = Path(folder), str(header.PatientID)
    return found


def _outlines(path: Path, grid: Grid) -> Iterator[_Outline]:
    for reader, session in enumerate(ElementTree.parse(path).iterfind("{*}readingSession")):
        for nodule in session.iterfind("{*}unblindedReadNodule"):
            found = {
                name: nodule.findtext(f"{{*}}characteristics/{{*}}{name}", "").strip()
                for name in ("malignancy", *_ATTRIBUTES)
            }
            if not found["malignancy"]:  # under 3 mm: a point, and no ratings
                continue
            moments, areas, diameter_mm = np.zeros(3), 0, 0.0
            included, excluded = set[tuple[int, int, int]](), set[tuple[int, int, int]]()
            for roi in nodule.iterfind("{*}roi"):
                depth = float(roi.findtext("{*}imageZposition", ""))
                index = int(np.abs(grid.positions_lps_mm[:, 2] - depth).argmin())
                edge = np.array(
                    [[float(point.text or "") for point in e] for e in roi.iterfind("{*}edgeMap")]
                )
                sign = -1 if roi.findtext("{*}inclusion", "").strip().upper() == "FALSE" else 1
                inside = _enclosed(edge)
                moments += sign * len(inside) * grid.pixel_to_lps(index, *inside.mean(axis=0))
                # By LIDC's rule, the pixels that a reader drew are outside the nodule.
                drawn, within = ({(index, int(r), int(c)) for c, r in p} for p in (edge, inside))
                included |= within - drawn if sign > 0 else set()
                excluded |= drawn | within if sign < 0 else set()
                areas += sign * len(inside)
                diameter_mm = max(diameter_mm, longest_chord(edge @ grid.pixel_steps_lps_mm))
            if areas > 0:
                ratings = {name: float(text) for name, text in found.items() if text}
                yield _Outline(reader, moments / areas, diameter_mm, ratings, included - excluded)


def _enclosed(edge: Array) -> Array:
    (left, top), (right, bottom) = edge.min(axis=0), edge.max(axis=0)
    pixels = np.mgrid[left : right + 1, top : bottom + 1].reshape(2, -1).T
    inside = pixels[Polygon(edge).contains_points(pixels)]
    return inside if len(inside) else edge


def _nodules(outlines: Sequence[_Outline]) -> list[list[_Outline]]:
    """Readers' marks share no id: join the closest first, and never two of one reader."""
    group_of = list(range(len(outlines)))
    pairs = sorted(
        (distance, first, second)
        for first, a in enumerate(outlines)
        for second, b in enumerate(outlines[:first])
        if (distance := np.linalg.norm(a.center_lps_mm - b.center_lps_mm))
        < max(a.diameter_mm, b.diameter_mm) / 2
    )
    for _, first, second in pairs:
        joined = [
            i for i, group in enumerate(group_of) if group in (group_of[first], group_of[second])
        ]
        if len({outlines[index].reader for index in joined}) == len(joined):
            for index in joined:
                group_of[index] = joined[0]
    groups = defaultdict(list)
    for group, outline in zip(group_of, outlines, strict=True):
        groups[group].append(outline)
    return list(groups.values())


def _consensus(group: Sequence[_Outline]) -> Lesion:
    return Lesion(
        center_lps_mm=as_point(np.mean([outline.center_lps_mm for outline in group], axis=0)),
        diameter_mm=round(float(np.mean([outline.diameter_mm for outline in group])), 2),
    )


def _mean_mask(group: Sequence[_Outline], grid: Grid) -> tuple[Grid, Array] | None:
    """The share of the readers who included each voxel, on a crop of the scan's grid."""
    voxels = np.array([voxel for outline in group for voxel in outline.voxels])
    if not len(voxels):
        return None
    low = np.maximum(voxels.min(axis=0) - 1, 0)
    box = Box(*map(slice, low, np.minimum(voxels.max(axis=0) + 2, grid.shape), strict=True))
    shares = np.zeros(box.shape, np.float32)
    np.add.at(shares, tuple((voxels - low).T), 1 / len(group))
    return grid.crop(box), shares


def _columns(series_uid: str, group: Sequence[_Outline]) -> dict[str, object]:
    ratings = [outline.ratings["malignancy"] for outline in group]
    attributes = {
        name: round(float(np.mean(values)), 3)
        for name in _ATTRIBUTES
        if (values := [outline.ratings[name] for outline in group if name in outline.ratings])
    }
    return {
        "series_uid": series_uid,
        **rated(float(np.mean(ratings))),
        "malignancy_ratings": " ".join(f"{rating:g}" for rating in ratings),
        **attributes,
    }
