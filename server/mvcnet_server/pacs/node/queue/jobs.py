"""The node's queue. A mark is on disk before its sender is told that it was received."""

import sqlite3
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from mvcnet.errors import Code, refusal
from mvcnet.marks.reading import MAX_ANNOTATION_BYTES
from mvcnet_server.pacs.node.queue.tables import bring_up_to_date
from mvcnet_server.pacs.node.queue.verdicts import Line, MarkKey, Result, Verdict

FILE_NAME = "jobs.sqlite"
STATES = ("waiting", "done", "failed")
_COLUMNS = "id, study_uid, state, received, due, ended, revision, attempts, error"


@dataclass(frozen=True)
class Job:
    """The marks of one study that arrived together. Its times are seconds since 1970."""

    id: int
    study_uid: str
    state: str
    received: float
    due: float
    ended: float | None
    revision: int  # grows with each mark that joins it
    attempts: int
    error: str | None


class Jobs:
    """The queue, in an SQLite file in `folder`."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._path = folder / FILE_NAME
        self._path.touch(0o600)
        self._path.chmod(0o600)
        try:
            with self._transaction() as database:
                bring_up_to_date(database, str(self._path))
        except sqlite3.DatabaseError as error:
            detail = f"The queue {self._path} cannot be opened: {error}."
            raise refusal(Code.STORAGE_UNAVAILABLE, detail) from error

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self._path, timeout=30)) as database, database:
            database.execute("PRAGMA secure_delete = ON")
            database.execute("PRAGMA synchronous = EXTRA")
            database.execute("PRAGMA foreign_keys = ON")
            database.execute("BEGIN IMMEDIATE")
            yield database

    def accept(self, study_uid: str, uid: str, data: bytes, delay_seconds: float) -> int:
        """Queue a mark's file, and return its job: the study's waiting one, or else a new one.

        A file of a failed job that comes again has that job tried again.
        """
        now = time.time()
        with self._transaction() as database:
            found = database.execute(
                """SELECT id FROM jobs JOIN files ON job = id
                WHERE state IN ('waiting', 'failed') AND study_uid = :study_uid GROUP BY id
                HAVING max(uid = :uid) OR (state = 'waiting' AND sum(length(data)) <= :room)
                ORDER BY max(uid = :uid) DESC, id DESC""",
                {"study_uid": study_uid, "uid": uid, "room": MAX_ANNOTATION_BYTES - len(data)},
            ).fetchone()
            new = "INSERT INTO jobs (study_uid, state, received, due) VALUES (?, 'waiting', ?, 0)"
            job_id = found[0] if found else database.execute(new, (study_uid, now)).lastrowid
            database.execute("REPLACE INTO files VALUES (?, ?, ?)", (job_id, uid, data))
            database.execute(
                """UPDATE jobs SET state = 'waiting', due = ?, ended = NULL, attempts = 0,
                revision = revision + 1 WHERE id = ?""",
                (now + delay_seconds, job_id),
            )
        return int(job_id or 0)

    def in_state(self, *states: str) -> list[Job]:
        """List the jobs in these states, the oldest first."""
        places = ", ".join("?" * len(states))
        with self._transaction() as database:
            query = f"SELECT {_COLUMNS} FROM jobs WHERE state IN ({places}) ORDER BY id"
            return [Job(*row) for row in database.execute(query, states)]

    def begin(self, job: Job) -> dict[str, bytes]:
        """Count an attempt, so that even one that kills the node counts, and give the files."""
        with self._transaction() as database:
            database.execute("UPDATE jobs SET attempts = attempts + 1 WHERE id = ?", (job.id,))
            query = "SELECT uid, data FROM files WHERE job = ? ORDER BY uid"
            return dict(database.execute(query, (job.id,)))

    def put_back(self, job: Job) -> None:
        """Leave a job waiting, as if its attempt had not begun."""
        with self._transaction() as database:
            undo = "UPDATE jobs SET attempts = max(0, attempts - 1) WHERE id = ?"
            database.execute(undo, (job.id,))

    def has_grown(self, job: Job) -> bool:
        """Whether another mark has joined a job since it was read."""
        with self._transaction() as database:
            return _has_grown(database, job)

    def answered_among(self, uids: Collection[str]) -> dict[MarkKey, str | None]:
        """List the marks of these files that have had their report, each with its place."""
        query = "SELECT uid, number, place FROM answered WHERE uid = ?"
        with self._transaction() as database:
            rows = [row for uid in uids for row in database.execute(query, (uid,))]
        return {MarkKey(uid, number): place for uid, number, place in rows}

    def note_reported(
        self, job: Job, lines: Iterable[Line], places: Mapping[MarkKey, str | None]
    ) -> None:
        """Record that marks have their report, so that no job or attempt makes them another."""
        with self._transaction() as database:
            _write_lines(database, job, lines)
            rows = [(*key, place) for key, place in places.items()]
            database.executemany("REPLACE INTO answered VALUES (?, ?, ?)", rows)

    def end_attempt(
        self, job: Job, lines: Iterable[Line], error: str | None, retry_seconds: float | None
    ) -> str:
        """Record an attempt, and return the job's new state. A done job's files are erased."""
        now = time.time()
        with self._transaction() as database:
            _write_lines(database, job, lines)
            if _has_grown(database, job):
                return "waiting"
            state = "done" if error is None else "failed" if retry_seconds is None else "waiting"
            ended = None if state == "waiting" else now
            database.execute(
                "UPDATE jobs SET state = ?, due = ?, ended = ?, error = ? WHERE id = ?",
                (state, now + (retry_seconds or 0), ended, error, job.id),
            )
            if state == "done":
                database.execute("UPDATE files SET data = NULL WHERE job = ?", (job.id,))
        return state

    def lines(self, job: Job) -> list[Line]:
        """List what became of each mark of a job."""
        query = """SELECT uid, number, name, result, reason FROM verdicts WHERE job = ?
            ORDER BY uid, number"""
        with self._transaction() as database:
            rows = database.execute(query, (job.id,)).fetchall()
        return [
            Line(MarkKey(uid, number), name, Verdict(Result(result), reason))
            for uid, number, name, result, reason in rows
        ]

    def file_uids(self, job: Job) -> list[str]:
        """List the SOP Instance UIDs of a job's files."""
        with self._transaction() as database:
            query = "SELECT uid FROM files WHERE job = ? ORDER BY uid"
            return [uid for (uid,) in database.execute(query, (job.id,))]

    def retry_failed(self, study_uid: str | None = None, delay_seconds: float = 0) -> int:
        """Queue the failed jobs again, or those of one study, and return how many there were."""
        with self._transaction() as database:
            again = """UPDATE jobs SET state = 'waiting', due = ?, ended = NULL, attempts = 0
                WHERE state = 'failed' AND study_uid = coalesce(?, study_uid)"""
            return database.execute(again, (time.time() + delay_seconds, study_uid)).rowcount

    def forget_done(self, before: float) -> None:
        """Erase the jobs that were done before a time. A failed one waits for an operator."""
        with self._transaction() as database:
            database.execute("DELETE FROM jobs WHERE state = 'done' AND ended < ?", (before,))

    def discard(self, job_ids: Iterable[int]) -> None:
        """Erase failed jobs with their marks. If one of them is no failed job, erase none."""
        with self._transaction() as database:
            for job_id in job_ids:
                erase = "DELETE FROM jobs WHERE state = 'failed' AND id = ?"
                if not database.execute(erase, (str(job_id),)).rowcount:
                    detail = f"Job {job_id} is not among the failed jobs that --list shows."
                    raise refusal(Code.INVALID_REQUEST, detail)


def _has_grown(database: sqlite3.Connection, job: Job) -> bool:
    (revision,) = database.execute("SELECT revision FROM jobs WHERE id = ?", (job.id,)).fetchone()
    return bool(revision != job.revision)


def _write_lines(database: sqlite3.Connection, job: Job, lines: Iterable[Line]) -> None:
    """Each attempt has the last word on a mark, unless an earlier one reported it."""
    database.executemany(
        """INSERT INTO verdicts VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (job, uid, number)
        DO UPDATE SET name = excluded.name, result = excluded.result, reason = excluded.reason
        WHERE result != 'reported'""",
        [(job.id, *x.key, x.name, x.verdict.result, x.verdict.reason) for x in lines],
    )
