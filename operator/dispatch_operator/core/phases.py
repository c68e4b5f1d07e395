"""The last step of every decision: the phase, the message and the conditions that follow from them."""

from collections.abc import Iterator, Sequence

from dispatch_operator.api.status import Record
from dispatch_operator.api.vocabulary import Phase
from dispatch_operator.core import commands, conditions
from dispatch_operator.core.context import Context
from dispatch_operator.core.effects import E, R

PhaseAndMessage = tuple[Phase, str]


def set_phase(
    ctx: Context[R, E], phase: Phase, message: str, remarks: Sequence[str] = (), *, settled: bool, lead: str = ""
) -> None:
    """`lead` is the error that the message starts with."""
    record = ctx.record
    remarks = [*_trouble(record), *remarks]
    record.observed_generation, record.phase = ctx.subject.generation, phase
    # The message of a hold has to end with the command that answers it.
    message = " ".join([*remarks, message] if phase == "Held" else [message, *remarks])
    record.message = f"{lead} {message}" if lead else message
    facts = conditions.facts(record, settled=settled, brief=message)
    record.conditions = conditions.update(record.conditions, facts, ctx.now)


def nothing_new(ctx: Context[R, E], problem: str) -> str:
    """The message for a plan or a spec that this release does not understand."""
    return f"Nothing new is started: {problem}. To cancel: {commands.cancel(ctx.ref)}"


def short_list(items: Sequence[str], limit: int = 5) -> str:
    return "; ".join(items[:limit]) + (f"; and {len(items) - limit} more" if len(items) > limit else "")


def _trouble(record: Record) -> Iterator[str]:
    if record.trouble:
        yield f"The last call failed and is being repeated: {record.trouble.detail}."
