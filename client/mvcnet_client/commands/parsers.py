"""The commands that call a gateway. Heavy modules are imported only when one runs."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mvcnet.cli import Commands, add_command, command_group
from mvcnet.errors import Code, refusal

if TYPE_CHECKING:
    from mvcnet.schema import Diagnosis, Lesion
    from mvcnet_client.clients import Client

_CENTERS = {
    "center_lps_mm": "X,Y,Z",
    "center_ras_mm": "X,Y,Z",
    "center_pixel": "COLUMN,ROW",
    "center_voxel": "I,J,K",
}
_IMAGE_NAMES = ("instance_number", "sop_instance_uid", "frame_number")
_FILTERS = (
    "similar_label",
    "similar_source",
    "similar_min_diameter_mm",
    "similar_max_diameter_mm",
    "patient_key",
)
_IN_PROCESS = "a gateway's URL (default: run in this process)"
_SCAN = "a folder, DICOM files, a zip or a volume"


def register(commands: Commands) -> None:
    diagnose = add_command(commands, "diagnose", _diagnose, "diagnose lesions in one scan")
    diagnose.add_argument("scan", nargs="+", help=_SCAN)
    _add_lesion_arguments(diagnose, with_files=True)
    _add_result_arguments(diagnose)
    diagnose.add_argument("--server", metavar="URL", help=_IN_PROCESS)

    batch = add_command(commands, "batch", _batch, "diagnose a table of lesions")
    _add_table_arguments(batch)
    batch.add_argument(
        "-o", "--output", type=Path, required=True, help=".csv, or .parquet with embeddings"
    )
    batch.add_argument("--similar", type=int, default=5, metavar="COUNT")
    batch.add_argument("--server", metavar="URL", help=_IN_PROCESS)

    library = command_group(commands, "library", "keep a site's own lesions in a gateway")
    add = _add_remote(library, "add", _add, "add lesions of one scan")
    add.add_argument("scan", nargs="+", help=_SCAN)
    _add_lesion_arguments(add, with_files=True)
    add.add_argument("--label")
    add.add_argument("--patient-key", help="a pseudonym")
    _add_remote(library, "list", _list, "list the lesions").add_argument("--label")
    relabel = _add_remote(library, "relabel", _relabel, "change a lesion's label")
    relabel.add_argument("id")
    relabel.add_argument("label", help="'' clears it")
    _add_remote(library, "erase", _erase, "erase lesions").add_argument("id", nargs="+")
    _add_table_arguments(_add_remote(library, "import", _import, "add a table's lesions"))
    export = _add_remote(library, "export", _export, "write a table and cubes for `mvcnet train`")
    export.add_argument("folder", type=Path)

    pacs = command_group(commands, "pacs", "work with a PACS")
    fetch = _add_remote(pacs, "diagnose", _diagnose_in_pacs, "diagnose a series that is in a PACS")
    fetch.add_argument("name", help="a PACS in the gateway's settings")
    fetch.add_argument("--study-uid", required=True)
    _add_lesion_arguments(fetch, with_files=False)
    fetch.add_argument("--annotation-uid", help="a SEG, RTSTRUCT or SR in the same study")
    fetch.add_argument("--store-report", action="store_true", help="send the report back")
    _add_result_arguments(fetch)


def _add_remote(commands: Commands, name: str, run: Any, summary: str) -> ArgumentParser:
    parser = add_command(commands, name, run, summary)
    parser.add_argument("--server", metavar="URL", default="http://localhost:8080")
    return parser


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _add_lesion_arguments(parser: ArgumentParser, with_files: bool) -> None:
    for name, metavar in _CENTERS.items():
        parser.add_argument(_flag(name), metavar=metavar, type=lambda text: text.split(","))
    for name in _IMAGE_NAMES:
        parser.add_argument(
            _flag(name), metavar=name.rpartition("_")[2].upper(), help="with --center-pixel"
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


def _add_result_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--similar", type=int, default=5, metavar="COUNT")
    for name in _FILTERS:
        parser.add_argument(_flag(name), metavar=name.rpartition("_")[2].upper())
    parser.add_argument("--json", action="store_true", help="print the whole reply")
    parser.add_argument("--preview", type=Path, metavar="PNG", help="save the views")
    parser.add_argument(
        "--report", type=Path, metavar="FOLDER", help="save the DICOM report and key image"
    )


def _add_table_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("table", type=Path, help="a lesion table (CSV)")
    parser.add_argument("--scans", type=Path, help="the scans' folder (default: the table's)")


def _given(args: Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(args, name)) is not None}


def _lesions(args: Namespace, has_marks: object) -> list["Lesion"]:
    from mvcnet.schema import Lesion

    center = _given(args, *_CENTERS, *_IMAGE_NAMES)
    if has_marks and center:
        raise refusal(Code.INVALID_REQUEST, "Give either a centre or annotations, not both.")
    return [] if has_marks else [Lesion(**center, **_given(args, "diameter_mm"))]


def _options(args: Namespace) -> dict[str, Any]:
    return _given(args, "similar", *_FILTERS) | {"include": list(_given(args, "preview", "report"))}


def _client(args: Namespace) -> "Client":
    from mvcnet_client.clients import Client

    return Client(args.server)


def _show(diagnosis: "Diagnosis", args: Namespace) -> None:
    from mvcnet_client import rendering

    if args.preview:
        rendering.write_previews(diagnosis, args.preview)
    if args.report:
        rendering.write_reports(diagnosis, args.report)
    print(diagnosis.model_dump_json() if args.json else rendering.as_text(diagnosis))


def _diagnose(args: Namespace) -> None:
    from mvcnet.marks import read_marks
    from mvcnet.pipeline import cut_lesions
    from mvcnet.schema import Options
    from mvcnet_client.commands.gateways import open_gateway

    targets = _lesions(args, args.annotations) or read_marks(args.annotations, args.diameter_mm)
    options = Options(**_options(args))
    with open_gateway(args.server) as gateway:
        manifest = gateway.model()
        cut = cut_lesions(
            args.scan, targets, manifest.views.cube_side_mm, args.series_uid, bool(args.report)
        )
        _show(cut.complete(gateway.diagnose_regions(cut.regions, options), manifest), args)


def _diagnose_in_pacs(args: Namespace) -> None:
    request = _given(
        args, "study_uid", "series_uid", "annotation_uid", "diameter_mm", "store_report"
    )
    lesions = _lesions(args, args.annotation_uid)
    with _client(args) as client:
        _show(
            client.diagnose_in_pacs(args.name, lesions=lesions, **request, **_options(args)), args
        )


def _batch(args: Namespace) -> int:
    from mvcnet_client.commands.batch import run_batch
    from mvcnet_client.commands.gateways import open_gateway

    with open_gateway(args.server) as gateway:
        failed = run_batch(gateway, args.table, args.scans, args.output, args.similar)
    note = f" {failed} rows failed; see the error column." if failed else ""
    print(f"Wrote {args.output}.{note}", file=sys.stderr)
    return 1 if failed else 0


def _add(args: Namespace) -> None:
    fields = _given(args, "annotations", "diameter_mm", "series_uid", "label", "patient_key")
    with _client(args) as client:
        for lesion in client.add_lesions(args.scan, _lesions(args, args.annotations), **fields):
            print(lesion.id)


def _list(args: Namespace) -> None:
    from mvcnet.printing import aligned

    with _client(args) as client:
        rows = [
            [s.id, s.label or "-", f"{s.diameter_mm:g} mm", s.patient_key or "-", s.status]
            for s in client.list_lesions(args.label)
        ]
    print(aligned([["Id", "Label", "Diameter", "Patient key", "Status"], *rows]))


def _relabel(args: Namespace) -> None:
    with _client(args) as client:
        client.relabel_lesion(args.id, label=args.label or None)


def _erase(args: Namespace) -> None:
    with _client(args) as client:
        for lesion_id in args.id:
            client.erase_lesion(lesion_id)


def _import(args: Namespace) -> int:
    from mvcnet_client.commands.library_transfer import import_table

    with _client(args) as client:
        added, failed = import_table(client, args.table, args.scans)
    print(f"Imported {added} lesions." + (f" {failed} rows failed." if failed else ""))
    return 1 if failed else 0


def _export(args: Namespace) -> None:
    from mvcnet_client.commands.library_transfer import export_table

    with _client(args) as client:
        print(f"Wrote {export_table(client, args.folder)} lesions to {args.folder}.")
