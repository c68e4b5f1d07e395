"""Which rank a hang began on. The others fall silent too, as they wait for it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from dispatch_operator.api.history import Suspect
from dispatch_operator.core.diagnosis.blame import CLOCK_SKEW, Rank
from dispatch_operator.core.diagnosis.stacks import Stack
from dispatch_operator.core.port import Tail

MAX_SUSPECTS = 8
_MIN_LINES = 3


def suspects(ranks: Sequence[Rank]) -> list[Suspect]:
    """Silence shows nothing in a rank that never printed, nor in the only one that did."""
    spoke = [
        Suspect(rank=rank.number, node=rank.node, last_output_at=rank.tail.written_at)
        for rank in ranks
        if rank.tail and rank.tail.written_at and rank.tail.text.strip()
    ]
    return sorted(spoke, key=lambda suspect: suspect.last_output_at) if len(spoke) > 1 else []


def fell_silent_first(listed: Sequence[Suspect], tail: Tail, started_at: datetime, timeout: timedelta) -> bool:
    """Whether the first suspect, whose tail this is, broke off a steady output while every other one went on.

    One that printed only as it started, or long before the others stopped, simply has nothing to say.
    """
    lines, last = len(tail.text.splitlines()), listed[0].last_output_at
    gap, spoke_for = listed[1].last_output_at - last, last - (tail.line_times[0] if tail.line_times else started_at)
    if lines < _MIN_LINES:
        return False
    return max(2 * spoke_for / (lines - 1), CLOCK_SKEW) < gap < timeout and spoke_for >= gap / 2


def odd_stack(stacks: Mapping[int, Stack], also_waiting: int, ranks: int) -> int | None:
    """The one rank that was not where the others were. It takes knowing where each was to tell."""
    if len(stacks) + also_waiting < max(ranks, 2):
        return None
    working = [rank for rank, stack in stacks.items() if not stack.waits]
    if len(working) == 1:
        return working[0]
    if also_waiting:
        return None
    places = Counter(stack.place for stack in stacks.values())
    lone = [rank for rank, stack in stacks.items() if places[stack.place] == 1]
    return lone[0] if len(lone) == 1 and len(places) == 2 and (lone[0] in working or not working) else None
