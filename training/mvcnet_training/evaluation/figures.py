"""The figures of evaluation.json that need only the table's labels."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from mvcnet.geometry import Array
from mvcnet_training.evaluation.cohort import Cohort
from mvcnet_training.evaluation.cross_validation import NEIGHBOURS, Run
from mvcnet_training.evaluation.disturbances import DIAMETER_GIVEN
from mvcnet_training.evaluation.metrics import measure, rounded, summarise
from mvcnet_training.recipes.recipe import Rating

FORMAT_VERSION = 2
MODEL = "model"
_SIZE_BANDS_MM = (0, 6, 10, 20, np.inf)

type Runs = dict[str, list[Run]]  # by method, one a seed


def scored_rows(truth: Array, run: Run) -> Array:
    """Which lesions have a label, and are in a fold that was scored."""
    return np.asarray((truth >= 0) & run.is_scored)


def scores(
    cohort: Cohort, runs: Runs, truth: Array, with_intervals: bool = False
) -> dict[str, Any]:
    """Each method's metrics against one set of labels."""
    rows = scored_rows(truth, runs[MODEL][0])
    methods = {
        name: summarise(
            truth[rows],
            [run.probabilities[rows] for run in seeds],
            cohort.patients[rows],
            with_intervals,
        )
        for name, seeds in runs.items()
    }
    return {"lesions": int(rows.sum()), "methods": methods}


def label_figures(cohort: Cohort, runs: Runs, rating: Rating | None) -> dict[str, Any]:
    """Accuracy, overall and by size; neighbours; robustness; and abstention."""
    truth, main = cohort.truth, runs[MODEL]
    rows = scored_rows(truth, main[0])
    rules = {"label column": scores(cohort, runs, truth, with_intervals=True)}
    if not main[0].is_answered[rows].all():
        answered = np.where(main[0].is_answered, truth, -1)
        if answered.max() >= 0:
            rules["label column, where answered"] = scores(
                cohort, runs, answered, with_intervals=True
            )
    if rating:
        above = cohort.numbers(rating.column) - rating.midpoint
        sides = list(map(cohort.classes.index, rating.classes))
        by_rating = np.select([above < 0, above > 0], sides, -1)
        if by_rating.max() >= 0:
            title = f"{rating.column} below or above {rating.midpoint:g}"
            rules[title] = scores(cohort, runs, by_rating, with_intervals=True)
    diameters = np.array([example.region.known_diameter_mm for example in cohort.examples])
    bands = {
        f"{low} to {high} mm" if high < np.inf else f"{low} mm and more": (
            rows & (low <= diameters) & (diameters < high)
        )
        for low, high in pairwise(_SIZE_BANDS_MM)
    }
    return {
        "format_version": FORMAT_VERSION,
        "classes": cohort.classes,
        **({"positive_class": cohort.classes[1]} if len(cohort.classes) == 2 else {}),
        "merged_patient_ids": len({e.patient_id for e in cohort.examples})
        - len({*cohort.patients}),
        "overlap": _overlap(cohort, main[0]),
        "label_rules": rules,
        "size_bands": {
            name: scores(cohort, runs, np.where(band, truth, -1))
            for name, band in bands.items()
            if band.any()
        },
        "confusion": {
            name: _confusion(truth[rows], seeds[0].probabilities[rows])
            for name, seeds in runs.items()
        },
        "neighbour_precision": {
            name: {
                str(count): rounded(np.mean([run.neighbours[rows, column] for run in seeds]))
                for column, count in enumerate(NEIGHBOURS)
            }
            for name, seeds in runs.items()
        },
        "robustness": {name: _robustness(truth, main, name) for name in main[0].disturbed},
        "abstention": _abstention(main[0]),
    }


def _overlap(cohort: Cohort, run: Run) -> dict[str, int]:
    """How many lesions are of patients who were trained on, and how many of those were scored."""
    is_seen = np.array([example.patient in cohort.seen for example in cohort.examples])
    return {"lesions": int(is_seen.sum()), "scored": int((is_seen & run.is_scored).sum())}


def _confusion(truth: Array, probabilities: Array) -> list[list[int]]:
    """A row for each true class, a column for each called one."""
    counts = np.zeros((probabilities.shape[1],) * 2, int)
    np.add.at(counts, (truth, probabilities.argmax(axis=1)), 1)
    return list(counts.tolist())


def _robustness(truth: Array, runs: Sequence[Run], name: str) -> dict[str, float | None]:
    """A label has changed where the model answers both times, and differently."""
    found = []
    for run in runs:
        before, after, labelled = run.probabilities, run.disturbed[name], scored_rows(truth, run)
        is_answered = ~np.isnan(after[:, 0])
        changed = run.is_answered & is_answered & (before.argmax(axis=1) != after.argmax(axis=1))
        after = np.nan_to_num(after, nan=1 / after.shape[1])
        auc_before, auc_after = (measure(truth[labelled], p[labelled])[0] for p in (before, after))
        shares = is_answered[run.is_scored], changed[run.is_scored], changed[labelled]
        found.append([*map(np.mean, shares), auc_before - auc_after])
    keys = "answered", "labels_changed", "labels_changed_among_labelled", "auc_lost"
    return dict(zip(keys, map(rounded, np.mean(found, axis=0)), strict=True))


def _abstention(run: Run) -> dict[str, Any]:
    ways = {"lesions": ~run.is_answered[run.is_scored]}
    if DIAMETER_GIVEN in run.disturbed:
        ways["lesions_with_diameter"] = np.isnan(run.disturbed[DIAMETER_GIVEN][run.is_scored, 0])
    ways |= {way: np.array(outcomes) for way, outcomes in run.wrong_points.items() if outcomes}
    return {
        way: {"points": len(outcomes), "abstained": rounded(outcomes.mean())}
        for way, outcomes in ways.items()
    }
