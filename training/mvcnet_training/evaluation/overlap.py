"""Records what a model is trained on, and finds the patients of a table that it has seen."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from sklearn.neighbors import NearestNeighbors

from mvcnet.model import (
    ReferenceLesion,
    assess_each,
    read_manifest,
    read_reference,
    shipped_repository,
)
from mvcnet.model.manifest import MANIFEST_FILE
from mvcnet_training.data.examples import Example
from mvcnet_training.data.wrong_points import Background
from mvcnet_training.networks.checkpoint import Checkpoint, checkpoint_path, load_checkpoint
from mvcnet_training.networks.graphs import TorchEngine, fingerprint_of
from mvcnet_training.networks.provenance import Origin, Provenance

# A distance between the shipped model's search vectors. No two of its own lesions are so near.
_SAME_LESION = 0.05


@dataclass(frozen=True)
class Seen:
    """What a model was trained on, as far as its files tell."""

    scans: frozenset[str] = frozenset()
    patients: frozenset[str] = frozenset()
    includes_shipped: bool = False
    is_incomplete: bool = False

    @classmethod
    def by(cls, name: str, checkpoint: Checkpoint) -> Self:
        """Read a checkpoint's record, and the reference lesions of its repository if it has one."""
        record, is_shipped = checkpoint.provenance, _is_shipped(checkpoint)
        folder = shipped_repository() if is_shipped else checkpoint_path(name).parent
        lesions = _reference_of(folder, checkpoint)
        scans = frozenset(record.scans if record else (lesion.scan_hash for lesion in lesions))
        patients = frozenset(_hashed(one.patient_key) for one in lesions if one.scan_hash in scans)
        if record is None:
            return cls(scans, patients, includes_shipped=is_shipped, is_incomplete=not is_shipped)
        ancestors = record.has_shipped_ancestor, record.has_unknown_ancestor
        return cls(scans, patients.union(record.patients), *ancestors)

    def patients_among(
        self, examples: Sequence[Example], backgrounds: Sequence[Background]
    ) -> frozenset[str]:
        """The patients who are known by their id, by a scan, or by the look of a lesion."""
        everything: list[Example | Background] = [*examples, *backgrounds]
        found = {e.patient for e in examples if _hashed(e.patient_id) in self.patients}
        found |= {b.patient for b in backgrounds if _hashed(b.patient) in self.patients}
        found |= {one.patient for one in everything if self.scans & _scans_of([one])}
        others = [example for example in examples if example.patient not in found]
        if self.includes_shipped and others:
            found |= _patients_with_a_shipped_lesion(others)
        return frozenset(found)

    def after_training(
        self,
        origin: Origin,
        labels: dict[str, str],
        examples: Sequence[Example],
        backgrounds: Sequence[Background],
    ) -> Provenance:
        """The record of a model that has seen all this, and now these lesions and scans too."""
        ids = {example.patient_id for example in examples} | {b.patient for b in backgrounds}
        return Provenance(
            origin=origin,
            labels=labels,
            scans=tuple(sorted(self.scans | _scans_of([*examples, *backgrounds]))),
            patients=tuple(sorted(self.patients | set(map(_hashed, ids)))),
            has_shipped_ancestor=self.includes_shipped,
            has_unknown_ancestor=self.is_incomplete,
        )


def _is_shipped(checkpoint: Checkpoint) -> bool:
    return fingerprint_of(checkpoint) == read_manifest(shipped_repository()).fingerprint


def _reference_of(folder: Path, checkpoint: Checkpoint) -> Sequence[ReferenceLesion]:
    if not (folder / MANIFEST_FILE).exists():
        return []
    is_its_own = read_manifest(folder).fingerprint == fingerprint_of(checkpoint)
    return read_reference(folder).lesions if is_its_own else []


def _hashed(patient: str) -> str:
    return hashlib.sha256(patient.casefold().encode()).hexdigest()[:16]


def _scans_of(parts: Collection[Example | Background]) -> set[str]:
    return {scan.hex() for one in parts for scan in one.scan_hashes}


def _patients_with_a_shipped_lesion(examples: Sequence[Example]) -> set[str]:
    """LIDC-IDRI circulates under other ids and without its UIDs, but a lesion keeps its vector."""
    engine = TorchEngine(load_checkpoint("shipped"))
    found = assess_each(engine, (example.as_whole_scan() for example in examples))
    vectors = np.array([one.outputs["search_vector"] for one in found])
    finder = NearestNeighbors(n_neighbors=1).fit(read_reference(shipped_repository()).vectors)
    distances = finder.kneighbors(vectors)[0][:, 0]
    pairs = zip(examples, distances, strict=True)
    return {example.patient for example, distance in pairs if distance < _SAME_LESION}
