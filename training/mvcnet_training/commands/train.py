"""`mvcnet train`."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from mvcnet_training.commands.inputs import checked_output, load_inputs
from mvcnet_training.data.examples import classes_of, with_label_fraction
from mvcnet_training.data.labels import parse_mapping
from mvcnet_training.evaluation.outputs.inspection import SHEET_FILE, inspect_points
from mvcnet_training.fitting import ranks
from mvcnet_training.fitting.model import fit_model
from mvcnet_training.networks.checkpoint import CHECKPOINT_FILE, Checkpoint


def run(args: Namespace) -> None:
    """Train a model on all of a table, and write its checkpoint."""
    result, sheet = (checked_output(args, "train", name) for name in (CHECKPOINT_FILE, SHEET_FILE))
    if args.init:  # the initial model would be lost, and a rerun would start from another
        replace(result, inputs=[Path(args.init), Path(args.init, CHECKPOINT_FILE)]).check()
    given = load_inputs(args)
    if args.label_fraction:
        fewer = with_label_fraction(given.examples, args.label_fraction, args.seed)
        given = replace(given, recipe=given.recipe.fine_tuned(), examples=fewer)
    examples, setup = given.examples, replace(given.setup, seed=args.seed)
    classes = classes_of(examples)
    with ranks.joined():
        is_first = ranks.rank() == 0
        if is_first:
            print(inspect_points(examples, sheet), flush=True)
        checkpoint = fit_model(given.recipe, examples, classes, setup)
    if is_first:
        labels = parse_mapping(args.labels)
        record = given.seen.after_training(given.origin, labels, examples, setup.backgrounds)
        result.write_bytes(replace(checkpoint, provenance=record).to_bytes())
        print(f"Wrote {result.path}. {_described(checkpoint)}")


def _described(checkpoint: Checkpoint) -> str:
    blueprint = checkpoint.network.blueprint
    low, high = blueprint.recipe.applicability.diameter_mm or (0, 0)
    needs = "needs no diameter" if checkpoint.outliner else "has no outliner, so it needs diameters"
    return (
        f"It is called {blueprint.recipe.name}, and its classes are "
        f"{', '.join(blueprint.classes)}. It answers from {low:g} to {high:g} mm, and {needs}."
    )
