"""An evaluation as text, and as one self-contained HTML page."""

import base64
import io
from collections.abc import Iterator, Sequence
from html import escape
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.manifold import TSNE

from mvcnet.printing import aligned
from mvcnet.reports.preview import grey, png
from mvcnet_training.evaluation.figures import MODEL, scored_rows
from mvcnet_training.evaluation.metrics import METRICS, measure, reliability, roc
from mvcnet_training.evaluation.outputs.inspection import three_views
from mvcnet_training.evaluation.outputs.predictions import worst_errors
from mvcnet_training.evaluation.scoring import Evaluation

type Table = tuple[str, list[list[str]]]

_TSNE_LESIONS = 30
_ERRORS_SHOWN = 12
_MARKERS = "os^vDP*Xh"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 78em; margin: 2em auto; padding: 0 1em }
td, th { padding: .2em .6em; text-align: left; border-bottom: 1px solid #ddd; white-space: nowrap }
table { border-collapse: collapse; font-variant-numeric: tabular-nums } img { width: 23em }
figure { display: inline-block; width: 23em; margin: 0 .5em 1em 0; vertical-align: top }
"""


def as_text(evaluation: Evaluation) -> str:
    """The evaluation's notes and tables, for a terminal."""
    tables = [f"{title}\n{aligned(rows)}" for title, rows in _tables(evaluation.figures)]
    notes = list(_notes(evaluation.figures))
    warning = notes[:1] if evaluation.figures["overlap"]["scored"] else []  # before any figure too
    # The first table is what the reader came for, so it goes where the screen ends.
    return "\n\n".join([*warning, *tables[1:], "\n".join(notes), tables[0]])


def as_html(evaluation: Evaluation) -> str:
    """The evaluation's tables, plots and worst errors, as a page that needs no other file."""
    notes = "".join(f"<p>{escape(note)}</p>" for note in _notes(evaluation.figures))
    sections = [
        f"<h2>{escape(title)}</h2><table>{_row(header, 'th')}{''.join(map(_row, rows))}</table>"
        for title, (header, *rows) in _tables(evaluation.figures)
    ]
    with rc_context({"text.parse_math": False}):
        plots = "".join(_plots(evaluation))
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>mvcnet evaluation</title>'
        f"<style>{_STYLE}</style><h1>mvcnet evaluation</h1>{notes}<p>Figures are means over the "
        "seeds, with 95% bootstrap intervals over patients. Plots, errors and confusion matrices "
        f"show the first seed.</p>{sections[0]}{plots}{_errors(evaluation)}"
        f"{''.join(sections[1:])}</html>"
    )


def _notes(figures: dict[str, Any]) -> Iterator[str]:
    """What a reader must know before any figure."""
    overlap = figures["overlap"]
    is_export = "exported_model" in figures
    model = "model" if is_export else "initial model"
    if overlap["scored"]:
        yield (
            f"THESE FIGURES ARE TOO GOOD: {overlap['scored']} of the scored lesions are of "
            f"patients whom the {model} was trained on."
        )
    elif overlap["lesions"]:
        yield (
            f"{overlap['lesions']} lesions are left out of all figures, since the {model} was "
            "trained on their patients, going by their ids and scans."
        )
    if overlap["may_be_more"]:
        yield f"The {model} has no full record of its training lesions, so it may have seen more."
    if is_export:
        yield "The model is scored as it is. The baselines are cross-validated by patient."
    else:
        yield "Folds are split by patient."
    merged = figures["merged_patient_ids"]
    if merged:
        yield f"Patient ids that share a scan count as one patient, which leaves {merged} fewer."
    counts = map(sum, figures["confusion"][MODEL])
    sizes = ", ".join(f"{n} {name}" for name, n in zip(figures["classes"], counts, strict=True))
    yield f"The lesions that are scored are {sizes}."
    if "label column, where answered" in figures["label_rules"]:
        yield f"An abstention counts as even odds, and as a call of {figures['classes'][0]}."
    if "positive_class" in figures:
        yield f"The positive class is {figures['positive_class']}."
    else:
        yield (
            "Each class is scored against the rest. The AUC, the ROC curve, sensitivity, "
            "specificity and precision are plain means over the classes."
        )


def _errors(evaluation: Evaluation) -> str:
    cohort, run = evaluation.cohort, evaluation.runs[MODEL][0]
    truth, tiles = cohort.truth, []
    for row in worst_errors(evaluation, _ERRORS_SHOWN):
        example, probabilities = cohort.examples[row], run.probabilities[row]
        caption = (
            f"{example.id}: labelled {example.label} ({probabilities[truth[row]]:.2f}), "
            f"called {cohort.classes[probabilities.argmax()]} ({probabilities.max():.2f})"
        )
        picture = _embedded(png(grey(three_views(example.region))), caption)
        tiles.append(f"<figure>{picture}<figcaption>{escape(caption)}</figcaption></figure>")
    about = (
        "<p>Axial, coronal and sagittal views, with the model's probabilities. The lesion whose "
        "label it found least likely comes first.</p>"
    )
    return f"<h2>The worst errors</h2>{about}{''.join(tiles)}" if tiles else ""


def _row(cells: Sequence[str], tag: str = "td") -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def _figure(figure: dict[str, float | None]) -> str:
    interval = f" ({_number(figure['low'])}-{_number(figure['high'])})" if "low" in figure else ""
    return _number(figure["value"]) + interval


def _tables(figures: dict[str, Any]) -> Iterator[Table]:
    for rule, scores in figures["label_rules"].items():
        rows = [
            [name, *(_figure(found[m]) for m in METRICS)]
            for name, found in scores["methods"].items()
        ]
        yield f"By the {rule}: {scores['lesions']} lesions", [["", *METRICS], *rows]
    for key in ("size_bands", "label_fractions", "view_counts"):
        groups = figures.get(key)
        if groups:
            rows = [["", "lesions", *next(iter(groups.values()))["methods"]]]
            for name, scores in groups.items():
                pairs = [
                    f"{_figure(m['auc'])}; {_figure(m['accuracy'])}"
                    for m in scores["methods"].values()
                ]
                rows.append([name, str(scores["lesions"]), *pairs])
            yield f"{key.replace('_', ' ').capitalize()}: AUC; accuracy", rows
    for key, title in (
        ("neighbour_precision", "Neighbours from other patients that have the lesion's label"),
        ("neighbour_gap", "Five neighbours' gap in the ratings, in standard deviations"),
        ("agreement_with_readers", "Against the other readers"),
        ("agreement_with_masks", "Against the table's masks and diameters"),
        ("attributes", "Attributes"),
        ("diagnoses", "Against the patients' diagnoses"),
        ("robustness", "Robustness"),
        ("abstention", "Abstention"),
    ):
        groups = figures.get(key)
        if groups:
            columns = list(next(iter(groups.values())))
            rows = [[name, *(str(row.get(c, "")) for c in columns)] for name, row in groups.items()]
            yield title, [["", *columns], *rows]
    rows = [
        [name, actual, *map(str, counts)]
        for name, matrix in figures["confusion"].items()
        for actual, counts in zip(figures["classes"], matrix, strict=True)
    ]
    yield "Confusion", [["", "true class", *(f"called {c}" for c in figures["classes"])], *rows]


def _plots(evaluation: Evaluation) -> Iterator[str]:
    truth = evaluation.cohort.truth
    positive = evaluation.figures.get("positive_class")
    title = f"ROC for {positive}" if positive else "ROC, the mean over the classes"
    curves = _axes(title, "1 - specificity", "sensitivity")
    calibration = _axes("Reliability", "probability given", "share observed")
    calibration.plot([0, 1], [0, 1], ":", color="grey")
    for name, (run, *_) in evaluation.runs.items():
        rows = scored_rows(truth, run)
        probabilities = run.probabilities[rows]
        if len(set(truth[rows])) > 1:
            auc = measure(truth[rows], probabilities)[0]
            curves.plot(*roc(truth[rows], probabilities), label=f"{name} ({auc:.3f})")
        calibration.plot(*reliability(truth[rows], probabilities)[:2], ".-", label=name)
    yield from map(_image, (curves, calibration, _tsne(evaluation)))
    for key, label in (("label_fractions", "share of the labels"), ("view_counts", "views")):
        if groups := evaluation.figures.get(key):
            curve = _axes(f"Accuracy by {label}", label, "accuracy")
            for name in next(iter(groups.values()))["methods"]:
                accuracy = [
                    group["methods"][name]["accuracy"]["value"] for group in groups.values()
                ]
                curve.plot(list(map(float, groups)), accuracy, ".-", label=name)
            yield _image(curve)


def _tsne(evaluation: Evaluation) -> Axes:
    embeddings = evaluation.runs[MODEL][0].embeddings
    assert embeddings is not None
    lesions, views, size = (shown := embeddings[:_TSNE_LESIONS]).shape
    tsne = TSNE(perplexity=min(15, lesions * views - 1), init="random", random_state=0)
    points = tsne.fit_transform(shown.reshape(-1, size)).reshape(lesions, views, 2)
    axes = _axes("t-SNE of held-out views", "colour: lesion; shape: view", "")
    colours = colormaps["turbo"](np.linspace(0, 1, lesions))
    for view in range(views):
        axes.scatter(points[:, view, 0], points[:, view, 1], c=colours, marker=_MARKERS[view], s=14)
    return axes


def _axes(title: str, across: str, up: str) -> Axes:
    return Figure((4.2, 4.2), layout="constrained").add_subplot(
        title=title, xlabel=across, ylabel=up
    )


def _image(axes: Axes) -> str:
    if axes.get_legend_handles_labels()[0]:
        axes.legend(fontsize=8)
    buffer, figure = io.BytesIO(), axes.get_figure()
    assert isinstance(figure, Figure)
    figure.savefig(buffer, format="png", dpi=150)
    return _embedded(buffer.getvalue(), axes.get_title())


def _embedded(picture: bytes, title: str) -> str:
    data = base64.b64encode(picture).decode()
    return f'<img alt="{escape(title)}" src="data:image/png;base64,{data}">'
