"""Lets single lesions that wait for a busy engine share one turn at it.

The networks and a request's Python evict each other from the processor's caches, so both are
faster when several requests do the same step in a row.
"""

import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from mvcnet.geometry import Region
from mvcnet.model import Assessment, Engine, assess, assess_each
from mvcnet.model.engine import Tensors

_MOST_IN_A_TURN = 8


@dataclass
class _Group:
    regions: list[Region] = field(default_factory=list)
    assessments: list[Assessment] = field(default_factory=list)  # stays empty if the turn fails
    has_ended: threading.Event = field(default_factory=threading.Event)


class _RowByRow(Engine):
    """Runs each row alone, since a batch's size shows in the last digits of its outputs."""

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine.manifest, engine.description)
        self._engine = engine

    def _batch_size(self, call: str) -> int:
        return 1

    def _infer(self, call: str, batches: Iterable[Tensors]) -> list[Tensors]:
        return [self._engine.run(call, row) for row in batches]


class SharedTurns:
    """Assesses the Regions of many threads. None waits for others while the engine is free."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._lock = threading.Lock()
        self._open: _Group | None = None

    def assess(self, regions: Sequence[Region]) -> list[Assessment]:
        """Give exactly what `assess_each` gives, whoever else is waiting."""
        if len(regions) == 1:
            group, place = self._join(regions[0])
            if place == 0:
                self._lead(group)
            group.has_ended.wait()
            if group.assessments:
                return [group.assessments[place]]
        return list(assess_each(self._engine, regions))

    def _join(self, region: Region) -> tuple[_Group, int]:
        with self._lock:
            if self._open is None or len(self._open.regions) == _MOST_IN_A_TURN:
                self._open = _Group()
            self._open.regions.append(region)
            return self._open, len(self._open.regions) - 1

    def _lead(self, group: _Group) -> None:
        try:
            with self._engine.turn:
                self._close(group)
                group.assessments = assess(_RowByRow(self._engine), group.regions)
        except Exception:
            if len(group.regions) == 1:  # otherwise each tries alone, and only the faulty one fails
                raise
        finally:
            self._close(group)
            group.has_ended.set()

    def _close(self, group: _Group) -> None:
        with self._lock:
            if self._open is group:
                self._open = None
