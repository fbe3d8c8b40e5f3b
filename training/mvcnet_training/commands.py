"""`mvcnet dataset`, `train` and `evaluate`. Heavy modules are imported only when one runs."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from mvcnet.cli import Commands, add_command

if TYPE_CHECKING:
    from mvcnet_training.data.examples import Example
    from mvcnet_training.networks.classifier import MVCNet
    from mvcnet_training.recipes.recipe import Recipe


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
        help="a table of whole scans with all their lesions, for the gate",
    )
    parser.add_argument(
        "-o", "--output", type=Path, default=Path(output), help=f"default: {output}"
    )


def _dataset(args: Namespace) -> None:
    from mvcnet_training.data.datasets import build_dataset
    from mvcnet_training.evaluation.inspection import inspect_points

    summary, examples = build_dataset(args.kind, args.annotations, args.scans, args.output)
    print(f"{summary}\n{inspect_points(examples, args.output)}")


def _load(args: Namespace) -> tuple["Recipe", list["Example"], "MVCNet | None"]:
    from mvcnet.errors import Code, refusal
    from mvcnet_training.data.examples import load_examples, room_for
    from mvcnet_training.fitting.classifier import numeric_columns
    from mvcnet_training.networks.checkpoint import load_checkpoint
    from mvcnet_training.recipes.recipe import load_recipe

    if args.init and (args.views or getattr(args, "view_counts", None)):
        raise refusal(Code.INVALID_SETTINGS, "A model given with --init keeps its own views.")
    initial = load_checkpoint(args.init).network if args.init else None
    name = args.recipe or ("finetune" if initial else "lidc")
    recipe = load_recipe(name, initial.blueprint.recipe if initial else None)
    recipe = recipe.with_views(args.views or len(recipe.views.names))
    examples = load_examples(
        args.table, room_for(recipe.views), numeric_columns(recipe), args.scans
    )
    return recipe, examples, initial


def _train(args: Namespace) -> None:
    from mvcnet_training.data.examples import with_label_fraction
    from mvcnet_training.data.wrong_points import load_backgrounds
    from mvcnet_training.evaluation.inspection import inspect_points
    from mvcnet_training.fitting import ranks
    from mvcnet_training.fitting.classifier import blueprint_for, train
    from mvcnet_training.fitting.gate import GateData
    from mvcnet_training.networks.checkpoint import CHECKPOINT_FILE, Checkpoint

    recipe, examples, initial = _load(args)
    backgrounds = load_backgrounds(args.background) if args.background else []
    if args.label_fraction:
        recipe = recipe.fine_tuned()
        examples = with_label_fraction(examples, args.label_fraction, args.seed)
    blueprint = blueprint_for(recipe, examples)
    with ranks.joined():
        if is_first := ranks.rank() == 0:
            print(inspect_points(examples, args.output), flush=True)
        network = train(blueprint, examples, args.output / "stages", args.seed, initial).cpu()
    if is_first:
        spec = blueprint.recipe.views
        gate = GateData(spec, examples, backgrounds, args.seed).fit() if backgrounds else None
        Checkpoint(network, gate).save(args.output / CHECKPOINT_FILE)
        print(f"Wrote {args.output / CHECKPOINT_FILE}")


def _evaluate(args: Namespace) -> None:
    from mvcnet.model import read_manifest, shipped_repository
    from mvcnet_training.data.examples import classes_of, load_examples, room_for
    from mvcnet_training.data.wrong_points import load_backgrounds
    from mvcnet_training.evaluation import report
    from mvcnet_training.evaluation.cross_validation import Cohort
    from mvcnet_training.evaluation.scoring import Plan, evaluate_export, evaluate_recipe

    if args.model:
        repository = shipped_repository() if args.model == "shipped" else Path(args.model)
        room = room_for(read_manifest(repository).views)
        evaluation = evaluate_export(repository, load_examples(args.table, room, scans=args.scans))
    else:
        recipe, examples, initial = _load(args)
        plan = Plan(
            args.output / "stages",
            args.seeds,
            not args.no_network_baselines,
            args.label_fractions,
            args.view_counts,
            load_backgrounds(args.background) if args.background else [],
            initial,
        )
        evaluation = evaluate_recipe(
            recipe, Cohort(examples, classes_of(examples), args.folds), plan
        )
    args.output.mkdir(parents=True, exist_ok=True)
    (args.output / "evaluation.json").write_text(json.dumps(evaluation.figures, indent=1))
    (args.output / "report.html").write_text(report.as_html(evaluation), encoding="utf-8")
    print(report.as_text(evaluation))
    print(f"\nWrote evaluation.json and report.html in {args.output}")
