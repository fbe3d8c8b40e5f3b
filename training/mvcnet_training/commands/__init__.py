"""`mvcnet dataset`, `train` and `evaluate`. Heavy modules are imported only when one runs."""

from argparse import ArgumentParser, Namespace
from functools import partial
from importlib import import_module
from pathlib import Path

from mvcnet.cli import Commands, add_command, add_overwrite_argument


def register(commands: Commands) -> None:
    """Add `dataset`, `train` and `evaluate` to the command line."""
    dataset = _add(commands, "dataset", "cut a data set into a table and cubes")
    dataset.add_argument("kind", choices=("lidc", "luna16", "lndb", "tianchi", "table"))
    dataset.add_argument(
        "annotations", type=Path, help="the CSV file; for lidc, a folder with the XML"
    )
    dataset.add_argument("--scans", type=Path, help="the scans' folder (default: the annotations')")
    dataset.add_argument("-o", "--output", type=Path, required=True, help="a folder")
    add_overwrite_argument(dataset)

    train = _add(commands, "train", "train a model on a lesion table")
    _add_training_arguments(train, "runs/train")
    train.add_argument("--seed", type=int, default=0)
    train.add_argument(
        "--label-fraction", type=fraction, help="fine-tune on this share of the labels"
    )

    evaluate = _add(commands, "evaluate", "score a recipe or a model")
    _add_training_arguments(evaluate, "runs/evaluate")
    evaluate.add_argument(
        "--model", help="score this model repository, or 'shipped', and train nothing"
    )
    evaluate.add_argument(
        "--positive", metavar="CLASS", help="of two classes, the one that sensitivity is of"
    )
    evaluate.add_argument(
        "--keep-seen",
        action="store_true",
        help="also score patients whom --model or --init was trained on, which flatters it",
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
    value = float(text)
    if not 0 < value <= 1:
        raise ValueError(text)
    return value


def _add_training_arguments(parser: ArgumentParser, output: str) -> None:
    parser.add_argument("table", type=Path, help="a lesion table (CSV)")
    parser.add_argument("--scans", type=Path, help="the scans' folder (default: the table's)")
    parser.add_argument(
        "--recipe", help="lidc (the default), small, paper, finetune, finetune-all or a TOML file"
    )
    parser.add_argument("--name", help="the model's name (default: the recipe's)")
    parser.add_argument("--description", help="what its probabilities mean (default: the recipe's)")
    add_labels_argument(parser)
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


def add_labels_argument(parser: ArgumentParser) -> None:
    """Add `--labels`, which maps a table's labels to a model's classes."""
    parser.add_argument(
        "--labels",
        nargs="+",
        default=[],
        metavar="LABEL=CLASS",
        help="rename the table's labels, as in 0=benign 1=malignant",
    )


def _add(commands: Commands, name: str, summary: str) -> ArgumentParser:
    return add_command(commands, name, partial(_run, name), summary, "cpu,train")


def _run(name: str, args: Namespace) -> None:
    import_module(f"{__name__}.{name}").run(args)
