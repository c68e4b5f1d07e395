"""One pass over one job: observe, decide, persist, act.

It awaits nothing but its ports, so the simulator can run it step by step on a virtual clock.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import assert_never

from dispatch_operator.api.reading import UnreadableError
from dispatch_operator.api.status import JobStatus
from dispatch_operator.controller.observing import Observer
from dispatch_operator.controller.ports import Backends, Courier, StaleError, Store, Stored
from dispatch_operator.core import effects
from dispatch_operator.core.decide import decide, refuse_unreadable
from dispatch_operator.core.effects import Decision, Effect
from dispatch_operator.core.port import Backend, BackendError, JobKey, Object, Reply, Search
from dispatch_operator.core.record import read_record

# One failure is mostly a cache that lags, and not worth a write.
_FAILURES_BEFORE_REPORTING = 3
_LONGEST_BACKOFF = timedelta(seconds=15)


def backoff(failures: int) -> timedelta:
    return min(timedelta(seconds=0.1 * 2 ** min(failures, 10)), _LONGEST_BACKOFF)


@dataclass
class _Receipts:
    """What effects have told us and the record does not hold yet. Losing it costs time, never a promise."""

    uid: str
    replies: dict[tuple[int, int], Reply] = field(default_factory=dict)
    announced: set[str] = field(default_factory=set)
    trouble: str | None = None
    failures: int = 0


class Loop:
    def __init__(self, store: Store, backends: Backends, courier: Courier, clock: Callable[[], datetime]) -> None:
        self._store = store
        self._backends = backends
        self._courier = courier
        self._clock = clock
        self._observer = Observer(store, backends)
        self._receipts: dict[JobKey, _Receipts] = {}

    async def reconcile(self, key: JobKey) -> datetime | None:
        """Returns when to look again, whether or not anything changes. Raises BackendError to be retried."""
        stored = self._store.cached(key)
        # The job first, so that nothing left by an earlier one of its name can hold it up.
        again = await self._tend(key, stored)
        try:
            await self._sweep(key, stored)
        except BackendError:
            if stored is None:
                raise
            retry = self._clock() + _LONGEST_BACKOFF
            return min(retry, again or retry)
        return again

    async def _tend(self, key: JobKey, stored: Stored | None) -> datetime | None:
        if stored is None:
            self._receipts.pop(key, None)
            return None
        receipts = self._receipts.get(key)
        if receipts is None or receipts.uid != stored.job.ref.uid:
            receipts = self._receipts[key] = _Receipts(stored.job.ref.uid)
        try:
            return await self._advance(stored, receipts)
        except StaleError:
            await self._store.read(stored.job.ref.namespace, stored.job.ref.name)
            return self._clock()
        finally:
            if receipts == _Receipts(receipts.uid):
                del self._receipts[key]

    async def _advance(self, stored: Stored, receipts: _Receipts) -> datetime | None:
        job = stored.job
        try:
            record = read_record(stored.status)
        except UnreadableError as error:
            refused = refuse_unreadable(job.generation, stored.status, str(error), self._clock())
            if refused != stored.status:
                await self._store.write_status(stored, refused)
            return None

        delivered = set(self._courier.delivered(job.ref))

        async def look(lost: Object | None, *, fresh: bool) -> tuple[Decision, str | None]:
            # Read first: no deadline may count as passed on the strength of an older observation.
            now = self._clock()
            seen = await self._observer.observe(job, record, now, lost, fresh=fresh)
            lasting = receipts.trouble if receipts.failures >= _FAILURES_BEFORE_REPORTING else None
            told = replace(
                seen, trouble=lasting, replies=receipts.replies, announced=receipts.announced, delivered=delivered
            )
            return decide(job, record, told, now), seen.trouble

        decision, trouble = await look(None, fresh=False)
        if decision.lost or decision.confirm:
            decision, trouble = await look(decision.lost, fresh=True)

        if decision.record != record:
            stored = await self._store.write_status(stored, decision.record.document())
        receipts.replies, receipts.announced = {}, set()
        self._courier.forget(job.ref, delivered)

        for effect in decision.effects:
            try:
                await self._act(stored, decision.record, effect, receipts)
            except BackendError as error:
                trouble = trouble or str(error)
        return self._next_look(decision, receipts, trouble)

    def _next_look(self, decision: Decision, receipts: _Receipts, trouble: str | None) -> datetime | None:
        recovered = receipts.trouble is not None and trouble is None
        receipts.trouble, receipts.failures = trouble, receipts.failures + 1 if trouble else 0
        if receipts.replies or receipts.announced or recovered:
            return self._clock()
        if trouble:
            retry = self._clock() + backoff(receipts.failures)
            return min(retry, decision.wake_at or retry)
        return decision.wake_at

    async def _act(self, stored: Stored, record: JobStatus, effect: Effect, receipts: _Receipts) -> None:
        job = stored.job.ref
        match effect:
            case effects.Create(request):
                receipts.replies[request.submission, request.attempt] = await self._backend(record).create(request)
            case effects.Open(target):
                await self._backend(record).open(job, target)
            case effects.Stop(target):
                await self._backend(record).stop(job, target)
            case effects.Release(target):
                await self._backend(record).release(job, target)
            case effects.Protect(wanted):
                await self._store.protect(stored, wanted)
            case effects.Announce():
                await self._store.announce(job, effect)
                if effect.warning:
                    receipts.announced.add(effect.key)
            case effects.Deliver():
                self._courier.send(job, effect)
            case _:
                assert_never(effect)

    def _backend(self, record: JobStatus) -> Backend:
        assert record.plan is not None, "the plan is stored before any object exists"
        return self._backends.connect(record.plan.resolved.backend)

    async def _sweep(self, key: JobKey, stored: Stored | None) -> None:
        """Releases what is retained for a job that no longer exists."""
        for backend in self._backends.connected():
            for owner in backend.retaining(key):
                if stored and stored.job.ref.uid == owner.uid:
                    continue
                current = await self._store.read(owner.namespace, owner.name)
                if current is None or current.job.ref.uid != owner.uid:
                    for orphan in (await backend.find(owner, Search())).objects:
                        if orphan.retained and orphan.submission is not None:
                            await backend.release(owner, orphan)
