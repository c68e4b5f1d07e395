"""What the operator does while the stored jobs are still being listed."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from dispatch_adapters.kubernetes.kueue.workloads import WORKLOAD_WATCH
from dispatch_operator.api.names import API_VERSION
from dispatch_operator.controller.clock import now
from dispatch_operator.controller.job.store import JOB_WATCH
from dispatch_operator.controller.leadership import LeaseSettings
from dispatch_operator.controller.operator import Operator, Options
from dispatch_operator.kube.api import Api, ApiError
from dispatch_operator.kube.feeds import Feed
from dispatch_operator.kube.resources import BATCHES, JOBS

TTL = {"ttlAfterFinished": "1h"}


class Server(Api):
    """The listing of jobs ends once `rest` is set."""

    def __init__(self, *jobs):
        super().__init__()
        self.items, self.broken, self.rest, self.lease = {JOBS: list(jobs)}, set(), asyncio.Event(), {}

    async def pages(self, resource, *_, **__):
        if resource not in self.broken:
            yield {"metadata": {"resourceVersion": "9"}, "items": self.items.get(resource, [])}
            if resource == JOBS:
                await self.rest.wait()
        if resource in self.broken:
            raise ApiError(500, "broken")

    async def changes(self, *_, **__):
        yield await asyncio.Future()

    async def call(self, method, path, body=None, **_):
        assert "/leases" in path
        self.lease.update(body or {}, metadata={"resourceVersion": "1"})
        return self.lease if "spec" in self.lease else None

    @property
    def holder(self):
        return self.lease.get("spec", {}).get("holderIdentity")


def job(name, spec=(), version=1, owners=(), **more):
    metadata = {"namespace": "ns", "name": name, "uid": name, "resourceVersion": str(version)}
    return {"metadata": metadata | {"ownerReferences": list(owners)}, "spec": dict(spec), **more}


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


@asynccontextmanager
async def running(server, work=lambda _jobs, _name: None, **options):
    """The operator, whose `seen` has the names that it has reconciled."""
    operator = Operator(server, Options(**options))

    async def reconcile(key):
        operator.seen.append(key[1])
        return work(operator._cluster.cache(JOB_WATCH), key[1])

    operator.seen, operator._job_reconciler.reconcile, operator._batch_reconciler.reconcile = [], reconcile, reconcile
    operator._feed = lambda watch, namespace: Feed(operator._cluster, watch, namespace)
    task = asyncio.create_task(operator._work())
    try:
        await until(operator._startup.started.is_set)
        yield operator
    finally:
        operator._stopping.set()
        await task


BATCH = {"apiVersion": API_VERSION, "kind": "DispatchBatch", "name": "b", "uid": "b", "controller": True}


@pytest.mark.parametrize(
    "other",
    [job("other", status={"submissions": []}), job("other", {"after": ["x"]}), job("other", owners=[BATCH])],
    ids=["stored", "after another", "of a batch"],
)
async def test_only_a_new_job_that_is_tied_to_no_other_runs_before_the_listing_ends(other):
    async with running(server := Server(other, job("new"))) as operator:
        await until(lambda: "new" in operator.seen)
        assert operator.seen == ["new"]

        server.rest.set()

        await until(lambda: "other" in operator.seen)


async def test_jobs_that_lose_their_head_start_take_no_worker():
    def finish(jobs, name):
        jobs.put(job(name, TTL, 20, status={"outcome": {}}))
        return None if server.rest.is_set() else now()

    names = [f"j{number}" for number in range(40)]
    server = Server(*(job(name, TTL) for name in names))
    async with running(server, finish) as operator:
        await until(lambda: len(operator.seen) >= len(names))
        assert sorted(operator.seen) == sorted(names)

        server.rest.set()

        await until(lambda: all(operator.seen.count(name) >= 2 for name in names))


async def test_what_waits_for_the_listing_does_not_hold_up_a_stop_and_no_gauge_shows_half_a_count():
    server = Server(job("new"))
    server.items[BATCHES] = [job("batch", {"template": {}})]
    async with running(server) as operator:
        await until(lambda: operator.seen)

        assert operator._batches.depth == 1
        assert operator._batches._idle.is_set()
        assert [metric.name for metric in operator._metrics.collect() if metric.type == "gauge"] == ["dispatch_leader"]


async def test_a_broken_optional_kind_stops_no_job_after_a_rewind():
    (server := Server(job("stored", status={"submissions": []}))).rest.set()
    async with running(server) as operator:
        await until(lambda: operator.seen)
        server.broken.add(WORKLOAD_WATCH.resource)

        operator._cluster.rewound.set()

        await until(lambda: operator.seen == ["stored", "stored"])


async def test_a_replica_that_is_still_listing_lets_a_standby_try_first():
    async with running(server := Server(), lease=LeaseSettings("ns", 3600)):
        for _ in range(100):
            await asyncio.sleep(0)
        assert not server.holder

        server.rest.set()

        await until(lambda: server.holder)


async def test_a_replica_gives_the_lease_up_for_as_long_as_it_cannot_list():
    async with running(server := Server(job("new")), lease=LeaseSettings("ns", 1)) as operator:
        await until(lambda: operator.seen and server.holder)

        server.broken.add(JOBS)
        server.rest.set()

        await until(lambda: not (server.holder or operator._leading.is_set()))
        server.broken.clear()
        await until(lambda: server.holder and operator._leading.is_set())
