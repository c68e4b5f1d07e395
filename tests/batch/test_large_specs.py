"""What a large job or batch costs the real stores and reconcilers: plans, memory and writes."""

import gc
import json
import tracemalloc
from collections import Counter

import pytest

from batch.processes import UnthreadedStore, backend
from batch.server import BATCHES, JOBS
from batch.storm import Storm
from batch.world import NAME, World, sweep
from dispatch_adapters.memory import MemoryProfile
from dispatch_operator.controller import store as store_module
from dispatch_operator.controller.job.store import JOB_WATCH, ClusterJobStore
from dispatch_operator.core.batch import pacing
from dispatch_operator.core.plan.limits import Limits
from dispatch_operator.kube.api import ApiError
from dispatch_operator.kube.cluster import Cluster

LARGE = {"backend": "lab", "env": {"A": "x" * 20_000}}
TINY_LIMITS = Limits(job_values=1, batch_values=1, object_size=1)


def add_job(world, name="j", metadata=None, **spec):
    world.server.create(JOBS, {"metadata": {"name": name} | (metadata or {}), "spec": {"command": ["work"]} | spec})
    return world.settle()


def lower_the_limits(world):
    """As after a restart with other flags."""
    batches = UnthreadedStore(world.job_process.cluster, lambda _key: None, TINY_LIMITS)
    for process in (world.job_process, world.batch_process):
        store = process._reconciler._store
        store._limits, store._made_by_batch = TINY_LIMITS, batches.made
        store._subjects.clear()
    return world


@pytest.fixture
def plans(monkeypatch):
    asked, invalid = [], MemoryProfile.invalid
    monkeypatch.setattr(MemoryProfile, "invalid", lambda *given: asked.append(1) or invalid(*given))
    return asked


@pytest.mark.parametrize("kind", [JOBS, BATCHES])
def test_a_large_spec_is_planned_again_only_when_it_or_a_backend_changes(plans, kind):
    world = World()
    if kind == JOBS:
        process = add_job(world, NAME, planOnly=True, **LARGE).job_process
    else:
        process = world.apply(sweep(2, template=LARGE, planOnly=True)).batch_process
    for _ in range(3):
        process.wake(("team", NAME))
        world.settle()
    assert len(plans) == 1

    world.server.patch(kind, NAME, {"spec": {"submit": {"factor": 3}} if kind == JOBS else {"seed": 1}})
    world.settle()
    assert len(plans) == 2

    world.set_backends(backend("lab", 2, namespaces=[]))
    process.wake(("team", NAME))
    assert "is not open" in world.settle().server.objects[kind][NAME]["status"]["message"]


def test_a_batch_that_is_only_planned_keeps_no_groups_and_starts_when_it_may():
    world = World().apply(sweep(2, planOnly=True))
    assert (world.record.phase, world.batch_process._reconciler._store._groups) == ("Planned", {})

    assert world.edit(planOnly=None).finish().counts == {"succeeded": 2}


@pytest.mark.parametrize("place", ["spec", "metadata"])
def test_a_refused_job_keeps_less_memory_than_its_text(place):
    metadata = {"namespace": "team", "name": "j", "uid": "j", "generation": 1, "resourceVersion": "1"}
    job = {"metadata": metadata, "spec": {"pod": {"spec": {"tolerations": [{}] * 50_000}}}}
    job["metadata"] |= {"labels": {f"l{number}": "" for number in range(20_000)}} if place == "metadata" else {}
    text, cluster = json.dumps(job), Cluster(None)
    store = ClusterJobStore(cluster, lambda _key: None)

    tracemalloc.start()
    cluster.cache(JOB_WATCH).put(json.loads(text))
    message = store.cached(("team", "j")).subject.spec.message
    gc.collect()
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()

    assert message.startswith("spec.pod.spec.tolerations: ")
    assert kept < len(text) / 2


def test_a_job_with_a_submission_is_run_again_whatever_the_limits():
    rule = {"causes": ["preempted"], "action": "resubmit", "budget": 1}
    world = lower_the_limits(add_job(World(), policy={"rules": [rule]}, **LARGE))

    add_job(world.end(cause="preempted").wait("1m").finish(), "new", **LARGE)

    assert [e["cause"] for e in world.jobs["j"]["status"]["executions"]] == ["preempted", "none"]
    assert world.jobs["new"]["status"]["phase"] == "Refused"


def test_a_started_batch_makes_its_further_jobs_and_retries_whatever_the_limits():
    world = lower_the_limits(World().apply(sweep(3, template=LARGE, maxActiveJobs=1)))

    world.finish(failing=[2]).answer("retry-failed").finish()

    assert (world.counts, world.alerts) == ({"succeeded": 3}, ["failed:tasks"])


def copy_of_a_batchs_job(**more):
    """The status of a job that somebody wrote after the pattern of a batch's own."""
    world = lower_the_limits(World().apply(sweep(1, template=LARGE)))
    real = world.jobs["b-0"]
    add_job(world, metadata={"ownerReferences": real["metadata"]["ownerReferences"]}, **real["spec"] | more)
    return world.jobs["j"]["status"]


LARGER = {
    "env": {"env": {"A": "y"}},
    "nodes": {"nodes": 2},
    "command": {"command": ["x" * 20_000]},
    "what a pod escapes": {"command": ["<$" * 1500]},
    "empty words": {"command": ["work", *[""] * 4095, "x" * 200]},
    "another field": {"workingDir": "/x"},
    "another backend": {"backend": "pods"},
    "an unknown field": {"junk": [0] * 50_000},
}


@pytest.mark.parametrize("more", LARGER.values(), ids=LARGER)
def test_naming_a_started_batch_as_its_owner_does_not_free_a_larger_job_from_the_limits(more):
    assert "refusal" not in copy_of_a_batchs_job()
    assert "past the limit" in copy_of_a_batchs_job(**more)["refusal"]["message"]


UNEVEN = ["x" * 9000, "<$" * 4000, "y"]


@pytest.mark.parametrize(
    "tasks",
    [
        {"sweep": None, "tasks": [{"command": ["work", word]} for word in UNEVEN]},
        {"sweep": {"command": ["work"], "matrix": {"A": UNEVEN}}},
    ],
    ids=["tasks", "matrix"],
)
def test_each_job_of_a_started_batch_is_free_from_the_limits(tasks):
    template = LARGE | {"resources": {"gpus": 2, "memory": "1Gi"}, "timeLimit": "1h", "submit": {"factor": 3}}
    world = lower_the_limits(World().apply(sweep(3, template=template, maxActiveJobs=1, **tasks)))

    assert world.finish().counts == {"succeeded": 3}


def test_no_more_jobs_are_active_than_the_limits_on_pods_allow(monkeypatch):
    pod = {"metadata": {}, "spec": {"containers": [{}] * 80_000}}
    monkeypatch.setattr(MemoryProfile, "sample_pod", lambda *_: pod, raising=False)

    world = World().apply(sweep(5)).edit(maxActiveJobs=500).restart()

    assert world.running == ["b-0", "b-1"]
    assert world.record.message.endswith("2 jobs are active. That is as many as the limits on pods allow.")
    assert world.finish().counts == {"succeeded": 5}


def test_only_the_most_recently_used_specs_stay_parsed(monkeypatch):
    monkeypatch.setattr(store_module, "_MAX_KEPT_BYTES", 2_000_000)
    spec, cluster = json.dumps({"pod": {"spec": {"tolerations": [{"key": "a"}] * 2000}}}), Cluster(None)
    store = ClusterJobStore(cluster, lambda _key: None)
    for name in map(str, range(30)):
        metadata = {"namespace": "team", "name": name, "uid": name, "generation": 1, "resourceVersion": "1"}
        cluster.cache(JOB_WATCH).put({"metadata": metadata, "spec": json.loads(spec)})
    often_used = store.cached(("team", "0")).subject

    tracemalloc.start()
    for name in map(str, range(30)):
        assert store.cached(("team", name)).subject.spec == often_used.spec
        assert store.cached(("team", "0")).subject is often_used
    gc.collect()
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()

    assert kept < 2_000_000


def test_a_batch_finishes_although_no_spec_stays_parsed(monkeypatch):
    monkeypatch.setattr(store_module, "_MAX_KEPT_BYTES", 0)

    assert World().apply(sweep(3, template=LARGE)).finish().counts == {"succeeded": 3}


class Counting(World):
    """The batch looks after every write to one of its jobs, as it does when the cluster is idle."""

    too_large = False

    def __init__(self):
        super().__init__()
        self.requests = Counter()

    def wire(self, method, path, body):
        self.requests[method] += 1
        if self.too_large and method == self.too_large and not path.endswith("events"):
            raise ApiError(500, "etcdserver: request is too large")
        return super().wire(method, path, body)

    def settle(self):
        while True:
            for process in self.batch_process, self.job_process:
                process.catch_up()
                if keys := process.ready():
                    process.look(keys[0])
                    break
            else:
                return self


def inline(count, size, **fields):
    tasks = [{"command": ["work", str(number)]} for number in range(count)]
    return sweep(count, size, sweep=None, tasks=tasks, **fields)


@pytest.mark.parametrize("most_active", [3, 100])
def test_a_batch_of_10_000_inline_tasks_writes_its_status_once_for_each_job(most_active):
    world = Counting().apply(inline(10_000, 250, maxActiveJobs=most_active))

    while world.running:
        world.end(world.running[0])

    assert (world.counts, world.record.is_true("Settled"), len(world.created)) == ({"succeeded": 10_000}, True, 40)
    assert world.requests["PUT"] <= 40 + 3


def test_progress_that_waits_for_a_write_is_written_within_ten_seconds_and_only_then_is_its_job_released():
    world = Counting().apply(inline(2000, 1000)).wait("10s").end("b-0")
    assert (world.counts, bool(world.jobs["b-0"]["metadata"]["finalizers"])) == ({"active": 2000}, True)

    world.wait("10s")

    assert (world.counts, world.jobs["b-0"]["metadata"]["finalizers"]) == ({"succeeded": 1000, "active": 1000}, [])


def test_a_call_for_a_person_does_not_wait():
    assert Counting().apply(inline(2000, 1000)).end("b-0", cause="preempted").calling == ["jobs:failed:preempted"]


def test_a_batch_whose_writes_wait_keeps_its_promises_through_every_kind_of_fault(monkeypatch):
    deferrals, deferral = [], pacing.deferral
    monkeypatch.setattr(pacing, "_LARGE_SPEC_BYTES", 0)
    monkeypatch.setattr(pacing, "deferral", lambda *given: deferrals.append(deferral(*given)) or deferrals[-1])

    for seed in range(40):
        Storm(seed).play()

    assert sum(bool(one and one.effects) for one in deferrals) > 40


def test_a_job_that_is_too_large_to_create_stops_its_batch_at_once():
    world = Counting()
    world.too_large = "POST"

    world.apply(sweep(2)).wait("1h")

    assert (world.calling, len(world.record.submit_log)) == (["refused:0"], 1)


def test_a_status_that_is_too_large_to_store_is_not_tried_again_and_an_event_says_so():
    world = Counting()
    world.too_large = "PUT"

    world.apply(sweep(2)).wait("1h")

    assert (world.requests["PUT"], world.created) == (1, [])
    assert "request is too large" in world.events("TooLarge")[0]
