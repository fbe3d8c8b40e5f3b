"""A table shared among processes, ours and Dask's."""

import signal
import subprocess
import sys

import loky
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


@pytest.fixture
def tasks(monkeypatch):
    """What the workers were asked to do. Each one's first task is to load the model."""
    submit, futures = loky.ProcessPoolExecutor.submit, []

    def recorded(*arguments):
        futures.append(submit(*arguments))
        return futures[-1]

    monkeypatch.setattr(loky.ProcessPoolExecutor, "submit", recorded)
    return futures


def hold_back(client, monkeypatch, until):
    """Keep this process from doing a small table alone. The list counts its requests."""
    examine, here = client.examiner.examine, []

    def later(*arguments):
        wait_until(until)
        here.append(1)
        return examine(*arguments)

    monkeypatch.setattr(client.examiner, "examine", later)
    return here


@pytest.mark.parametrize("kind", ["local", "client"])
def test_two_workers_give_what_one_does(request, cohort, expected, kind, monkeypatch, tasks):
    client = request.getfixturevalue(kind)
    here = hold_back(client, monkeypatch, until=lambda: len(tasks) > 3)
    assert client.diagnose_table(cohort, workers=2) == expected
    assert 0 < len(here) < 23 and not workers_of(psutil.Process())
    with refused("invalid_request", "workers"):
        client.diagnose_table(cohort, workers=-1)


def test_a_script_needs_no_guard(cohort, expected, tmp_path):
    cohort.to_parquet(tmp_path / "in.parquet")
    (tmp_path / "script.py").write_text(
        "import time, pyarrow.parquet\nfrom mvcnet_client import Client\nprint('started')\n"
        "client = Client.local()\nexamine = client.examiner.examine\n"
        "client.examiner.examine = lambda *a: time.sleep(0.1) or examine(*a)\n"  # for the worker
        "table = client.diagnose_table('in.parquet', workers=2)\n"
        "pyarrow.parquet.write_table(table, 'out.parquet')\n"
    )
    ran = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (ran.stdout, ran.stderr) == ("started\n", "")
    assert pyarrow.parquet.read_table(tmp_path / "out.parquet").to_pylist() == expected.to_pylist()


def test_a_table_does_not_wait_for_a_worker_that_is_starting(
    local, cohort, expected, monkeypatch, caplog
):
    def freeze_them():
        workers = workers_of(psutil.Process())
        for worker in workers:
            worker.suspend()
        return len(workers) == 2

    hold_back(local, monkeypatch, until=freeze_them)
    assert local.diagnose_table(cohort, workers=3) == expected
    assert not workers_of(psutil.Process()) and not caplog.text


@pytest.mark.parametrize("tasks_before", [1, 3], ids=["as it starts", "at work"])
def test_a_killed_worker_loses_no_row(
    local, cohort, expected, caplog, monkeypatch, tasks, tasks_before
):
    submit = loky.ProcessPoolExecutor.submit

    def fatal(*arguments):
        future = submit(*arguments)
        if tasks.index(future) + 1 == tasks_before:
            wait_until(lambda: workers_of(psutil.Process()))
            workers_of(psutil.Process())[0].kill()
        return future

    monkeypatch.setattr(loky.ProcessPoolExecutor, "submit", fatal)
    hold_back(local, monkeypatch, until=lambda: caplog.text)
    assert local.diagnose_table(cohort, workers=2) == expected
    assert caplog.text.count("A worker was killed") == 1


def test_ctrl_c_is_not_for_a_worker_even_as_it_starts(
    local, cohort, expected, monkeypatch, tasks, caplog, capfd
):
    def interrupt_it():
        for worker in workers_of(psutil.Process()):
            worker.send_signal(signal.SIGINT)
        return tasks[0].done()

    hold_back(local, monkeypatch, until=interrupt_it)
    assert local.diagnose_table(cohort, workers=2) == expected
    assert not caplog.text and not capfd.readouterr().err


def test_ctrl_c_keeps_what_a_worker_has_finished(local, cohort, expected, monkeypatch, tasks):
    def interrupt(*_):
        wait_until(lambda: len(tasks) > 8)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(local.examiner, "examine", interrupt)
    rows = local.diagnose_table(cohort, workers=2).to_pylist()
    done = [index for index, row in enumerate(rows) if row["error_code"] != "interrupted"]
    assert len(done) >= 6 and 0 not in done
    assert [rows[index] for index in done] == expected.take(done).to_pylist()
    assert not workers_of(psutil.Process())


def test_ctrl_c_does_not_wait_for_a_stalled_worker(local, cohort, monkeypatch, tasks):
    def interrupt(*_):
        wait_until(lambda: len(tasks) > 8)
        workers_of(psutil.Process())[0].suspend()
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(local.examiner, "examine", interrupt)
    assert "interrupted" in local.diagnose_table(cohort, workers=2)["error_code"].to_pylist()
    assert not workers_of(psutil.Process())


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
