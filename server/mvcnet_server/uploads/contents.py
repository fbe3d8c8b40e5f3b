"""What an upload holds: whose scans they are, and which of its files are marks."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass

import numpy as np

from mvcnet.errors import Code, MvcnetError
from mvcnet.scan import Limits, Policy, ScanFile
from mvcnet.scan.archives import unpacked
from mvcnet.scan.dicom import elements as tags
from mvcnet.scan.opening import list_series
from mvcnet.scan.volume import VOLUME_SUFFIXES, Volume, open_volume
from mvcnet.schema import SeriesSummary

_MARK_MODALITIES = ("SEG", "RTSTRUCT", "SR")
_MARK_SUFFIXES = (".json", ".fcsv", ".csv", ".xlsx", ".parquet")
_LOWEST_IN_A_MASK = -1  # nnU-Net's padding
_LEAST_BACKGROUND = 1 / 3
_NAMING_TAGS = {
    "series_number": "SeriesNumber",
    "patient_name": "PatientName",
    "patient_id": "PatientID",
    "study_date": "StudyDate",
}
_LONGEST_NAME = 200


@dataclass(frozen=True)
class Contents:
    """An upload's scans, and its mark files by their places among the unpacked files."""

    series: list[SeriesSummary]
    mark_names: list[str]
    mark_groups: list[list[int]]  # the files of a group are read together


def read_contents(upload: Sequence[ScanFile], with_marks: bool, policy: Policy) -> Contents:
    """List an upload's scans. `with_marks` sets its marks aside, and lets it have no scan."""
    with ExitStack() as cleanup:
        files = unpacked(upload, policy, cleanup)
        groups = list(_mark_groups(files, policy.limits)) if with_marks else []
        others = without_marks(files, groups)
        try:
            series = [_named(found, others) for found in list_series(others, policy)]
        except MvcnetError as error:
            if not groups or error.code != Code.NO_SCAN:
                raise
            series = []
        return Contents(series, [files[place].name for group in groups for place in group], groups)


def without_marks(files: Sequence[ScanFile], groups: Sequence[Sequence[int]]) -> list[ScanFile]:
    """Leave the mark files out of an upload's unpacked files."""
    places = {place for group in groups for place in group}
    return [file for place, file in enumerate(files) if place not in places]


def _mark_groups(files: Sequence[ScanFile], limits: Limits) -> Iterator[list[int]]:
    """DICOM marks make one group, since a report may refer to a segmentation."""
    dicom = []
    for place, file in enumerate(files):
        name = file.name.lower()
        if name.endswith(VOLUME_SUFFIXES):
            volume = open_volume(file, files, limits)
            if _is_mask(volume):
                parts = {id(part) for part in (file, *volume.data_files)}
                yield [at for at, other in enumerate(files) if id(other) in parts]
        elif name.endswith(_MARK_SUFFIXES):
            yield [place]
        elif _text_of(file, tags.MODALITY) in _MARK_MODALITIES:
            dicom.append(place)
    if dicom:
        yield dicom


def _is_mask(volume: Volume) -> bool:
    """A CT has air or fat, which lie far below 0. A mask has neither, and much of it is 0."""
    shares = []
    for _, _, plane in volume.planes():
        if (plane < _LOWEST_IN_A_MASK).any():
            return False
        shares.append(np.count_nonzero(plane < 0.5) / plane.size)
    return bool(np.mean(shares) > _LEAST_BACKGROUND)


def _text_of(file: ScanFile, tag: int) -> str | None:
    with suppress(MvcnetError):  # the scan's reader names a damaged file, if it matters
        header = tags.read_elements(file, before=tag + 1)
        return header.text(tag) if header else None
    return None


def _named(series: SeriesSummary, files: Sequence[ScanFile]) -> SeriesSummary:
    """Add what tells a person whose scan this is."""
    if series.series_uid is None:
        volume = next(file for file in files if file.name.lower().endswith(VOLUME_SUFFIXES))
        return series.model_copy(update={"file_name": volume.name})
    for file in files:
        if _text_of(file, tags.SERIES_UID) == series.series_uid:
            return series.model_copy(update=_naming_tags(file))
    return series


def _naming_tags(file: ScanFile) -> dict[str, str | None]:
    import pydicom

    # pydicom's errors have no common base, and a scan is usable without these tags.
    with suppress(Exception), file.open() as stream:
        header = pydicom.dcmread(
            stream, stop_before_pixels=True, force=True, specific_tags=[*_NAMING_TAGS.values()]
        )
        texts = {field: str(header.get(tag) or "") for field, tag in _NAMING_TAGS.items()}
        return {field: text[:_LONGEST_NAME] or None for field, text in texts.items()}
    return {}
