"""Exact search over reference and site lesions, on a flat FAISS index."""

import hashlib
import operator
import threading
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any, Self

import faiss
import numpy as np

from mvcnet.errors import Code, refusal
from mvcnet.geometry import Array
from mvcnet.model import Device, ReferenceLesion, read_reference
from mvcnet.schema import Options, SimilarLesion

# Database key (negative for a reference lesion), id, label, diameter, scan hash, patient key.
type Entry = tuple[int, str, str | None, float, bytes, str | None]

_COLUMNS: dict[str, Any] = {
    "key": np.int64,
    "id": "S32",
    "label": np.int32,
    "diameter_mm": np.float32,
    "scan": np.int64,
    "patient": np.int64,
    "is_live": np.bool_,
}
_SPARE_CANDIDATES = 64
ROUNDING_DISTANCE = 1e-3  # between two search vectors of the very same voxels
_FEWEST_TO_JUDGE, _MOST_TO_JUDGE = 200, 2000


def picture_address(lesion_id: str) -> str:
    """The path at which a gateway draws a site's lesion."""
    return f"/v1/lesions/{lesion_id}/views.png"


@dataclass(frozen=True, eq=False)
class Hit:
    """A lesion that a search found."""

    key: int  # negative for a reference lesion
    scan: int  # the `scan_number` of its hash
    vector: Array
    lesion: SimilarLesion


def scan_number(scan_hash: bytes) -> int:
    """Shorten a scan's hash to the number that an index keeps."""
    return int(_numbers([scan_hash])[0])


class SearchIndex:
    """The search vectors, with what is needed to filter and describe their lesions.

    Rows are only ever added: a change or an erasure marks the old row dead.

    That suits FAISS on a GPU, which can neither remove rows nor select among them. Filtered queries
    therefore run on the copy in main memory.
    """

    def __init__(self, size: int, device: Device = "cpu") -> None:
        self._lock = threading.Lock()  # FAISS crashes on an add during a search
        self._index = faiss.IndexFlatIP(size)
        self._on_gpu: Any = None
        if device == "cuda":
            if not faiss.get_num_gpus():
                raise refusal(
                    Code.INVALID_SETTINGS,
                    "A GPU was asked for, and FAISS sees none. Install the gpu extra.",
                )
            self._resources = faiss.StandardGpuResources()
            self._on_gpu = faiss.GpuIndexFlatIP(self._resources, size)
        self.description = f"FAISS flat on {device}"
        self._columns: dict[str, Array] = {
            name: np.empty(0, kind) for name, kind in _COLUMNS.items()
        }
        self._labels: list[str | None] = []
        self._label_codes: dict[str | None, int] = {}
        self._reference: Sequence[ReferenceLesion] = ()
        self._has_pictures = False
        self._greatest_key = 0
        # A search vector that is nearer than this to a reference lesion's is of that lesion.
        self.copy_distance = ROUNDING_DISTANCE

    @classmethod
    def with_reference(cls, repository: Path, device: Device) -> Self:
        """Build an index that starts with a model's reference lesions."""
        reference = read_reference(repository)
        index = cls(reference.vectors.shape[1], device)
        index._reference, index._has_pictures = reference.lesions, reference.has_pictures
        entries: list[Entry] = [
            (-number, "", r.label, r.diameter_mm, bytes.fromhex(r.scan_hash), r.patient_key)
            for number, r in enumerate(reference.lesions, 1)
        ]
        if entries:
            index.put(entries, reference.vectors)
        if len(entries) >= _FEWEST_TO_JUDGE:
            least = _least_distance(reference.vectors[:_MOST_TO_JUDGE])
            index.copy_distance = max(ROUNDING_DISTANCE, 0.75 * least)
        return index

    def put(self, entries: Sequence[Entry], vectors: Array) -> None:
        """Add lesions, in place of any earlier rows with their keys."""
        keys, ids, labels, diameters, scans, patients = zip(*entries, strict=True)
        with self._lock:
            self._mark_dead([key for key in keys if 0 < key <= self._greatest_key])
            self._greatest_key = max(self._greatest_key, *keys)
            for label in set(labels) - self._label_codes.keys():
                self._label_codes[label] = len(self._labels)
                self._labels.append(label)
            start, stop = self._index.ntotal, self._index.ntotal + len(entries)
            codes = [self._label_codes[label] for label in labels]
            values = keys, ids, codes, diameters, _numbers(scans), _patient_numbers(patients), True
            for name, value in zip(_COLUMNS, values, strict=True):
                if stop > len(self._columns[name]):
                    self._columns[name] = np.resize(self._columns[name], stop + stop // 4)
                self._columns[name][start:stop] = value
            for index in filter(None, (self._index, self._on_gpu)):
                index.add(vectors)

    def erase(self, keys: Sequence[int]) -> None:
        """Keep these lesions out of every later search."""
        with self._lock:
            self._mark_dead(keys)

    def _mark_dead(self, keys: Sequence[int]) -> None:
        if keys:
            self._columns["is_live"][np.isin(self._columns["key"], keys)] = False

    def similar(self, vector: Array, scan_hash: bytes, options: Options) -> list[SimilarLesion]:
        """Find the nearest lesions that pass the filters, of other scans and patients."""
        hits = self.nearest(vector, [scan_number(scan_hash)], options, options.similar)
        return [hit.lesion for hit in hits]

    def nearest(
        self, vector: Array, own_scans: Collection[int], options: Options, count: int
    ) -> list[Hit]:
        """Find the `count` nearest that pass the filters, and are of none of `own_scans`."""
        query = vector[None]
        with self._lock:
            total = self._index.ntotal
            if not total:
                return []
            # Few rows are dead or the query's own, so the best few nearly always suffice.
            matching, wanted = self._matching(total, options), min(total, count + _SPARE_CANDIDATES)
            scores, rows = self._search(query, wanted, matching)
            others = self._others(rows, own_scans, options)
            if others.sum() >= count or len(rows) < wanted or wanted == total:
                return self._describe(rows[others][:count], scores[others])
            others = self._others(slice(total), own_scans, options)
            scores, rows = self._search(
                query, count, others if matching is None else others & matching
            )
            return self._describe(rows, scores)

    def _search(self, query: Array, count: int, mask: Array | None) -> tuple[Array, Array]:
        if mask is None:
            scores, rows = (self._on_gpu or self._index).search(query, count)
        else:
            selector = faiss.IDSelectorBitmap(np.packbits(mask, bitorder="little"))
            scores, rows = self._index.search(
                query, count, params=faiss.SearchParameters(sel=selector)
            )
        return scores[rows >= 0], rows[rows >= 0]

    def _matching(self, total: int, options: Options) -> Array | None:
        """The rows that pass the caller's filters; None if there is no filter."""
        labels, keys, diameters = (
            self._columns[n][:total] for n in ("label", "key", "diameter_mm")
        )
        masks = []
        if options.similar_label:
            masks.append(labels == self._label_codes.get(options.similar_label.strip(), -1))
        if options.similar_source:
            masks.append(keys < 0 if options.similar_source == "reference" else keys > 0)
        if options.similar_min_diameter_mm:
            masks.append(diameters >= options.similar_min_diameter_mm)
        if options.similar_max_diameter_mm:
            masks.append(diameters <= options.similar_max_diameter_mm)
        return reduce(operator.iand, masks) if masks else None

    def _others(self, rows: Array | slice, own_scans: Collection[int], options: Options) -> Array:
        """Which rows are live, and neither of the query's scan nor of its patient."""
        columns = self._columns
        others: Array = columns["is_live"][rows].copy()
        for scan in own_scans:
            others &= columns["scan"][rows] != scan
        if options.patient_key:
            others &= columns["patient"][rows] != _patient_numbers([options.patient_key.strip()])[0]
        return others

    def _reference_picture(self, number: int) -> str | None:
        return f"/v1/reference/{number}/views.png" if self._has_pictures else None

    def _describe(self, rows: Array, scores: Array) -> list[Hit]:
        names = ("key", "id", "label", "diameter_mm", "scan")
        columns = [self._columns[name][rows].tolist() for name in names]
        vectors, found = self._index.reconstruct_batch(rows), []
        for key, stored_id, label, diameter_mm, scan, vector, score in zip(
            *columns, vectors, scores.tolist(), strict=False
        ):
            site_id, reference = stored_id.decode(), self._reference[-key - 1] if key < 0 else None
            lesion = SimilarLesion(
                id=reference.id if reference else site_id,
                similarity=min(1.0, score),
                label=self._labels[label],
                diameter_mm=round(diameter_mm, 4),
                rating=reference.rating if reference else None,
                source="reference" if reference else "site",
                picture=self._reference_picture(-key) if reference else picture_address(site_id),
            )
            found.append(Hit(key, scan, vector, lesion))
        return found


def _least_distance(vectors: Array) -> float:
    """The distance between the two unit vectors that are most alike."""
    cosine = np.triu(vectors @ vectors.T, 1).max()
    return float(np.sqrt(max(0, 2 - 2 * cosine)))


def _numbers(hashes: Iterable[bytes]) -> Array:
    return np.frombuffer(b"".join(value[:8] for value in hashes), np.int64)


def _patient_numbers(keys: Iterable[str | None]) -> Array:
    return _numbers(hashlib.blake2b(key.encode()).digest() if key else bytes(8) for key in keys)
