"""`mvcnet evaluate`."""

import json
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from mvcnet.errors import Code, refusal
from mvcnet.model import EmbeddedEngine, read_manifest, shipped_repository
from mvcnet.tables import write_table
from mvcnet_training.commands.inputs import checked_output, load_inputs, load_tables
from mvcnet_training.data.examples import Example, classes_of, room_for
from mvcnet_training.data.labels import with_positive_last
from mvcnet_training.evaluation.agreement import read_diagnoses, read_readings
from mvcnet_training.evaluation.cohort import Cohort
from mvcnet_training.evaluation.outputs import report
from mvcnet_training.evaluation.outputs.predictions import prediction_rows
from mvcnet_training.evaluation.overlap import Seen
from mvcnet_training.evaluation.scoring import (
    Evaluation,
    Plan,
    evaluate_export,
    evaluate_recipe,
    with_diameters,
)
from mvcnet_training.networks.checkpoint import load_checkpoint
from mvcnet_training.networks.graphs import TorchEngine

_FILES = "evaluation.json", "predictions.csv", "report.html"


def run(args: Namespace) -> None:
    """Score a recipe or a model, and write the figures, the predictions and the report."""
    figures, predictions, page = (checked_output(args, "evaluate", name) for name in _FILES)
    readers = args.readers or _if_there(args.table.with_name("readers.csv"))
    diagnoses = args.diagnoses or _if_there(args.table.with_name("diagnoses.csv"))
    plan = Plan(
        args.seeds,
        not args.no_network_baselines,
        args.label_fractions,
        args.view_counts,
        read_readings(readers) if readers else None,  # now, and not after hours of training
        read_diagnoses(diagnoses) if diagnoses else None,
    )
    evaluation = (_of_export if args.model else _of_recipe)(args, plan)
    figures.write_bytes(json.dumps(evaluation.figures, indent=1).encode())
    with predictions.file() as partial:
        write_table(partial, prediction_rows(evaluation))
    page.write_bytes(report.as_html(evaluation).encode())
    print(report.as_text(evaluation))
    print(f"\nWrote evaluation.json, predictions.csv and report.html in {args.output}")


def _if_there(path: Path) -> Path | None:
    return path if path.exists() else None


def _of_export(args: Namespace, plan: Plan) -> Evaluation:
    if args.init or args.recipe:
        raise refusal(Code.INVALID_SETTINGS, "--model trains nothing: omit --init and --recipe.")
    repository = shipped_repository() if args.model == "shipped" else Path(args.model)
    manifest, checkpoint = read_manifest(repository), load_checkpoint(repository)
    recipe = checkpoint.network.blueprint.recipe
    room = room_for(manifest.views, manifest.outliner)
    examples, backgrounds = load_tables(
        args, recipe, room, bool(manifest.outliner), manifest.classes
    )
    _check_labels(examples, manifest.classes)
    classes = with_positive_last(manifest.classes, args.positive, recipe.rating)
    seen, engine = Seen.by(args.model, checkpoint), EmbeddedEngine(repository, manifest)
    known = seen.patients_among(examples, backgrounds)
    cohort = Cohort(with_diameters(examples, engine), classes, args.folds, known, args.keep_seen)
    evaluation = evaluate_export(engine, recipe, cohort, backgrounds, plan)
    evaluation.figures["overlap"]["may_be_more"] = seen.is_incomplete
    return evaluation


def _check_labels(examples: Sequence[Example], classes: tuple[str, ...]) -> None:
    unknown = sorted({example.label for example in examples if example.label} - set(classes))
    if unknown:
        raise refusal(
            Code.INVALID_TABLE,
            f"The model's classes are {', '.join(classes)}; the table also has "
            f"{', '.join(unknown)}. Map each to a class with --labels LABEL=CLASS ...",
        )


def _of_recipe(args: Namespace, plan: Plan) -> Evaluation:
    given = load_inputs(args)
    examples, setup = given.examples, given.setup
    classes = with_positive_last(classes_of(examples), args.positive, given.recipe.rating)
    known = given.seen.patients_among(examples, setup.backgrounds)
    if setup.initial and setup.initial.outliner:
        examples = with_diameters(examples, TorchEngine(setup.initial))
    cohort = Cohort(examples, classes, args.folds, known, args.keep_seen)
    evaluation = evaluate_recipe(given.recipe, cohort, setup, plan)
    evaluation.figures["overlap"]["may_be_more"] = given.seen.is_incomplete
    evaluation.figures["origin"] = given.origin.model_dump()
    return evaluation
