"""`mvcnet export`."""

from argparse import Namespace
from pathlib import Path

from mvcnet.cli import Commands, add_command, add_overwrite_argument
from mvcnet.errors import Code, refusal
from mvcnet_training.commands import add_labels_argument


def register(commands: Commands) -> None:
    """Add `export` and `add-to-triton` to the command line."""
    parser = add_command(commands, "export", _export, "write a model repository", "cpu,train")
    parser.add_argument("checkpoint", help="a file, a training run's folder, or 'shipped'")
    parser.add_argument("-o", "--output", type=Path, default=Path("model_repository"))
    parser.add_argument(
        "--lesions",
        type=Path,
        help="a lesion table: the export is checked on it, and its labelled or rated rows become "
        "the reference lesions",
    )
    parser.add_argument(
        "--pictures",
        action="store_true",
        help="keep a small picture of each reference lesion, which shows a patient's pixels",
    )
    parser.add_argument("--scans", type=Path, help="the scans' folder (default: the table's)")
    add_labels_argument(parser)
    parser.add_argument("--evaluation", type=Path, help="its evaluation.json, for the manifest")
    parser.add_argument("--fused", action="store_true", help="also write one graph, for GPUs")
    add_overwrite_argument(parser)
    summary = "copy a model beside those in a Triton repository"
    triton = add_command(commands, "add-to-triton", _add_to_triton, summary)
    triton.add_argument("repository", type=Path, help="what `mvcnet export` wrote")
    triton.add_argument("triton_repository", type=Path)


def _add_to_triton(args: Namespace) -> None:
    from mvcnet_export.triton_repository import add_to_triton

    print(f"Added the ensemble {add_to_triton(args.repository, args.triton_repository)}.")


def _export(args: Namespace) -> None:
    from mvcnet.saving import Output
    from mvcnet_export.figures import read_figures
    from mvcnet_export.repository import export
    from mvcnet_training.data.examples import load_examples, room_for
    from mvcnet_training.data.labels import check_mapping, parse_mapping, relabelled
    from mvcnet_training.networks.checkpoint import load_checkpoint
    from mvcnet_training.networks.outliner import OUTLINER_SPEC

    if args.pictures and not args.lesions:
        raise refusal(Code.INVALID_SETTINGS, "--pictures needs the lesions' table, as --lesions.")
    Output(args.output, "export", args.overwrite).check()
    checkpoint = load_checkpoint(args.checkpoint)
    figures = read_figures(args.evaluation, checkpoint) if args.evaluation else {}
    recipe = checkpoint.network.blueprint.recipe
    columns = [recipe.rating.column] if recipe.rating else []
    side_mm = room_for(recipe.views, OUTLINER_SPEC if checkpoint.outliner else None)
    examples = load_examples(args.lesions, side_mm, columns, args.scans) if args.lesions else []
    mapping = parse_mapping(args.labels)
    check_mapping(examples, mapping)
    as_in_training = checkpoint.provenance.labels if checkpoint.provenance else {}
    examples = relabelled(examples, mapping or as_in_training, checkpoint.network.blueprint.classes)
    manifest, difference = export(
        checkpoint, args.output, examples, figures, args.fused, args.pictures, args.overwrite
    )
    print(
        f"Wrote {manifest.name} ({manifest.fingerprint[:12]}) to {args.output}. "
        f"ONNX Runtime and PyTorch differ by at most {difference:.1e}."
    )
