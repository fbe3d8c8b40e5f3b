"""Predictions for each fold from a method that never saw its patients."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from sklearn.neighbors import NearestNeighbors

from mvcnet.errors import Code, refusal
from mvcnet.geometry import Array, Region
from mvcnet_training.data.augmentation import thickened
from mvcnet_training.data.examples import SPHERE_DIAMETER, Example
from mvcnet_training.data.wrong_points import random_directions
from mvcnet_training.evaluation.baselines import baseline_predictions
from mvcnet_training.networks.predict import Predictions

FOLDS = 5
NEIGHBOURS = (1, 5, 10)

Predictor = Callable[[Sequence[Region]], Predictions]


@dataclass(frozen=True)
class Cohort:
    examples: Sequence[Example]
    classes: tuple[str, ...]
    scored_folds: Sequence[int] | None = None

    @property
    def truth(self) -> Array:
        """Each lesion's class index; -1 where it has no label."""
        return np.array([self.classes.index(e.label) if e.label else -1 for e in self.examples])

    @property
    def patients(self) -> Array:
        return np.array([example.patient for example in self.examples])

    @property
    def folds(self) -> Array:
        """The table's own folds, or else patients dealt out in turn within each class."""
        given = {(example.patient, example.fold) for example in self.examples}
        if {fold for _, fold in given} != {None}:
            if len(dict(given)) < len(given) or None in dict(given).values():
                raise refusal(
                    Code.INVALID_TABLE, "Give every patient exactly one fold, or none a fold."
                )
            return np.array([example.fold for example in self.examples])
        top = dict(sorted(zip(self.patients, self.truth, strict=True)))
        shuffled = np.random.default_rng(0).permutation(list(top))
        dealt = {p: turn % FOLDS for turn, p in enumerate(sorted(shuffled, key=top.__getitem__))}
        return np.array([dealt[patient] for patient in self.patients])

    def held_out(self) -> list[Array]:
        folds = self.folds
        masks = [folds == fold for fold in self.scored_folds or np.unique(folds)]
        if any(not mask.any() or len(set(self.truth[~mask]) - {-1}) < 2 for mask in masks):
            raise refusal(
                Code.INVALID_TABLE, "Each fold needs lesions, and two classes in the other folds."
            )
        return masks

    def members(self, mask: Array) -> list[Example]:
        return [self.examples[index] for index in np.flatnonzero(mask).tolist()]


@dataclass
class Run:
    """One method's held-out results, a row for each lesion; NaN in folds that were not scored."""

    probabilities: Array
    neighbours: Array  # for each of NEIGHBOURS, the share that has the lesion's label
    disturbed: dict[str, Array] = field(default_factory=dict)
    embeddings: Array | None = None  # of the first scored fold


def _empty_run(cohort: Cohort) -> Run:
    rows = len(cohort.examples)
    return Run(
        np.full((rows, len(cohort.classes)), np.nan), np.full((rows, len(NEIGHBOURS)), np.nan)
    )


def _neighbour_shares(vectors: Array, truth: Array, test: Array) -> Array:
    known = ~test & (truth >= 0)
    finder = NearestNeighbors(n_neighbors=min(max(NEIGHBOURS), known.sum())).fit(vectors[known])
    same = truth[known][finder.kneighbors(vectors[test])[1]] == truth[test, None]
    return np.stack([same[:, :count].mean(axis=1) for count in NEIGHBOURS], axis=1)


def run_baseline(cohort: Cohort, name: str, visible: Callable[[Array], Array] | None = None) -> Run:
    """`visible` narrows a fold's training rows to those whose labels may be used."""
    run, truth = _empty_run(cohort), cohort.truth
    for test in cohort.held_out():
        training = visible(~test) if visible else ~test
        probabilities, features = baseline_predictions(
            name, cohort.examples, truth, training, len(cohort.classes)
        )
        run.probabilities[test] = probabilities[test]
        run.neighbours[test] = _neighbour_shares(features, truth, test)
    return run


def run_model(
    cohort: Cohort, fit: Callable[[list[Example]], Predictor], disturb: bool = False
) -> Run:
    run, truth = _empty_run(cohort), cohort.truth
    for test in cohort.held_out():
        predictor, wanted = fit(cohort.members(~test)), test | (truth >= 0)
        found = predictor([example.region for example in cohort.members(wanted)])
        run.probabilities[test] = found.probabilities[test[wanted]]
        run.neighbours[test] = _neighbour_shares(found.search_vectors, truth[wanted], test[wanted])
        if run.embeddings is None:
            run.embeddings = found.embeddings[test[wanted]]
        for name, change in _disturbances(cohort).items() if disturb else ():
            results = run.disturbed.setdefault(name, np.full_like(run.probabilities, np.nan))
            results[test] = predictor(list(map(change, cohort.members(test)))).probabilities
    return run


def _disturbances(cohort: Cohort) -> dict[str, Callable[[Example], Region]]:
    rng = np.random.default_rng(0)
    changes: dict[str, Callable[[Example], Region]] = {
        "centre off by 2 mm": partial(_shifted, rng),
        "slices of 5 mm": lambda example: thickened(example.region, 5, rng.random()),
    }
    if all(SPHERE_DIAMETER in example.numbers for example in cohort.examples):
        changes["sphere diameter given"] = lambda example: replace(
            example.region, diameter_mm=example.numbers[SPHERE_DIAMETER]
        )
    return changes


def _shifted(rng: np.random.Generator, example: Example) -> Region:
    center = example.region.center_lps_mm + 2 * random_directions(1, rng)[0]
    return replace(example.region, center_lps_mm=center)
