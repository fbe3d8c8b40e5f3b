"""The commands that diagnose: one scan, a table of lesions, or a series in a PACS."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mvcnet.cli import Commands, add_command, add_overwrite_argument, command_group
from mvcnet.errors import Code, refusal
from mvcnet.printing import counted, printable
from mvcnet.saving import Output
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

if TYPE_CHECKING:
    from mvcnet.schema import Diagnosis
    from mvcnet_client.gateway import Gateway

_FILTERS = ("similar_label", "similar_source", "similar_min_diameter_mm", "similar_max_diameter_mm")
_IN_PROCESS = "a gateway's URL (default: run in this process)"


def register(commands: Commands) -> None:
    """Add `diagnose`, `batch` and `pacs diagnose`."""
    diagnose = add_command(commands, "diagnose", _diagnose, "diagnose lesions in one scan")
    diagnose.add_argument("scan", nargs="+", help=SCAN_HELP)
    add_lesion_arguments(diagnose, with_files=True)
    add_mark_argument(diagnose)
    _add_result_arguments(diagnose)
    diagnose.add_argument("--server", metavar="URL", help=_IN_PROCESS)

    batch = add_command(commands, "batch", _batch, "diagnose a table of lesions")
    add_table_arguments(batch)
    batch.add_argument(
        "-o", "--output", type=Path, required=True, help=".csv, or .parquet with embeddings"
    )
    add_overwrite_argument(batch)
    _add_search_arguments(batch)
    batch.add_argument(
        "--workers", type=int, default=1, metavar="COUNT", help="how many processes read scans"
    )
    batch.add_argument("--server", metavar="URL", help=_IN_PROCESS)

    pacs = command_group(commands, "pacs", "work with a PACS")
    fetch = add_remote_command(
        pacs, "diagnose", _diagnose_in_pacs, "diagnose a series that is in a PACS"
    )
    fetch.add_argument("name", help="a PACS in the gateway's settings")
    fetch.add_argument("--study-uid", required=True)
    add_lesion_arguments(fetch, with_files=False)
    fetch.add_argument("--annotation-uid", help="a SEG, RTSTRUCT or SR in the same study")
    add_mark_argument(fetch)
    fetch.add_argument("--store-report", action="store_true", help="send the report back")
    _add_result_arguments(fetch)


def _add_search_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--similar", type=int, default=5, metavar="COUNT")
    for name in _FILTERS:
        parser.add_argument(flag(name), metavar=name.rpartition("_")[2].upper())


def _add_result_arguments(parser: ArgumentParser) -> None:
    _add_search_arguments(parser)
    parser.add_argument("--patient-key", metavar="KEY")
    parser.add_argument("--json", action="store_true", help="print the whole reply")
    parser.add_argument(
        "--outline", action="store_const", const=True, help="print JSON, with each lesion's outline"
    )
    parser.add_argument("--preview", type=Path, metavar="PNG", help="save the views")
    parser.add_argument(
        "--report", type=Path, metavar="FOLDER", help="save the DICOM report and key image"
    )
    add_overwrite_argument(parser)


def _options(args: Namespace) -> dict[str, Any]:
    return given(args, "similar", *_FILTERS, "patient_key") | {
        "include": list(given(args, "preview", "report", "outline"))
    }


def _open_gateway(args: Namespace) -> AbstractContextManager[Gateway]:
    if args.server is None:
        from mvcnet_client.gateway import open_local

        return open_local()
    from mvcnet_client.remote_gateway import Connection, open_remote

    return open_remote(Connection(args.server))


def _show(diagnosis: Diagnosis, args: Namespace, sources: Sequence[str] = ()) -> None:
    """Save the files that were asked for, unless one of them may not be, and print the result."""
    from mvcnet.scan.opening import files_to_upload
    from mvcnet_client import rendering

    files = rendering.preview_files(diagnosis, args.preview) if args.preview else {}
    files |= rendering.report_files(diagnosis, args.report) if args.report else {}
    read = files_to_upload(sources) if any(map(Path.exists, files)) else []
    inputs = [Path(file.path) for file in read if file.path]
    outputs = [Output(path, "diagnose", args.overwrite, inputs) for path in files]
    for output in outputs:
        output.check()
    for output in outputs:
        output.write_bytes(files[output.path])
    print(
        diagnosis.model_dump_json() if args.json or args.outline else rendering.as_text(diagnosis)
    )


def _diagnose(args: Namespace) -> None:
    from mvcnet.marks import read_marks
    from mvcnet.pipeline import diagnose
    from mvcnet.schema import MarkChoice, Options

    MarkChoice(mark_names=args.mark_names).check_marks_given(bool(args.annotations))
    lesions = lesions_given(args, args.annotations)
    targets = lesions or read_marks(args.annotations, args.diameter_mm, names=args.mark_names)
    options = Options(**_options(args))
    with _open_gateway(args) as gateway:
        outcome = diagnose(gateway.examiner, args.scan, targets, options, args.series_uid)
    _show(outcome.as_reply(), args, [*args.scan, *(args.annotations or [])])


def _diagnose_in_pacs(args: Namespace) -> None:
    names = "study_uid", "series_uid", "annotation_uid", "diameter_mm", "store_report"
    request = given(args, *names, "mark_names") | _options(args)
    lesions = lesions_given(args, args.annotation_uid)
    with connect(args) as client:
        diagnosis = client.diagnose_in_pacs(args.name, lesions=lesions, **request)
    _show(diagnosis, args)
    if diagnosis.not_stored:
        raise refusal(Code.PACS_STORE_FAILED, diagnosis.not_stored.detail)


def _batch(args: Namespace) -> int:
    from mvcnet.schema import Options
    from mvcnet_client.commands.batch import run_batch

    options = Options(**given(args, "similar", *_FILTERS))
    output = Output(args.output, "batch", args.overwrite, [args.table])
    with _open_gateway(args) as gateway:
        tally = run_batch(
            gateway, args.table, args.scans, output, options, args.workers, args.server
        )
    notes = [f"Wrote {printable(str(args.output))}."]
    if tally.reused:
        notes.append(f"Reused {tally.reused} of {counted(tally.rows, 'row')} from an earlier run.")
    if tally.failed:
        notes.append(f"{counted(tally.failed, 'row')} failed; see the error column.")
    print(*notes, file=sys.stderr)
    return 1 if tally.failed else 0
