"""Diagnoses a table of lesions. Results go to a journal first, so that a killed run resumes."""

from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from mvcnet import __version__
from mvcnet.batch import Record, arrow_table, diagnose_rows, record_of, with_row_columns
from mvcnet.errors import Code, refusal
from mvcnet.pipeline import Examiner
from mvcnet.saving import Output, claiming
from mvcnet.tables import read_lesion_table, write_table
from mvcnet_client.commands.journal import Journal, row_keys


@dataclass(frozen=True)
class Tally:
    """How many rows a table had, how many came from the journal, and how many failed."""

    rows: int
    reused: int
    failed: int


def run_batch(
    examiner: Examiner,
    table: Path,
    scans: Path | None,
    output: Output,
    similar: int,
    server: str | None,
) -> Tally:
    """Diagnose each row of `table` into `output`. `server` names the library that is searched."""
    suffix = output.path.suffix.lower()
    if suffix not in (".csv", ".parquet") or output.path.resolve() == table.resolve():
        raise refusal(Code.INVALID_SETTINGS, "The output must be a new .csv or .parquet file.")
    output.check()
    rows, manifest, folder = read_lesion_table(table), examiner.manifest, scans or table.parent
    with_vectors = suffix == ".parquet"
    keys = row_keys(rows, folder, [__version__, manifest.fingerprint, similar, server])
    journal = Journal(output)
    with claiming(journal.path):
        done = journal.read()
        records = {index: done[key] for index, key in enumerate(keys) if key in done}
        todo = [index for index in range(len(rows)) if index not in records]
        waiting = [rows[index] for index in todo]
        bar = tqdm(total=len(rows), initial=len(records), unit="lesion", disable=None)
        with bar, journal.appending() as append:
            for position, result in diagnose_rows(examiner, manifest, waiting, folder, similar):
                index = todo[position]
                records[index] = record_of(result, manifest, with_vectors)
                append(keys[index], records[index])
                bar.update()
        results = with_row_columns(rows, [records[index] for index in range(len(rows))])
        with output.file() as partial:
            (_write_parquet if with_vectors else write_table)(partial, results)
        journal.path.unlink()
    failed = sum(result["error_code"] is not None for result in results)
    return Tally(len(rows), len(rows) - len(todo), failed)


def _write_parquet(path: Path, records: list[Record]) -> None:
    import pyarrow.parquet

    pyarrow.parquet.write_table(arrow_table(records), path)
