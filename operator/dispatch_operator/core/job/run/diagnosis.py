"""Adds to a loss its reason, its evidence and the rank at fault, from the ranks' output and the nodes' health."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from dispatch_operator.api.history import Execution, Loss
from dispatch_operator.api.status import JobStatus
from dispatch_operator.api.text import printable
from dispatch_operator.api.units import span
from dispatch_operator.core.diagnosis import hang
from dispatch_operator.core.diagnosis.blame import Rank, blame_exit
from dispatch_operator.core.diagnosis.signatures import NODE_HINT, NODE_UNHEALTHY, PEER_LOST
from dispatch_operator.core.diagnosis.stacks import find_stack
from dispatch_operator.core.job.context import JobContext
from dispatch_operator.core.job.inputs import TailsWanted
from dispatch_operator.core.job.objects import match_objects
from dispatch_operator.core.job.record import attempt_of, live_execution
from dispatch_operator.core.job.run import losses, wording
from dispatch_operator.core.job.run.ranks import error_at_exit, ranks_of
from dispatch_operator.core.port import TAIL_BYTES, Found, Search

_BYTES_OF_ALL_RANKS = 128 * TAIL_BYTES
# A job's own limits explain these, whatever the state of the node.
_NOT_BY_A_NODE = ("out-of-memory", "time-limit", "no-capacity", "requeued")
_FROM_OUTSIDE = (PEER_LOST, "network", "rendezvous")


def to_read(record: JobStatus, search: Search, found: Found) -> Iterator[TailsWanted]:
    """The output that the decision after a fresh look may need, that of failed ranks first."""
    if record.plan is None or (execution := live_execution(record)) is None:
        return
    submission, attempt = attempt_of(record, execution)
    ranks = [obj for obj in match_objects(submission, attempt, found).runners if obj.uid and not obj.delegates]
    size, run = min(TAIL_BYTES, _BYTES_OF_ALL_RANKS // record.plan.resolved.nodes), execution.epoch - attempt.epoch
    lost = execution.provisional or search.activity or any(map(losses.exited, ranks))
    for obj in sorted(ranks, key=lambda obj: not losses.exited(obj)):
        yield from (TailsWanted(obj, n, size) for n, end in enumerate(obj.reruns) if n >= run and end.exit_code)
        if lost and (obj.started_at or losses.exited(obj)) and not obj.unreachable_since:
            yield TailsWanted(obj, len(obj.reruns), size)


def diagnose(ctx: JobContext, execution: Execution, loss: Loss, first: losses.Lost) -> Loss:
    """`first` is what ended the execution. It differs from the loss if that is a peer which never came."""
    ranks = ranks_of(ctx, execution, first) if first[1].cause in ("non-zero-exit", "hung") else []
    if loss.cause == "hung":
        loss = _hang(ctx, execution, loss, ranks)
    elif ranks:
        loss = _exit(ctx, loss, first, ranks)
    return _with_node_health(ctx, execution, loss)


def review(ctx: JobContext, execution: Execution, loss: Loss) -> Loss:
    """Looks at a provisional loss again, now that the ranks have ended and have written all that they will."""
    if loss.cause == "hung":
        return _with_node_health(ctx, execution, _with_stacks(ctx, loss, ranks_of(ctx, execution, None)))
    first = losses.first_exit(ctx, loss, ctx.objects_of(execution).runners)
    if loss.cause != "non-zero-exit" or first is None:
        return loss
    ranks = ranks_of(ctx, execution, first)
    # What was read before is kept if it cannot be read again.
    unread = any(not (r.tail and r.tail.text) if r.number == loss.rank else r.failed and not r.tail for r in ranks)
    if not (loss.output and unread):
        loss = _exit(ctx, loss, first, ranks)
        if loss.reason == PEER_LOST and loss.rank is None:
            loss = _exit(ctx, loss, first, [_as_if_it_exited(ctx, rank, loss) for rank in ranks])
    return _with_node_health(ctx, execution, loss)


def _as_if_it_exited(ctx: JobContext, rank: Rank, loss: Loss) -> Rank:
    """A rank that only logged a known error has not survived it, if its peers then lost it."""
    found = error_at_exit(ctx, rank.tail, loss.ended_at) if rank.tail and not rank.failed else None
    return replace(rank, finding=found) if found and found.reason else rank


def _exit(ctx: JobContext, loss: Loss, first: losses.Lost, ranks: Sequence[Rank]) -> Loss:
    # The ranks of an array do not work together.
    blame = blame_exit(ranks[0], () if ctx.resolved.array else ranks[1:])
    witness, sentence = blame.witness, wording.sentence(first)
    if loss.cause != "non-zero-exit":
        sentence = loss.summary or loss.detail or ""
    elif blame.doubt:
        loss, sentence = _at(loss, None), f"{sentence} No rank is singled out: {blame.doubt}."
    elif witness is not ranks[0]:
        loss, sentence = _at(loss, witness), f"{sentence} The failure began on rank {witness.number}."
    elif losses.rank_of(first) is not None:
        loss = _at(loss, witness)
    return _with_finding(loss, sentence, witness)


def _hang(ctx: JobContext, execution: Execution, loss: Loss, ranks: Sequence[Rank]) -> Loss:
    """Before the ranks are stopped, since they may then print again."""
    ranks = _working(ctx, ranks)
    suspects, by_number = hang.suspects(ranks), {rank.number: rank for rank in ranks}
    erring = [rank for rank in ranks if rank.finding.role == "own" and rank.finding.reason]
    culprit = ranks[0] if len(ranks) == 1 else erring[0] if len(erring) == 1 else None
    if culprit is None and suspects and (tail := by_number[suspects[0].rank].tail):
        started_at, timeout = execution.started_at or ctx.now, span(ctx.resolved.hang_timeout or "0s")
        culprit = by_number[tail.rank] if hang.fell_silent_first(suspects, tail, started_at, timeout) else None
    loss = _at(loss, culprit).model_copy(update={"suspects": suspects[: hang.MAX_SUSPECTS]})
    witness = culprit or next(iter(erring), None) or max(ranks, key=lambda rank: bool(rank.finding.error))
    # An error that it printed and did not exit with is no more than its last words.
    if witness not in erring:
        witness = replace(witness, finding=replace(witness.finding, role=None, reason=None, hint=None))
    return _with_finding(loss, wording.hang_sentence(loss, ctx.resolved.nodes), witness)


def _with_stacks(ctx: JobContext, loss: Loss, ranks: Sequence[Rank]) -> Loss:
    ranks = [rank for rank in ranks if rank.number == loss.rank] if ctx.resolved.array else _working(ctx, ranks)
    stacks = {rank.number: stack for rank in ranks if rank.tail and (stack := find_stack(rank.tail))}
    if not stacks or loss.reason not in (None, NODE_UNHEALTHY):
        return loss
    # One that waits loses its peer if that is stopped a moment sooner, and then exits with no stack.
    cut_short = sum(rank.number not in stacks and rank.finding.role == "victim" for rank in ranks)
    odd = hang.odd_stack(stacks, cut_short, len(ranks))
    stuck = next((rank for rank in ranks if rank.number == odd), None)
    # The list of suspects is cut off in a large job, so a rank that printed may be missing from it.
    unlisted = len(loss.suspects) == hang.MAX_SUSPECTS and stuck and stuck.finding.error
    if unlisted or any(suspect.rank == odd for suspect in loss.suspects):
        loss = _at(loss, stuck)
    elif len(ranks) > 1 and loss.rank in stacks and stacks[loss.rank].waits:
        loss = _at(loss, None)
    shown = next((n for n in (loss.rank, odd) if n is not None), min(stacks, key=lambda n: stacks[n].waits))
    if shown not in stacks:
        return loss
    loss = loss.model_copy(update={"reason": None, "hint": None, "evidence": stacks[shown].evidence})
    sentence = wording.hang_sentence(loss, ctx.resolved.nodes)
    return wording.with_output(loss, sentence, f"Rank {shown} was in", stacks[shown].place)


def _working(ctx: JobContext, ranks: Sequence[Rank]) -> Sequence[Rank]:
    """The ranks that may be waiting for each other. In an array each hangs alone, so the first stands for all."""
    working = [rank for rank in ranks if not rank.succeeded] or ranks
    return working[:1] if ctx.resolved.array else working


def _at(loss: Loss, rank: Rank | None) -> Loss:
    place = (rank.number, rank.object, rank.node) if rank else (None, None, None)
    return loss.model_copy(update=dict(zip(("rank", "object", "node"), place, strict=True)))


def _with_finding(loss: Loss, sentence: str, witness: Rank) -> Loss:
    found, whose = witness.finding, "Its" if loss.rank == witness.number else f"Rank {witness.number}'s"
    if found.role:
        loss = wording.with_output(loss, sentence, f"{whose} error", found.error)
    else:
        output = found.evidence if found.buried else wording.last_lines(witness.tail.text if witness.tail else "")
        loss = wording.with_output(loss, sentence, f"{whose} output ended", output)
    evidence = found.evidence if found.role else loss.output.rpartition("\n")[2]
    hint = found.hint and printable(found.hint, 400).replace("\n", " ")
    return loss.model_copy(update={"reason": found.reason, "hint": hint, "evidence": evidence or None})


def _with_node_health(ctx: JobContext, execution: Execution, loss: Loss) -> Loss:
    """What a rank says of its own failure is more exact than what is said of its node."""
    if loss.cause in _NOT_BY_A_NODE or loss.reason not in (None, *_FROM_OUTSIDE):
        return loss
    objects = ctx.objects_of(execution).runners
    marks = {node: words for obj in objects for node, words in obj.unhealthy}
    everywhere = loss.reason is None and wording.has_error(loss)
    if loss.rank is None and loss.node is None and len(marks) == 1 and not everywhere:
        places = ((rank, obj.name, node) for obj in objects for rank, node in enumerate(obj.nodes, obj.rank or 0))
        for rank, name, node in [place for place in places if place[2] in marks][:1]:
            loss = loss.model_copy(update={"rank": rank, "object": name, "node": node})
            loss = wording.with_sentence(loss, wording.without_doubt(loss))
    if loss.node not in marks:
        return loss
    mark = printable(f"Node {loss.node}: {' '.join(marks[loss.node].split())}", 300)
    evidence = f"{mark}\n{loss.evidence}" if loss.evidence else mark
    return loss.model_copy(update={"reason": NODE_UNHEALTHY, "hint": NODE_HINT, "evidence": evidence})
