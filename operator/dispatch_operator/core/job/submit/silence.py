"""Keeps a job off the nodes that fell silent, which their scheduler may still think well, until they are back."""

from dataclasses import replace

from dispatch_operator.api.history import Execution
from dispatch_operator.api.status import JobStatus
from dispatch_operator.api.units import span
from dispatch_operator.api.vocabulary import Phase
from dispatch_operator.core.job import places
from dispatch_operator.core.job.context import JobContext
from dispatch_operator.core.job.run import losses
from dispatch_operator.core.phases import short_list
from dispatch_operator.core.port import Search

_MAX_SILENT_NODES = 8


def search(record: JobStatus, asked: Search) -> Search:
    if not record.submissions or not (
        after := places.resolved_at(record, record.submissions[-1].number).node_silent_after
    ):
        return asked
    return replace(asked, silent_after=span(after), silent_nodes=() if record.outcome else _known(record))


def avoided(record: JobStatus) -> list[str]:
    """The nodes that the latest submission avoids only because they fell silent, and not because a rule said so."""
    last = record.submissions[-1]
    return last.avoid_nodes[-last.silent_nodes :] if last.silent_nodes else []


def to_avoid(ctx: JobContext) -> list[str]:
    """The silent nodes, for the next submission."""
    if not ctx.resolved.node_silent_after:
        return []
    silent = (obj for obj in ctx.found.objects if obj.silent_since)
    silent_now = [
        node for obj in silent if places.on_latest_scheduler(ctx.record, obj.submission or 1) for node in obj.nodes
    ]
    nodes = dict.fromkeys([*(node for node in _known(ctx.record) if node not in ctx.found.nodes.back), *silent_now])
    return list(nodes)[-_MAX_SILENT_NODES:]


def remarks(ctx: JobContext, phase: Phase) -> list[str]:
    """For the message of a job that is not finished."""
    record = ctx.record
    said = [f"nodeSilentAfter has no effect: {why}."] if (why := ctx.found.nodes.unheard) else []
    if (record.hold or record.recovery) and _fell_silent(last := record.executions[-1]):
        return [last.summary or last.detail or "", *said]
    if phase in ("Submitting", "Queued") and (nodes := avoided(record)):
        said.append(f"It avoids {short_list(nodes)}, which fell silent, until that is back.")
    return said


def _known(record: JobStatus) -> list[str]:
    here = (last for last in record.executions[-1:] if places.on_latest_scheduler(record, last.submission))
    return [*avoided(record), *(last.node for last in here if last.node and _fell_silent(last))]


def _fell_silent(execution: Execution) -> bool:
    return execution.cause == "node-lost" and losses.NOT_RENEWED in (execution.summary or execution.detail or "")
