"""Scores a recipe or an exported model, always beside the baselines."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.stats import spearmanr

from mvcnet.errors import Code, refusal
from mvcnet.geometry import Array
from mvcnet.model import Engine, assess_each
from mvcnet_training.data.examples import Example, with_label_fraction
from mvcnet_training.data.wrong_points import Background
from mvcnet_training.evaluation import agreement
from mvcnet_training.evaluation.baselines import SIMPLE_BASELINES, network_baselines
from mvcnet_training.evaluation.cohort import Cohort
from mvcnet_training.evaluation.cross_validation import Run, run_baseline, run_model
from mvcnet_training.evaluation.figures import MODEL, Runs, label_figures, scores
from mvcnet_training.evaluation.metrics import rounded
from mvcnet_training.evaluation.remembering import RememberingOutliner
from mvcnet_training.fitting.model import Setup, fit_model
from mvcnet_training.networks.graphs import TorchEngine
from mvcnet_training.recipes.recipe import Recipe

_FIELDS_A_LESION = 6  # on the way from its centre, and from a point inside it


@dataclass(frozen=True)
class Evaluation:
    """The figures, and the predictions behind them."""

    cohort: Cohort
    runs: Runs
    figures: dict[str, Any]


@dataclass(frozen=True)
class Plan:
    """What is scored beside the model itself."""

    seeds: Sequence[int] = (0,)
    network_baselines: bool = True
    label_fractions: Sequence[float] = ()
    view_counts: Sequence[int] = ()
    readers: agreement.Readings | None = None
    diagnoses: dict[str, str] | None = None  # the real ones, by patient


def evaluate_recipe(recipe: Recipe, cohort: Cohort, setup: Setup, plan: Plan) -> Evaluation:
    """Cross-validate a recipe. Every one of its networks is trained without the scored fold."""
    if len({background.patient for background in setup.backgrounds}) == 1:
        raise refusal(
            Code.INVALID_TABLE, "Scoring abstention takes whole scans of two or more patients."
        )
    if setup.outliner == "inherit" and setup.initial and setup.initial.outliner:
        outliner = RememberingOutliner(
            setup.initial.outliner, _FIELDS_A_LESION * len(cohort.examples)
        )
        setup = replace(setup, initial=replace(setup.initial, outliner=outliner))

    def engine_without(test: Array, variant: Recipe, fraction: float, seed: int) -> Engine:
        visible = with_label_fraction(cohort.members(~test), fraction, seed)
        backgrounds = cohort.split(setup.backgrounds, test)[0]
        own = replace(setup, backgrounds=backgrounds, seed=seed)
        if variant in baselines.values():
            own = replace(own, inherits_classifier=False)
        return TorchEngine(fit_model(variant, visible, tuple(sorted(cohort.classes)), own))

    def briefly(variant: Recipe, fraction: float = 1) -> list[Run]:
        fit = partial(engine_without, variant=variant, fraction=fraction, seed=plan.seeds[0])
        return [run_model(cohort, fit)]

    def visible_rows(fraction: float, training: Array) -> Array:
        kept = with_label_fraction(cohort.members(training), fraction, plan.seeds[0])
        visible = training.copy()
        visible[training] = [example.label is not None for example in kept]
        return visible

    baselines = network_baselines(recipe) if plan.network_baselines else {}
    fits = (partial(engine_without, variant=recipe, fraction=1, seed=seed) for seed in plan.seeds)
    simple = _simple_baselines(cohort)
    runs = {MODEL: [run_model(cohort, fit, setup.backgrounds) for fit in fits]} | simple
    runs |= {name: briefly(variant) for name, variant in baselines.items()}
    figures: dict[str, Any] = {"recipe": recipe.name, "seeds": list(plan.seeds)}
    figures |= _figures(cohort, runs, recipe, plan)
    figures["label_fractions"], figures["view_counts"] = {}, {}
    for fraction in plan.label_fractions:
        visible = partial(visible_rows, fraction)
        fewer = {MODEL: briefly(recipe.fine_tuned(), fraction)}
        fewer |= {name: [run_baseline(cohort, name, visible)] for name in SIMPLE_BASELINES}
        figures["label_fractions"][f"{fraction:g}"] = scores(cohort, fewer, cohort.truth)
    for count in plan.view_counts:
        fewer = {MODEL: briefly(recipe.with_views(count))} | simple
        figures["view_counts"][str(count)] = scores(cohort, fewer, cohort.truth)
    return Evaluation(cohort, runs, figures)


def evaluate_export(
    engine: Engine, recipe: Recipe, cohort: Cohort, backgrounds: Sequence[Background], plan: Plan
) -> Evaluation:
    """Score an exported model as it is, beside baselines that are cross-validated on the table."""
    runs = {MODEL: [run_model(cohort, lambda _: engine, backgrounds)]} | _simple_baselines(cohort)
    figures = {"exported_model": engine.manifest.fingerprint} | _figures(cohort, runs, recipe, plan)
    return Evaluation(cohort, runs, figures)


def with_diameters(examples: Sequence[Example], engine: Engine) -> list[Example]:
    """The baselines need a diameter. Where the table has none, they get the outliner's."""
    lacking = [example for example in examples if example.region.diameter_mm is None]
    found = assess_each(engine, (example.as_whole_scan() for example in lacking))
    filled = {
        example: replace(
            example, region=replace(example.region, diameter_mm=one.region.diameter_mm)
        )
        for example, one in zip(lacking, found, strict=True)
    }
    return [filled.get(example, example) for example in examples]


def _simple_baselines(cohort: Cohort) -> Runs:
    return {name: [run_baseline(cohort, name)] for name in SIMPLE_BASELINES}


def _figures(cohort: Cohort, runs: Runs, recipe: Recipe, plan: Plan) -> dict[str, Any]:
    run, rating = runs[MODEL][0], recipe.rating
    if rating and set(rating.classes) != set(cohort.classes):
        rating = None
    figures = label_figures(cohort, runs, rating)
    figures["agreement_with_masks"] = agreement.with_masks(cohort, run)
    known = {
        column: attribute
        for column, attribute in recipe.attributes.items()
        if attribute.name in run.attributes and not np.isnan(cohort.numbers(column)).all()
    }
    figures["attributes"] = {}
    for column, attribute in known.items():
        pairs = np.stack([run.attributes[attribute.name], cohort.numbers(column)])
        is_known = ~np.isnan(pairs).any(axis=0)
        predicted, given = pairs[:, is_known]
        answered = pairs[:, is_known & run.is_answered]
        figures["attributes"][attribute.name] = {
            "rank_correlation": rounded(spearmanr(predicted, given).statistic),
            "rank_correlation_where_answered": rounded(spearmanr(*answered).statistic),
            "mean_error": rounded(np.abs(predicted - given).mean()),
        }
    if known:
        firsts = {name: seeds[0] for name, seeds in runs.items()}
        figures["neighbour_gap"] = agreement.neighbour_gaps(cohort, firsts, list(known))
    if plan.readers:
        rated = (known[rating.column].name, rating) if rating and rating.column in known else None
        figures["agreement_with_readers"] = agreement.with_readers(cohort, run, plan.readers, rated)
    if plan.diagnoses and rating:
        figures["diagnoses"] = agreement.with_diagnoses(cohort, run, plan.diagnoses, rating)
    return figures
