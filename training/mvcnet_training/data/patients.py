"""Finds the patient ids that are one patient, because they share a scan."""

from collections.abc import Sequence
from dataclasses import replace

from scipy.cluster.hierarchy import DisjointSet

from mvcnet_training.data.examples import Example
from mvcnet_training.data.wrong_points import Background


def with_patients_merged(
    examples: Sequence[Example], backgrounds: Sequence[Background]
) -> tuple[list[Example], list[Background]]:
    """Give all that shares a scan one patient id, so that no split by patient can part it."""
    everything: list[Example | Background] = [*examples, *backgrounds]
    groups = DisjointSet(one.patient for one in everything)
    owners: dict[bytes, str] = {}
    for one in everything:
        for scan in one.scan_hashes:
            groups.merge(owners.setdefault(scan, one.patient), one.patient)
    merged = {patient: min(group) for group in groups.subsets() for patient in group}
    return (
        [replace(e, patient=merged[e.patient], listed_as=e.patient_id) for e in examples],
        [replace(b, patient=merged[b.patient]) for b in backgrounds],
    )
