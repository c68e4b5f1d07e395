"""What the objects and the output of a lost execution show of each of its ranks."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

from dispatch_operator.api.history import Execution
from dispatch_operator.core.diagnosis.blame import Rank
from dispatch_operator.core.diagnosis.errors import Finding, find_error
from dispatch_operator.core.job.context import JobContext
from dispatch_operator.core.job.output import task_failures
from dispatch_operator.core.job.run import losses
from dispatch_operator.core.port import Object, Tail

_LINES_OF_ALL_RANKS = 256_000


def ranks_of(ctx: JobContext, execution: Execution, first: losses.Lost | None) -> list[Rank]:
    """`first` is what ended the execution, and its rank is at the top."""
    run, ranks = execution.epoch - ctx.attempt_of(execution)[1].epoch, list[Rank]()
    # A hang began when the last rank fell silent.
    lost_at = (first[1].at if first and first[1].cause != "hung" else execution.alive_at) or ctx.now
    for obj in ctx.objects_of(execution).runners:
        # The object's own end belongs to a later run if the scheduler has run it again.
        shown = replace(obj, end=first[1]) if first and first[0].uid == obj.uid else obj
        ranks += _ranks_in(ctx, shown, {tail.rank: tail for tail in ctx.seen.tails.get((obj.uid, run), ())}, lost_at)
    top = first and (losses.rank_of(first) or 0)
    return sorted(ranks, key=lambda rank: rank.number != top)


def error_at_exit(ctx: JobContext, tail: Tail, at: datetime | None) -> Finding:
    """Without the time of each line, that of the last one still shows whether the rank outlived them all."""
    if tail.line_times or tail.written_at is None:
        return find_error(tail, ctx.signatures, at)
    return replace(find_error(replace(tail, line_times=[tail.written_at]), ctx.signatures, at), at=None)


def _ranks_in(ctx: JobContext, obj: Object, tails: dict[int, Tail], lost_at: datetime) -> Iterator[Rank]:
    ended_on = (obj.end and losses.rank_of((obj, obj.end))) or obj.rank or 0
    if (last_lines := ctx.seen.output.get(obj.uid)) and not (ended_on in tails and tails[ended_on].text):
        tails[ended_on] = replace(tails.get(ended_on, Tail(ended_on, "")), text=last_lines, line_times=())
    nodes = dict(enumerate(obj.nodes, obj.rank or 0))
    for number in sorted({*tails, *nodes, ended_on}):
        tail, end, finding = (
            tails.get(number),
            obj.end if losses.exited(obj) and number == ended_on else None,
            Finding(),
        )
        if tail:
            tail = _its_share(ctx, replace(tail, exit_code=end.exit_code) if end else tail)
            has_exited = end or tail.exit_code
            finding = (
                error_at_exit(ctx, tail, (end and end.at) or lost_at) if has_exited else _so_far(ctx, tail, lost_at)
            )
        yield Rank(
            number,
            obj.name,
            node=(tail and tail.node) or (end and end.node) or nodes.get(number),
            tail=tail,
            finding=finding,
            failed=bool(end or (tail and tail.exit_code and not finding.stopped)),
            succeeded=bool((obj.end and obj.end.cause == "none") or (tail and tail.exit_code == 0)),
            exited_at=end.at if end else None,
            stopped_at=obj.grace_until - obj.grace_period if obj.grace_until and obj.grace_period else None,
        )


def _its_share(ctx: JobContext, tail: Tail) -> Tail:
    """Bounds the work for many ranks."""
    tail = task_failures.without_ended_tasks(ctx.job, tail)
    if (cut := tail.text.count("\n") - _LINES_OF_ALL_RANKS // ctx.resolved.nodes) <= 0:
        return tail
    return replace(tail, text=tail.text.split("\n", cut)[-1], line_times=tail.line_times[cut:])


def _so_far(ctx: JobContext, tail: Tail, lost_at: datetime) -> Finding:
    """For a rank that has not exited. A quiet one may have survived its last lines by hours."""
    found = find_error(tail, ctx.signatures, None)
    survived = found.role and error_at_exit(ctx, tail, lost_at).role is None
    return replace(found, role=None, reason=None, hint=None) if survived else found
