"""A batch that a release left in any phase goes on to its end, with its jobs."""

from collections import Counter

import pytest

from batch.scheduler import tasks_in
from release.stored import SNAPSHOTS, differences
from release.upgraded import Upgraded, holds

BATCHES = [snapshot for snapshot in SNAPSHOTS if snapshot.resource["kind"] == "DispatchBatch"]
FINISHED = [snapshot for snapshot in BATCHES if "outcome" in snapshot.status]
NOT_CANCELLED = [snapshot for snapshot in BATCHES if "cancelledAt" not in snapshot.status]


def recorded_successes(snapshot):
    jobs = [job for job in snapshot.beside if job.get("status", {}).get("reports")]
    letters = (zip(tasks_in(job["spec"]["command"]), job["status"]["reports"][0], strict=False) for job in jobs)
    return {task for pairs in letters for task, letter in pairs if letter == "S"}


def assert_history_is_kept(before, after):
    for field in "escalations", "answers", "submitLog":
        assert differences(before.get(field, []), after.get(field, [])[: len(before.get(field, []))]) == []
    if "startedAt" in before:
        assert differences(before["plan"], after["plan"]) == []


def assert_nothing_is_left(world):
    assert world.running == []
    for job in world.jobs.values():
        assert holds(job, "Settled")
        assert not job["metadata"].get("finalizers")


@pytest.mark.parametrize("snapshot", FINISHED, ids=str)
def test_a_finished_batch_keeps_its_outcome_and_settles_without_running(snapshot):
    world = Upgraded(snapshot).run_to_the_end().wait("48h")

    assert differences(snapshot.status["outcome"], world.status["outcome"]) == []
    for field in "succeeded", "failed":
        assert world.status["tasks"][field] == snapshot.status["tasks"][field]
    assert world.status.get("failedIndexes") == snapshot.status.get("failedIndexes")
    assert (world.scheduler.requests, world.scheduler.runs) == ([], {})
    assert_history_is_kept(snapshot.status, world.status)
    assert_nothing_is_left(world)


@pytest.mark.parametrize("snapshot", NOT_CANCELLED, ids=str)
def test_a_batch_runs_each_task_that_has_not_succeeded_once_and_no_other(snapshot):
    total = snapshot.resource["spec"]["sweep"]["count"]

    world = Upgraded(snapshot).run_to_the_end()
    if only := snapshot.resource["spec"].get("only"):
        assert world.status["tasks"]["succeeded"] == len(only.split(","))
        world.edit(only=None).run_to_the_end()
    if world.status["tasks"]["failed"]:
        world.answer("retry-failed").run_to_the_end()

    assert (world.status["phase"], world.status["tasks"]["succeeded"]) == ("Succeeded", total)
    assert world.scheduler.runs == Counter(set(range(total)) - recorded_successes(snapshot))
    assert_history_is_kept(snapshot.status, world.status)
    assert_nothing_is_left(world)
