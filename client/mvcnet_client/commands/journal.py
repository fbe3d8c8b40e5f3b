"""The results of a batch so far, each under a key of all that it was computed from."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from mvcnet.batch import VECTOR_STARTS, Record
from mvcnet.errors import MvcnetError
from mvcnet.saving import Output, explaining_full_disk
from mvcnet.scan.opening import files_to_upload
from mvcnet.tables import Row, path_in, scan_of

# The line break comes first, to end a line that a kill left unfinished.
_LINE_START = b'\n["'


class Journal:
    """A file beside a batch's output, with a line of JSON for each row that is done."""

    def __init__(self, output: Output) -> None:
        self.path = output.path.with_name(f"{output.path.name}.journal")
        if self.path.exists():
            with self.path.open("rb") as file:
                is_journal = _LINE_START.startswith(file.read(len(_LINE_START)))
            if not is_journal:
                replace(output, path=self.path).write_bytes(b"")

    def read(self) -> dict[str, Record]:
        """Read the rows that succeeded. The others are tried again."""
        records = {}
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            for line in file:
                with suppress(ValueError):
                    key, record = json.loads(line, object_hook=_with_arrays)
                    if record["error_code"] is None:
                        records[key] = record
        return records

    @contextmanager
    def appending(self, keys: Sequence[str]) -> Iterator[Callable[[int, Record], None]]:
        """Yield a function that adds the record of the row at an index, under that row's key."""

        def append(index: int, record: Record) -> None:
            file.write("\n" + json.dumps([keys[index], record], default=np.ndarray.tolist))
            file.flush()

        with explaining_full_disk(self.path), self.path.open("a", encoding="utf-8") as file:
            yield append


def _with_arrays(record: Record) -> Record:
    """As lists, the embeddings would take eight times the memory."""
    vectors = [name for name in record if name.startswith(VECTOR_STARTS) and record[name]]
    return record | {name: np.array(record[name], np.float32) for name in vectors}


def row_keys(rows: Sequence[Row], folder: Path, context: Sequence[object]) -> list[str]:
    """Give each row a key that changes with its cells, its scan, its mask and `context`."""
    stamp, keys = cache(_stamp), []
    for row in rows:
        stamps = []
        with suppress(MvcnetError, OSError):  # what cannot be listed fails when it is read
            stamps.append(stamp(scan_of(row, folder)[0]))
            if "mask" in row.cells:
                stamps.append(stamp(path_in(row, "mask", folder)))
        decimal_marks = [sorted(row.decimal_marks.get(column, ())) for column in row.cells]
        keys.append(_digest([context, dict(row.cells), decimal_marks, stamps]))
    return keys


def _stamp(path: Path) -> str:
    """A copy can keep a file's size and its time of modification, but not its time of change."""
    paths = [os.path.realpath(file.path) for file in files_to_upload(path) if file.path]
    statuses = map(os.stat, paths)
    return _digest([paths, [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in statuses]])


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
