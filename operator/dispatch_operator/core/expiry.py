"""`ttlAfterFinished`: when a settled job or batch is deleted, and what postpones that."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from dispatch_operator.api.after import BATCH, JOB, NOUNS, parse_entry
from dispatch_operator.api.status import Expiry
from dispatch_operator.api.text import printable
from dispatch_operator.api.units import span
from dispatch_operator.api.vocabulary import Kind
from dispatch_operator.core.context import Context, timestamp
from dispatch_operator.core.effects import E, Expire, R
from dispatch_operator.core.phases import short_list
from dispatch_operator.core.port import JobRef

_JOB_OF_A_BATCH = re.compile(r"(.+)-[0-9]+(?:-p[0-9]+)?")


def plan_sentences(ttl: str | None, noun: str) -> list[str]:
    """The plan is frozen while the field can still be edited, so the sentence says where the current time is."""
    if ttl is None:
        return []
    return [
        f"The {noun} is deleted {ttl} after it has settled, once no escalation is open and no dependent needs it. "
        "ttlAfterFinished can be changed later; status.expiry has the time that counts."
    ]


@dataclass(frozen=True)
class Need:
    """That `dependent` still needs the job or batch of this name. Kind and UID are None where it is not bound yet."""

    dependent: str
    name: str
    kind: Kind | None
    uid: str | None

    def is_for(self, ref: JobRef) -> bool:
        return self.name == ref.name and self.kind in (None, ref.kind) and self.uid in (None, ref.uid)


def needs(kind: Kind, name: str, after: Iterable[str], status: Mapping[str, Any]) -> Iterator[Need]:
    """What a job or a batch still needs. It takes status as stored, so that an unreadable record counts too."""
    if not (_may_submit_more(status) if kind == BATCH else not status.keys() & {"submissions", "outcome"}):
        return
    dependent, recorded = f"{NOUNS[kind]} {name}", {one.get("name"): one for one in status.get("dependencies", ())}
    for entry in after:
        (other_kind, other), bound = parse_entry(entry), recorded.get(entry, {})
        if kind == JOB and bound.get("succeeded"):
            continue
        other_kind = JOB if "uid" in bound else BATCH if "batchUid" in bound else other_kind
        yield Need(dependent, other, other_kind, bound.get("uid") or bound.get("batchUid"))
        # A batch takes its jobs with it.
        if other_kind != BATCH and not bound.get("succeeded") and (match := _JOB_OF_A_BATCH.fullmatch(other)):
            yield Need(dependent, match[1], BATCH, None)


def review(ctx: Context[R, E], *, settled: bool) -> list[str]:
    """Records when it is deleted, and asks for that when it is due. Returns the remarks for the message."""
    subject, record = ctx.subject, ctx.record
    record.expiry = None
    if subject.ttl_problem and not record.refusal:
        return [f"It will not be deleted: {subject.ttl_problem}."]
    if subject.ttl is None or not settled or subject.deleting:
        return []
    due, obstacle = _settled_at(ctx) + span(subject.ttl), _obstacle(ctx)
    record.expiry = Expiry(at=due, postponed_by=obstacle)
    if obstacle:
        return [f"Its deletion, due at {timestamp(due)}, is postponed: {obstacle}."]
    if ctx.reached(due):
        ctx.effects.append(Expire())
    return [f"It will be deleted at {timestamp(due)}."]


def _may_submit_more(batch: Mapping[str, Any]) -> bool:
    """Whether it is unfinished, or can be reopened by retry-failed or by a change of `only`."""
    if "outcome" not in batch:
        return True
    tasks = batch.get("tasks", {})
    return "startedAt" in batch and "cancelledAt" not in batch and bool(tasks.get("failed") or tasks.get("unsubmitted"))


def _settled_at(ctx: Context[R, E]) -> datetime:
    record = ctx.record
    assert record.outcome is not None, "what is settled has an outcome"
    since = next((c.last_transition_time for c in record.conditions if (c.type, c.status) == ("Settled", "True")), None)
    # An edit of `tolerate` gives a batch a new outcome while it stays settled.
    return max(since or ctx.now.replace(microsecond=0), record.outcome.at)


def _obstacle(ctx: Context[R, E]) -> str | None:
    escalations = ctx.record.escalations
    if ctx.subject.in_batch:
        return "a batch's job is deleted with its batch; set ttlAfterFinished there"
    if unanswered := [escalation.id for escalation in escalations if escalation.open]:
        return f"escalation {printable(unanswered[0], 330)} is open"
    # A notice is delivered only while it is open, but its Event is owed in any case.
    if unannounced := [one.id for one in escalations if one.announced_at is None and not one.shortened]:
        return f"the Event for {printable(unannounced[0], 330)} is not stored yet"
    if ctx.seen.needed_by:
        return f"it is still needed by {short_list(ctx.seen.needed_by, 2)}"
    return None
