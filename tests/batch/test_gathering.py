"""One call for many jobs, and one answer for all of them."""

import pytest

from batch.world import started

HOLD = {"causes": ["preempted"], "action": "hold", "holdFor": "1h"}


def held(count):
    return started(count, 1, HOLD).wait("1m").end(cause="preempted", after=0)


def test_a_thousand_groups_lost_for_one_cause_give_one_alert():
    world = started(1000, maxActiveJobs=20, tolerate="100%").finish(cause="node-lost")

    assert (world.counts, world.record.failed_indexes) == ({"failed": 1000}, "0-999")
    assert (world.alerts, len(world.events("Escalated"))) == (["jobs:failed:node-lost"], 1)
    assert world.record.escalations[0].detail.startswith("1,000 of the batch's jobs")


def test_one_ack_reaches_more_jobs_than_are_answered_in_one_pass():
    world = started(60, maxActiveJobs=10, tolerate="100%").finish(cause="node-lost")

    world.answer("ack", "jobs:failed:node-lost")

    assert world.calling == []
    assert [bool(job["status"]["escalations"][0].get("ackedAt")) for job in world.jobs.values()] == [True] * 60


def test_one_release_frees_every_job_that_was_held():
    world = held(3)
    assert (world.record.phase, world.alerts, world.counts) == ("Held", ["jobs:held"], {"pending": 3})

    assert world.answer("release", "jobs:held").finish().counts == {"succeeded": 3}
    assert world.calling == []


@pytest.mark.parametrize("later", ["0.2s", "1m"])
def test_a_job_that_is_held_again_after_a_release_calls_again(later):
    world = held(2).answer("release", "jobs:held").wait(later).end("b-1", cause="preempted", after=0)

    assert (world.running, world.calling) == (["b-0"], ["jobs:held/2"])
    assert world.answer("release", "jobs:held/2").finish().counts == {"succeeded": 2}


def test_an_ack_quiets_a_hold_and_a_release_can_follow_it():
    world = held(2).answer("ack", "jobs:held")
    assert (world.running, world.calling) == ([], [])

    assert world.answer("release", "jobs:held").running == ["b-0", "b-1"]


def test_holds_that_pass_their_deadline_call_once_more():
    world = held(3).wait("2h")

    assert world.alerts == ["jobs:held", "jobs:overdue"]
    assert (len(world.answer("release", "jobs:overdue").running), world.calling) == (3, [])


def test_an_answer_that_does_not_fit_the_call_is_ignored():
    world = held(1).answer("abandon", "jobs:held")

    assert (world.record.answers[0].result, world.calling) == ("ignored", ["jobs:held"])


def test_an_answer_for_the_batch_itself_is_not_passed_on_whatever_its_target():
    world = started(2).finish(cause="node-lost").answer("retry-failed", "jobs:failed:node-lost")

    assert world.running == ["b-0-p2", "b-1-p2"]
    assert world.batch_process.errors == []
    assert [job["spec"].get("answers") for job in world.jobs.values()] == [None] * 4
