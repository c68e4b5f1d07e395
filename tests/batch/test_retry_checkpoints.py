"""A task that is retried is told which jobs may have its checkpoint."""

import re
import uuid

import pytest

from batch.server import BATCHES
from batch.test_size import sized_world
from batch.world import NAME, started, sweep
from dispatch_operator.core.batch import planner, script
from dispatch_operator.core.plan.limits import size_in_pod

ISOLATED = {"checkpoint": {"path": "/checkpoints"}}


def uid(world, job):
    return world.jobs[job]["metadata"]["uid"]


def earlier(world, job):
    line = re.match("export DISPATCH_CHECKPOINT_EARLIER='?(.*?)'?\n", world.jobs[job]["spec"]["command"][-1])
    return line[1].split() if line else []


@pytest.mark.parametrize("fields", [{}, {"asArray": True}, {"template": {"checkpoint": {"url": "s3://b/c"}}}])
def test_each_retry_names_all_earlier_jobs_of_its_group_newest_first(fields):
    world = started(4, 2, **{"template": ISOLATED} | fields).finish(failing=[1, 3])

    world.answer("retry-failed").finish(failing=[1, 3]).answer("retry-failed")

    assert earlier(world, "b-1") == []
    assert earlier(world, "b-1-p2") == [uid(world, "b-1")]
    assert earlier(world, "b-1-p4") == [uid(world, "b-1-p2"), uid(world, "b-1")]


def test_jobs_that_were_deleted_are_still_named_and_are_forgotten_once_their_tasks_succeed():
    world = started(2, 2, template=ISOLATED).finish(failing=[1]).answer("retry-failed")
    uids = [uid(world, "b-0-p2"), uid(world, "b-0")]

    world.delete("b-0").delete("b-0-p2").restart()
    assert not world.jobs
    world.answer("retry-failed")

    assert earlier(world, "b-0-p4") == uids
    assert (world.finish().record.phase, world.record.failed_jobs) == ("Succeeded", [])


def test_the_success_of_another_part_of_the_group_does_not_forget_the_job_that_failed():
    world = started(2, 2, template=ISOLATED, only="0").finish(failing=[0])
    failed = uid(world, "b-0")

    world.delete("b-0").edit(only=None)
    assert earlier(world, "b-0-p2") == []
    world.finish().answer("retry-failed")

    assert earlier(world, "b-0-p3") == [failed]


def test_a_record_that_names_no_jobs_as_of_an_earlier_release_goes_by_the_jobs_themselves():
    world = started(2, 2, template=ISOLATED).finish(failing=[1])
    world.server.patch(BATCHES, NAME, {"status": {"failedJobs": None}})

    world.answer("retry-failed")

    assert earlier(world, "b-0-p2") == [uid(world, "b-0")]


def test_a_retry_that_was_refused_and_resumed_names_only_the_job_that_ran():
    world = started(1, template=ISOLATED).finish(failing=[0])
    world.scheduler.replies = ["fatal"]

    world.answer("retry-failed").answer("resume")

    assert earlier(world, *world.running) == [uid(world, "b-0")]


@pytest.mark.parametrize("template", [{}, {"checkpoint": {"path": "/c", "mode": "shared"}}])
def test_without_an_isolated_checkpoint_nothing_is_recorded_or_named(template):
    world = started(1, template=template).finish(failing=[0]).answer("retry-failed")

    assert (earlier(world, "b-0-p2"), world.record.failed_jobs) == ([], [])


def test_the_record_names_only_the_latest_jobs_and_the_others_are_still_found():
    world, sizes = sized_world()

    world.apply(sweep(110, template=ISOLATED, maxActiveJobs=5)).finish(failing=range(110))
    assert [job.group for job in world.record.failed_jobs] == list(range(10, 110))
    world.answer("retry-failed")

    assert earlier(world, "b-0-p2") == [uid(world, "b-0")]
    assert max(sizes) < 16 * 1024


def test_the_most_uids_fit_beside_the_longest_listing():
    line = script.earlier_line([str(uuid.uuid4())] * script.MAX_EARLIER_JOBS)

    assert size_in_pod(line) <= planner._EARLIER_ROOM
    assert len(line) + script.MAX_LISTING_BYTES < 128 * 1024
