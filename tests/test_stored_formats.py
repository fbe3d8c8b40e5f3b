"""What earlier releases stored still opens whole. The samples are synthetic."""

import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from mvcnet_server.pacs.node.config import NodeConfig
from mvcnet_server.pacs.node.job.choosing import choose_marks
from mvcnet_server.pacs.node.queue import STATES, Jobs
from tests.support import mark_files
from tests.support.checks import refused
from tests.support.rewriting import to_bytes

STORED = Path(__file__).with_name("stored")


def queue(folder, version, *statements):
    """A copy of a sample, with more rows put in before it is opened."""
    path = shutil.copy(STORED / f"jobs-{version}.sqlite", folder / "jobs.sqlite")
    with closing(sqlite3.connect(path)) as database, database:
        for statement in statements:
            database.execute(*statement)
    return Jobs(folder)


def test_version_1_of_the_nodes_queue(tmp_path):
    jobs = queue(tmp_path, 1)
    (job,) = jobs.in_state(*STATES)
    assert (job.state, job.attempts, job.error) == ("waiting", 0, None)
    assert jobs.begin(job) == {"1.2.3": b"synthetic mark"}


def test_version_1_keeps_its_failures_its_pairs_and_what_it_has_reported(tmp_path):
    done, half_done, failed = (
        mark_files.seg({"A": mark_files.ball((-9, 0, 0), 8), "B": mark_files.ball((9, 0, 0), 8)})
        for _ in range(3)
    )
    row = "INSERT INTO marks VALUES (?, ?, ?, 5, ?, ?)"
    jobs = queue(
        tmp_path,
        1,
        (row, ("1.2.4", b"the SEG of 1.2.3", "waiting", 0, None)),
        (row, (done.SOPInstanceUID, None, "done", 0, None)),
        (row, (failed.SOPInstanceUID, to_bytes(failed), "failed", 10, "Gone. [pacs_unreachable]")),
        ("INSERT INTO reported VALUES (?, 1)", (half_done.SOPInstanceUID,)),
    )
    jobs.forget_done(before=time.time() + 365 * 86400)
    given_up, pair = jobs.in_state(*STATES)
    assert jobs.file_uids(pair) == ["1.2.3", "1.2.4"]
    assert (given_up.study_uid, given_up.state) == (failed.StudyInstanceUID, "failed")
    assert (given_up.attempts, given_up.error) == (10, "Gone. [pacs_unreachable]")
    assert jobs.begin(given_up) == {failed.SOPInstanceUID: to_bytes(failed)}
    config = NodeConfig(pacs={"ae_title": "A", "host": "127.0.0.1", "port": 1})
    again = {seg.SOPInstanceUID: to_bytes(seg) for seg in (done, half_done)}
    choice = choose_marks(again, config, jobs.answered_among, fetch=None)
    assert list(choice.wanted.values()) == [(half_done.SOPInstanceUID, 2)]


def test_version_2_of_the_nodes_queue(tmp_path):
    jobs = queue(tmp_path, 2)
    done, waiting = jobs.in_state(*STATES)
    assert [(line.name, line.verdict.result) for line in jobs.lines(done)] == [
        ("Nodule", "reported"),
        ("Heart", "passed over"),
    ]
    assert jobs.begin(waiting) == {"1.2.4": b"synthetic mark"}
    jobs.forget_done(before=done.ended + 1)
    assert [job.id for job in jobs.in_state(*STATES)] == [waiting.id]
    assert jobs.answered_among(["1.2.3"]) == {("1.2.3", 1): None}
    assert b"Heart" not in (tmp_path / "jobs.sqlite").read_bytes()


def test_a_later_version_of_the_nodes_queue_is_refused(tmp_path):
    with refused("invalid_settings", "later release"):
        queue(tmp_path, 2, ("PRAGMA user_version = 3",))
