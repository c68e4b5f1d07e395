"""How a rank's progress reaches the operator: what the helpers in `runner/` write, and what it means.

The text comes from the job, so whatever does not fit the format exactly is ignored.
"""

import re
from collections.abc import Iterable
from datetime import UTC, datetime

from dispatch_operator.api.job import JobSpec
from dispatch_operator.core.hangs import LINE_BREAK
from dispatch_operator.core.port import Reported, Resumed

MAX_MARKER_BYTES = 256
MARKER = re.compile(rb"dispatch-progress:((?: (?:step|published|resumed)=[0-9,]{1,60}){1,3})\r?\n")
"""A line in a pod's log. It may come at the end of an unfinished line of the job's."""

_NUMBER, _TIME = "([0-9]{1,15})", "([0-9]{1,10})?"
_STEP = re.compile(f"step={_NUMBER},{_NUMBER}?,{_TIME}")
_PUBLISHED = re.compile(f"published={_NUMBER},{_TIME}")
_RESUMED = re.compile(f"resumed={_NUMBER}?,{_NUMBER}?,{_TIME}")
_LONG_AGO = datetime.min.replace(tzinfo=UTC)


def is_reported(spec: JobSpec) -> bool:
    return spec.progress or spec.checkpoint is not None


def without_markers(output: bytes) -> bytes:
    """Each becomes a LINE_BREAK, which readers of output already leave out, joining the line that it cut."""
    return MARKER.sub(LINE_BREAK.encode(), output)


def text_without_markers(output: str) -> str:
    return without_markers(output.encode(errors="replace")).decode().replace(LINE_BREAK, "")


def parse(facts: str) -> Reported:
    """From words such as `step=5,10,1700000000`."""
    return merged(map(_fact, facts.split()))


def merged(reports: Iterable[Reported]) -> Reported:
    """The latest step, the highest publish as it was first seen, and the most that is known of the resume."""
    reports = [Reported(), *reports]
    step = max(reports, key=lambda one: (one.step is not None, one.step_at or _LONG_AGO, one.step or 0))
    first_seen = sorted(reports, key=lambda one: (one.published_at is None, one.published_at or _LONG_AGO))
    publish = max(first_seen, key=lambda one: -1 if one.published is None else one.published)
    resumed = max(filter(None, (one.resumed for one in reports)), key=lambda one: one.step is not None, default=None)
    return Reported(step.step, step.total, step.step_at, publish.published, publish.published_at, resumed)


def updated(known: Reported, later: Reported) -> Reported:
    """For reports of one rank, whose order is known even within a second."""
    both = merged([known, later])
    last = both if later.step is None else later
    return Reported(last.step, last.total, last.step_at, both.published, both.published_at, both.resumed)


def _fact(word: str) -> Reported:
    if found := _STEP.fullmatch(word):
        return Reported(int(found[1]), _number(found[2]) or None, _time(found[3]))
    if found := _PUBLISHED.fullmatch(word):
        return Reported(published=int(found[1]), published_at=_time(found[2]))
    if found := _RESUMED.fullmatch(word):
        return Reported(resumed=Resumed(_number(found[1]), _number(found[2]), _time(found[3])))
    return Reported()


def _number(text: str | None) -> int | None:
    return None if text is None else int(text)


def _time(seconds: str | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(int(seconds), UTC)
