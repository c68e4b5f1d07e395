"""A batch's jobs get their fallbacks from its template."""

import pytest

from batch.processes import backend
from batch.world import World, sweep
from dispatch_operator.backends import site_for
from dispatch_operator.controller.batch.store import ClusterBatchStore
from dispatch_operator.core.batch import grouping, planner
from dispatch_operator.core.job.record import read_record
from dispatch_operator.core.plan.limits import DEFAULT_LIMITS, Limits

MOVE = {"causes": ["preempted"], "action": "resubmit", "budget": 3, "fallBack": True}
CAMPUS = {"name": "campus", "backend": "far"}
NEAR = {"resources": {"cpu": "1", "memory": "1Gi"}, "queue": "near", "timeLimit": "1h"}
FAR = {"resources": {"cpu": "8"}, "queue": "far", "timeLimit": "4h"}
BUCKET = {"checkpoint": {"mode": "isolated", "url": "s3://bucket/run"}}


def set_defaults(world, lab, far, version=2):
    world.set_backends(backend("lab", version, defaults=lab), backend("far", version, outside=True, defaults=far))


def batch(count, size, *fallbacks, lab=NEAR, far=FAR, template=None, **fields):
    set_defaults(world := World(), lab, far)
    template = {"fallbacks": list(fallbacks or [CAMPUS])} | (template or {})
    return world.apply(sweep(count, size, MOVE, template=template, **fields))


def record_of(world, job):
    return read_record(world.jobs[job]["status"])


def settings(plan):
    return [place.resolved for place in (plan, *plan.fallbacks)]


def on_pods(*fallbacks, limits=DEFAULT_LIMITS, count=1000, **template):
    template |= {"backend": "pods", "fallbacks": list(fallbacks)}
    spec = planner.read_batch_spec(sweep(count, 1, MOVE, template=template))
    site, *others = (site_for(name, "team", {}, None) for name in spec.template.backends)
    return planner.plan(spec, grouping.group(spec), site, limits, others)


@pytest.mark.parametrize("template", [{}, {"queue": "mine", "timeLimit": "2h", "resources": {"gpus": 1}}])
@pytest.mark.parametrize(("lab", "far"), [(NEAR, FAR), (NEAR, {}), ({}, FAR), (NEAR, NEAR)])
def test_every_job_resolves_as_its_batch_did_at_every_fallback_though_the_defaults_change(template, lab, far):
    others = {"name": "same"}, {"name": "big", "resources": {"memory": "9Gi"}, "queue": "", "timeLimit": "9h"}
    world = batch(2, 1, CAMPUS, *others, lab=lab, far=far, template=template, maxActiveJobs=1)
    later = {"resources": {"cpu": "3"}, "queue": "later", "timeLimit": "3h"}
    set_defaults(world, lab and later, far and later, version=3)

    world.finish()

    assert world.record.plan.at("campus").resolved.time_limit == (far | template).get("timeLimit")
    assert [settings(record_of(world, job).plan) for job in ("b-0", "b-1")] == [settings(world.record.plan)] * 2


def test_a_job_counts_as_the_batchs_own_only_with_the_fallbacks_that_the_batch_gives():
    world = batch(1, 1)
    store, job = ClusterBatchStore(world.batch_process.cluster, lambda _key: None), world.jobs["b-0"]
    (given,) = job["spec"]["fallbacks"]

    def made(*fallbacks):
        return store.made(job | {"spec": job["spec"] | {"fallbacks": list(fallbacks)}})

    assert [made(given), made(given | {"pod": {"spec": {}}}), made(given, {"name": "more"})] == [True, False, False]


def test_a_task_that_succeeded_before_a_move_does_not_run_again():
    world = batch(4, 4).end(cause="preempted", after=2).wait("5m")
    (moved,) = world.scheduler.running()

    assert (moved.request.resolved.backend.name, moved.request.resolved.queue) == ("far", "far")
    assert world.finish().counts == {"succeeded": 4}
    assert world.scheduler.runs == {0: 1, 1: 1, 2: 1, 3: 1}
    assert not world.jobs["b-0"]["metadata"].get("finalizers")


def test_an_element_of_an_array_that_succeeded_before_a_move_does_not_run_again():
    world = batch(3, 3, asArray=True)
    world.scheduler.run(world.scheduler.running()[0], lambda _task: False)
    world.settle().end(cause="preempted", after=0).wait("5m").finish()

    assert (record_of(world, "b-0").backend, world.counts) == ("far", {"succeeded": 3})
    assert world.scheduler.runs == {0: 1, 1: 1, 2: 1}


def test_a_retry_starts_where_the_template_says_from_the_checkpoints_of_the_job_that_moved():
    world = batch(2, 2, template=BUCKET).end(cause="preempted", after=1).wait("5m").finish(failing=[1])

    (retry,) = world.answer("retry-failed").scheduler.running()

    assert retry.request.resolved.backend.name == "lab"
    assert f"DISPATCH_CHECKPOINT_EARLIER={world.jobs['b-0']['metadata']['uid']}\n" in retry.request.spec.command[-1]
    assert (world.finish().counts, world.scheduler.runs) == ({"succeeded": 2}, {0: 1, 1: 2})


def test_a_batch_waits_for_the_backend_of_a_fallback_and_starts_once_it_exists():
    world = World().apply(sweep(1, 1, MOVE, template={"fallbacks": [CAMPUS]}))
    assert world.record.refusal.message.startswith("spec.template.fallbacks[0].backend: ")

    set_defaults(world, NEAR, FAR)
    world.batch_process.wake(("team", "b"))

    assert world.settle().running == ["b-0"]


def test_a_move_that_would_lose_the_checkpoints_is_refused_in_the_names_of_the_batch():
    message = batch(1, 1, template={"checkpoint": {"mode": "isolated", "claimName": "work"}}).record.refusal.message

    assert message.startswith("spec.template.fallbacks[0] (campus): the move would lose the checkpoint")
    assert "with spec.template.checkpoint.url" in message


@pytest.mark.parametrize("gpus", [0, 2, 4])
def test_gpu_round_robin_needs_the_same_number_of_gpus_at_every_fallback(gpus):
    other = {"name": "other", "resources": {"gpus": gpus}}
    refusal = batch(4, 4, other, template={"resources": {"gpus": 2}}, gpuRoundRobin=True).record.refusal

    expected = f"spec.template.fallbacks[0].resources.gpus: is {gpus} at fallback other, but"
    assert refusal is None if gpus == 2 else refusal.message.startswith(expected)


def test_the_limits_on_pods_hold_at_every_fallback():
    small, large = {"name": "small"}, {"name": "large", "pod": {"metadata": {"annotations": {"a": "x" * 200_000}}}}

    assert on_pods(small).jobs_at_once is None
    assert on_pods(small, large).jobs_at_once < 500
    refusal = on_pods(small, large, limits=Limits(total_pod_size=100_000))
    assert refusal.message.startswith("spec.template.fallbacks[1].pod.metadata.annotations.a: makes the 1 pods")
