"""The submit protocol: record the intent, create gated, choose. `executions` opens what was chosen."""

from collections.abc import Sequence
from datetime import timedelta

from dispatch_operator.api.escalation import escalation_id
from dispatch_operator.api.history import Attempt, Execution, Submission
from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.plan import Resolved
from dispatch_operator.api.status import JobStatus
from dispatch_operator.api.text import printable
from dispatch_operator.api.units import span
from dispatch_operator.api.vocabulary import Cause
from dispatch_operator.core.context import timestamp
from dispatch_operator.core.effects import Announce
from dispatch_operator.core.identity import EPOCHS_PER_SUBMISSION, execution_id
from dispatch_operator.core.job import outcome, places
from dispatch_operator.core.job.context import JobContext
from dispatch_operator.core.job.effects import Create
from dispatch_operator.core.job.objects import record_objects
from dispatch_operator.core.job.record import attempts, has_started
from dispatch_operator.core.job.recover import moves, policy
from dispatch_operator.core.job.run import losses
from dispatch_operator.core.job.submit import named_nodes
from dispatch_operator.core.port import Object, Reply, Request
from dispatch_operator.core.retries import jittered, retry_wait

UNDECIDED = ("Intended", "Unresolved", "PresumedAbsent")
"""The states from which an attempt can still be chosen. Every other state is final."""
MAX_UNRESOLVED = 16


def next_submission(record: JobStatus) -> Submission:
    number = record.submissions[-1].number + 1 if record.submissions else 1
    return Submission(number=number, epoch=number * EPOCHS_PER_SUBMISSION, attempts=[])


def submit(ctx: JobContext, submission: Submission, cause: Cause = "launch-failed") -> None:
    """Records the intent to make the submission's next attempt. If it cannot, the job fails with `cause`."""
    spec = ctx.job.spec
    if not isinstance(spec, JobSpec) or ctx.job.spec_hash != ctx.record.spec_hash:
        outcome.fail(ctx, cause, "The spec was changed after it was submitted, and a job never runs from that.")
        return
    if not submission.attempts:
        moves.arrive(ctx, submission)
        submission.resolved = places.settings(ctx.record, submission)
        ctx.record.submissions.append(submission)
    named_nodes.forget_gone(ctx)
    number = submission.attempts[-1].number + 1 if submission.attempts else 1
    submission.attempts.append(Attempt(number=number, state="Intended", epoch=submission.epoch, intended_at=ctx.now))
    request = Request(
        job=ctx.job.ref,
        spec=places.spec_for(ctx.record, spec, submission),
        resolved=ctx.resolved,
        submission=submission.number,
        attempt=number,
        epoch=submission.epoch,
        avoid_nodes=tuple(submission.avoid_nodes),
        same_nodes=tuple(submission.same_nodes),
        reports=tuple(ctx.record.reports),
        weakened=ctx.plan.identity_weakened is not None,
        budgets={rule.index: ctx.budget_left(rule) for rule in ctx.plan.rules if rule.enforcer == "backend"},
        ran_before=has_started(ctx.record),
    )
    ctx.effects.append(Create(request))


def current_attempts(submission: Submission) -> list[Attempt]:
    """The attempts for the submission's current epoch. A restart begins a new set."""
    return [attempt for attempt in submission.attempts if attempt.epoch == submission.epoch]


def resolve_attempts(ctx: JobContext) -> None:
    for submission, attempt in attempts(ctx.record):
        if attempt.state in UNDECIDED:
            _resolve(ctx, submission, attempt)


def retry_or_refuse(ctx: JobContext) -> None:
    submission = ctx.pending_submission
    if submission is None or ctx.seen.found is None or ctx.not_understood:
        return
    current, placement = current_attempts(submission), submission.placement
    if placement and placement.retry_at:
        # Until they have gone, the ranks that were given back hold quota that the next attempt needs.
        given_back = (
            o for o in ctx.found.objects if (o.submission, o.attempt) == (submission.number, current[-1].number)
        )
        if ctx.reached(placement.retry_at) and not any(losses.still_stopping(ctx, obj) for obj in given_back):
            # The attempt that was given back had been opened, so the next has a higher epoch.
            placement.retry_at, submission.epoch = None, submission.epoch + 1
            submit(ctx, submission)
    elif can_retry(submission):
        due = current[-1].retry_at
        # Counted over all submissions, since an unresolved attempt is never folded.
        unresolved = sum(attempt.state == "Unresolved" for _, attempt in attempts(ctx.record))
        if due and ctx.reached(due) and unresolved < MAX_UNRESOLVED:
            submission.retries += 1
            submit(ctx, submission)
    elif all(attempt.state != "Unresolved" for attempt in current) and (refused := last_refused(submission)):
        detail = f"The scheduler refused submission {submission.number}: {refused.detail}"
        if planned := policy.holds_if_refused(ctx):
            policy.hold_refused(ctx, submission, planned, detail)
        else:
            outcome.fail(ctx, "launch-failed", detail, escalation=escalation_id("refused", submission.number))


def can_retry(submission: Submission) -> bool:
    current = current_attempts(submission)
    return current[-1].retry_at is not None and all(attempt.refusal != "fatal" for attempt in current)


def last_refused(submission: Submission) -> Attempt | None:
    answered = [a for a in current_attempts(submission) if a.state in ("Refused", "Discarded")]
    return answered[-1] if answered else None


def _resolve(ctx: JobContext, submission: Submission, attempt: Attempt) -> None:
    reply = ctx.seen.replies.get((submission.number, attempt.number))
    objects = _one_for_each_rank(ctx, submission, attempt, reply)
    given_back = submission.placement and submission.placement.retry_at
    wanted = submission is ctx.pending_submission and attempt.epoch == submission.epoch and not given_back
    before = attempt.state
    if reply and reply.result in ("temporary", "fatal"):
        attempt.refusal = "fatal" if reply.result == "fatal" else "temporary"
        _set_aside(attempt, objects, reply.detail)
    elif wanted and _complete(ctx, objects):
        _choose(ctx, submission, attempt, objects)
    elif objects and not wanted:
        _set_aside(attempt, objects, "its objects were found when they were no longer wanted")
    elif objects and ctx.seen.found and ctx.reached(attempt.intended_at + _time_to_complete(ctx.resolved)):
        usable = sum(o.alive and not o.stopping for o in objects)
        _set_aside(attempt, objects, f"it got only {usable} of {ctx.resolved.nodes} ranks")
    elif attempt.state == "Intended":
        attempt.state = "Unresolved"
        attempt.detail = printable((reply and reply.detail) or "its create was never seen to end", 200)
    if before == "Intended" and attempt.state != "Chosen" and wanted:
        _schedule_retry(ctx, submission, attempt)
    presumed = attempt.state == "Unresolved" and ctx.plan.unmatched == "presume-absent"
    if presumed and past_unresolved_age(ctx, submission, attempt):
        attempt.state = "PresumedAbsent"


def _time_to_complete(resolved: Resolved) -> timedelta:
    """How long the missing ranks of an attempt may still be on their way."""
    return min(span(resolved.first_wait), span(resolved.unresolved_age))


def past_unresolved_age(ctx: JobContext, submission: Submission, attempt: Attempt) -> bool:
    """Whether the attempt is `unresolvedAge` old, and we were able to look for it."""
    return ctx.reached(attempt.intended_at + span(ctx.resolved.unresolved_age)) and ctx.answered(submission.number)


def _one_for_each_rank(ctx: JobContext, submission: Submission, attempt: Attempt, reply: Reply | None) -> list[Object]:
    by_rank = {o.rank: o for o in (reply.objects if reply else ())}
    for o in ctx.found.objects:
        if (o.submission, o.attempt) == (submission.number, attempt.number):
            by_rank[o.rank] = o
    return sorted(by_rank.values(), key=lambda o: -1 if o.rank is None else o.rank)


def _complete(ctx: JobContext, objects: Sequence[Object]) -> bool:
    ranks = {o.rank for o in objects if not o.stopping}
    return None in ranks or ranks == set(range(ctx.resolved.nodes))


def _choose(ctx: JobContext, submission: Submission, attempt: Attempt, objects: Sequence[Object]) -> None:
    attempt.state, attempt.retry_at, attempt.detail = "Chosen", None, None
    record_objects(attempt, objects)
    ctx.record.executions.append(
        Execution(
            id=execution_id(ctx.job.ref, submission.number, attempt.number),
            epoch=attempt.epoch,
            submission=submission.number,
            attempt=attempt.number,
        )
    )


def _set_aside(attempt: Attempt, objects: Sequence[Object], why: str) -> None:
    attempt.state, attempt.detail = ("Discarded" if objects else "Refused"), printable(why, 600)
    record_objects(attempt, objects)


def _schedule_retry(ctx: JobContext, submission: Submission, attempt: Attempt) -> None:
    what_next = "No attempt follows."
    if attempt.refusal != "fatal" and submission.retries < ctx.resolved.max_retries:
        wait = retry_wait(ctx.resolved, submission.retries)
        if attempt.state == "Discarded":
            # It got some of its ranks, perhaps because a rival got the rest of a quota.
            wait = jittered(wait, execution_id(ctx.job.ref, submission.number, attempt.number))
        attempt.retry_at = ctx.now + wait
        what_next = f"The next attempt is due at {timestamp(attempt.retry_at)}."
    name = f"{submission.number}/{attempt.number}"
    reason = "AttemptRefused" if attempt.refusal else "AttemptUnresolved"
    ctx.effects.append(Announce(f"attempt:{name}", reason, f"Attempt {name}: {attempt.detail}. {what_next}"))
