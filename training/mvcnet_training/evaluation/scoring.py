"""Scores a recipe or an exported model, always beside the baselines."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from mvcnet.errors import Code, refusal
from mvcnet.geometry import Array, Region, ViewSpec
from mvcnet.model import EmbeddedEngine, assess, read_manifest
from mvcnet_training.data.examples import Example, with_label_fraction
from mvcnet_training.data.wrong_points import Background
from mvcnet_training.evaluation.baselines import SIMPLE_BASELINES, network_baselines
from mvcnet_training.evaluation.cross_validation import (
    NEIGHBOURS,
    Cohort,
    Predictor,
    Run,
    run_baseline,
    run_model,
)
from mvcnet_training.evaluation.metrics import measure, rounded, summarise
from mvcnet_training.fitting.classifier import blueprint_for, train
from mvcnet_training.fitting.gate import GateData, lesion_scores
from mvcnet_training.networks.classifier import MVCNet
from mvcnet_training.networks.gate import MIN_LESION_SCORE
from mvcnet_training.networks.predict import Predictions, predict
from mvcnet_training.recipes.recipe import Rating, Recipe

FORMAT_VERSION = 1
MODEL = "model"
_SIZE_BANDS_MM = (0, 6, 10, 20, np.inf)
_WRONG_POINTS_A_FOLD = 500


@dataclass(frozen=True)
class Evaluation:
    cohort: Cohort
    runs: dict[str, list[Run]]  # by method, one a seed
    figures: dict[str, Any]


@dataclass(frozen=True)
class Plan:
    work_dir: Path
    seeds: Sequence[int] = (0,)
    network_baselines: bool = True
    label_fractions: Sequence[float] = ()
    view_counts: Sequence[int] = ()
    backgrounds: Sequence[Background] = field(default=())
    initial: MVCNet | None = None


def evaluate_recipe(recipe: Recipe, cohort: Cohort, plan: Plan) -> Evaluation:
    def runs_of(
        variant: Recipe,
        fraction: float = 1,
        seeds: Sequence[int] = plan.seeds[:1],
        main: bool = False,
    ) -> list[Run]:
        def fit(seed: int, training: list[Example]) -> Predictor:
            blueprint = blueprint_for(variant, training).model_copy(
                update={"classes": cohort.classes}
            )
            visible = with_label_fraction(training, fraction, seed)
            initial = None if variant in baselines.values() else plan.initial
            return partial(predict, train(blueprint, visible, plan.work_dir, seed, initial))

        return [run_model(cohort, partial(fit, seed), disturb=main) for seed in seeds]

    def visible_rows(fraction: float, training: Array) -> Array:
        kept = with_label_fraction(cohort.members(training), fraction, plan.seeds[0])
        visible = training.copy()
        visible[training] = [example.label is not None for example in kept]
        return visible

    baselines = network_baselines(recipe) if plan.network_baselines else {}
    runs = {MODEL: runs_of(recipe, seeds=plan.seeds, main=True)} | _simple_baselines(cohort)
    runs |= {name: runs_of(variant) for name, variant in baselines.items()}
    figures = {"recipe": recipe.name, "seeds": list(plan.seeds)} | _figures(
        cohort, runs, recipe.rating
    )
    figures["label_fractions"] = {
        f"{fraction:g}": _brief(
            cohort,
            {MODEL: runs_of(recipe.fine_tuned(), fraction)}
            | {
                n: [run_baseline(cohort, n, partial(visible_rows, fraction))]
                for n in SIMPLE_BASELINES
            },
        )
        for fraction in plan.label_fractions
    }
    figures["view_counts"] = {
        str(count): _brief(
            cohort, {MODEL: runs_of(recipe.with_views(count))} | _simple_baselines(cohort)
        )
        for count in plan.view_counts
    }
    if plan.backgrounds:
        spec = blueprint_for(recipe, cohort.examples).recipe.views
        figures["abstention"] = _abstention(spec, cohort, plan.backgrounds, plan.seeds[0])
    return Evaluation(cohort, runs, figures)


def evaluate_export(repository: Path, examples: Sequence[Example]) -> Evaluation:
    """Score an exported model as it is, beside baselines that are cross-validated on the table."""
    manifest = read_manifest(repository)
    if unknown := {example.label for example in examples} - {None, *manifest.classes}:
        raise refusal(
            Code.INVALID_TABLE,
            f"The model's classes are {', '.join(manifest.classes)}; the table also has {unknown}.",
        )
    engine, cohort = EmbeddedEngine(repository, manifest), Cohort(examples, manifest.classes)

    def predictor(regions: Sequence[Region]) -> Predictions:
        found = assess(engine, regions)
        names = ("embeddings", "probabilities", "search_vector")
        return Predictions(*(np.stack([one.outputs[name] for one in found]) for name in names))

    runs = {MODEL: [run_model(cohort, lambda _: predictor, disturb=True)]} | _simple_baselines(
        cohort
    )
    regions = [example.region for example in examples]
    abstentions = [lesion.abstention for lesion in assess(engine, regions)]
    figures = {"exported_model": manifest.fingerprint} | _figures(cohort, runs, None)
    figures["abstention"] = {"lesions": _share([a is not None for a in abstentions])}
    return Evaluation(cohort, runs, figures)


def _simple_baselines(cohort: Cohort) -> dict[str, list[Run]]:
    return {name: [run_baseline(cohort, name)] for name in SIMPLE_BASELINES}


def scored_rows(truth: Array, run: Run) -> Array:
    return np.asarray((truth >= 0) & ~np.isnan(run.probabilities[:, 0]))


def _scores(
    cohort: Cohort, runs: dict[str, list[Run]], truth: Array, with_intervals: bool = True
) -> dict[str, Any]:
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


def _brief(cohort: Cohort, runs: dict[str, list[Run]]) -> dict[str, Any]:
    return _scores(cohort, runs, cohort.truth, with_intervals=False)


def _figures(cohort: Cohort, runs: dict[str, list[Run]], rating: Rating | None) -> dict[str, Any]:
    truth, main = cohort.truth, runs[MODEL]
    rows = scored_rows(truth, main[0])
    rules = {"label column": _scores(cohort, runs, truth)}
    if rating and set(rating.classes) == set(cohort.classes):
        above = (
            np.array([e.numbers.get(rating.column, np.nan) for e in cohort.examples])
            - rating.midpoint
        )
        sides = list(map(cohort.classes.index, rating.classes))
        if (by_rating := np.select([above < 0, above > 0], sides, -1)).max() >= 0:
            rules[f"{rating.column} below or above {rating.midpoint:g}"] = _scores(
                cohort, runs, by_rating
            )
    diameters = np.array([example.region.diameter_mm for example in cohort.examples])
    bands = {
        f"{low} to {high} mm" if high < np.inf else f"{low} mm and more": band
        for low, high in pairwise(_SIZE_BANDS_MM)
        if (band := rows & (low <= diameters) & (diameters < high)).any()
    }
    return {
        "format_version": FORMAT_VERSION,
        "classes": cohort.classes,
        "label_rules": rules,
        "size_bands": {
            name: _scores(cohort, runs, np.where(band, truth, -1), with_intervals=False)
            for name, band in bands.items()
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
        "robustness": {name: _robustness(truth, rows, main, name) for name in main[0].disturbed},
    }


def _confusion(truth: Array, probabilities: Array) -> list[list[int]]:
    """A row for each true class, a column for each called one."""
    counts = np.zeros((probabilities.shape[1],) * 2, int)
    np.add.at(counts, (truth, probabilities.argmax(axis=1)), 1)
    return list(counts.tolist())


def _robustness(truth: Array, rows: Array, runs: list[Run], name: str) -> dict[str, float | None]:
    pairs = [(run.probabilities[rows], run.disturbed[name][rows]) for run in runs]
    changed = [before.argmax(axis=1) != after.argmax(axis=1) for before, after in pairs]
    lost = [measure(truth[rows], a)[0] - measure(truth[rows], b)[0] for a, b in pairs]
    return {"labels_changed": rounded(np.mean(changed)), "auc_lost": rounded(np.mean(lost))}


def _abstention(
    spec: ViewSpec, cohort: Cohort, backgrounds: Sequence[Background], seed: int
) -> dict[str, Any]:
    """Each fold's gate sees neither that fold's patients nor the whole scan that it is tried on."""
    if len({background.patient for background in backgrounds}) < 2:
        raise refusal(
            Code.INVALID_TABLE, "Scoring the gate takes whole scans of two or more patients."
        )
    data, rng = GateData(spec, cohort.examples, backgrounds, seed), np.random.default_rng(seed)
    diameters = [example.region.diameter_mm for example in cohort.examples]
    abstained: dict[str, list[bool]] = defaultdict(list)
    for turn, test in enumerate(cohort.held_out()):
        background = backgrounds[turn % len(backgrounds)]
        gate = data.fit(without_patients={*cohort.patients[test], background.patient})
        points = {"lesions": [example.region for example in cohort.members(test)]}
        for way, regions in (
            points | background.mistakes(diameters, _WRONG_POINTS_A_FOLD, rng)
        ).items():
            abstained[way] += list(lesion_scores(gate, spec, regions) < MIN_LESION_SCORE)
    return {way: _share(outcomes) for way, outcomes in abstained.items() if outcomes}


def _share(outcomes: Sequence[bool]) -> dict[str, float | None]:
    return {"points": len(outcomes), "abstained": rounded(float(np.mean(outcomes)))}
