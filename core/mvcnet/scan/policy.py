"""How far a scan is trusted: its limits, and where native decoders run on it."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from mvcnet.errors import Code, refusal


class NativeRunner(Protocol):
    """Runs native decoders, in this process or apart from it."""

    def __call__[T](self, function: Callable[..., T], jobs: Sequence[tuple[Any, ...]]) -> list[T]:
        """Call a module-level function with each job's arguments."""


def run_in_threads[T](function: Callable[..., T], jobs: Sequence[tuple[Any, ...]]) -> list[T]:
    """Run decoders in this process, which suits a user's own files."""
    if len(jobs) == 1:
        return [function(*jobs[0])]
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(lambda job: function(*job), jobs))


@dataclass(frozen=True)
class Limits:
    """The most that a scan may hold. The defaults suit a user's own files."""

    max_files: float = math.inf
    max_unpacked_bytes: float = math.inf
    max_frame_pixels: float = 8192**2
    max_region_voxels: float = math.inf
    max_lesions: float = math.inf

    def check_files(self, count: int) -> None:
        """Refuse too many files or frames."""
        if count > self.max_files:
            raise refusal(
                Code.TOO_MANY_FILES,
                f"The limit is {self.max_files} files or frames. Send only the lesion's series.",
            )

    def check_unpacked(self, size: int) -> None:
        """Refuse files that unpack to too many bytes."""
        if size > self.max_unpacked_bytes:
            raise refusal(
                Code.UNPACKED_TOO_LARGE,
                f"The files unpack to {size} bytes, and the limit is {self.max_unpacked_bytes}. "
                "Send only the lesion's series.",
            )

    def check_frame(self, rows: int, columns: int) -> None:
        """Refuse a slice of too many pixels."""
        if rows * columns > self.max_frame_pixels:
            raise refusal(
                Code.FRAME_TOO_LARGE,
                f"A slice has {columns} x {rows} pixels, and the limit is "
                f"{self.max_frame_pixels} in all. Crop the scan.",
            )

    def check_lesions(self, count: int) -> None:
        """Refuse too many lesions in one call."""
        if count > self.max_lesions:
            raise refusal(
                Code.TOO_MANY_LESIONS,
                f"There are {count} lesions, and the limit is {self.max_lesions}. Send fewer at "
                "once.",
            )

    def check_regions(self, voxels: int) -> None:
        """Refuse lesions that span too many voxels in all."""
        if voxels > self.max_region_voxels:
            raise refusal(
                Code.REGION_TOO_LARGE,
                f"The lesions span {voxels} voxels, and the limit is {self.max_region_voxels}. "
                "Send fewer lesions at once.",
            )


@dataclass(frozen=True)
class Policy:
    """How a scan is read: within which limits, where it is decoded, and where copies go."""

    limits: Limits = field(default_factory=Limits)
    run_native: NativeRunner = run_in_threads
    scratch_dir: Path | None = None
    # Told the names of the files whose pixels are about to be read, so that it can fetch them.
    prefetch: Callable[[set[str]], None] = lambda _: None
