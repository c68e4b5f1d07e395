"""Answers, as far as they are the same for a job and a batch. Each is acted on once, and is final once recorded."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar, get_args

from dispatch_operator.api.escalation import EscalationKind, answer_to, escalation_id
from dispatch_operator.api.job import Answer
from dispatch_operator.api.status import Outcome, RecordedAnswer
from dispatch_operator.api.text import printable
from dispatch_operator.api.vocabulary import Result
from dispatch_operator.core import commands
from dispatch_operator.core.context import Context

C = TypeVar("C", bound=Context[Any, Any])
A = TypeVar("A", bound=Answer)

NO_SUCH_ESCALATION = "the target is not the id of any escalation in status.escalations"
_ABANDONABLE = [kind for kind in get_args(EscalationKind) if answer_to(kind) == "abandon"]


def record_answers(ctx: C, answers: Iterable[A], apply: Callable[[C, A], str | None]) -> None:
    """`apply` carries a new answer out, or changes nothing and says why not."""
    known = {answer.id for answer in ctx.record.answers}
    for answer in (answer for answer in answers if answer.id not in known):
        why_not = apply(ctx, answer)
        ctx.record.answers.append(
            RecordedAnswer(
                id=answer.id,
                action=answer.action,
                target=answer.target and printable(answer.target, 330),
                note=answer.note and printable(answer.note, 300),
                result="ignored" if why_not else "applied",
                detail=why_not,
                recorded_at=ctx.now,
            )
        )


def acknowledge(ctx: Context[Any, Any], target: str | None) -> str | None:
    if (escalation := ctx.record.escalation(target or "")) is None:
        return NO_SUCH_ESCALATION
    if escalation.acked_at:
        return "it is already acknowledged"
    escalation.acked_at = ctx.now
    return None


def abandon(ctx: Context[Any, Any], target: str | None) -> str | None:
    if (escalation := ctx.record.escalation(target or "")) is None:
        return NO_SUCH_ESCALATION
    if escalation.kind not in _ABANDONABLE:
        return f"only {', '.join(_ABANDONABLE)} can be abandoned; the escalation's detail has its answer"
    if not escalation.in_force:
        return "nothing waits on it any more"
    escalation.abandoned, escalation.acked_at = True, escalation.acked_at or ctx.now
    return None


def stop_for_good(ctx: Context[Any, Any], result: Result, detail: str) -> None:
    """Records that a person has ended a batch, or a job whose record cannot be read."""
    ctx.record.outcome = Outcome(result=result, cause="cancelled", detail=detail, at=ctx.now)
    ctx.record.cancelled_at, ctx.record.refusal = ctx.now, None


def give_up(ctx: Context[Any, Any], note: str | None) -> None:
    detail, new_id = printable(gave_up(note), 1000), escalation_id("give-up")
    stop_for_good(ctx, "failed", detail)
    ctx.escalate(new_id, f"{detail}\nTo acknowledge: {commands.answer(ctx, 'ack', new_id)}")


def gave_up(note: str | None) -> str:
    return f"A person gave up: {note}" if note else "A person gave up."
