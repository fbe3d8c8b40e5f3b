"""A table shared among processes, ours and Dask's."""

import subprocess
import sys
import threading

import pandas as pd
import psutil
import pyarrow.parquet
import pytest

from tests.support.checks import refused
from tests.support.manual import code_blocks
from tests.support.services import wait_until


@pytest.fixture(scope="module")
def cohort(real_data):
    folder = real_data / "lidc-cubes"
    frame = pd.read_csv(folder / "nodules.csv").iloc[:24, :7]
    frame.loc[1, "image"] = "lost.mha"
    return frame.assign(image=[str(folder / name) for name in frame["image"]])


@pytest.fixture(scope="module")
def expected(local, cohort):
    return local.diagnose_table(cohort)


def workers_of(process):
    return [child for child in process.children() if "LokyProcess" in " ".join(child.cmdline())]


@pytest.mark.parametrize("kind", ["local", "client"])
def test_two_workers_give_what_one_does(request, cohort, expected, kind, monkeypatch):
    client, here = request.getfixturevalue(kind), []
    examine = client.examiner.examine
    monkeypatch.setattr(client.examiner, "examine", lambda *a: here.append(1) or examine(*a))
    assert client.diagnose_table(cohort, workers=2) == expected
    assert 0 < len(here) < 23 and not workers_of(psutil.Process())
    with refused("invalid_request", "workers"):
        client.diagnose_table(cohort, workers=-1)


def test_a_script_needs_no_guard(cohort, expected, tmp_path):
    cohort.to_parquet(tmp_path / "in.parquet")
    (tmp_path / "script.py").write_text(
        "import pyarrow.parquet\nfrom mvcnet_client import Client\nprint('started')\n"
        "table = Client.local().diagnose_table('in.parquet', workers=2)\n"
        "pyarrow.parquet.write_table(table, 'out.parquet')\n"
    )
    ran = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (ran.stdout, ran.stderr) == ("started\n", "")
    assert pyarrow.parquet.read_table(tmp_path / "out.parquet").to_pylist() == expected.to_pylist()


def test_a_killed_worker_loses_no_row(local, cohort, expected, caplog):
    def kill_it():
        wait_until(lambda: workers_of(psutil.Process()))
        workers_of(psutil.Process())[0].kill()

    threading.Thread(target=kill_it).start()
    assert local.diagnose_table(cohort, workers=2) == expected
    assert "A worker was killed" in caplog.text


def test_a_killed_batch_leaves_no_worker(real_data, tmp_path):
    table, output = real_data / "lidc-cubes/nodules.csv", tmp_path / "o.csv"
    with psutil.Popen(
        [sys.executable, "-m", "mvcnet", "batch", table, "-o", output, "--workers", "2"]
    ) as batch:
        wait_until(lambda: workers_of(batch))
        (worker,) = workers_of(batch)
        batch.kill()
    wait_until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
    assert not output.exists()


def test_the_manuals_code_for_dask(cohort, expected):
    import distributed

    (code,) = [block for _, block in code_blocks("notebook.md") if "map_partitions" in block]
    names = {"lesions": cohort, "__name__": "__main__"}
    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster,
        distributed.Client(cluster) as scheduler,
        distributed.get_task_stream(scheduler) as tasks,
    ):
        exec(code, names)
    assert tasks.data
    pd.testing.assert_frame_equal(names["results"], expected.to_pandas(), check_dtype=False)
