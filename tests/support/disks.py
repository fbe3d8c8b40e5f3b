"""Real file systems that are small, or that lack extended attributes."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.support.services import Missing


@contextmanager
def small_disk(folder: Path, kilobytes: int, kind: str = "tmpfs") -> Iterator[Path]:
    """Mount a file system in memory at `folder`, for the length of the block."""
    folder.mkdir(exist_ok=True)
    command = ["mount", "-t", kind, "-o", f"size={kilobytes}k", kind, str(folder)]
    if subprocess.run(command, capture_output=True, check=False).returncode:
        raise Missing(f"this user may not mount a {kind}")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", str(folder)], check=True)
