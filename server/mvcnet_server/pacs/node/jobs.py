"""The node's queue. A mark is on disk before its sender is told that it was received."""

import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from mvcnet.errors import Code, refusal

FORMAT_VERSION = 1
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS marks (
    uid TEXT PRIMARY KEY, data BLOB, state TEXT NOT NULL, due REAL NOT NULL,
    attempts INTEGER NOT NULL DEFAULT 0, error TEXT
);
CREATE TABLE IF NOT EXISTS refers (
    report TEXT, segmentation TEXT, PRIMARY KEY (report, segmentation)
);
CREATE TABLE IF NOT EXISTS reported (
    segmentation TEXT, segment INTEGER, PRIMARY KEY (segmentation, segment)
);
PRAGMA user_version = {FORMAT_VERSION};
"""
# A SEG belongs to the job of an unfinished SR that refers to it.
_IS_JOB = """state != 'done' AND uid NOT IN (
    SELECT segmentation FROM refers JOIN marks AS sr ON sr.uid = report WHERE sr.state != 'done'
)"""


@dataclass(frozen=True)
class Job:
    """A mark that waits for its report."""

    uid: str
    attempts: int
    files: dict[str, bytes]  # by UID: the mark itself, and those of its SEGs that have arrived


class Jobs:
    """The queue, in an SQLite file in `folder`."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._path = folder / "jobs.sqlite"
        with self._transaction() as database:
            if database.execute("PRAGMA user_version").fetchone()[0] > FORMAT_VERSION:
                raise refusal(
                    Code.INVALID_SETTINGS, f"A later release wrote {self._path}. Upgrade mvcnet."
                )
            database.executescript(_SCHEMA)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self._path, timeout=30)) as database, database:
            database.execute("PRAGMA secure_delete = ON")
            database.execute("PRAGMA synchronous = EXTRA")
            yield database

    def accept(self, uid: str, data: bytes, segmentations: Iterable[str], delay: float) -> None:
        """Queue a mark. One that comes again is tried again, unless it is done."""
        with self._transaction() as database:
            database.execute(
                """INSERT INTO marks (uid, data, state, due) VALUES (?, ?, 'waiting', ?)
                ON CONFLICT (uid) DO UPDATE SET data = excluded.data, state = 'waiting',
                due = excluded.due, attempts = 0 WHERE state != 'done'""",
                (uid, data, time.time() + delay),
            )
            database.executemany(
                "INSERT OR IGNORE INTO refers VALUES (?, ?)", [(uid, s) for s in segmentations]
            )

    def next_due(self) -> Job | None:
        """The job that has been due for longest, if any is."""
        with self._transaction() as database:
            query = f"""SELECT uid, attempts FROM marks
                WHERE {_IS_JOB} AND state = 'waiting' AND due <= ? ORDER BY due"""
            row = database.execute(query, (time.time(),)).fetchone()
            if row is None:
                return None
            files = database.execute(
                """SELECT uid, data FROM marks WHERE data IS NOT NULL
                AND (uid = :uid OR uid IN (SELECT segmentation FROM refers WHERE report = :uid))""",
                {"uid": row[0]},
            )
            return Job(row[0], row[1], dict(files))

    def is_reported(self, segment: tuple[str, int] | None) -> bool:
        """Whether this segment of a SEG has had its report."""
        with self._transaction() as database:
            query = "SELECT 1 FROM reported WHERE segmentation = ? AND segment = ?"
            return bool(segment and database.execute(query, segment).fetchone())

    def finish(self, job: Job, segments: Iterable[tuple[str, int]]) -> None:
        """Mark a job as done. Only UIDs remain, so that the same mark makes no second report."""
        with self._transaction() as database:
            done = "UPDATE marks SET state = 'done', data = NULL, error = NULL WHERE uid = ?"
            database.executemany(done, [(uid,) for uid in job.files])
            database.executemany("INSERT OR IGNORE INTO reported VALUES (?, ?)", segments)

    def fail(self, job: Job, error: str, retry_in: float | None) -> None:
        """Record a failure, and try again in `retry_in` seconds, or never if it is None."""
        state, due = "waiting" if retry_in else "failed", time.time() + (retry_in or 0)
        with self._transaction() as database:
            database.execute(
                """UPDATE marks SET state = ?, due = ?, attempts = attempts + 1, error = ?
                WHERE uid = ?""",
                (state, due, error, job.uid),
            )

    def retry_failed(self) -> int:
        """Queue the failed jobs again, and return how many there were."""
        with self._transaction() as database:
            again = (
                "UPDATE marks SET state = 'waiting', due = 0, attempts = 0 WHERE state = 'failed'"
            )
            return database.execute(again).rowcount

    def unfinished(self) -> list[tuple[str, str, int, str | None]]:
        """The UID, state, attempts and last error of each waiting or failed job."""
        with self._transaction() as database:
            return database.execute(
                f"SELECT uid, state, attempts, error FROM marks WHERE {_IS_JOB} ORDER BY due"
            ).fetchall()
