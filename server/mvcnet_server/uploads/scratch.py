"""A folder for uploads that outlives neither its gateway nor, after a kill, the next start."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


@contextmanager
def locked(folder: Path, wait: bool = True) -> Iterator[None]:
    """Hold a folder against other threads and processes. The lock ends with its holder."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)


@contextmanager
def scratch_folder(data_dir: Path) -> Iterator[Path]:
    """Make a folder that lasts as long as the block, and remove stale ones.

    Gateways may share a data folder: a scratch folder is stale only if nobody holds it.
    """
    data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    root = data_dir / "scratch"
    root.mkdir(mode=0o700, exist_ok=True)
    with ExitStack() as cleanup:
        with locked(root):
            for other in root.iterdir():
                with suppress(BlockingIOError, FileNotFoundError), locked(other, wait=False):
                    shutil.rmtree(other, ignore_errors=True)
            folder = Path(tempfile.mkdtemp(dir=root))
            cleanup.enter_context(locked(folder))
        cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        yield folder
