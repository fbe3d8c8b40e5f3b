"""`mvcnet pacs node --list`, `--retry` and `--discard`, which work beside a running node."""

import textwrap
from collections.abc import Collection
from datetime import datetime

from mvcnet.errors import Code, refusal
from mvcnet.printing import aligned, counted, printable
from mvcnet_server.pacs.node.config import NodeConfig
from mvcnet_server.pacs.node.queue import FILE_NAME, STATES, Job, Jobs


def list_jobs(config: NodeConfig) -> None:
    """Print every job that is kept, the oldest first, with what became of each of its marks."""
    jobs = _queue(config)
    accounts = [_account(jobs, job) for job in jobs.in_state(*STATES)]
    print("\n\n".join(accounts) or f"No mark has come in the last {config.keep_jobs_days:g} days.")


def retry_failed(config: NodeConfig) -> None:
    """Queue the failed jobs again, and print how many."""
    print(f"Queued {counted(_queue(config).retry_failed(), 'job')} again.")


def discard_failed(config: NodeConfig, job_ids: Collection[int]) -> None:
    """Erase failed jobs whose marks need no report."""
    _queue(config).discard(job_ids)
    print(f"Discarded {counted(len(job_ids), 'job')}.")


def _queue(config: NodeConfig) -> Jobs:
    """A new queue would hide a wrong data_dir, and might belong to another user than the node's."""
    if not (config.data_dir / FILE_NAME).exists():
        detail = f"No node has run with the data_dir {config.data_dir}, so it has no jobs."
        raise refusal(Code.INVALID_SETTINGS, detail)
    return Jobs(config.data_dir)


def _account(jobs: Jobs, job: Job) -> str:
    end = f"ended {_time(job.ended)}" if job.ended else f"due {_time(max(job.due, job.received))}"
    attempts = f"{job.attempts} attempt{'' if job.attempts == 1 else 's'}"
    heading = f"Job {job.id}: {job.state}, received {_time(job.received)}, {end}, {attempts}"
    facts = [f"Study {job.study_uid}", *([f"Last error: {job.error}"] if job.error else [])]
    lines = jobs.lines(job)
    rows = [[x.key.uid, x.verdict.result, x.name, x.verdict.reason] for x in lines]
    read = {line.key.uid for line in lines}
    rows += [[uid, job.state] for uid in jobs.file_uids(job) if uid not in read]
    body = "\n".join([*map(printable, facts), aligned(rows)])
    return f"{heading}\n{textwrap.indent(body, '  ')}"


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).astimezone().strftime("%Y-%m-%d %H:%M:%S")
