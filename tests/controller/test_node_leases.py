"""The watch on the nodes' Leases, against a scripted server, on an event loop whose clock jumps ahead."""

import asyncio
import selectors
from datetime import UTC, datetime, timedelta

from dispatch_adapters.kubernetes.pod.finder import PodFinder, PodNaming
from dispatch_adapters.kubernetes.pod.watches import NODE_WATCH, POD_WATCH
from dispatch_operator.api.names import JOB_LABEL
from dispatch_operator.core.port import JobRef, Search
from dispatch_operator.kube.api import ApiError
from dispatch_operator.kube.cluster import Cluster
from dispatch_operator.kube.node_leases import Interest, NodeLeases


class Jumping(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        self.now += max(timeout, 1e-6)
        return []


class Server:
    """Its nodes `a` and `b` renew every ten seconds. A job runs on `a`."""

    def __init__(self):
        self.version, self.leases, self.dead, self.watches = 0, {}, set(), []
        self.requests, self.wakes, self.refusal = 0, [], None
        self.leading = asyncio.Event()
        self.leading.set()
        self.listener = NodeLeases(self, asyncio.get_running_loop().time)

    def ask(self):
        self.listener.follow("job", Interest(25, ["a"], (), lambda: self.wakes.append(self.silent)))

    @property
    def silent(self):
        return self.listener.silent_since("job", "a") is not None

    async def renew(self):
        while True:
            for node in sorted({"a", "b"} - self.dead):
                self.version += 1
                metadata = {"name": node, "resourceVersion": str(self.version)}
                self.leases[node] = {"metadata": metadata, "spec": {"renewTime": datetime.now(UTC).isoformat()}}
                for watch in self.watches:
                    watch.put_nowait({"type": "MODIFIED", "object": self.leases[node]})
            await asyncio.sleep(10)

    def unlimited(self):
        return self

    async def pages(self, resource, namespace, fields):
        self.requests += 1
        if self.refusal:
            raise ApiError(self.refusal, "no")
        items = [lease for node, lease in self.leases.items() if fields in ("", f"metadata.name={node}")]
        yield {"items": items, "metadata": {"resourceVersion": str(self.version)}}

    async def changes(self, resource, namespace, selector, since):
        self.watches.append(watch := asyncio.Queue())
        while True:
            yield await watch.get()


def story(tell):
    async def main():
        server = Server()
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(server.renew()), group.create_task(server.listener.run(server.leading))]
            await asyncio.sleep(1)
            await tell(server)
            for task in tasks:
                task.cancel()

    def test():
        loop = asyncio.SelectorEventLoop(clock := Jumping())
        loop.time = lambda: clock.now
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(main())

    return test


@story
async def test_nothing_is_asked_of_the_server_unless_a_job_wants_it(server):
    await asyncio.sleep(100)
    assert server.requests == 0

    server.ask()
    await asyncio.sleep(10)
    server.listener.follow("job", None)
    await asyncio.sleep(40)
    requests = server.requests
    await asyncio.sleep(100)
    assert server.requests == requests > 0


@story
async def test_a_job_is_woken_when_its_node_is_due_and_by_no_renewal(server):
    server.ask()
    await asyncio.sleep(100)
    server.dead.add("a")
    await asyncio.sleep(23.9)
    assert server.wakes == []

    await asyncio.sleep(0.2)
    await server.listener.confirm("a")
    assert server.wakes == [True]
    assert server.silent


@story
async def test_a_renewal_that_only_the_fresh_read_shows_takes_the_verdict_back(server):
    server.ask()
    server.dead.add("a")
    await asyncio.sleep(40)
    assert server.silent
    server.leases["a"] = server.leases["a"] | {"metadata": {"name": "a", "resourceVersion": "1000"}}

    await server.listener.confirm("a")

    assert not server.silent


@story
async def test_a_watch_that_stalls_is_replaced_and_a_later_death_is_noticed(server):
    server.ask()
    await asyncio.sleep(20)
    server.watches.clear()
    await asyncio.sleep(60)
    assert (len(server.watches), server.wakes) == (1, [])

    server.dead.add("a")
    await asyncio.sleep(25)
    assert server.wakes == [True]


@story
async def test_silence_starts_from_nothing_when_we_lead_again(server):
    server.ask()
    server.dead.add("a")
    await asyncio.sleep(20)
    server.leading.clear()
    await asyncio.sleep(2)
    server.leading.set()
    await asyncio.sleep(24)
    assert server.wakes == []

    await asyncio.sleep(2)
    assert server.wakes == [True]


@story
async def test_a_right_that_is_granted_later_needs_no_restart(server):
    server.refusal = 403
    server.ask()
    await asyncio.sleep(60)
    assert (server.listener.forbidden, server.wakes) == (True, [False])

    server.refusal = None
    await asyncio.sleep(30)
    assert (server.listener.forbidden, server.wakes) == (False, [False, False])


@story
async def test_a_node_counts_as_back_only_once_the_right_has_been_missing_for_a_minute(server):
    server.dead.add("a")
    server.ask()
    await asyncio.sleep(40)
    server.refusal = 403

    await asyncio.sleep(50)
    assert not server.listener.is_back("a")
    await asyncio.sleep(20)
    assert server.listener.is_back("a")


@story
async def test_a_search_for_a_jobs_output_does_not_end_its_interest_in_its_nodes(server):
    cluster, job, wakes = Cluster(None), JobRef("ns", "job", "uid"), []
    cluster.leases = server.listener
    node = {"name": "a", "uid": "a", "resourceVersion": "1", "creationTimestamp": "2020-01-01T00:00:00Z"}
    cluster.cache(NODE_WATCH).put({"metadata": node})
    pod = {"namespace": "ns", "name": "p", "uid": "p", "resourceVersion": "1", "labels": {JOB_LABEL: "job"}}
    running = [{"name": "main", "state": {"running": {"startedAt": "2020-01-01T00:00:06Z"}}}]
    status = {"startTime": "2020-01-01T00:00:05Z", "containerStatuses": running}
    cluster.cache(POD_WATCH).put({"metadata": pod, "spec": {"nodeName": "a"}, "status": status})
    finder = PodFinder(cluster, wakes.append, PodNaming(lambda job, pod: (1, 1, 0), lambda job, entry: entry.name))
    server.dead.add("a")

    await finder.find(job, asked := Search(silent_after=timedelta(seconds=25)))
    await finder.find(job, Search())
    await asyncio.sleep(30)

    (found,), _ = await finder.find(job, asked)
    assert wakes == [job.key]
    assert found.object.silent_since == found.object.unreachable_since is not None
