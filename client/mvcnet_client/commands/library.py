"""The `mvcnet library` commands."""

import sys
from argparse import Namespace
from pathlib import Path

from mvcnet.cli import Commands, add_overwrite_argument, command_group
from mvcnet.errors import Code, MvcnetError, refusal
from mvcnet.printing import counted
from mvcnet_client.commands.arguments import (
    SCAN_HELP,
    add_lesion_arguments,
    add_mark_argument,
    add_remote_command,
    add_table_arguments,
    connect,
    flag,
    given,
    lesions_given,
)

_LABELLING = ("label", "patient_key", "lesion_id")


def register(commands: Commands) -> None:
    """Add the commands that keep a gateway's library."""
    library = command_group(commands, "library", "keep a site's own lesions in a gateway")
    add = add_remote_command(library, "add", _add, "add lesions of one scan")
    add.add_argument("scan", nargs="+", help=SCAN_HELP)
    add_lesion_arguments(add, with_files=True)
    add_mark_argument(add)
    add.add_argument("--label")
    add.add_argument("--patient-key", help="a pseudonym")
    add.add_argument("--lesion-id", help="your own id for it")
    listing = add_remote_command(library, "list", _list, "list the lesions")
    for name in _LABELLING:
        listing.add_argument(flag(name))
    listing.add_argument("--search", metavar="TEXT", help="a part of a label, patient key or id")
    listing.add_argument("--newest-first", action="store_true")
    relabel = add_remote_command(library, "relabel", _relabel, "change a lesion's label")
    relabel.add_argument("id")
    relabel.add_argument("label", help="'' clears it")
    add_remote_command(library, "erase", _erase, "erase lesions").add_argument("id", nargs="+")
    importing = add_remote_command(library, "import", _import, "add a table's lesions")
    add_table_arguments(importing)
    importing.add_argument(
        "--overwrite", action="store_true", help="give stored lesions the table's labels and cells"
    )
    importing.add_argument(
        "--restore-erased", action="store_true", help="also add lesions that were erased"
    )
    export = add_remote_command(
        library, "export", _export, "write a table and cubes for `mvcnet train`"
    )
    export.add_argument("folder", type=Path)
    add_overwrite_argument(export)


def _add(args: Namespace) -> None:
    fields = given(args, "annotations", "mark_names", "diameter_mm", "series_uid", *_LABELLING)
    with connect(args) as client:
        for lesion in client.add_lesions(
            args.scan, lesions_given(args, args.annotations), **fields
        ):
            print(lesion.id)
            if lesion.reason:
                print(f"{lesion.id} is kept, but not searched. {lesion.reason}", file=sys.stderr)


def _list(args: Namespace) -> None:
    from mvcnet.printing import aligned

    with connect(args) as client:
        lesions = client.list_lesions(**given(args, *_LABELLING, "search", "newest_first"))
    rows = [["Id", "Label", "Diameter", "Patient key", "Status", "Lesion id", "Findings"]]
    for s in lesions:
        diameter = s.diameter_mm and f"{s.diameter_mm:g} mm"
        cells = s.id, s.label, diameter, s.patient_key, s.status, s.lesion_id, s.summary
        rows.append([cell or "-" for cell in cells])
    print(aligned(rows))
    print(f"{len(lesions)} in all.", file=sys.stderr)


def _relabel(args: Namespace) -> None:
    with connect(args) as client:
        client.relabel_lesion(args.id, label=args.label)


def _erase(args: Namespace) -> None:
    """One mistyped id must not keep the lesions after it in the library."""
    lesion_ids, unknown = list(dict.fromkeys(args.id)), []
    with connect(args) as client:
        for lesion_id in lesion_ids:
            try:
                client.erase_lesion(lesion_id)
            except MvcnetError as error:
                if error.code != Code.NOT_FOUND:
                    raise
                unknown.append(repr(lesion_id))
    if unknown:
        raise refusal(
            Code.NOT_FOUND,
            f"Erased {len(lesion_ids) - len(unknown)} of {len(lesion_ids)}. The library has no "
            f"lesion with the id {', '.join(unknown)}. Use the Id of `mvcnet library list`.",
        )


def _import(args: Namespace) -> int:
    from mvcnet_client.commands.library_transfer import TableImport

    with connect(args) as client:
        importing = TableImport(client, args.overwrite, args.restore_erased)
        print(importing.run(args.table, args.scans))
    return 1 if importing.has_failures else 0


def _export(args: Namespace) -> None:
    from mvcnet_client.commands.library_transfer import export_table

    with connect(args) as client:
        count = export_table(client, args.folder, args.overwrite)
    print(f"Wrote {counted(count, 'lesion')} to {args.folder}.")
