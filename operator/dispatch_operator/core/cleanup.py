"""Stopping what is no longer wanted, and finding out whether anything is left."""

from collections.abc import Iterator

from dispatch_operator.core import recovery, reports, roster
from dispatch_operator.core.effects import Release, Stop
from dispatch_operator.core.identity import fingerprint
from dispatch_operator.core.port import Object
from dispatch_operator.core.submitting import UNDECIDED
from dispatch_operator.core.turn import Turn, attempts


def stop_unwanted(turn: Turn) -> None:
    execution = turn.execution
    recorded = roster.recorded(*turn.attempt_of(execution)) if execution else ()
    live = {(entry.rank, entry.fingerprint) for entry in recorded}
    # While only their maker is recorded, any rank of the live attempt may yet be chosen.
    choosing = execution and all(rank is None for rank, _ in live) and (execution.submission, execution.attempt)
    for own in turn.found.objects:
        if own.rank is not None and (own.submission, own.attempt) == choosing:
            continue
        if (own.rank, fingerprint(own.uid)) not in live and _done_with(turn, own):
            if own.alive and not own.stopping:
                turn.effects.append(Stop(own))
            elif own.retained and not reports.awaited(turn, own):
                # Not before the stop has landed: until then the scheduler may run it again, and we must see that.
                turn.effects.append(Release(own))


def note_cleared(turn: Turn) -> None:
    live = turn.attempt_of(turn.execution)[1] if turn.execution else None
    for submission, attempt in attempts(turn.record):
        if attempt is live or attempt.cleared or not (attempt.objects or attempt.digest):
            continue
        called = roster.call(submission, attempt, turn.found)
        for member in called.members:
            recovery.charge_late_reruns(turn, attempt, member)
        if not called.unseen and not called.alive:
            attempt.cleared, attempt.digest = True, None
        elif attempt.digest and not called.unseen and len(called.alive) <= roster.MAX_LISTED:
            roster.enter(attempt, called.alive)
    folded = turn.record.folded
    if folded and folded.unstopped and turn.record.outcome and turn.seen.found and not _alive(turn):
        folded.unstopped, turn.confirm = 0, True


def leftovers(turn: Turn) -> Iterator[str]:
    """What keeps a finished job from being settled."""
    if turn.seen.found is None and turn.record.submissions and not turn.record.holds("Settled"):
        yield "the scheduler cannot be asked"
    if turn.record.folded and turn.record.folded.unstopped and not _alive(turn):
        yield "the objects of old attempts have not been seen to end"
    for own in _alive(turn):
        yield f"{own.name} is still alive" + (" on a node out of reach" if own.unreachable_since else "")
    for submission, attempt in attempts(turn.record):
        name = f"attempt {submission.number}/{attempt.number}"
        if attempt.state in ("Intended", "Unresolved"):
            yield f"{name} is unresolved"
        elif not attempt.cleared:
            for entry in roster.call(submission, attempt, turn.found).unseen:
                yield f"{entry.name or f'rank {entry.rank} of {name}'} has not been seen to end"
    for escalation in turn.record.escalations:
        if escalation.kind in ("foreign", "all-unknown") and not (escalation.abandoned or escalation.overtaken_at):
            yield f"{escalation.id} is not abandoned"


def _alive(turn: Turn) -> list[Object]:
    return [own for own in turn.found.objects if own.submission is not None and own.alive]


def _done_with(turn: Turn, own: Object) -> bool:
    """Only what the record has finally set aside. Our record may be stale, and a newer one may want it."""
    if own.submission is None or own.attempt is None or not turn.record.submissions:
        return False
    submission = next((s for s in turn.record.submissions if s.number == own.submission), None)
    if submission is None:
        return own.submission < turn.record.submissions[-1].number
    attempt = next((a for a in submission.attempts if a.number == own.attempt), None)
    if attempt is None:
        return own.attempt < submission.attempts[-1].number
    return attempt.state not in UNDECIDED
