"""With `spec.report`: keeps the one-word report that each rank leaves, for later executions and for the job's batch."""

import re
from collections.abc import Sequence

from dispatch_operator.api.units import span
from dispatch_operator.core.identity import NO_REPORT
from dispatch_operator.core.job.context import JobContext
from dispatch_operator.core.job.run import losses
from dispatch_operator.core.port import Object

MAX_REPORT_BYTES = 16 * 1024
_WORD = re.compile(r"[-.\w]{1,4096}", re.ASCII)
_RESULTS = "\n+"
"""The task script adds this once a task has written a result, and after it as many results as fit."""


def word(report: str) -> str:
    return report.partition(_RESULTS)[0].strip()


def has_results(report: str) -> bool:
    return _RESULTS in report


def letters(reports: Sequence[str], at: int, *, array: bool) -> set[str]:
    """What the ranks that run the task at this position have reported for it."""
    return set(reports[at : at + 1] if array else [report[at : at + 1] for report in reports])


def collect(ctx: JobContext) -> None:
    """Takes reports only from the latest execution, so a lost one cannot overwrite its successor's."""
    record = ctx.record
    if not (record.executions and ctx.resolved.report) or record.reports_final or ctx.seen.found is None:
        return
    execution, nodes = record.executions[-1], ctx.resolved.nodes
    if execution.cause is None or ctx.open_submission:
        record.reports_final = record.outcome is not None
        return
    matched = ctx.objects_of(execution)
    reports = record.reports or [NO_REPORT] * nodes
    for obj in matched.objects:
        for rank, text in enumerate(obj.reports, obj.rank or 0):
            if rank < nodes and _WORD.fullmatch(its := word(text)) and len(its) * nodes <= MAX_REPORT_BYTES:
                reports[rank] = its
    record.reports = reports
    if record.outcome:
        cleared = ctx.attempt_of(execution)[1].cleared
        waiting = not cleared and (matched.unseen or any(awaited(ctx, obj) for obj in matched.objects))
        record.reports_final = not waiting or ctx.reached(record.outcome.at + span(ctx.resolved.cleanup_deadline))


def awaited(ctx: JobContext, obj: Object) -> bool:
    """Whether the object is still to be retained, because its report will come when it has stopped."""
    if not ctx.resolved.report or ctx.record.reports_final or ctx.open_submission or not ctx.record.executions:
        return False
    last = ctx.record.executions[-1]
    latest = (obj.submission, obj.attempt) == (last.submission, last.attempt)
    stopping = obj.alive and obj.nodes and not obj.reports and not obj.delegates
    return bool(latest and stopping) and not losses.on_lost_node(ctx, obj)
