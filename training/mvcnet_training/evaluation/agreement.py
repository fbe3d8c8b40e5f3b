"""How well a model agrees with radiologists, beside how well they agree with one another.

Each reader is left out in turn, and both that reader and the model are set against the others.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

from mvcnet.geometry import Array
from mvcnet.model import Outline
from mvcnet.model.outline import INSIDE
from mvcnet.tables import Row, read_table
from mvcnet_training.data.examples import NO_VALUE_WORDS, Example, mask_of
from mvcnet_training.evaluation.cohort import Cohort
from mvcnet_training.evaluation.cross_validation import Run
from mvcnet_training.evaluation.metrics import rounded
from mvcnet_training.recipes.recipe import Rating

_CLEAR_OF_MIDPOINT = 0.5  # a mean rating nearer than this gives no label

type Figures = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Readings:
    """Each reader's own outline and rating, as rows by the lesion's id."""

    by_lesion: dict[str, list[Row]]
    folder: Path  # from which the outlines' paths count


def read_readings(table: Path) -> Readings:
    """Read a table with a row for each reader's outline."""
    by_lesion = defaultdict(list)
    for line in read_table(table, ("lesion_id", "outline", "volume_mm3", "longest_mm")):
        by_lesion[line.text("lesion_id")].append(line)
    return Readings(by_lesion, table.parent)


def read_diagnoses(table: Path) -> dict[str, str]:
    """Read each patient's real diagnosis, by the patient's id. Unknown ones are left out."""
    rows = read_table(table, ("patient_id", "diagnosis"))
    given = {row.text("patient_id"): row.cells.get("diagnosis", "").casefold() for row in rows}
    unknown = ("", "unknown", *NO_VALUE_WORDS)
    return {patient: diagnosis for patient, diagnosis in given.items() if diagnosis not in unknown}


def with_masks(cohort: Cohort, run: Run) -> Figures:
    """The outlines against the table's own masks. A lesion with no outline counts as missed."""
    found = []
    for row, outline in run.outlines.items():
        example = cohort.examples[row]
        if example.mask is not None:
            grid = example.region.grid
            volume_mm3 = example.mask.sum() * np.prod(grid.spacing_mm)
            model = _of_model(example, outline)
            found.append(
                _errors(model, (example.mask, volume_mm3, example.region.known_diameter_mm))
            )
    return _summary({"model": found}) if found else {}


def with_readers(
    cohort: Cohort, run: Run, readings: Readings, rating: tuple[str, Rating] | None
) -> Figures:
    """The outlines and the predicted rating, against each reader's own."""
    errors, ratings = defaultdict(list), []
    for row in np.flatnonzero(run.is_scored).tolist():
        example = cohort.examples[row]
        lines = readings.by_lesion.get(example.id, [])
        if len(lines) < 2:
            continue
        if row in run.outlines:
            model = _of_model(example, run.outlines[row])
            readers = [_of_reader(example, line, readings.folder) for line in lines]
            for reader, others in _left_out(readers):
                masks, volumes, diameters = (
                    np.mean(part, axis=0) for part in zip(*others, strict=True)
                )
                errors["model"].append(_errors(model, (masks, volumes, diameters)))
                errors["one reader"].append(_errors(reader, (masks, volumes, diameters)))
                if run.outlines[row]:
                    errors["model, where outlined"].append(errors["model"][-1])
        if rating and run.is_answered[row] and all(rating[0] in line.cells for line in lines):
            given = [line.number(rating[0]) for line in lines]
            predicted = run.attributes[rating[0]][row]
            ratings += [(predicted, own, np.mean(others)) for own, others in _left_out(given)]
    figures = _summary(errors) if errors else {}
    return figures | (_ratings(np.array(ratings), rating[1]) if rating and ratings else {})


type _Drawing = tuple[Array, float, float]  # a mask, its volume and its longest diameter


def _left_out(readers: Sequence[Any]) -> list[tuple[Any, list[Any]]]:
    return [(own, [*readers[:at], *readers[at + 1 :]]) for at, own in enumerate(readers)]


def _of_model(example: Example, outline: Outline | None) -> _Drawing:
    if outline is None:
        return np.zeros(example.region.grid.shape), 0, 0
    measured = outline.measured
    return (
        outline.shares_on(example.region.grid) >= INSIDE,
        measured.volume_mm3,
        measured.diameter_mm,
    )


def _of_reader(example: Example, line: Row, folder: Path) -> _Drawing:
    mask = mask_of(line, "outline", folder, example.region)
    return mask, line.number("volume_mm3"), line.number("longest_mm")


def _errors(drawing: _Drawing, truth: _Drawing) -> tuple[float, float, float]:
    drawn, true = drawing[0] >= 0.5, truth[0] >= 0.5
    dice = 2 * (drawn & true).sum() / max(1, int(drawn.sum() + true.sum()))
    return dice, abs(drawing[1] / truth[1] - 1), abs(drawing[2] - truth[2])


def _summary(errors: dict[str, list[tuple[float, float, float]]]) -> Figures:
    titles = ("mean Dice", "median error of the volume", "median error of the diameter, mm")
    averages: tuple[Any, ...] = (np.mean, np.median, np.median)
    return {
        title: {
            who: rounded(average([one[index] for one in found])) for who, found in errors.items()
        }
        for index, (title, average) in enumerate(zip(titles, averages, strict=True))
    }


def _ratings(rows: Array, rating: Rating) -> Figures:
    """`rows` hold the model's rating, a reader's, and the mean of the other readers'."""
    others, both = rows[:, 2], {"model": rows[:, 0], "one reader": rows[:, 1]}
    is_clear = np.abs(others - rating.midpoint) >= _CLEAR_OF_MIDPOINT
    labels = others[is_clear] > rating.midpoint
    figures = {
        "rank correlation of the rating, where answered": {
            who: rounded(spearmanr(given, others).statistic) for who, given in both.items()
        }
    }
    if len(set(labels)) == 2:
        figures["AUC of the rating, where answered"] = {
            who: rounded(roc_auc_score(labels, given[is_clear])) for who, given in both.items()
        }
    return figures


def neighbour_gaps(cohort: Cohort, runs: dict[str, Run], columns: Sequence[str]) -> Figures:
    """The mean gap between an answered lesion's ratings and its neighbours', in deviations."""
    ratings = np.ma.masked_invalid(np.stack([cohort.numbers(column) for column in columns], 1))
    ratings /= ratings.std(axis=0)
    first = next(iter(runs.values()))
    at_random = np.random.default_rng(0).integers(len(ratings), size=first.nearest.shape)
    nearest = {name: run.nearest for name, run in runs.items()} | {"random": at_random}
    return {
        name: {"gap": rounded(np.abs(ratings[rows] - ratings[:, None])[first.is_answered].mean())}
        for name, rows in nearest.items()
    }


def with_diagnoses(cohort: Cohort, run: Run, diagnoses: dict[str, str], rating: Rating) -> Figures:
    """The AUC of each patient's most suspicious lesion against a diagnosis of the patient."""
    benign, suspicious = rating.classes
    is_cancer = {patient: found != benign.casefold() for patient, found in diagnoses.items()}
    patients = [p for p in np.unique(cohort.patients[run.is_scored]) if p in is_cancer]
    truth = np.array([is_cancer[patient] for patient in patients])
    if len(set(truth)) < 2:
        return {}
    scores = {
        "model": run.probabilities[:, cohort.classes.index(suspicious)],
        "readers' mean rating": np.nan_to_num(cohort.numbers(rating.column), nan=rating.midpoint),
        "diameter": np.array([example.region.known_diameter_mm for example in cohort.examples]),
    }
    draws = np.random.default_rng(0).integers(len(truth), size=(1000, len(truth)))
    draws = draws[np.ptp(truth[draws].astype(int), axis=1) > 0]
    figures = {}
    for name, of_lesions in scores.items():
        highest = np.array([of_lesions[cohort.patients == patient].max() for patient in patients])
        low, high = np.percentile([roc_auc_score(truth[d], highest[d]) for d in draws], [2.5, 97.5])
        figures[name] = {"patients": len(truth), "with cancer": int(truth.sum())} | {
            key: rounded(value)
            for key, value in (("auc", roc_auc_score(truth, highest)), ("low", low), ("high", high))
        }
    return figures
