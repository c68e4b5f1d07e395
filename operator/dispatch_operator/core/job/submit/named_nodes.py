"""Stops naming a node in a job's objects once the reason is past: it is back from silence, or it no longer exists.

Karpenter adds no node for a pod that names one, even if only to avoid it.
"""

from dataclasses import replace

from dispatch_operator.api.status import JobStatus, Recovery
from dispatch_operator.api.text import printable
from dispatch_operator.core.effects import Announce
from dispatch_operator.core.job.context import JobContext
from dispatch_operator.core.job.run import losses
from dispatch_operator.core.job.submit import silence
from dispatch_operator.core.phases import short_list
from dispatch_operator.core.port import Search


def search(record: JobStatus, asked: Search) -> Search:
    """Adds the nodes that the latest submission names, and those that the next one may."""
    if record.outcome or not record.submissions:
        return asked
    last = record.submissions[-1]
    nodes: list[str | None] = [*last.avoid_nodes, *last.same_nodes]
    nodes += record.recovery.same_nodes if record.recovery else ()
    nodes += ((execution.provisional or execution).node for execution in record.executions[-1:])
    return replace(asked, named_nodes=tuple(dict.fromkeys(filter(None, nodes))))


def forget_gone(ctx: JobContext) -> None:
    """Only as an attempt is made, so that the record always says which nodes the latest objects name."""
    submission, gone = ctx.record.submissions[-1], ctx.found.nodes.gone
    submission.silent_nodes = sum(node not in gone for node in silence.avoided(ctx.record))
    submission.avoid_nodes = [node for node in submission.avoid_nodes if node not in gone]


def forget_reached(ctx: JobContext) -> None:
    """A restart's nodes fill status, and are needed only while a rank waits for one, which may yet be deleted."""
    last, execution = ctx.record.submissions[-1:], ctx.execution
    if last and last[0].same_nodes and execution and execution.started_at and not last[0].placement:
        matched = ctx.objects_of(execution)
        if not matched.unseen and all(obj.placed_at or obj.started_at or obj.end for obj in matched.runners):
            last[0].same_nodes = []


def stop_avoiding(ctx: JobContext) -> None:
    """Submits again if a rank waits for a node, and would have more choice now: objects cannot be changed.

    That finishes a recovery which a rule or a person has already decided, so it spends no budget.
    """
    execution = ctx.execution
    if execution is None or execution.provisional or execution.opened_at is None or ctx.not_understood:
        return
    if not (needless := _needlessly_avoided(ctx)):
        return
    matched = ctx.objects_of(execution)
    ranks = matched.runners
    stuck = [obj for obj in ranks if obj.waiting and not (obj.end or obj.placed_at or obj.started_at or obj.gated)]
    # An array's other elements must not run twice, and nothing fences a rank that has a shared checkpoint.
    must_go_on = len(stuck) < len(ranks) and (ctx.resolved.array or ctx.plan.checkpoint == "shared")
    if matched.unseen or must_go_on or not stuck or not ctx.reached(execution.opened_at + losses.SCHEDULING_TIME):
        return
    detail = printable(f"It got no node while it avoided {needless}.", 500)
    execution.cause, execution.detail, execution.ended_at = "no-capacity", detail, ctx.now
    ctx.record.submissions[-1].placement = None
    ctx.record.recovery = Recovery(action="resubmit", rule=None, not_before=ctx.now)
    ctx.effects.append(Announce(f"loss:{execution.id}", "Recovering", f"{detail} It is submitted again."))


def _needlessly_avoided(ctx: JobContext) -> str | None:
    last, news = ctx.record.submissions[-1], ctx.found.nodes
    avoided = last.avoid_nodes
    if back := [node for node in silence.avoided(ctx.record) if node in news.back]:
        return f"{short_list(back)}, which had been silent and is back"
    # While one of them is left to name, new objects would fare no better.
    if avoided and not last.same_nodes and all(node in news.gone for node in avoided):
        return f"{short_list(avoided)}, which no longer {'exist' if len(avoided) > 1 else 'exists'}"
    return None
