"""One pass over one batch: observe, decide, persist, act. Like a job's, it awaits nothing but its ports."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import assert_never

from dispatch_operator.api.batch import BatchSpec
from dispatch_operator.api.batch_status import BatchStatus
from dispatch_operator.api.reading import UnreadableError
from dispatch_operator.controller.ports import BatchStore, Courier, StaleError, StoredBatch
from dispatch_operator.core.batch.decide import decide, needs_groups, read_batch_record, unstarted
from dispatch_operator.core.batch.inputs import (
    Batch,
    BatchEffect,
    BatchObservation,
    CreateJob,
    DeleteJob,
    EditJob,
    ReleaseJob,
)
from dispatch_operator.core.batch.members import job_name
from dispatch_operator.core.decide import refuse_unreadable
from dispatch_operator.core.effects import Announce, Deliver
from dispatch_operator.core.identity import fingerprint
from dispatch_operator.core.port import BackendError, JobKey, JobRef, Reply


@dataclass
class _Receipts:
    replies: dict[tuple[int, int], Reply] = field(default_factory=dict)
    announced: set[str] = field(default_factory=set)


class BatchLoop:
    def __init__(self, store: BatchStore, courier: Courier, clock: Callable[[], datetime]) -> None:
        self._store = store
        self._courier = courier
        self._clock = clock
        self._receipts: dict[str, _Receipts] = {}

    async def reconcile(self, key: JobKey) -> datetime | None:
        stored = self._store.cached(key)
        await self._sweep(key, stored)
        if stored is None:
            return None
        try:
            return await self._advance(stored)
        except StaleError:
            await self._store.read(stored.batch.ref.namespace, stored.batch.ref.name)
            return self._clock()

    async def _advance(self, stored: StoredBatch) -> datetime | None:
        batch, ref = stored.batch, stored.batch.ref
        try:
            record = read_batch_record(stored.status)
        except UnreadableError as error:
            refused = refuse_unreadable(batch.generation, stored.status, str(error), self._clock())
            if refused != stored.status:
                await self._store.put_status(ref, stored.version, refused)
            return None

        seen = await self._observe(batch, record)
        decision = decide(batch, record, seen, self._clock())
        if decision.record != record:
            await self._store.put_status(ref, stored.version, decision.record.document())
        self._receipts.pop(ref.uid, None)
        self._courier.forget(ref, seen.delivered)

        receipts, failure = _Receipts(), None
        for effect in decision.effects:
            try:
                await self._act(ref, effect, receipts)
            except BackendError as error:
                failure = error
        if receipts != _Receipts():
            self._receipts[ref.uid] = receipts
            return self._clock()
        if failure:
            raise failure
        return decision.wake_at

    async def _observe(self, batch: Batch, record: BatchStatus) -> BatchObservation:
        ref, spec, store = batch.ref, batch.spec, self._store
        groups = await store.groups(batch, wanted=needs_groups(batch, record))
        members, gone = {fingerprint(member.uid): member for member in store.members(ref)}, set()
        for entry in (entry for entry in (*record.active, record.submitting) if entry and entry.uid not in members):
            member = await store.read_member(ref, job_name(ref, entry.group, entry.suffix))
            if member and fingerprint(member.uid) == entry.uid:
                members[entry.uid] = member
            else:
                gone.add(entry.uid)
        backend = spec.template.backend if unstarted(record) and isinstance(spec, BatchSpec) else None
        receipts = self._receipts.get(ref.uid, _Receipts())
        return BatchObservation(
            groups=groups,
            site=store.site(backend, ref.namespace) if backend else None,
            members=list(members.values()),
            gone=gone,
            of_group=partial(store.members, ref),
            replies=receipts.replies,
            announced=receipts.announced,
            delivered=set(self._courier.delivered(ref)),
        )

    async def _act(self, batch: JobRef, effect: BatchEffect, receipts: _Receipts) -> None:
        match effect:
            case CreateJob(order):
                if (reply := await self._store.create(order)).result != "created":
                    receipts.replies[order.pass_number, order.group] = reply
            case EditJob() | ReleaseJob() | DeleteJob():
                await self._store.change(batch, effect)
            case Announce():
                await self._store.announce(batch, effect)
                if effect.warning:
                    receipts.announced.add(effect.key)
            case Deliver():
                self._courier.send(batch, effect)
            case _:
                assert_never(effect)

    async def _sweep(self, key: JobKey, stored: StoredBatch | None) -> None:
        """Lets go of the jobs of a batch that no longer exists."""
        for owner in self._store.retaining(key):
            if stored and stored.batch.ref.uid == owner.uid:
                continue
            current = await self._store.read(owner.namespace, owner.name)
            if current is None or current.batch.ref.uid != owner.uid:
                self._receipts.pop(owner.uid, None)
                for member in (member for member in self._store.members(owner) if member.retained):
                    await self._store.change(owner, ReleaseJob(member))
