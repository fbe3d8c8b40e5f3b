"""Exact search over reference and site lesions, on a flat FAISS index."""

import hashlib
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import faiss
import numpy as np

from mvcnet.engine import Device
from mvcnet.errors import refusal
from mvcnet.grid import Array
from mvcnet.reference import ReferenceLesion, read_reference
from mvcnet.schema import Options, SimilarLesion

# Database key (negative for a reference lesion), id, label, diameter, scan hash, patient key.
Entry = tuple[int, str, str | None, float, bytes, str | None]

_COLUMNS: dict[str, Any] = {
    "key": np.int64,
    "id": "S32",
    "label": np.int32,
    "diameter_mm": np.float64,
    "scan": np.int64,
    "patient": np.int64,
    "is_live": np.bool_,
}
_SPARE_CANDIDATES = 64


def picture_address(lesion_id: str) -> str:
    return f"/v1/lesions/{lesion_id}/views.png"


class SearchIndex:
    """Rows are only ever added: a change or an erasure marks the old row dead.

    That suits FAISS on a GPU, which can neither remove rows nor select among them. Filtered
    queries therefore run on the copy in main memory.
    """

    def __init__(self, size: int, device: Device = "cpu") -> None:
        self._lock = threading.Lock()  # FAISS crashes on an add during a search
        self._index = faiss.IndexFlatIP(size)
        self._on_gpu: Any = None
        if device == "cuda":
            if not faiss.get_num_gpus():
                raise refusal(
                    "invalid_settings",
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
        self._greatest_key = 0

    @classmethod
    def with_reference(cls, repository: Path, device: Device) -> Self:
        reference = read_reference(repository)
        index = cls(reference.vectors.shape[1], device)
        index._reference = reference.lesions
        entries: list[Entry] = [
            (-number, "", r.label, r.diameter_mm, bytes.fromhex(r.scan_hash), r.patient_key)
            for number, r in enumerate(reference.lesions, 1)
        ]
        if entries:
            index.put(entries, reference.vectors)
        return index

    def put(self, entries: Sequence[Entry], vectors: Array) -> None:
        """Add lesions, in place of any earlier rows with their keys."""
        keys, ids, labels, diameters, scans, patients = zip(*entries, strict=True)
        with self._lock:
            self._kill([key for key in keys if 0 < key <= self._greatest_key])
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
        with self._lock:
            self._kill(keys)

    def _kill(self, keys: Sequence[int]) -> None:
        if keys:
            self._columns["is_live"][np.isin(self._columns["key"], keys)] = False

    def similar(self, vector: Array, scan_hash: bytes, options: Options) -> list[SimilarLesion]:
        count, query = options.similar, vector[None]
        is_filtered = any((
            options.similar_label, options.similar_min_diameter_mm, options.similar_max_diameter_mm,
            options.similar_source == "reference",
        ))  # fmt: skip
        with self._lock:
            if not (total := self._index.ntotal):
                return []
            if not is_filtered:
                # Few rows are excluded, so the best few nearly always hold enough that are not.
                wanted = min(total, count + _SPARE_CANDIDATES)
                (scores,), (rows,) = (self._on_gpu or self._index).search(query, wanted)
                allowed = self._allowed(rows, scan_hash, options)
                if allowed.sum() >= count or wanted == total:
                    return self._describe(rows[allowed][:count], scores[allowed])
            bitmap = np.packbits(self._allowed(slice(total), scan_hash, options), bitorder="little")
            selector = faiss.IDSelectorBitmap(bitmap)
            (scores,), (rows,) = self._index.search(
                query, count, params=faiss.SearchParameters(sel=selector)
            )
            return self._describe(rows[rows >= 0], scores)

    def _allowed(self, rows: Array | slice, scan_hash: bytes, options: Options) -> Array:
        def column(name: str) -> Array:
            return self._columns[name][rows]

        allowed: Array = column("is_live") & (column("scan") != _numbers([scan_hash])[0])
        if options.patient_key:
            allowed &= column("patient") != _patient_numbers([options.patient_key])[0]
        if options.similar_label:
            allowed &= column("label") == self._label_codes.get(options.similar_label, -1)
        if options.similar_source:
            allowed &= (column("key") < 0) == (options.similar_source == "reference")
        if options.similar_min_diameter_mm:
            allowed &= column("diameter_mm") >= options.similar_min_diameter_mm
        if options.similar_max_diameter_mm:
            allowed &= column("diameter_mm") <= options.similar_max_diameter_mm
        return allowed

    def _describe(self, rows: Array, scores: Array) -> list[SimilarLesion]:
        found = []
        for row, score in zip(rows, scores, strict=False):
            key, site_id = self._columns["key"][row], self._columns["id"][row].decode()
            reference = self._reference[-key - 1] if key < 0 else None
            found.append(
                SimilarLesion(
                    id=reference.id if reference else site_id,
                    similarity=min(1.0, float(score)),
                    label=self._labels[self._columns["label"][row]],
                    diameter_mm=self._columns["diameter_mm"][row],
                    rating=reference.rating if reference else None,
                    source="reference" if reference else "site",
                    picture=None if reference else picture_address(site_id),
                )
            )
        return found


def _numbers(hashes: Iterable[bytes]) -> Array:
    return np.frombuffer(b"".join(value[:8] for value in hashes), np.int64)


def _patient_numbers(keys: Iterable[str | None]) -> Array:
    return _numbers(hashlib.blake2b(key.encode()).digest() if key else bytes(8) for key in keys)
