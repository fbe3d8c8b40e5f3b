"""Each lesion's held-out prediction: as rows of a table, and the worst of them."""

import numpy as np

from mvcnet_training.evaluation.figures import MODEL, scored_rows
from mvcnet_training.evaluation.metrics import rounded
from mvcnet_training.evaluation.scoring import Evaluation


def prediction_rows(evaluation: Evaluation) -> list[dict[str, object]]:
    """A row for each lesion of the table, with the first seed's prediction where it was scored."""
    cohort, run = evaluation.cohort, evaluation.runs[MODEL][0]
    rows = []
    for row, (example, fold) in enumerate(zip(cohort.examples, cohort.folds.tolist(), strict=True)):
        is_answered, probabilities = run.is_answered[row], run.probabilities[row]
        cells: dict[str, object] = {
            "lesion_id": example.id,
            "patient_id": example.patient_id,
            "fold": fold,
            "label": example.label,
            "predicted": cohort.classes[probabilities.argmax()] if is_answered else None,
        }
        numbers = dict(zip(cohort.classes, probabilities, strict=True))
        numbers = {f"probability_{name}": share for name, share in numbers.items()}
        numbers |= {f"predicted_{name}": values[row] for name, values in run.attributes.items()}
        cells |= {name: rounded(value) if is_answered else None for name, value in numbers.items()}
        cells["abstained"] = run.abstentions.get(row)
        cells["seen_in_training"] = example.patient in cohort.seen
        rows.append(cells)
    return rows


def worst_errors(evaluation: Evaluation, count: int) -> list[int]:
    """The rows that were called wrongly, from the least probability for their label upwards."""
    truth, run = evaluation.cohort.truth, evaluation.runs[MODEL][0]
    is_wrong = run.probabilities.argmax(axis=1) != truth
    rows = np.flatnonzero(scored_rows(truth, run) & run.is_answered & is_wrong)
    order = np.argsort(run.probabilities[rows, truth[rows]], kind="stable")
    return list(rows[order[:count]].tolist())
