"""What a mark says of the scan that it was made on."""

import os
import unicodedata
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from mvcnet.scan import Scan
from mvcnet.scan.dicom import elements as tags
from mvcnet.scan.dicom.scan import DicomScan
from mvcnet.scan.files import base_name
from mvcnet.scan.volume import VOLUME_SUFFIXES, VolumeFile

ON_OTHER_SERIES = "It was made on another scan. Send the DICOM series that it refers to."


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


@dataclass(frozen=True)
class BareOrigin(Origin):
    """A mask with 1 mm voxels from the origin on, as an array that was saved with no geometry."""

    shape: tuple[int, ...]

    def mismatch(self, scan: Scan) -> str | None:
        """Say so if the mask has the scan's shape and yet not its place."""
        grid = scan.grid
        if sorted(self.shape) != sorted(grid.shape):
            return None
        nearest_corner = np.abs(grid.bounds_lps_mm()).min(axis=0)
        if np.allclose(grid.spacing_mm, 1, atol=0.01) and np.allclose(nearest_corner, 0, atol=0.01):
            return None
        return "It has the scan's shape but was saved with no origin or spacing. Copy the scan's."


def stem(path: str) -> str:
    """Give a file's or a folder's own name, without the ending of its format."""
    # Clients percent-encode a file's name, and macOS decomposes its accents.
    name = unicodedata.normalize("NFC", unquote(base_name(path.rstrip("/\\"))))
    endings = (".seg.nrrd", ".seg.nhdr", ".mrk.json", ".json", ".zip", *VOLUME_SUFFIXES)
    ending = next((ending for ending in endings if name.lower().endswith(ending)), "")
    return name[: len(name) - len(ending)]
