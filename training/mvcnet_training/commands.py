"""`mvcnet dataset`, `train` and `evaluate`. Heavy modules are imported only when one runs."""

import json
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

from mvcnet.cli import Commands, add_command, add_overwrite_argument
from mvcnet.errors import Code, refusal

if TYPE_CHECKING:
    from mvcnet.saving import Output
    from mvcnet_training.data.examples import Example
    from mvcnet_training.data.wrong_points import Background
    from mvcnet_training.evaluation.scoring import Evaluation, Plan
    from mvcnet_training.fitting.model import OutlinerChoice, Setup
    from mvcnet_training.recipes.recipe import Recipe

_SHEET_FILE = "contact-sheet.png"


def register(commands: Commands) -> None:
    """Add `dataset`, `train` and `evaluate` to the command line."""
    dataset = add_command(
        commands, "dataset", _dataset, "cut a data set into a table and cubes", "cpu,train"
    )
    dataset.add_argument("kind", choices=("lidc", "luna16", "lndb", "tianchi", "table"))
    dataset.add_argument(
        "annotations", type=Path, help="the CSV file; for lidc, a folder with the XML"
    )
    dataset.add_argument("--scans", type=Path, help="the scans' folder (default: the annotations')")
    dataset.add_argument("-o", "--output", type=Path, required=True, help="a folder")
    add_overwrite_argument(dataset)

    train = add_command(commands, "train", _train, "train a model on a lesion table", "cpu,train")
    _add_training_arguments(train, "runs/train")
    train.add_argument("--seed", type=int, default=0)
    train.add_argument(
        "--label-fraction", type=fraction, help="fine-tune on this share of the labels"
    )

    evaluate = add_command(
        commands, "evaluate", _evaluate, "score a recipe or a model", "cpu,train"
    )
    _add_training_arguments(evaluate, "runs/evaluate")
    evaluate.add_argument(
        "--model", help="score this model repository, or 'shipped', and train nothing"
    )
    for name, what in (("readers", "each reader's outline"), ("diagnoses", "patients' diagnoses")):
        beside = f"default: {name}.csv beside the lesions"
        evaluate.add_argument(f"--{name}", type=Path, help=f"a table of {what}; {beside}")
    evaluate.add_argument("--seeds", type=int, nargs="+", default=[0])
    evaluate.add_argument("--folds", type=int, nargs="+", help="score only these")
    evaluate.add_argument(
        "--label-fractions", type=fraction, nargs="+", default=[], metavar="SHARE"
    )
    evaluate.add_argument("--view-counts", type=int, nargs="+", default=[], metavar="COUNT")
    evaluate.add_argument(
        "--no-network-baselines",
        action="store_true",
        help="skip the two baselines that need training",
    )


def fraction(text: str) -> float:
    """Parse a share above 0 and up to 1."""
    if not 0 < (value := float(text)) <= 1:
        raise ValueError(text)
    return value


def _add_training_arguments(parser: ArgumentParser, output: str) -> None:
    parser.add_argument("table", type=Path, help="a lesion table (CSV)")
    parser.add_argument("--scans", type=Path, help="the scans' folder (default: the table's)")
    parser.add_argument(
        "--recipe", help="lidc (the default), small, paper, finetune or a TOML file"
    )
    parser.add_argument("--views", type=int, help="use only the first 2 to 9 views")
    parser.add_argument("--init", help="start from a checkpoint, or 'shipped'; implies finetune")
    parser.add_argument(
        "--background",
        type=Path,
        help="a table of whole scans with all their lesions, as a source of wrong points",
    )
    parser.add_argument(
        "--outliner",
        choices=("train", "inherit", "none"),
        help="default: train if the recipe has one and the table has masks; else that of --init",
    )
    parser.add_argument(
        "-o", "--output", type=Path, default=Path(output), help=f"default: {output}"
    )
    add_overwrite_argument(parser)


def _output(args: Namespace, command: str, name: str) -> "Output":
    """One entry of the output folder, which is refused now if it may not be replaced later."""
    from mvcnet.saving import Output

    named = (getattr(args, key, None) for key in ("table", "annotations", "background"))
    output = Output(args.output / name, command, args.overwrite, list(filter(None, named)))
    output.check()
    return output


def _dataset(args: Namespace) -> None:
    from mvcnet_training.data.datasets import build_dataset
    from mvcnet_training.evaluation.inspection import inspect_points

    output_named = partial(_output, args, "dataset")
    sheet = output_named(_SHEET_FILE)
    summary, examples = build_dataset(args.kind, args.annotations, args.scans, output_named)
    print(f"{summary}\n{inspect_points(examples, sheet)}")


def _load(args: Namespace) -> tuple["Recipe", list["Example"], "Setup"]:
    from mvcnet_training.data.examples import load_examples, room_for
    from mvcnet_training.fitting.classifier import numeric_columns
    from mvcnet_training.fitting.model import Setup
    from mvcnet_training.networks.checkpoint import load_checkpoint
    from mvcnet_training.networks.outliner import OUTLINER_SPEC
    from mvcnet_training.recipes.recipe import load_recipe

    if args.init and (args.views or getattr(args, "view_counts", None)):
        raise refusal(Code.INVALID_SETTINGS, "A model given with --init keeps its own views.")
    initial = load_checkpoint(args.init) if args.init else None
    name = args.recipe or ("finetune" if initial else "lidc")
    recipe = load_recipe(name, initial.network.blueprint.recipe if initial else None)
    recipe = recipe.with_views(args.views or len(recipe.views.names))
    outliner = _outliner_choice(args, recipe, can_inherit=bool(initial and initial.outliner))
    room = room_for(recipe.views, None if outliner == "none" else OUTLINER_SPEC)
    columns = numeric_columns(recipe)
    examples = load_examples(args.table, room, columns, args.scans, with_masks=outliner != "none")
    return recipe, examples, Setup(args.output / "stages", outliner, _backgrounds(args), initial)


def _outliner_choice(args: Namespace, recipe: "Recipe", can_inherit: bool) -> "OutlinerChoice":
    from mvcnet.tables import read_lesion_table

    has_masks = any("mask" in row.cells for row in read_lesion_table(args.table))
    if args.outliner == "train" and not has_masks:
        raise refusal(Code.INVALID_TABLE, "Training an outliner takes a table with a mask column.")
    if args.outliner == "inherit" and not can_inherit:
        raise refusal(
            Code.INVALID_SETTINGS, "Only --init with a model that has an outliner gives one."
        )
    if args.outliner:
        return cast("OutlinerChoice", args.outliner)
    if recipe.outliner and has_masks:
        return "train"
    return "inherit" if can_inherit else "none"


def _backgrounds(args: Namespace) -> list["Background"]:
    from mvcnet_training.data.wrong_points import load_backgrounds

    return load_backgrounds(args.background) if args.background else []


def _train(args: Namespace) -> None:
    from mvcnet_training.data.examples import classes_of, with_label_fraction
    from mvcnet_training.evaluation.inspection import inspect_points
    from mvcnet_training.fitting import ranks
    from mvcnet_training.fitting.model import fit_model
    from mvcnet_training.networks.checkpoint import CHECKPOINT_FILE

    result, sheet = (_output(args, "train", name) for name in (CHECKPOINT_FILE, _SHEET_FILE))
    if args.init:  # the initial model would be lost, and a rerun would start from another
        replace(result, inputs=[Path(args.init), Path(args.init, CHECKPOINT_FILE)]).check()
    recipe, examples, setup = _load(args)
    if args.label_fraction:
        recipe = recipe.fine_tuned()
        examples = with_label_fraction(examples, args.label_fraction, args.seed)
    classes = classes_of(examples)
    with ranks.joined():
        is_first = ranks.rank() == 0
        if is_first:
            print(inspect_points(examples, sheet), flush=True)
        checkpoint = fit_model(recipe, examples, classes, replace(setup, seed=args.seed))
    if is_first:
        result.write_bytes(checkpoint.to_bytes())
        low, high = checkpoint.network.blueprint.recipe.applicability.diameter_mm or (0, 0)
        needs = (
            "needs no diameter" if checkpoint.outliner else "has no outliner, so it needs diameters"
        )
        print(f"Wrote {result.path}. It answers from {low:g} to {high:g} mm, and {needs}.")


def _evaluate(args: Namespace) -> None:
    from mvcnet_training.evaluation import report
    from mvcnet_training.evaluation.scoring import Plan

    def named_or_beside(path: Path | None, name: str) -> Path | None:
        beside: Path = args.table.with_name(name)
        return path or (beside if beside.exists() else None)

    figures, page = (_output(args, "evaluate", n) for n in ("evaluation.json", "report.html"))
    plan = Plan(
        args.seeds,
        not args.no_network_baselines,
        args.label_fractions,
        args.view_counts,
        named_or_beside(args.readers, "readers.csv"),
        named_or_beside(args.diagnoses, "diagnoses.csv"),
    )
    evaluation = (_evaluate_export if args.model else _evaluate_recipe)(args, plan)
    figures.write_bytes(json.dumps(evaluation.figures, indent=1).encode())
    page.write_bytes(report.as_html(evaluation).encode())
    print(report.as_text(evaluation))
    print(f"\nWrote evaluation.json and report.html in {args.output}")


def _evaluate_export(args: Namespace, plan: "Plan") -> "Evaluation":
    from mvcnet.model import read_manifest, shipped_repository
    from mvcnet_training.data.examples import load_examples, room_for
    from mvcnet_training.evaluation.scoring import evaluate_export
    from mvcnet_training.fitting.classifier import numeric_columns
    from mvcnet_training.networks.checkpoint import load_checkpoint

    repository = shipped_repository() if args.model == "shipped" else Path(args.model)
    manifest = read_manifest(repository)
    recipe = load_checkpoint(repository).network.blueprint.recipe
    room, columns = room_for(manifest.views, manifest.outliner), numeric_columns(recipe)
    examples = load_examples(args.table, room, columns, args.scans, bool(manifest.outliner))
    return evaluate_export(repository, recipe, examples, _backgrounds(args), plan)


def _evaluate_recipe(args: Namespace, plan: "Plan") -> "Evaluation":
    from mvcnet_training.data.examples import classes_of
    from mvcnet_training.evaluation.cohort import Cohort
    from mvcnet_training.evaluation.scoring import evaluate_recipe, with_diameters
    from mvcnet_training.networks.graphs import TorchEngine

    recipe, examples, setup = _load(args)
    if setup.initial and setup.initial.outliner:
        examples = with_diameters(examples, TorchEngine(setup.initial))
    return evaluate_recipe(recipe, Cohort(examples, classes_of(examples), args.folds), setup, plan)
