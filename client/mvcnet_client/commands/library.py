"""The `mvcnet library` commands."""

from argparse import Namespace
from pathlib import Path

from mvcnet.cli import Commands, command_group
from mvcnet_client.commands.arguments import (
    SCAN_HELP,
    add_lesion_arguments,
    add_remote_command,
    add_table_arguments,
    connect,
    given,
    lesions_given,
)


def register(commands: Commands) -> None:
    """Add the commands that keep a gateway's library."""
    library = command_group(commands, "library", "keep a site's own lesions in a gateway")
    add = add_remote_command(library, "add", _add, "add lesions of one scan")
    add.add_argument("scan", nargs="+", help=SCAN_HELP)
    add_lesion_arguments(add, with_files=True)
    add.add_argument("--label")
    add.add_argument("--patient-key", help="a pseudonym")
    add_remote_command(library, "list", _list, "list the lesions").add_argument("--label")
    relabel = add_remote_command(library, "relabel", _relabel, "change a lesion's label")
    relabel.add_argument("id")
    relabel.add_argument("label", help="'' clears it")
    add_remote_command(library, "erase", _erase, "erase lesions").add_argument("id", nargs="+")
    add_table_arguments(add_remote_command(library, "import", _import, "add a table's lesions"))
    export = add_remote_command(
        library, "export", _export, "write a table and cubes for `mvcnet train`"
    )
    export.add_argument("folder", type=Path)


def _add(args: Namespace) -> None:
    fields = given(args, "annotations", "diameter_mm", "series_uid", "label", "patient_key")
    with connect(args) as client:
        for lesion in client.add_lesions(
            args.scan, lesions_given(args, args.annotations), **fields
        ):
            print(lesion.id)


def _list(args: Namespace) -> None:
    from mvcnet.printing import aligned

    with connect(args) as client:
        rows = [
            [s.id, s.label or "-", f"{s.diameter_mm:g} mm", s.patient_key or "-", s.status]
            for s in client.list_lesions(args.label)
        ]
    print(aligned([["Id", "Label", "Diameter", "Patient key", "Status"], *rows]))


def _relabel(args: Namespace) -> None:
    with connect(args) as client:
        client.relabel_lesion(args.id, label=args.label or None)


def _erase(args: Namespace) -> None:
    with connect(args) as client:
        for lesion_id in args.id:
            client.erase_lesion(lesion_id)


def _import(args: Namespace) -> int:
    from mvcnet_client.commands.library_transfer import import_table

    with connect(args) as client:
        added, failed = import_table(client, args.table, args.scans)
    print(f"Imported {added} lesions." + (f" {failed} rows failed." if failed else ""))
    return 1 if failed else 0


def _export(args: Namespace) -> None:
    from mvcnet_client.commands.library_transfer import export_table

    with connect(args) as client:
        print(f"Wrote {export_table(client, args.folder)} lesions to {args.folder}.")
