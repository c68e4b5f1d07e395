"""Reads and writes status, so that a record which another release wrote loses nothing.

A field that this release does not know is kept. Outside the plan it is also ignored. In the plan it could narrow
a rule, so the job or batch starts nothing new: the record can be read, but is "not understood". A known field with
an unknown value makes the record "unreadable", and `core.unreadable` then decides in place of the usual decision.
"""

from functools import lru_cache
from typing import Any, get_args

from pydantic import ValidationError
from pydantic_core import to_json

from dispatch_operator.api.plan import Plan, Refusal
from dispatch_operator.api.reading import explain, field_path
from dispatch_operator.api.status import Record
from dispatch_operator.api.text import printable
from dispatch_operator.api.vocabulary import Phase
from dispatch_operator.core.effects import R

Status = dict[str, Any]
"""A record as the API server stores it."""

MAX_BYTES = 60 * 1024
_PHASES = get_args(Phase)


def read_status(model: type[R], plan_model: type[Plan], status: Status) -> R:
    """Raises UnreadableError if a field that this release knows has a value that it does not."""
    try:
        # Every decision works the phase out anew, so one that a later release added does no harm.
        known = {} if status.get("phase") in _PHASES else {"phase": None}
        plan = {"plan": _read_plan(plan_model, to_json(status["plan"]))} if "plan" in status else {}
        return model.model_validate(status | known | plan, by_name=False)
    except ValidationError as error:
        raise explain(model, error, "status.plan" if error.title == plan_model.__name__ else "status") from None


def readable_part(model: type[R], status: Status) -> R:
    """The record without those of its top-level fields that cannot be read."""
    try:
        return model.model_validate(status, by_name=False, extra="allow")
    except ValidationError as error:
        unreadable = {problem["loc"][0] for problem in error.errors()}
        return readable_part(model, {key: value for key, value in status.items() if key not in unreadable})


def updated_status(stored: Status, before: Record, after: Record) -> Status:
    """The status to write. Each field that the decision did not change stays exactly as it is stored."""
    fields = type(after).model_fields
    changed = {name for name in fields if getattr(before, name) != getattr(after, name)}
    replaced = {fields[name].alias for name in changed}
    kept = {key: value for key, value in stored.items() if key not in replaced}
    return kept | after.model_dump(mode="json", exclude_defaults=True, include=changed)


def not_understood(plan: Plan | None, spec: object) -> str | None:
    """What this release does not understand in the plan or the spec of a job or batch that has been submitted."""
    if plan and plan.unknown_field:
        return f"{printable(plan.unknown_field, 200)} is a field that this release does not know"
    return printable(spec.message, 600) if isinstance(spec, Refusal) else None


def fits(record: Record) -> bool:
    text = record.model_dump_json(exclude_defaults=True)
    # The API server writes each of these as six characters.
    return len(text.encode()) + 5 * sum(map(text.count, "<>&")) <= MAX_BYTES


@lru_cache(maxsize=256)
def _read_plan(model: type[Plan], text: bytes) -> Plan:
    """Cached, since a plan takes as long to check as all the rest, and is the same on every reconcile."""
    try:
        model.model_validate_json(text, by_name=False, extra="forbid")
    except ValidationError as error:
        # If this succeeds, all that was wrong was an unknown field.
        plan = model.model_validate_json(text, by_name=False, extra="allow")
        plan.unknown_field = field_path("status.plan", error.errors()[0])
        return plan
    return model.model_validate_json(text, by_name=False)
