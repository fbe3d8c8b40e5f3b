"""What became of a mark."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, Self

from mvcnet.errors import Code, MvcnetError

# These fault the mark, and not the scan or a peer, so no second attempt could mend them.
_OF_THE_MARK = (Code.INVALID_MARK, Code.MARK_ON_OTHER_SCAN, Code.CENTER_OUTSIDE_SCAN)


class Result(StrEnum):
    """The end that a mark came to."""

    REPORTED = "reported"
    PASSED_OVER = "passed over"
    FAILED = "failed"
    JOINED = "joined"  # a segment, to the SR that measures it


class MarkKey(NamedTuple):
    """A mark's file, and its number there: its segment's, or else its place counted from 1."""

    uid: str
    number: int


@dataclass(frozen=True)
class Verdict:
    """A mark's result, and the reason for it."""

    result: Result
    reason: str = ""
    error: MvcnetError | None = None  # of a failure

    @classmethod
    def of_error(cls, error: MvcnetError) -> Self:
        """Pass a mark over if the refusal is of the mark itself, and else count it as failed."""
        if error.code in _OF_THE_MARK:
            return cls(Result.PASSED_OVER, error.detail)
        return cls(Result.FAILED, described(error), error)


@dataclass(frozen=True)
class Line:
    """One mark of a job, as the queue keeps and lists it."""

    key: MarkKey
    name: str
    verdict: Verdict


def described(error: MvcnetError) -> str:
    """Give a refusal's cause with its code, as the commands print it."""
    return f"{error.detail} [{error.code}]"
