"""A batch's `status.usage` is the sum of its jobs'."""

from batch.world import started
from dispatch_operator.api.usage import Usage
from dispatch_operator.core.job.cost import usage

GPUS = {"resources": {"gpus": 2}}


def of_jobs(world):
    return [Usage.model_validate(job["status"]["usage"]) for job in world.jobs.values() if "usage" in job["status"]]


def test_it_is_the_sum_of_the_finished_and_the_active_jobs():
    world = started(3, template=GPUS).wait("30m").end("b-0").wait("30m").end("b-1")

    assert world.record.usage == usage.total(of_jobs(world))
    assert world.wait("30m").finish().record.usage == usage.total(of_jobs(world))
    assert (world.record.usage.kept_seconds, world.record.usage.gpu_hours) == (3 * 3600, 6)


def test_time_that_passes_causes_no_write():
    world = started(2).wait("1m").end("b-0")
    before = world.status

    assert world.wait("1h").restart().status == before


def test_a_retry_adds_to_it_although_the_first_jobs_are_deleted():
    world = started(2).wait("10m").finish(failing={1})
    first = of_jobs(world)
    world.delete("b-0").delete("b-1").restart()

    world.answer("retry-failed").wait("5m").finish()

    assert world.record.usage == usage.total([*first, *of_jobs(world)])
    assert world.record.usage.kept_seconds == 600 + 600 + 300


def test_a_job_that_is_deleted_as_it_runs_is_counted_once():
    world = started(2).wait("10m").delete("b-0").wait("10m").finish()

    assert (world.record.usage.kept_seconds, world.record.usage.lost_seconds) == (1200, 600)


def test_a_job_that_is_removed_by_force_is_left_out():
    world = started(2).wait("10m").end("b-1").delete("b-0", force=True)

    assert world.record.usage == usage.total(of_jobs(world))
    assert world.record.usage.kept_seconds == 600


def test_the_wait_of_a_refused_job_is_counted_once_across_a_resume():
    world = started(1, replies=["temporary", "fatal"]).wait("5m")
    waited = world.record.usage.queued_seconds

    world.answer("resume").wait("1m").finish()

    assert waited > 0
    assert (world.record.usage.queued_seconds, world.record.usage.kept_seconds) == (waited, 60)
