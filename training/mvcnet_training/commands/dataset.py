"""`mvcnet dataset`."""

from argparse import Namespace
from functools import partial

from mvcnet_training.commands.inputs import checked_output
from mvcnet_training.data.datasets import build_dataset
from mvcnet_training.evaluation.outputs.inspection import SHEET_FILE, inspect_points


def run(args: Namespace) -> None:
    """Cut a data set into a table and cubes, and show its points."""
    output_named = partial(checked_output, args, "dataset")
    sheet = output_named(SHEET_FILE)
    summary, examples = build_dataset(args.kind, args.annotations, args.scans, output_named)
    print(f"{summary}\n{inspect_points(examples, sheet)}")
