"""Figures of merit, with bootstrap intervals over patients."""

from collections.abc import Sequence

import numpy as np
from scipy.stats import rankdata
from sklearn.metrics import roc_curve

from mvcnet.geometry import Array

METRICS = ("auc", "accuracy", "sensitivity", "specificity", "precision", "calibration_error")
_RESAMPLES = 1000
_BINS = 10
_HAIR = 1e-9


def measure(truth: Array, probabilities: Array) -> Array:
    """Compute METRICS. Of two classes the second is positive; of more, each in turn, averaged."""
    called = probabilities.argmax(axis=1)
    rows = []
    for index in _positives(truth, probabilities):
        actual, said = truth == index, called == index
        positives, negatives = actual.sum(), (~actual).sum()
        wins = rankdata(probabilities[:, index])[actual].sum() - positives * (positives + 1) / 2
        hits, rejections = (actual & said).sum(), (~actual & ~said).sum()
        counted = np.array([wins, hits, rejections, hits])
        possible = np.array([positives * negatives, positives, negatives, max(1, said.sum())])
        rows.append(counted / np.where(possible > 0, possible, np.nan))
    auc, *rates = np.mean(rows, axis=0)
    claimed, observed, counts = reliability(truth, probabilities)
    calibration_error = np.abs(claimed - observed) @ counts / len(truth)
    return np.array([auc, (called == truth).mean(), *rates, calibration_error])


def _positives(truth: Array, probabilities: Array) -> list[int]:
    return [1] if probabilities.shape[1] == 2 else list(np.unique(truth).tolist())


def roc(truth: Array, probabilities: Array) -> tuple[Array, Array]:
    """The false and true positive rates of the curve whose area is `measure`'s AUC.

    Of more than two classes it is the mean height of each one's curve against the rest.
    """
    positives = _positives(truth, probabilities)
    curves = [roc_curve(truth == index, probabilities[:, index])[:2] for index in positives]
    corners = np.unique(np.concatenate([across for across, _ in curves]))
    # A curve may rise straight up at a corner, so it is read just before and just after each.
    across = np.stack([corners - _HAIR, corners + _HAIR], axis=1).ravel()
    up = np.mean([np.interp(across, *curve) for curve in curves], axis=0)
    return across.clip(0, 1), up


def reliability(truth: Array, probabilities: Array) -> tuple[Array, Array, Array]:
    """Mean probability, observed share and count, in each filled one of ten equal bins.

    With two classes it is the second's probability; with more, the called class's.
    """
    if probabilities.shape[1] == 2:
        claimed, happened = probabilities[:, 1], truth == 1
    else:
        claimed, happened = probabilities.max(axis=1), probabilities.argmax(axis=1) == truth
    bins = np.minimum((claimed * _BINS).astype(int), _BINS - 1)
    counts, claims, events = (np.bincount(bins, w, _BINS) for w in (None, claimed, happened))
    filled = counts > 0
    return claims[filled] / counts[filled], events[filled] / counts[filled], counts[filled]


def summarise(
    truth: Array, runs: Sequence[Array], patients: Array, with_intervals: bool = True
) -> dict[str, dict[str, float | None]]:
    """Each metric's mean over the runs, with a 95% interval."""

    def mean(rows: Array) -> Array:
        return np.asarray(np.mean([measure(truth[rows], run[rows]) for run in runs], axis=0))

    columns = {"value": mean(np.arange(len(truth)))}
    if with_intervals:
        groups = [np.flatnonzero(patients == patient) for patient in np.unique(patients)]
        draws = np.random.default_rng(0).integers(len(groups), size=(_RESAMPLES, len(groups)))
        samples = np.array([mean(np.concatenate([groups[g] for g in draw])) for draw in draws])
        usable = samples[~np.isnan(samples).any(axis=1)]
        if len(usable):
            columns["low"], columns["high"] = np.percentile(usable, [2.5, 97.5], axis=0)
    return {
        metric: {name: rounded(column[index]) for name, column in columns.items()}
        for index, metric in enumerate(METRICS)
    }


def rounded(value: float) -> float | None:
    """A figure as JSON holds it: four decimals, or null."""
    return None if np.isnan(value) else round(float(value), 4)
