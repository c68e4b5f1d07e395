"""How tasks are counted, how a batch ends, and how it is opened again."""

import pytest

from batch.server import BATCHES
from batch.world import NAME, started

RESUBMIT = {"causes": ["preempted", "node-lost"], "action": "resubmit", "budget": 3}


def test_failed_tasks_stop_no_other_and_fail_the_batch_with_one_alert():
    world = started(10, 2, maxActiveJobs=1).finish(failing={0, 1, 2, 7})

    assert (world.record.phase, world.counts) == ("Failed", {"succeeded": 6, "failed": 4})
    assert (world.record.failed_indexes, world.record.failed_indexes_cut) == ("0-2,7", False)
    assert (world.alerts, len(world.events("Escalated"))) == (["failed:tasks"], 1)
    assert world.record.is_true("Settled")


@pytest.mark.parametrize(
    ("tolerate", "phase"),
    [(28, "Failed"), (29, "Succeeded"), ("28.999%", "Failed"), ("29%", "Succeeded"), ("100%", "Succeeded")],
)
def test_a_batch_succeeds_with_up_to_tolerate_failed(tolerate, phase):
    assert started(100, 50, tolerate=tolerate).finish(failing=range(29)).record.phase == phase


def test_a_change_of_tolerate_is_weighed_again_after_the_end():
    world = started(4, 2).finish(failing={0, 3})

    assert "with 1 tolerated" in world.edit(tolerate=1).record.message
    assert (world.record.phase, world.alerts) == ("Failed", ["failed:tasks"])
    assert (world.edit(tolerate=2).record.phase, world.calling) == ("Succeeded", [])


@pytest.mark.parametrize(("cause", "runs"), [("preempted", [1, 1, 1]), ("node-lost", [2, 2, 1])])
def test_a_recovered_group_runs_only_what_has_no_record(cause, runs):
    world = started(3, 3, RESUBMIT).end(cause=cause, after=2).wait("1h").finish()

    assert (world.counts, list(world.scheduler.runs.values())) == ({"succeeded": 3}, runs)


def test_a_group_lost_for_good_fails_only_the_tasks_that_it_did_not_finish():
    world = started(4, 4).end(cause="preempted", after=3)

    assert (world.counts, world.record.failed_indexes) == ({"succeeded": 3, "failed": 1}, "3")


def test_each_element_of_an_array_answers_for_its_own_task():
    world = started(5, 3, asArray=True).finish(failing={1, 4})

    assert (world.counts, world.record.failed_indexes) == ({"succeeded": 3, "failed": 2}, "1,4")


def test_on_several_nodes_a_task_fails_if_it_does_on_any():
    world = started(3, 3, template={"nodes": 2})

    world.scheduler.run(world.scheduler.running()[0], {2}.__contains__)

    assert world.end(failing={0}).record.failed_indexes == "0,2"


def test_retry_failed_runs_just_the_failed_tasks_as_often_as_it_is_said():
    world = started(6, 2).finish(failing={1, 4, 5}).answer("retry-failed")
    assert (world.created[3:], world.calling) == ([("b-0-p2", [1]), ("b-2-p2", [4, 5])], [])

    assert (world.finish(failing={5}).record.failed_indexes, world.calling) == ("5", ["failed:tasks/2"])

    world.answer("retry-failed").finish()
    assert (world.record.phase, world.counts, world.record.failed_indexes) == ("Succeeded", {"succeeded": 6}, None)
    assert world.scheduler.runs == {0: 1, 1: 2, 2: 1, 3: 1, 4: 2, 5: 3}


def test_retry_failed_waits_for_the_other_tasks_and_takes_their_failures_too():
    world = started(3, maxActiveJobs=2).end("b-0", failing={0}).answer("retry-failed")
    assert world.running == ["b-1", "b-2"]

    assert world.end(failing={2}).running == ["b-0-p2", "b-2-p2"]


def test_retry_failed_reaches_the_tasks_that_the_list_had_no_room_for():
    odd = range(1, 3000, 2)
    world = started(3000, 500, shuffle=True).finish(failing=odd)
    assert (world.record.failed_indexes_cut, world.record.failed_indexes.count(",")) == (True, 599)

    world.answer("retry-failed").finish(failing=odd[100:]).answer("retry-failed").finish()

    assert (world.counts, world.record.failed_indexes_cut) == ({"succeeded": 3000}, False)
    assert world.scheduler.runs == {task: 1 + (task in odd) + (task in odd[100:]) for task in range(3000)}


def test_retry_failed_is_ignored_when_nothing_has_failed():
    world = started(1).finish().answer("retry-failed")

    assert (world.record.answers[0].detail, world.record.phase) == ("no task has failed", "Succeeded")


def test_deleting_a_finished_groups_job_reruns_nothing():
    world = started(6, 2, maxActiveJobs=1).end(failing={1}).delete("b-0").restart().finish()
    world.delete("b-1").delete("b-2").restart().wait("24h")

    assert (world.jobs, len(world.created)) == ({}, 3)
    assert (world.counts, world.record.failed_indexes) == ({"succeeded": 5, "failed": 1}, "1")
    assert world.answer("retry-failed").created[3:] == [("b-0-p2", [1])]


def test_a_job_deleted_while_the_operator_is_away_is_still_counted():
    world = started(2, 2)
    world.scheduler.run(world.scheduler.running()[0], {1}.__contains__)

    world.server.delete("dispatchjobs", "b-0")

    assert (world.restart().counts, world.jobs) == ({"succeeded": 1, "failed": 1}, {})


@pytest.mark.parametrize("force", [False, True])
def test_deleting_a_running_job_fails_its_tasks_until_they_are_retried(force):
    world = started(4, 2).delete("b-0", force).end("b-1")
    assert (world.record.phase, world.record.failed_indexes, len(world.created)) == ("Failed", "0-1", 2)

    assert world.answer("retry-failed").end("b-0-p2").counts == {"succeeded": 4}


def test_a_job_removed_by_force_never_lists_a_task_that_another_job_had():
    world = started(3, 3, only="0").finish().edit(only=None).delete("b-0-p2", force=True)

    assert (world.counts, world.record.failed_indexes_cut) == ({"succeeded": 1, "failed": 2}, True)
    assert world.record.failed_indexes is None


def test_a_cancel_stops_the_jobs_keeps_what_was_done_and_is_final():
    world = started(8, 2, maxActiveJobs=2).end("b-0", failing={0}).edit(cancel=True)
    assert (world.record.phase, world.running, world.alerts) == ("Cancelled", [], [])
    assert world.counts == {"succeeded": 1, "failed": 1, "cancelled": 4, "unsubmitted": 2}
    assert world.record.is_true("Settled")

    world.edit(cancel=None).answer("retry-failed").wait("24h")
    assert (world.record.phase, len(world.created)) == ("Cancelled", 3)


@pytest.mark.parametrize("refused", [{"replies": ["temporary"]}, {"refusals": [429]}], ids=str)
def test_a_cancel_during_a_pause_leaves_nothing_to_run_later(refused):
    world = started(2, **refused).edit(cancel=True).wait("24h")

    assert (world.counts, world.jobs, world.scheduler.entries) == ({"unsubmitted": 2}, {}, {})
    assert world.record.is_true("Settled")


def test_give_up_fails_the_batch_and_stops_its_jobs():
    world = started(2).answer("give-up")

    assert (world.record.phase, world.running, world.alerts) == ("Failed", [], ["give-up"])


def test_the_jobs_of_a_deleted_batch_are_free_to_go():
    world = started(2)

    world.server.delete(BATCHES, NAME)

    assert world.delete("b-0").delete("b-1").jobs == {}
