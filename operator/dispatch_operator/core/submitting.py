"""The submit protocol: record the intent, create gated, choose. Opening belongs to the execution."""

import math
from collections.abc import Sequence
from datetime import timedelta

from dispatch_operator.api.history import Attempt, Execution, Submission
from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.plan import Resolved
from dispatch_operator.api.status import JobStatus
from dispatch_operator.api.text import printable
from dispatch_operator.api.units import span
from dispatch_operator.api.vocabulary import Cause
from dispatch_operator.core import outcome, roster
from dispatch_operator.core.effects import Announce, Create
from dispatch_operator.core.identity import EPOCHS_PER_SUBMISSION, execution_id
from dispatch_operator.core.port import Object, Reply, Request
from dispatch_operator.core.turn import Turn, attempts, moment

UNDECIDED = ("Intended", "Unresolved", "PresumedAbsent")
"""The states from which an attempt can still be chosen. Every other state is final."""
MAX_UNRESOLVED = 16
_LONGEST_WAIT = timedelta(days=365)


def next_submission(record: JobStatus) -> Submission:
    number = record.submissions[-1].number + 1 if record.submissions else 1
    return Submission(number=number, epoch=number * EPOCHS_PER_SUBMISSION, attempts=[])


def submit(turn: Turn, submission: Submission, cause: Cause = "launch-failed") -> None:
    """Records the intent to make the submission's next attempt. `cause` fails the job if it cannot."""
    spec = turn.job.spec
    if not isinstance(spec, JobSpec) or turn.job.spec_hash != turn.record.spec_hash:
        outcome.fail(turn, cause, "The spec was changed after it was submitted, and a job never runs from that.")
        return
    if not submission.attempts:
        turn.record.submissions.append(submission)
    number = submission.attempts[-1].number + 1 if submission.attempts else 1
    submission.attempts.append(Attempt(number=number, state="Intended", epoch=submission.epoch, intended_at=turn.now))
    resolved = turn.settings.model_copy()
    resolved.resources = resolved.resources.model_copy(
        update={"memory": submission.memory or resolved.resources.memory}
    )
    resolved.time_limit = submission.time_limit or resolved.time_limit
    request = Request(
        job=turn.job.ref,
        spec=spec,
        resolved=resolved,
        submission=submission.number,
        attempt=number,
        epoch=submission.epoch,
        avoid_nodes=tuple(submission.avoid_nodes),
        same_nodes=tuple(submission.same_nodes),
        reports=tuple(turn.record.reports),
        weakened=turn.plan.identity_weakened is not None,
        budgets={rule.index: turn.budget_left(rule) for rule in turn.plan.rules if rule.enforcer == "backend"},
    )
    turn.effects.append(Create(request))


def current_attempts(submission: Submission) -> list[Attempt]:
    """The attempts for the submission's current epoch. A restart begins a new set."""
    return [attempt for attempt in submission.attempts if attempt.epoch == submission.epoch]


def resolve_attempts(turn: Turn) -> None:
    for submission, attempt in attempts(turn.record):
        if attempt.state in UNDECIDED:
            _resolve(turn, submission, attempt)


def retry_or_refuse(turn: Turn) -> None:
    submission = turn.open_submission
    if submission is None or turn.record.outcome or turn.seen.found is None:
        return
    current = current_attempts(submission)
    if can_retry(submission):
        due = current[-1].retry_at
        # Counted over all submissions, since an unresolved attempt is never folded.
        unresolved = sum(attempt.state == "Unresolved" for _, attempt in attempts(turn.record))
        if due and turn.reached(due) and unresolved < MAX_UNRESOLVED:
            submission.retries += 1
            submit(turn, submission)
    elif all(attempt.state != "Unresolved" for attempt in current) and (refused := last_refused(submission)):
        detail = f"The scheduler refused submission {submission.number}: {refused.detail}"
        outcome.fail(turn, "launch-failed", detail, f"refused:{submission.number}")


def can_retry(submission: Submission) -> bool:
    current = current_attempts(submission)
    return current[-1].retry_at is not None and all(attempt.refusal != "fatal" for attempt in current)


def last_refused(submission: Submission) -> Attempt | None:
    answered = [a for a in current_attempts(submission) if a.state in ("Refused", "Discarded")]
    return answered[-1] if answered else None


def retry_wait(settings: Resolved, retries: int) -> timedelta:
    longest = span(settings.max_wait) if settings.max_wait else _LONGEST_WAIT
    growth = math.exp(min(retries * math.log(settings.factor), 50))
    seconds = min(span(settings.first_wait).total_seconds() * growth, longest.total_seconds())
    return timedelta(seconds=round(seconds, 3))


def _resolve(turn: Turn, submission: Submission, attempt: Attempt) -> None:
    reply = turn.seen.replies.get((submission.number, attempt.number))
    objects = _one_for_each_rank(turn, submission, attempt, reply)
    wanted = turn.record.outcome is None and submission is turn.open_submission
    wanted = wanted and attempt.epoch == submission.epoch
    before = attempt.state
    if reply and reply.result in ("temporary", "fatal"):
        attempt.refusal = "fatal" if reply.result == "fatal" else "temporary"
        _set_aside(attempt, objects, reply.detail)
    elif wanted and _complete(turn, objects):
        _choose(turn, submission, attempt, objects)
    elif objects and not wanted:
        _set_aside(attempt, objects, "its objects were found when they were no longer wanted")
    elif objects and turn.seen.found and turn.reached(attempt.intended_at + _time_to_complete(turn.settings)):
        turn.confirm = True
        usable = sum(o.alive and not o.stopping for o in objects)
        _set_aside(attempt, objects, f"it got only {usable} of {turn.settings.nodes} ranks")
    elif attempt.state == "Intended":
        attempt.state = "Unresolved"
        attempt.detail = printable((reply and reply.detail) or "its create was never seen to end", 200)
    if before == "Intended" and attempt.state != "Chosen" and wanted:
        _schedule_retry(turn, submission, attempt)
    if attempt.state == "Unresolved" and turn.plan.unmatched == "presume-absent" and aged(turn, attempt):
        attempt.state, turn.confirm = "PresumedAbsent", True


def _time_to_complete(settings: Resolved) -> timedelta:
    """How long the missing ranks of an attempt may still be on their way."""
    return min(span(settings.first_wait), span(settings.unresolved_age))


def aged(turn: Turn, attempt: Attempt) -> bool:
    """Whether the attempt is `unresolvedAge` old, and we were able to look for it."""
    return turn.reached(attempt.intended_at + span(turn.settings.unresolved_age)) and turn.seen.found is not None


def _one_for_each_rank(turn: Turn, submission: Submission, attempt: Attempt, reply: Reply | None) -> list[Object]:
    by_rank = {o.rank: o for o in (reply.objects if reply else ())}
    for o in turn.found.objects:
        if (o.submission, o.attempt) == (submission.number, attempt.number):
            by_rank[o.rank] = o
    return sorted(by_rank.values(), key=lambda o: -1 if o.rank is None else o.rank)


def _complete(turn: Turn, objects: Sequence[Object]) -> bool:
    ranks = {o.rank for o in objects if not o.stopping}
    return None in ranks or ranks == set(range(turn.settings.nodes))


def _choose(turn: Turn, submission: Submission, attempt: Attempt, objects: Sequence[Object]) -> None:
    attempt.state, attempt.retry_at, attempt.detail = "Chosen", None, None
    roster.enter(attempt, objects)
    submission.same_nodes = []
    turn.record.executions.append(
        Execution(
            id=execution_id(turn.job.ref, submission.number, attempt.number),
            epoch=attempt.epoch,
            submission=submission.number,
            attempt=attempt.number,
        )
    )


def _set_aside(attempt: Attempt, objects: Sequence[Object], why: str) -> None:
    attempt.state, attempt.detail = ("Discarded" if objects else "Refused"), printable(why, 600)
    roster.enter(attempt, objects)


def _schedule_retry(turn: Turn, submission: Submission, attempt: Attempt) -> None:
    sequel = "No attempt follows."
    if attempt.refusal != "fatal" and submission.retries < turn.settings.max_retries:
        attempt.retry_at = turn.now + retry_wait(turn.settings, submission.retries)
        sequel = f"The next attempt is due at {moment(attempt.retry_at)}."
    name = f"{submission.number}/{attempt.number}"
    reason = "AttemptRefused" if attempt.refusal else "AttemptUnresolved"
    turn.effects.append(Announce(f"attempt:{name}", reason, f"Attempt {name}: {attempt.detail}. {sequel}"))
