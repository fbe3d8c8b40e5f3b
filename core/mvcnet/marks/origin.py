"""What a mark says of the scan that it was made on."""

import os
import unicodedata
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import unquote

import numpy as np

from mvcnet.geometry import Grid
from mvcnet.scan import Scan
from mvcnet.scan.base import RAS_TO_LPS
from mvcnet.scan.dicom import elements as tags
from mvcnet.scan.dicom.scan import DicomScan
from mvcnet.scan.files import base_name
from mvcnet.scan.volume import VOLUME_SUFFIXES, Volume, VolumeFile

ON_OTHER_SERIES = "It was made on another scan. Send the DICOM series that it refers to."
_SAME_PLACE_MM = 0.05


class Origin(ABC):
    """A mark's own evidence of its scan."""

    @abstractmethod
    def mismatch(self, scan: Scan) -> str | None:
        """Say why the mark cannot be taken as one of this scan, if it cannot."""


@dataclass(frozen=True)
class DicomOrigin(Origin):
    """A DICOM mark names its series, or else its frame of reference."""

    series_uids: frozenset[str]
    frame_of_reference_uid: str | None

    def mismatch(self, scan: Scan) -> str | None:
        """Say so if this is another series, or a volume, where that cannot be checked."""
        if not isinstance(scan, DicomScan):
            return ON_OTHER_SERIES
        if self.series_uids:
            return None if scan.series_uid in self.series_uids else ON_OTHER_SERIES
        frame_uid = scan.frames[0].text(tags.FRAME_OF_REFERENCE_UID)
        return None if self.frame_of_reference_uid in (None, frame_uid) else ON_OTHER_SERIES


@dataclass(frozen=True)
class RowOrigin(Origin):
    """A table's row may name a file, a series, or both."""

    scan_name: str | None
    series_uid: str | None
    scan_path: Path | None  # where the table is the user's own file, and never for an upload

    def mismatch(self, scan: Scan) -> str | None:
        """Say so if the row names another series, folder or file than this scan's."""
        if isinstance(scan, DicomScan):
            named = self.series_uid or self.scan_name
            is_same = self._is_series(scan)
        else:
            # Volumes are named after their series where a table has no `scan`, as in LUNA16.
            named = self.scan_name or self.series_uid
            is_same = named is None or (isinstance(scan, VolumeFile) and self._is_file(scan, named))
        if is_same:
            return None
        return (
            f"Its row names another scan, {str(named)[-200:]!r}. Send that one; or, if this is the "
            "same scan under another name, take the scan's columns out of the table."
        )

    def _is_series(self, scan: DicomScan) -> bool:
        if self.series_uid:
            return self.series_uid == scan.series_uid
        return _lies_in(scan.frames[0].file.path, self.scan_path) is not False

    def _is_file(self, scan: VolumeFile, named: str) -> bool:
        path = scan.volume.data_files[0].path
        if stem(named).casefold() != stem(scan.volume.name).casefold():
            return _lies_in(path, self.scan_path) is True
        # Data sets often give every patient a folder with a file of the same name.
        if self.scan_path and os.path.isfile(self.scan_path):
            return _lies_in(path, self.scan_path.parent) is not False
        return True


def _lies_in(path: str | None, folder: Path | None) -> bool | None:
    """Whether a file is below a folder, or None if they are not both on this disk."""
    if path is None or folder is None or not os.path.isdir(folder):
        return None
    return any(parent.samefile(folder) for parent in Path(os.path.abspath(path)).parents)


@dataclass(frozen=True, eq=False)
class MaskOrigin(Origin):
    """A mask's place, where that could come of an array that was saved with a wrong geometry."""

    grid: Grid

    @classmethod
    def if_suspect(cls, volume: Volume) -> Self | None:
        """Give it for a mask that starts at 0 or runs against x and y, as such arrays do."""
        origin, steps = volume.origin_lps_mm, volume.steps_lps_mm
        if origin.any() and (steps.sum(axis=0)[:2] > 0).any():
            return None
        slices, rows, columns = volume.shape
        positions = origin + np.arange(slices)[:, None] * steps[2]
        return cls(Grid(positions, steps[:2], np.zeros(slices), rows, columns))

    def mismatch(self, scan: Scan) -> str | None:
        """Say so if the mask has the scan's shape, and has lost its place or mirrors it."""
        if sorted(self.grid.shape) != sorted(scan.grid.shape):
            return None
        own, scans = np.array(self.grid.bounds_lps_mm()), np.array(scan.grid.bounds_lps_mm())
        if np.allclose(own, scans, atol=_SAME_PLACE_MM):
            return None
        is_near = np.allclose(own, scans, atol=max(scan.grid.spacing_mm))  # as after rounding
        if not (is_near or self.grid.positions_lps_mm[0].any()):
            return (
                "It has the scan's shape but was saved with no origin or spacing. Copy the scan's."
            )
        if np.allclose(np.sort(own * RAS_TO_LPS, axis=0), scans, atol=_SAME_PLACE_MM):
            return (
                "It has the scan's place mirrored in x and y, as when LPS coordinates are saved "
                "as NIfTI's RAS. Negate the first two rows of its affine."
            )
        return None


def stem(path: str) -> str:
    """Give a file's or a folder's own name, without the ending of its format."""
    # Clients percent-encode a file's name, and macOS decomposes its accents.
    name = unicodedata.normalize("NFC", unquote(base_name(path.rstrip("/\\"))))
    endings = (".seg.nrrd", ".seg.nhdr", ".mrk.json", ".json", ".zip", *VOLUME_SUFFIXES)
    ending = next((ending for ending in endings if name.lower().endswith(ending)), "")
    return name[: len(name) - len(ending)]
