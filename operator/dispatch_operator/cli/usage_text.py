"""How far one job is and where its time went, in words and as a chart. Plain ASCII, so that it reads anywhere."""

import textwrap
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import pairwise

from dispatch_operator.api.status import JobStatus
from dispatch_operator.api.usage import Usage
from dispatch_operator.cli.cells import counted, hours, percent, rough_duration
from dispatch_operator.client.progress import job_time_left
from dispatch_operator.client.subjects import StoredJob, Subject
from dispatch_operator.client.usage import KINDS, life_seconds, untimed_losses
from dispatch_operator.core.context import timestamp
from dispatch_operator.core.job.cost.spans import Kind, Span, spans
from dispatch_operator.core.job.cost.usage import seconds

_STALE_SECONDS = 120
_MIN_CELLS, _MAX_CELLS = 8, 100
_LABEL_WIDTH = len("  recovering ")
_FOLDED = "~~"


def progress_text(record: JobStatus, now: datetime) -> str | None:
    if not (progress := record.progress) or (progress.step is None and progress.checkpoint is None):
        return None
    parts, running = [], record.phase == "Running"
    if progress.step is not None:
        done = 100 * min(progress.step, progress.total) // progress.total if progress.total else None
        parts.append(f"step {progress.step:,}" + ("" if done is None else f" of {progress.total:,} ({done}%)"))
    if (left := job_time_left(record, now)) is not None:
        parts.append(f"about {rough_duration(max(1, left))} left")
    elif running and not progress.total and (pace := progress.seconds_per_step):
        each = f"{pace:.3g}s" if pace < 60 else rough_duration(pace)
        parts.append(f"{each} a step" if pace >= 1 else f"{1 / pace:,.1f} steps a second")
    if progress.checkpoint is not None:
        parts.append(f"checkpoint at step {progress.checkpoint:,}")
    if running and progress.step_at and (age := (now - progress.step_at).total_seconds()) > _STALE_SECONDS:
        parts.append(f"reported {rough_duration(age)} ago")
    return ", ".join(parts)


def progress_bar(record: JobStatus, now: datetime, width: int) -> str | None:
    """With no total there is nothing to fill, so only the words are given."""
    text, progress = progress_text(record, now), record.progress
    if not (text and progress and progress.total and progress.step is not None):
        return text
    cells = max(_MIN_CELLS, min(30, width - len(text) - 3))
    filled = cells * min(progress.step, progress.total) // progress.total
    return f"[{'#' * filled:.<{cells}}] {text}"


def usage_lines(subject: Subject, usage: Usage | None, now: datetime, width: int) -> Iterator[str]:
    if not (usage and (life := life_seconds(usage))):
        return
    is_job = isinstance(subject, StoredJob)
    whose = f"its {rough_duration(life)}" if is_job else f"its jobs' {rough_duration(life)}"
    summary = f"Goodput: {percent(usage.goodput)} of {whose} went into work that was kept."
    gpus = f"GPU hours: {hours(usage.gpu_hours)}, of which {hours(usage.lost_gpu_hours)} were lost."
    for sentence in (gpus, summary) if usage.gpu_hours else (summary,):
        yield from textwrap.wrap(sentence, width, subsequent_indent="  ")
    totals = {
        kind: f"{rough_duration(spent):>7} {percent(spent / life):>5}"
        for kind in KINDS
        if (spent := seconds(usage, kind)) or kind in ("kept", "lost")
    }
    # It is the stored usage if the history could not be added up.
    drawable = isinstance(subject, StoredJob) and usage is not subject.record.usage
    if isinstance(subject, StoredJob) and drawable and (listed := spans(subject.record, subject.created, now)):
        yield from _chart(subject.record, listed, totals, width)
    else:
        yield from (f"  {kind}".ljust(_LABEL_WIDTH) + total for kind, total in totals.items())


def _chart(record: JobStatus, listed: Sequence[Span], totals: dict[Kind, str], width: int) -> Iterator[str]:
    """Each kind of time has a lane of its own, so that a long span cannot hide a short one."""
    past = record.folded.usage if record.folded else None
    margin = _LABEL_WIDTH + (len(_FOLDED) if past else 0)
    cells = max(_MIN_CELLS, min(_MAX_CELLS, width - margin - max(map(len, totals.values())) - 2))
    start, end = listed[0].start, listed[-1].end
    lanes = {kind: _lane([span for span in listed if span.kind == kind], start, end, cells) for kind in totals}
    for execution in record.executions:
        if execution.cause not in (None, "none") and execution.ended_at:
            lanes["lost"][max(0, min(cells - 1, int((execution.ended_at - start) / (end - start) * cells)))] = "x"
    for kind, total in totals.items():
        folded = _FOLDED if past and seconds(past, kind) else ""
        yield f"{f'  {kind}':<{_LABEL_WIDTH}}{folded}".ljust(margin) + f"|{''.join(lanes[kind])}|{total}"
    first, last = timestamp(start), timestamp(end)
    legend = f"Each column is {_column(start, end, cells)}. '#' is most of one, ':' is less, and 'x' marks a loss."
    if cells >= len(first + last):
        yield " " * margin + first + last.rjust(cells + 2 - len(first))
    else:
        legend = f"From {first} to {last}. {legend}"
    for note in (legend, *_folded_notes(record, past)):
        yield from textwrap.wrap(note, width, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False)


def _column(start: datetime, end: datetime, cells: int) -> str:
    length = (end - start).total_seconds() / cells
    return rough_duration(length) if length >= 10 else f"{length:.2g}s"


def _lane(own: Sequence[Span], start: datetime, end: datetime, cells: int) -> list[str]:
    edges = [start + (end - start) * index / cells for index in range(cells + 1)]
    lane = []
    for left, right in pairwise(edges):
        overlaps = ((min(span.end, right) - max(span.start, left)) / (right - left) for span in own)
        share = sum(overlap for overlap in overlaps if overlap > 0)
        lane.append("#" if share >= 0.5 else ":" if share else " ")
    return lane


def _folded_notes(record: JobStatus, past: Usage | None) -> Iterator[str]:
    if past:
        spent = ", ".join(f"{rough_duration(seconds(past, kind))} {kind}" for kind in KINDS if seconds(past, kind))
        length = rough_duration(life_seconds(past))
        yield f"{_FOLDED} is the {length} before that, in the totals but not to scale: {spent}."
    if untimed := untimed_losses(record):
        yield f"An earlier release folded {counted(untimed, 'execution')}, whose time is left out."
