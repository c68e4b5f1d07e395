"""The one loop for jobs and batches: observe, decide, persist, act.

It awaits only what `interfaces` describes, so the simulator can run it step by step on a virtual clock.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import partial
from typing import Generic

from dispatch_operator.api.reading import UnreadableError
from dispatch_operator.controller.interfaces import Handler, Notifier, O, S, StaleError, Store, Stored, TooLargeError
from dispatch_operator.core import unreadable
from dispatch_operator.core.effects import Announce, Decision, Deliver, E, Expire, R
from dispatch_operator.core.port import BackendError, JobKey, Reply
from dispatch_operator.core.record import readable_part, updated_status

log = logging.getLogger(__name__)

# A single failure is usually a cache that lags, and is not worth a status write.
_FAILURES_BEFORE_REPORTING = 3
_LONGEST_BACKOFF = timedelta(seconds=15)


def backoff(failures: int) -> timedelta:
    return min(timedelta(seconds=0.1 * 2 ** min(failures, 10)), _LONGEST_BACKOFF)


@dataclass
class _Receipts:
    """What our calls have told us and the record does not hold yet. Losing it costs time, but breaks no promise."""

    uid: str
    replies: dict[tuple[int, int], Reply] = field(default_factory=dict)
    announced: set[str] = field(default_factory=set)
    calls_worked: bool = False
    trouble: str | None = None
    trouble_at: datetime | None = None
    failures: int = 0
    """How many reconciles in a row have had a call that failed."""
    stale_writes: int = 0
    deferred_since: datetime | None = None


class Reconciler(Generic[S, R, O, E]):
    def __init__(
        self, handler: Handler[S, R, O, E], store: Store[S], notifier: Notifier, clock: Callable[[], datetime]
    ) -> None:
        self._handler = handler
        self._store = store
        self._notifier = notifier
        self._clock = clock
        self._receipts: dict[JobKey, _Receipts] = {}

    async def reconcile(self, key: JobKey) -> datetime | None:
        """Returns when to look again even if nothing changes. If it raises BackendError, the queue repeats it."""
        stored = self._store.cached(key)
        # The sweep comes second, so that what an earlier job of this name left behind cannot hold this one up.
        again = await self._reconcile_stored(key, stored)
        try:
            await self._sweep(key, stored)
        except BackendError as error:
            if stored is None:
                raise
            log.warning("Cannot release what an earlier %s/%s left behind: %s", *key, error)
            return _sooner(self._clock() + _LONGEST_BACKOFF, again)
        return again

    async def _reconcile_stored(self, key: JobKey, stored: Stored[S] | None) -> datetime | None:
        receipts = self._receipts.pop(key, None)
        if stored is None:
            return None
        ref = stored.subject.ref
        if receipts is None or receipts.uid != ref.uid:
            receipts = _Receipts(ref.uid)
        try:
            again = await self._advance(stored, receipts)
        except StaleError:
            receipts.stale_writes += 1
            await self._store.read(ref.namespace, ref.name)
            # One conflict is normal. If reading again does not help, trying again at once would not either.
            return self._clock() + (backoff(receipts.stale_writes) if receipts.stale_writes > 1 else timedelta())
        except TooLargeError as error:
            # Only an edit can help, and that wakes it. Status cannot say so, and so an Event does.
            why = f"Its status cannot be written, so nothing is done for it: {error}. Make it smaller, or delete it."
            log.warning("%s/%s: %s", ref.namespace, ref.name, why)
            await self._store.announce(ref, Announce("too-large", "TooLarge", why, warning=True))
            return None
        else:
            receipts.stale_writes = 0
            return again
        finally:
            if receipts != _Receipts(ref.uid):
                self._receipts[key] = receipts

    async def _advance(self, stored: Stored[S], receipts: _Receipts) -> datetime | None:
        ref = stored.subject.ref
        delivered = set(self._notifier.delivered(ref))
        record, decision, error = await self._decide(stored, receipts, delivered)
        decision = self._defer(record, decision, receipts)

        if decision.record != record:
            stored = await self._store.write_status(stored, updated_status(stored.status, record, decision.record))
        receipts.replies, receipts.announced, receipts.calls_worked = {}, set(), False
        self._notifier.forget(ref, delivered)

        event_failed = False
        for effect in decision.effects:
            try:
                await self._act(stored, effect, receipts)
            except BackendError as failure:
                if isinstance(effect, Announce):
                    # The work itself goes on without its Events, so this is repeated but is not trouble.
                    log.warning("Cannot store an Event for %s/%s: %s", ref.namespace, ref.name, failure)
                    event_failed = True
                else:
                    error = error or str(failure)
        receipts.failures = receipts.failures + 1 if error or event_failed else 0
        self._note_trouble(receipts, error)
        receipts.calls_worked = error is None and decision.record.trouble is not None
        if receipts.replies or receipts.announced or receipts.calls_worked:
            return self._clock()
        if receipts.failures:
            return _sooner(self._clock() + backoff(receipts.failures), decision.wake_at)
        return decision.wake_at

    async def _decide(
        self, stored: Stored[S], receipts: _Receipts, delivered: set[str]
    ) -> tuple[R, Decision[R, E], str | None]:
        """The stored record, the decision on it, and why the observation was incomplete if it was."""
        handler, subject, status = self._handler, stored.subject, stored.status
        with_receipts = partial(
            replace,
            trouble=receipts.trouble,
            calls_worked=receipts.calls_worked,
            replies=receipts.replies,
            announced=receipts.announced,
            delivered=delivered,
        )
        # The clock is read before each observation, so no deadline counts as passed on older evidence.
        now = self._clock()
        try:
            record = handler.read_record(status)
        except UnreadableError as problem:
            record, left = readable_part(handler.record_type, status), await handler.leftovers(stored)
            return (
                record,
                unreadable.decide(subject, status, record, str(problem), with_receipts(left), now),
                left.error,
            )
        seen = await handler.observe(subject, record, now, None)
        decision = handler.decide(subject, record, with_receipts(seen), now)
        if decision.needs_fresh_look:
            now = self._clock()
            seen = await handler.observe(subject, record, now, decision)
            decision = handler.decide(subject, record, with_receipts(seen), now)
        return record, decision, seen.error

    def _defer(self, record: R, decision: Decision[R, E], receipts: _Receipts) -> Decision[R, E]:
        """Leaves the record as it is stored, for as long as the decision allows that."""
        now, deferral = self._clock(), decision.deferral
        since, receipts.deferred_since = receipts.deferred_since or now, None
        if deferral is None or decision.record == record or receipts.failures or now >= since + deferral.max_wait:
            return decision
        receipts.deferred_since = since
        return Decision(record, deferral.effects, _sooner(since + deferral.max_wait, decision.wake_at))

    async def _act(self, stored: Stored[S], effect: E | Announce | Deliver | Expire, receipts: _Receipts) -> None:
        if isinstance(effect, Announce):
            await self._store.announce(stored.subject.ref, effect)
            if effect.warning:
                receipts.announced.add(effect.key)
        elif isinstance(effect, Deliver):
            self._notifier.send(stored.subject.ref, effect)
        elif isinstance(effect, Expire):
            await self._handler.expire(stored)
        else:
            receipts.replies |= await self._handler.act(stored, effect)

    def _note_trouble(self, receipts: _Receipts, error: str | None) -> None:
        now = self._clock()
        if error is None or receipts.failures < _FAILURES_BEFORE_REPORTING:
            receipts.trouble = receipts.trouble_at = None
        # The text is updated only now and then: an error may be worded differently each time, and each write wakes us.
        elif receipts.trouble_at is None or now >= receipts.trouble_at + _LONGEST_BACKOFF:
            receipts.trouble, receipts.trouble_at = error, now

    async def _sweep(self, key: JobKey, stored: Stored[S] | None) -> None:
        """Releases what is retained for a job or a batch that no longer exists."""
        for owner in self._handler.retaining(key):
            if stored and stored.subject.ref.uid == owner.uid:
                continue
            current = await self._store.read(owner.namespace, owner.name)
            if current is None or current.subject.ref.uid != owner.uid:
                await self._handler.release_all(owner)


def _sooner(time: datetime, other: datetime | None) -> datetime:
    return min(time, other or time)
