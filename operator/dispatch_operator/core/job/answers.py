"""What people say to a job. A cancel and each answer are final once recorded."""

from typing import assert_never

from dispatch_operator.api.escalation import escalation_id, kind_of
from dispatch_operator.api.job import Answer
from dispatch_operator.core.answers import abandon, acknowledge, gave_up, record_answers
from dispatch_operator.core.job import outcome
from dispatch_operator.core.job.context import JobContext
from dispatch_operator.core.job.record import attempts
from dispatch_operator.core.job.recover import policy
from dispatch_operator.core.job.submit import submissions


def take_cancel(ctx: JobContext) -> None:
    if (ctx.job.cancel or ctx.job.deleting) and ctx.record.outcome is None:
        ctx.record.cancelled_at = ctx.now
        how = "cancelled" if ctx.job.cancel else "deleted"
        outcome.finish(ctx, "cancelled", "cancelled", f"The job was {how}.")


def take_answers(ctx: JobContext) -> None:
    record_answers(ctx, ctx.job.answers, _apply)


def _apply(ctx: JobContext, answer: Answer) -> str | None:
    match answer.action:
        case "give-up":
            return _give_up(ctx, answer.note)
        case "release":
            return _release(ctx, answer.target)
        case "ack":
            return acknowledge(ctx, answer.target)
        case "abandon":
            return _abandon(ctx, answer.target)
        case _:
            assert_never(answer.action)


def _give_up(ctx: JobContext, note: str | None) -> str | None:
    if ctx.record.outcome:
        return "the job has already finished"
    cause = ctx.record.hold.cause if ctx.record.hold else "cancelled"
    outcome.fail(ctx, cause, gave_up(note), escalation=escalation_id("give-up"))
    return None


def _release(ctx: JobContext, target: str | None) -> str | None:
    if (hold := ctx.record.hold) is None:
        return "the job is not held"
    if target not in (hold.instance, escalation_id("overdue", hold.instance)):
        return f"the target is not the hold in force, which is {hold.instance}"
    if ctx.job.spec_hash != ctx.record.spec_hash:
        return "the spec was changed after it was submitted; change it back, and release under a new id"
    policy.release(ctx, hold)
    return None


def _abandon(ctx: JobContext, target: str | None) -> str | None:
    if why_not := abandon(ctx, target):
        return why_not
    for submission, attempt in attempts(ctx.record):
        place = f"{submission.number}/{attempt.number}"
        named = (escalation_id("unmatched", place), escalation_id("all-unknown", submission.number))
        if target in named and attempt.state in submissions.UNDECIDED:
            attempt.state = "Abandoned"
    if kind_of(target or "") == "all-unknown" and ctx.record.outcome is None:
        detail = "No attempt to submit the job was ever answered, and a person abandoned them."
        outcome.finish(ctx, "failed", "launch-failed", detail)
    return None
