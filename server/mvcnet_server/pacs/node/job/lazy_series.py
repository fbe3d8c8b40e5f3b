"""A series in the PACS as a Scan, of which only the slices that are read are fetched.

C-FIND gives each slice's place, and one fetched slice suggests the rest of every header. No
result rests on such a guess: a slice's own header is compared with it before its pixels are read.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import IO

import numpy as np

from mvcnet.errors import MvcnetError
from mvcnet.geometry import Box
from mvcnet.scan import Policy, ScanFile
from mvcnet.scan.dicom import elements as tags
from mvcnet.scan.dicom.elements import Elements
from mvcnet.scan.dicom.frames import read_contents, read_header
from mvcnet.scan.dicom.scan import DicomScan
from mvcnet_server.pacs.node.job.retrieval import Retrieval
from mvcnet_server.pacs.patients import PatientIds, patient_ids_in

_UNEVEN_STEPS = 1.5


class _WrongGuess(Exception):
    """A fetched slice is not as it was taken to be, so the scan must be opened again."""


class _IncompleteScan(DicomScan):
    """A series of which the PACS kept back a few instances, which may or may not be slices."""

    def __init__(self, files: Sequence[ScanFile], retrieval: Retrieval) -> None:
        super().__init__(files, retrieval.series.series_uid, Policy())
        self._incomplete = retrieval.incomplete

    def check(self, box: Box) -> None:
        """Refuse a box in or next to which such a slice could belong."""
        steps_mm = np.diff(self.grid.depths_mm[box.slices])
        is_at_an_end = self.grid.ends_touched(box)[0].any()
        if is_at_an_end or steps_mm.max() > _UNEVEN_STEPS * steps_mm.min():
            raise self._incomplete()
        super().check(box)


class LazySeries:
    """Opens the series of a Retrieval, with no more of its instances than that takes."""

    def __init__(self, retrieval: Retrieval) -> None:
        self._retrieval = retrieval
        self._guesses: dict[str, Elements] = {}

    @property
    def is_guessed(self) -> bool:
        """Whether the scan that was last opened has slices whose headers were not read."""
        return bool(self._guesses)

    def use[T](self, work: Callable[[DicomScan], T]) -> T:
        """Run `work` on the scan, and again whenever a fetched slice corrects the scan."""
        while True:
            try:
                return work(self._scan())
            except _WrongGuess:
                continue

    def patient_of(self, scan: DicomScan) -> PatientIds:
        """Read whose scan it is from one of its slices, preferring one that is at hand."""
        files = [frame.file for frame in scan.frames]
        with min(files, key=lambda file: file.name in self._guesses).open() as stream:
            return patient_ids_in(stream)

    def _scan(self) -> DicomScan:
        retrieval = self._retrieval
        self._guesses = self._guess_headers()
        if not self._guesses:
            retrieval.fetch_all()
        files = [self._file(uid) for uid in (*retrieval.files, *self._guesses)]
        if retrieval.undelivered:
            return _IncompleteScan(files, retrieval)
        return DicomScan(files, retrieval.series.series_uid, Policy(prefetch=self._fetch))

    def _guess_headers(self) -> dict[str, Elements]:
        """Guess at each slice that is not at hand, or at none if the PACS says too little."""
        retrieval = self._retrieval
        listing = retrieval.listing or {}
        placed = [uid for uid, values in listing.items() if tags.text(values.get(tags.POSITION))]
        if retrieval.is_exhausted or len(placed) <= len(listing) / 2:
            return {}
        if not retrieval.is_listed_whole:
            return {}
        sample = _typical({uid: listing[uid] for uid in placed}, retrieval.files)
        retrieval.fetch([sample, *listing.keys() - placed])
        template = None if retrieval.is_exhausted else _slice_header(self._file(sample))
        if template is None:
            return {}
        return {
            uid: replace(template, values=template.values | listing[uid])
            for uid in placed
            if uid not in retrieval.files
        }

    def _file(self, uid: str) -> ScanFile:
        path = self._retrieval.files.get(uid)
        if path:
            return ScanFile(uid, path.stat().st_size, lambda: path.open("rb"))
        return ScanFile(uid, 0, partial(self._open, uid), header=self._guesses[uid])

    def _open(self, uid: str) -> IO[bytes]:
        self._fetch([uid])
        return self._retrieval.files[uid].open("rb")

    def _fetch(self, uids: Iterable[str]) -> None:
        new = [uid for uid in uids if uid not in self._retrieval.files]
        self._retrieval.fetch(new)
        for uid in new:
            header = None if self._retrieval.is_exhausted else _slice_header(self._file(uid))
            if header is None or _trimmed(header) != _trimmed(self._guesses[uid]):
                raise _WrongGuess


def _typical(listing: Mapping[str, Mapping[int, bytes]], at_hand: Iterable[str]) -> str:
    """Choose a slice of the commonest orientation, and one that is at hand if there is any."""
    alike: dict[bytes | None, list[str]] = {}
    for uid, values in listing.items():
        alike.setdefault(values.get(tags.ORIENTATION), []).append(uid)
    uids = max(alike.values(), key=len)
    return min(set(uids).intersection(at_hand), default=uids[len(uids) // 2])


def _slice_header(file: ScanFile) -> Elements | None:
    """Read a file's header if it is one plain CT slice."""
    try:
        header = read_header(file)
        frames = read_contents(file, header).frames if header else []
    except MvcnetError:
        return None
    return header if len(frames) == 1 and frames[0].number is None else None


def _trimmed(header: Elements) -> dict[int, bytes]:
    """A header's values without their padding, which a PACS need not keep."""
    return {tag: value.rstrip(b" \0") for tag, value in header.values.items()}
