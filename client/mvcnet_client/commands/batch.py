"""Diagnoses a table of lesions. Results go to a journal first, so that a killed run resumes."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from mvcnet import __version__
from mvcnet.batch import Job, Results, read_cohort
from mvcnet.errors import Code, MvcnetError, refusal
from mvcnet.printing import counted, printable
from mvcnet.saving import Output, claiming
from mvcnet.schema import Options
from mvcnet_client.cohorts import diagnose_cohort
from mvcnet_client.commands.journal import Journal, row_keys
from mvcnet_client.gateway import Gateway


@dataclass(frozen=True)
class Tally:
    """How many rows a table had, how many came from the journal, and how many failed."""

    rows: int
    reused: int
    failed: int


def run_batch(
    gateway: Gateway,
    table: Path,
    scans: Path | None,
    output: Output,
    options: Options,
    workers: int,
    server: str | None,
) -> Tally:
    """Diagnose each row of `table` into `output`. `server` names the library that is searched."""
    suffix = output.path.suffix.lower()
    if suffix not in (".csv", ".parquet") or output.path.resolve() == table.resolve():
        raise refusal(Code.INVALID_SETTINGS, "The output must be a new .csv or .parquet file.")
    output.check()
    cohort = read_cohort(table, scans)
    if not cohort.rows:
        raise refusal(Code.INVALID_TABLE, f"{table.name} has a header and no rows.")
    job = Job(gateway.examiner.manifest, cohort.folder, options, with_vectors=suffix == ".parquet")
    context = [__version__, job.manifest.fingerprint, options.model_dump(), server]
    keys = row_keys(cohort.rows, cohort.folder, context)
    journal = Journal(output)
    with claiming(journal.path):
        journalled = journal.read()
        done = {index: journalled[key] for index, key in enumerate(keys) if key in journalled}
        with _saying_what_is_kept(journal, keys):
            with journal.appending(keys) as append:
                results = diagnose_cohort(
                    gateway, cohort, job, workers, done=done, on_record=append
                )
            with output.file() as partial:
                _write(results, partial)
        journal.path.unlink()
    failed = sum(record["error_code"] is not None for record in results.records)
    return Tally(len(cohort.rows), len(done), failed)


@contextmanager
def _saying_what_is_kept(journal: Journal, keys: Sequence[str]) -> Iterator[None]:
    """A run that stops leaves no output, so its user would take the finished rows for lost."""
    try:
        yield
    except KeyboardInterrupt, MvcnetError:
        journalled = journal.read()
        kept = sum(key in journalled for key in keys)
        if kept:
            print(
                f"{printable(str(journal.path))} holds the results for {kept} of "
                f"{counted(len(keys), 'row')}. Run the same command again to go on.",
                file=sys.stderr,
            )
        raise


def _write(results: Results, path: Path) -> None:
    if path.suffix.lower() == ".csv":
        results.write_csv(path)
    else:
        import pyarrow.parquet

        pyarrow.parquet.write_table(results.as_arrow(), path)
