"""Predictions for each fold from a method that never saw its patients."""

import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from sklearn.neighbors import NearestNeighbors
from tqdm import tqdm

from mvcnet.geometry import Array, Region
from mvcnet.model import Assessment, Engine, Outline, assess_each
from mvcnet_training.data.wrong_points import Background
from mvcnet_training.evaluation.baselines import baseline_predictions
from mvcnet_training.evaluation.cohort import Cohort
from mvcnet_training.evaluation.disturbances import as_intended, disturbances

NEIGHBOURS = (1, 5, 10)
SHOWN_NEIGHBOURS = 5
_WRONG_POINTS_A_SCAN = 300


@dataclass
class Run:
    """One method's held-out results, a row for each lesion; NaN in folds that were not scored."""

    probabilities: Array  # even odds where the model abstains
    is_answered: Array
    neighbours: Array  # for each of NEIGHBOURS, the share that has the lesion's label
    nearest: Array  # the rows of its neighbours among all lesions, labelled or not
    abstentions: dict[int, str] = field(default_factory=dict)  # the codes, by row
    attributes: dict[str, Array] = field(default_factory=dict)
    outlines: dict[int, Outline | None] = field(default_factory=dict)
    disturbed: dict[str, Array] = field(default_factory=dict)  # NaN where it abstains
    wrong_points: dict[str, list[bool]] = field(default_factory=lambda: defaultdict(list))
    embeddings: Array | None = None  # of the first scored fold

    @classmethod
    def empty(cls, cohort: Cohort) -> Self:
        rows = len(cohort.examples)
        return cls(
            np.full((rows, len(cohort.classes)), np.nan),
            np.zeros(rows, bool),
            np.full((rows, len(NEIGHBOURS)), np.nan),
            np.zeros((rows, SHOWN_NEIGHBOURS), int),
        )

    @property
    def is_scored(self) -> Array:
        """Which lesions are in a fold that was scored."""
        return np.asarray(~np.isnan(self.probabilities[:, 0]))

    def find_neighbours(self, vectors: Array, truth: Array, test: Array) -> None:
        """Search the other folds for the neighbours of one fold's lesions."""
        labelled = _nearest(vectors, ~test & (truth >= 0), test, max(NEIGHBOURS))
        same = truth[labelled] == truth[test, None]
        self.neighbours[test] = np.stack([same[:, :n].mean(axis=1) for n in NEIGHBOURS], axis=1)
        self.nearest[test] = _nearest(vectors, ~test, test, SHOWN_NEIGHBOURS)


def _nearest(vectors: Array, among: Array, asked: Array, count: int) -> Array:
    """The rows of the nearest vectors; with too few to choose from, the last is repeated."""
    finder = NearestNeighbors(n_neighbors=min(count, among.sum())).fit(vectors[among])
    found = np.flatnonzero(among)[finder.kneighbors(vectors[asked])[1]]
    return np.pad(found, [(0, 0), (0, count - found.shape[1])], "edge")


def run_baseline(cohort: Cohort, name: str, visible: Callable[[Array], Array] | None = None) -> Run:
    """Cross-validate a simple baseline. `visible` narrows the rows whose labels it may use."""
    run, truth = Run.empty(cohort), cohort.truth
    for test in cohort.held_out():
        training = visible(~test) if visible else ~test
        probabilities, features = baseline_predictions(
            name, cohort.examples, truth, training, len(cohort.classes)
        )
        run.probabilities[test], run.is_answered[test] = probabilities[test], True
        run.find_neighbours(features, truth, test)
    return run


def run_model(
    cohort: Cohort,
    engine_without: Callable[[Array], Engine],
    backgrounds: Sequence[Background] | None = None,
) -> Run:
    """Score each fold with a model that was made without it.

    Given `backgrounds`, even none, the model is also tried on disturbed lesions and wrong points.
    """
    run, truth = Run.empty(cohort), cohort.truth
    for test in cohort.held_out():
        engine, rows = engine_without(test), np.flatnonzero(test).tolist()
        has_outliner, rng = engine.manifest.outliner is not None, np.random.default_rng(rows[0])
        regions = [as_intended(example, has_outliner, rng) for example in cohort.examples]
        order = list(map(engine.manifest.classes.index, cohort.classes))
        vectors, embeddings = [], []
        for row, found in enumerate(assess_each(engine, regions)):
            vectors.append(found.outputs["search_vector"])
            if test[row]:
                embeddings.append(found.outputs["embeddings"])
                _record(run, row, found, engine, order)
        run.find_neighbours(np.array(vectors), truth, test)
        if run.embeddings is None:
            run.embeddings = np.array(embeddings)
        if backgrounds is None:
            continue
        ways = disturbances(list(cohort.examples), has_outliner)
        for name, disturb in tqdm(ways.items(), "Disturbing", disable=None, file=sys.stderr):
            disturbed = (disturb(cohort.examples[row], regions[row], rng) for row in rows)
            results = run.disturbed.setdefault(name, np.full_like(run.probabilities, np.nan))
            results[rows] = [_answer(found)[order] for found in assess_each(engine, disturbed)]
        diameters_mm = None if has_outliner else [region.known_diameter_mm for region in regions]
        for background in cohort.split(backgrounds, test)[1]:
            for way, points in background.mistakes(diameters_mm, _WRONG_POINTS_A_SCAN, rng).items():
                run.wrong_points[way] += _abstained(engine, points)
    return run


def _record(run: Run, row: int, found: Assessment, engine: Engine, order: list[int]) -> None:
    run.probabilities[row] = np.nan_to_num(_answer(found)[order], nan=1 / len(order))
    if found.abstention:
        run.abstentions[row] = found.abstention.code
    run.is_answered[row] = found.abstention is None
    if engine.manifest.outliner:
        run.outlines[row] = found.outline
    for index, scale in enumerate(engine.manifest.attributes):
        values = run.attributes.setdefault(scale.name, np.full(len(run.probabilities), np.nan))
        values[row] = (
            np.mean(scale.scale) if found.abstention else found.outputs["attributes"][index]
        )


def _answer(found: Assessment) -> Array:
    return found.outputs["probabilities"] * (np.nan if found.abstention else 1)


def _abstained(engine: Engine, points: Sequence[Region]) -> list[bool]:
    return [found.abstention is not None for found in assess_each(engine, points)]
