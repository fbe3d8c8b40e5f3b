"""Runs contenders in turn, so that a slow moment of the machine falls on all of them."""

import time
from collections.abc import Callable, Mapping

import numpy as np

from mvcnet.printing import aligned


def compare(title: str, contenders: Mapping[str, Callable[[], object]], rounds: int = 15) -> None:
    """After one round to warm up, print medians and quartiles. The first contender is the yardstick."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, run in contenders.items():
            # Thread pools spin for a while after their work, and would slow the next contender.
            time.sleep(0.1)
            started = time.perf_counter()
            run()
            times[name].append(1000 * (time.perf_counter() - started))
    quartiles = {name: np.percentile(found[1:], [25, 50, 75]) for name, found in times.items()}
    yardstick = next(iter(quartiles.values()))[1]
    rows = [
        [
            f"  {name}",
            f"{median:.1f} ms",
            f"({low:.1f} to {high:.1f})",
            f"{yardstick / median:.2f}x",
        ]
        for name, (low, median, high) in quartiles.items()
    ]
    print(f"{title}\n{aligned(rows)}", flush=True)
