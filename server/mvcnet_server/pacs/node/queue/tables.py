"""The tables of the node's queue, and their migration from earlier versions."""

import sqlite3
import time

from mvcnet.errors import Code, refusal
from mvcnet_server.pacs.node.dimse import identity_of

FORMAT_VERSION = 2
WHOLE_FILE = -1  # in `answered`, for a file of which version 1 knew only that it was done
_TABLES = (
    """CREATE TABLE jobs (
        id INTEGER PRIMARY KEY AUTOINCREMENT, study_uid TEXT NOT NULL, state TEXT NOT NULL,
        received REAL NOT NULL, due REAL NOT NULL, ended REAL,
        revision INTEGER NOT NULL DEFAULT 0, attempts INTEGER NOT NULL DEFAULT 0, error TEXT
    )""",
    "CREATE INDEX jobs_by_state ON jobs (state, due)",
    """CREATE TABLE files (
        job INTEGER REFERENCES jobs ON DELETE CASCADE, uid TEXT, data BLOB, PRIMARY KEY (job, uid)
    )""",
    """CREATE TABLE verdicts (
        job INTEGER REFERENCES jobs ON DELETE CASCADE, uid TEXT, number INTEGER,
        name TEXT NOT NULL, result TEXT NOT NULL, reason TEXT NOT NULL,
        PRIMARY KEY (job, uid, number)
    )""",
    # `place` is a digest of what the mark covered, which version 1 did not keep.
    "CREATE TABLE answered (uid TEXT, number INTEGER, place TEXT, PRIMARY KEY (uid, number))",
)


def bring_up_to_date(database: sqlite3.Connection, name: str) -> None:
    """Create the tables, or convert those of version 1, within the caller's transaction."""
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version > FORMAT_VERSION:
        raise refusal(Code.INVALID_SETTINGS, f"A later release wrote {name}. Upgrade mvcnet.")
    if version < FORMAT_VERSION:
        for statement in _TABLES:
            database.execute(statement)
        if version == 1:
            _convert_version_1(database)
        database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def _convert_version_1(database: sqlite3.Connection) -> None:
    """Each unfinished mark was a job, but for a SEG that belonged to an unfinished SR's."""
    database.execute("INSERT INTO answered SELECT segmentation, segment, NULL FROM reported")
    done = "INSERT INTO answered SELECT uid, ?, NULL FROM marks WHERE state = 'done'"
    database.execute(done, (WHOLE_FILE,))
    unfinished = """SELECT uid, state, due, attempts, error FROM marks
        WHERE state != 'done' AND uid NOT IN (
            SELECT segmentation FROM refers JOIN marks AS sr ON sr.uid = report
            WHERE sr.state != 'done'
        ) ORDER BY due"""
    now = time.time()  # version 1 kept no times
    for uid, state, due, attempts, error in database.execute(unfinished).fetchall():
        (data,) = database.execute("SELECT data FROM marks WHERE uid = ?", (uid,)).fetchone()
        identity = identity_of(data)
        study_uid, ended = identity.series.study_uid if identity else "", None
        if state == "failed":
            ended = now
        job = database.execute(
            """INSERT INTO jobs (study_uid, state, received, due, ended, attempts, error)
            VALUES (?, ?, ?, ?, ?, ?, ?)""",
            (study_uid, state, now, due, ended, attempts, error),
        )
        database.execute(
            """INSERT INTO files SELECT :job, uid, data FROM marks WHERE data IS NOT NULL
            AND (uid = :uid OR uid IN (SELECT segmentation FROM refers WHERE report = :uid))""",
            {"job": job.lastrowid, "uid": uid},
        )
    for table in ("marks", "refers", "reported"):
        database.execute(f"DROP TABLE {table}")
