"""The arguments that several commands share, and what they stand for."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mvcnet.cli import Commands, add_command
from mvcnet.errors import Code, refusal

if TYPE_CHECKING:
    from mvcnet.schema import Lesion
    from mvcnet_client.client import Client

SCAN_HELP = "a folder, DICOM files, an archive or a volume"
_CENTERS = {
    "center_lps_mm": "X,Y,Z",
    "center_ras_mm": "X,Y,Z",
    "center_pixel": "COLUMN,ROW",
    "center_voxel": "I,J,K",
}
_IMAGE_NAMES = ("instance_number", "sop_instance_uid", "frame_number")


def add_remote_command(commands: Commands, name: str, run: Any, summary: str) -> ArgumentParser:
    """Add a command that needs a running gateway, with its --server."""
    parser = add_command(commands, name, run, summary)
    parser.add_argument("--server", metavar="URL", default="http://localhost:8080")
    return parser


def flag(name: str) -> str:
    """Spell a field's name as a flag: --center-lps-mm."""
    return "--" + name.replace("_", "-")


def add_lesion_arguments(parser: ArgumentParser, with_files: bool) -> None:
    """Add a centre and a diameter, and if `with_files`, mark files in their place."""
    for name, metavar in _CENTERS.items():
        parser.add_argument(
            flag(name), metavar=metavar, type=lambda text: text.strip("()[] ").split(",")
        )
    for name in _IMAGE_NAMES:
        parser.add_argument(
            flag(name), metavar=name.rpartition("_")[2].upper(), help="with --center-pixel"
        )
    parser.add_argument(
        "--diameter-mm",
        type=float,
        metavar="D",
        help="the longest diameter; optional if the model outlines",
    )
    parser.add_argument("--series-uid", metavar="UID", required=not with_files)
    if with_files:
        parser.add_argument(
            "--annotations",
            nargs="+",
            action="extend",
            metavar="FILE",
            help="instead of a centre: SEG, RTSTRUCT, SR, a mask, Slicer markups or a table",
        )


def add_mark_argument(parser: ArgumentParser) -> None:
    """Add --mark, which picks among the annotations. Its names are in `mark_names`."""
    parser.add_argument(
        "--mark",
        dest="mark_names",
        action="append",
        default=[],
        metavar="NAME",
        help="only the mark of this name; may be repeated",
    )


def add_table_arguments(parser: ArgumentParser) -> None:
    """Add a lesion table, and the folder of its scans."""
    parser.add_argument("table", type=Path, help="a lesion table (CSV, .xlsx or Parquet)")
    parser.add_argument("--scans", type=Path, help="the scans' folder (default: the table's)")


def given(args: Namespace, *names: str) -> dict[str, Any]:
    """Collect those of the named arguments that were given."""
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}


def lesions_given(args: Namespace, has_marks: object) -> list[Lesion]:
    """Build the lesion that the flags describe, or none if marks stand in its place."""
    from mvcnet.schema import Lesion

    center = given(args, *_CENTERS, *_IMAGE_NAMES)
    if has_marks and center:
        raise refusal(Code.INVALID_REQUEST, "Give either a centre or annotations, not both.")
    return [] if has_marks else [Lesion(**center, **given(args, "diameter_mm"))]


def connect(args: Namespace) -> Client:
    """Open a client for the gateway at --server."""
    from mvcnet_client.client import Client

    return Client(args.server)
