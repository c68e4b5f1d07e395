"""Reads as much of a record as this release can. The operator that wrote it may be newer than the client."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic

from pydantic import AwareDatetime, ValidationError

from dispatch_operator.api.escalation import Notice
from dispatch_operator.api.reading import UnreadableError, explain
from dispatch_operator.core.effects import R
from dispatch_operator.core.record import Status, readable_part

# The entries of these lists are independent, so one that cannot be read need not hide the others.
_LISTS = ("escalations", "answers", "conditions", "executions", "submissions", "submitLog")


@dataclass(frozen=True)
class ReadResult(Generic[R]):
    record: R
    """The part that can be read. Fields that this release does not know are kept, and are no problem."""
    problem: str | None = None
    """What is wrong with the rest."""
    incomplete: Collection[str] = ()
    """The top-level fields of status that `record` lacks, wholly or in part."""


class HoldNotice(Notice):
    """The part of a hold that is needed to list and release it. It can be read even if the cause is unknown."""

    instance: str
    deadline: AwareDatetime


def read_leniently(model: type[R], read_strictly: Callable[[Status], R], status: Status) -> ReadResult[R]:
    """`read_strictly` is the operator's reader, which also checks that the parts of the record fit together."""
    try:
        record = model.model_validate(status, by_name=False, extra="allow")
    except ValidationError as error:
        places = {problem["loc"][:2] for problem in error.errors()}
        lists = {
            field: [entry for index, entry in enumerate(entries) if (field, index) not in places]
            for field in _LISTS
            if isinstance(entries := status.get(field), list)
        }
        problem = str(explain(model, error, "status"))
        return ReadResult(readable_part(model, status | lists), problem, {str(place[0]) for place in places})
    try:
        read_strictly(status)
    except UnreadableError as contradiction:
        return ReadResult(record, str(contradiction))
    return ReadResult(record)


def read_hold(status: Status) -> HoldNotice | None:
    with suppress(ValidationError):
        return HoldNotice.model_validate(status.get("hold"), by_name=False)
    return None
