"""What earlier releases stored still opens whole. The samples are synthetic."""

import shutil
from pathlib import Path

from mvcnet_server.pacs.node.jobs import Jobs

STORED = Path(__file__).with_name("stored")


def test_version_1_of_the_nodes_queue(tmp_path):
    shutil.copy(STORED / "jobs-1.sqlite", tmp_path / "jobs.sqlite")
    assert Jobs(tmp_path).unfinished() == [("1.2.3", "waiting", 0, None)]
