"""Which rank an exit began on: the one whose error is its own, even if a victim exited first."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from dispatch_operator.core.diagnosis.errors import Finding
from dispatch_operator.core.port import Tail

# The times of exits are whole seconds, and come from the clocks of different machines.
CLOCK_SKEW = timedelta(seconds=2)
_SIGNALLED = 128


@dataclass(frozen=True)
class Rank:
    """What is known of one rank of a lost execution."""

    number: int
    object: str
    node: str | None
    tail: Tail | None
    """None if its output could not be read."""
    finding: Finding
    failed: bool = False
    """Whether it exited with an error by itself."""
    succeeded: bool = False
    exited_at: datetime | None = None
    stopped_at: datetime | None = None
    """When it was told to stop."""


@dataclass(frozen=True)
class Blame:
    witness: Rank
    """The rank whose output shows most."""
    doubt: str | None = None
    """Why no rank is singled out. If this is None, the witness is at fault."""


def blame_exit(first: Rank, others: Sequence[Rank]) -> Blame:
    """`first` is the rank that exited first."""
    if not others:
        return Blame(first)
    failed = [first, *sorted((rank for rank in others if rank.failed), key=_exit_order)]
    only_victims = all(rank.finding.role in ("victim", "either-end") for rank in failed)
    erring = [rank for rank in others if not rank.failed and _has_own_error(rank, first, only_victims=only_victims)]
    own = [rank for rank in (*failed, *erring) if rank.finding.role == "own"]
    silent = [rank for rank in failed if rank.finding.role is None]
    if named := [rank for rank in own if rank.finding.reason]:
        return _earliest(named, [first, *others])
    # An error that we do not know may be how this program reports the loss of a peer.
    if unknown := [rank for rank in own if not any(_exited_before_error(other, rank) for other in silent)]:
        return _earliest(unknown, [first, *others])
    if silent:
        return _among_silent(silent, first)
    ends = [rank for rank in failed if rank.finding.role == "either-end"]
    if ends:
        return Blame(ends[0], "either end of the connection may have failed" if len(ends) > 1 else None)
    return Blame(first, "each rank that failed was only missing a peer")


def _exit_order(rank: Rank) -> tuple[float, int]:
    return rank.exited_at.timestamp() if rank.exited_at else float("inf"), rank.number


def _has_own_error(rank: Rank, first: Rank, *, only_victims: bool) -> bool:
    """For a rank that has not exited, or that we stopped: a launcher can take long to exit after an error."""
    found = rank.finding
    if found.role != "own" or found.stopped:
        return False
    if only_victims:
        return bool(found.reason) or not (found.at and rank.stopped_at and found.at >= rank.stopped_at)
    return bool(found.reason and found.at and first.exited_at and found.at < first.exited_at + CLOCK_SKEW)


def _exited_before_error(silent: Rank, rank: Rank) -> bool:
    if silent.exited_at and rank.finding.at:
        return silent.exited_at + CLOCK_SKEW < rank.finding.at
    # With no times to go by: the loss of a peer makes no program die of a signal without a word.
    return bool(silent.exited_at and silent.tail and (silent.tail.exit_code or 0) > _SIGNALLED)


def _earliest(candidates: Sequence[Rank], ranks: Sequence[Rank]) -> Blame:
    timed = all(rank.finding.at for rank in candidates)
    chosen = min(candidates, key=lambda rank: rank.finding.at.timestamp() if timed and rank.finding.at else 0)
    alike = all(_kind(rank.finding) == _kind(chosen.finding) for rank in ranks)
    return Blame(chosen, "every rank had the same error" if alike else None)


def _kind(finding: Finding) -> str:
    """Ranks word the same error with their own numbers."""
    return finding.reason or re.sub(r"[0-9]+", "0", finding.error)


def _among_silent(silent: Sequence[Rank], first: Rank) -> Blame:
    earliest = silent[0]
    if len(silent) > 1 and earliest.exited_at and earliest.exited_at == silent[1].exited_at:
        return Blame(earliest, "several exited at once, and none showed an error")
    if len(silent) > 1 and earliest is not first and earliest.tail is None:
        return Blame(first, "the output of several could not be read")
    return Blame(earliest)
