"""The state and the reason of each task's row, on batches that the real reconciler ran."""

import asyncio

from batch.server import BATCHES, JOBS
from batch.world import NAME, started
from dispatch_operator.client.results import rows
from dispatch_operator.client.subjects import StoredBatch


def rows_of(world):
    class Api:
        async def get(self, path):
            return world.server.handle("GET", path)

        async def list(self, resource, *_):
            for job in world.jobs.values() if resource.plural == JOBS else ():
                yield job

    return asyncio.run(rows(Api(), StoredBatch(world.server.objects[BATCHES][NAME])))


def states(world):
    return [row.state for row in rows_of(world)]


def test_a_batch_under_way_has_a_row_for_every_task():
    world = started(6, 2, maxActiveJobs=1).end(failing=[1])

    assert states(world) == ["succeeded", "failed", "active", "active", "unsubmitted", "unsubmitted"]
    assert states(world.edit(cancel=True).finish()) == ["succeeded", "failed", *["cancelled"] * 2, *["unsubmitted"] * 2]


def test_a_task_that_its_job_never_finished_has_the_jobs_cause():
    world = started(3, 3).finish(cause="out-of-memory", after=1)

    first, *rest = rows_of(world)

    assert (first.state, first.reason) == ("succeeded", None)
    assert {(row.state, row.reason.partition(":")[0]) for row in rest} == {("failed", "out-of-memory")}


def test_a_retry_takes_the_place_of_the_failure_even_once_its_job_is_deleted():
    world = started(4, 2).finish(failing=[1, 2]).answer("retry-failed").finish(failing=[2])
    expected = ["succeeded", "succeeded", "failed", "succeeded"]

    assert states(world) == expected
    for name in reversed(list(world.jobs)):
        assert states(world.delete(name)) == expected, name


def test_tasks_of_deleted_jobs_are_not_guessed_after_a_cancel():
    world = started(2).end("b-0").edit(cancel=True).finish()

    assert states(world.delete("b-0").delete("b-1")) == ["unknown", "unknown"]


def test_a_batch_of_some_indexes_has_only_their_rows():
    world = started(6, 2, indexes="1,4").finish(failing=[4])

    assert [(row.index, row.state) for row in rows_of(world)] == [(1, "succeeded"), (4, "failed")]
