"""The arguments that several commands share, and what they stand for."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mvcnet.cli import Commands, add_command
from mvcnet.errors import Code, refusal

if TYPE_CHECKING:
    from mvcnet.schema import Lesion
    from mvcnet_client.client import Client

SCAN_HELP = "a folder, DICOM files, a zip or a volume"
_CENTERS = {
    "center_lps_mm": "X,Y,Z",
    "center_ras_mm": "X,Y,Z",
    "center_pixel": "COLUMN,ROW",
    "center_voxel": "I,J,K",
}
_IMAGE_NAMES = ("instance_number", "sop_instance_uid", "frame_number")


def add_remote_command(commands: Commands, name: str, run: Any, summary: str) -> ArgumentParser:
    parser = add_command(commands, name, run, summary)
    parser.add_argument("--server", metavar="URL", default="http://localhost:8080")
    return parser


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def add_lesion_arguments(parser: ArgumentParser, with_files: bool) -> None:
    for name, metavar in _CENTERS.items():
        parser.add_argument(flag(name), metavar=metavar, type=lambda text: text.split(","))
    for name in _IMAGE_NAMES:
        parser.add_argument(
            flag(name), metavar=name.rpartition("_")[2].upper(), help="with --center-pixel"
        )
    parser.add_argument("--diameter-mm", type=float, metavar="D", help="the longest diameter")
    parser.add_argument("--series-uid", metavar="UID", required=not with_files)
    if with_files:
        parser.add_argument(
            "--annotations",
            nargs="+",
            metavar="FILE",
            help="instead of a centre: SEG, RTSTRUCT, SR, Slicer or CSV",
        )


def add_table_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("table", type=Path, help="a lesion table (CSV)")
    parser.add_argument("--scans", type=Path, help="the scans' folder (default: the table's)")


def given(args: Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}


def lesions_given(args: Namespace, has_marks: object) -> list["Lesion"]:
    from mvcnet.schema import Lesion

    center = given(args, *_CENTERS, *_IMAGE_NAMES)
    if has_marks and center:
        raise refusal(Code.INVALID_REQUEST, "Give either a centre or annotations, not both.")
    return [] if has_marks else [Lesion(**center, **given(args, "diameter_mm"))]


def connect(args: Namespace) -> "Client":
    from mvcnet_client.client import Client

    return Client(args.server)
