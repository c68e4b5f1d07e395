"""`ttlAfterFinished` on jobs and batches, on the real stores and caches."""

import pytest

from batch.pipeline import ack, add_batch, add_job, change, end_job, job, look_without_news
from batch.processes import JobProcess
from batch.server import BATCHES, JOBS
from batch.world import World, started
from dispatch_operator.core.context import timestamp
from dispatch_operator.kube.api import ApiError


def finished(ttl, cause="none", world=None):
    return end_job(add_job(world or World(), "j", ttlAfterFinished=ttl).settle(), "j", cause)


def batches(world):
    return list(world.server.objects[BATCHES])


def intercept(world, handle):
    """`handle` sees each of the job process's requests before the server does."""
    world.job_process._wire = lambda *request: handle(*request) or world.server.handle(*request)
    return world


def test_a_job_is_deleted_on_time_also_by_an_operator_that_started_later():
    world = finished("1h").wait("30m")
    message = job(world, "j")["message"]
    world.job_process.stop()
    world.job_process = JobProcess(world, world.server.handle)

    assert "j" in world.settle().wait("29m59s").jobs
    assert world.wait("1s").jobs == {}
    assert message.endswith(f"It will be deleted at {timestamp(world.now)}.")


@pytest.mark.parametrize("ttl", ["0s", 0])
def test_zero_deletes_at_once(ttl):
    assert finished(ttl).jobs == {}


def test_the_time_counts_from_settling_and_is_in_the_plan():
    world = add_job(World(), "j", ttlAfterFinished="1m").settle().wait("1h")

    assert any(line.startswith("The job is deleted 1m after") for line in job(world, "j")["plan"]["summary"])
    assert "j" in end_job(world, "j").wait("59s").jobs


def test_it_can_be_added_to_a_running_job_which_still_recovers():
    rule = {"causes": ["preempted"], "action": "resubmit", "budget": 1}
    world = add_job(World(), "j", policy={"rules": [rule]}).settle()

    end_job(change(world, JOBS, "j", ttlAfterFinished="0s").settle(), "j", "preempted").wait("1m")

    assert world.running == ["j"]
    assert end_job(world, "j").jobs == {}


def test_it_can_be_taken_away_and_added_again():
    world = change(finished("1h"), JOBS, "j", ttlAfterFinished=None).settle().wait("2h")
    assert "expiry" not in job(world, "j")

    assert change(world, JOBS, "j", ttlAfterFinished="90m").settle().jobs == {}


def test_a_bad_value_refuses_a_new_job_or_batch_and_only_keeps_one_that_has_started():
    world = add_batch(add_job(finished("1h"), "new", ttlAfterFinished="7d"), "b", ttlAfterFinished="7d")

    change(world, JOBS, "j", ttlAfterFinished="7d").settle().wait("200h")

    problem = "spec.ttlAfterFinished: '7d' is not a duration; use the units h, m and s"
    assert job(world, "new")["refusal"]["message"].startswith(problem)
    assert world.record.refusal.message.startswith(problem)
    assert (job(world, "j")["phase"], f"not be deleted: {problem}" in job(world, "j")["message"]) == ("Succeeded", True)


def test_an_open_escalation_keeps_a_job_until_it_is_acknowledged():
    world = finished("0s", "non-zero-exit").wait("100h")
    assert job(world, "j")["expiry"]["postponedBy"] == "escalation failed:non-zero-exit is open"

    assert ack(world, JOBS, "j", "failed:non-zero-exit").jobs == {}


def test_a_job_stays_until_the_event_for_its_escalation_is_stored():
    def refuse_events(method, path, body):
        if path.endswith("events"):
            raise ApiError(500, "no")

    world = ack(finished("0s", "preempted", intercept(World(), refuse_events)), JOBS, "j", "failed:preempted")
    assert job(world, "j")["expiry"]["postponedBy"] == "the Event for failed:preempted is not stored yet"

    assert intercept(world, lambda *_: None).wait("1m").jobs == {}


def test_a_waiting_dependent_sees_the_success_before_the_job_goes():
    world = finished("0s", world=add_job(add_job(World(), "slow"), "next", after=["j", "slow"]))

    assert sorted(world.jobs) == ["next", "slow"]
    assert end_job(world, "slow").running == ["next"]


@pytest.mark.parametrize(
    "release",
    [
        lambda world: change(world, JOBS, "next", planOnly=None),
        lambda world: change(world, JOBS, "next", after=None),
        lambda world: change(world, JOBS, "next", cancel=True),
        lambda world: world.delete("next"),
    ],
)
def test_a_job_is_kept_for_a_dependent_that_has_not_recorded_it_and_no_longer(release):
    world = finished("0s", world=add_job(World(), "next", after=["dj/j"], planOnly=True)).wait("1h")
    assert job(world, "j")["message"].endswith("is postponed: it is still needed by job next.")

    assert "j" not in release(world).settle().jobs


def test_a_dependent_of_a_namesake_keeps_nothing():
    assert "j" not in finished("0s", world=add_job(World(), "next", after=["dbatch/j"])).jobs


@pytest.mark.parametrize("add", [add_job, add_batch])
def test_a_dependent_that_the_cache_lacks_keeps_the_job(add):
    world = add(finished("1h"), "next", after=["j"], planOnly=True)
    world.now = world.next_deadline()

    assert "j" in look_without_news(world, "j").jobs
    assert job(world.settle(), "j")["expiry"]["postponedBy"].endswith(" next")


def test_an_edit_just_before_the_request_saves_the_job():
    def edit_first(method, path, body):
        if method == "DELETE":
            change(world, JOBS, "j", ttlAfterFinished=None)

    world = intercept(finished("1h"), edit_first)

    assert "j" in world.wait("2h").jobs


def test_a_deletion_that_is_forbidden_is_reported_and_repeated():
    def forbid(method, path, body):
        if method == "DELETE":
            raise ApiError(403, "deleting is forbidden")

    world = intercept(finished("1s"), forbid).wait("1m")
    assert "deleting is forbidden" in job(world, "j")["message"]

    assert intercept(world, lambda *_: None).wait("1m").jobs == {}


def test_a_job_is_kept_while_a_batch_that_names_it_runs_or_can_be_retried():
    world = finished("0s", world=add_batch(World(), "b", after=["j"]))
    assert job(world, "j")["expiry"]["postponedBy"] == "it is still needed by batch b"

    assert "j" in world.finish(failing=[1]).answer("retry-failed").jobs
    assert "j" not in world.finish().jobs


def test_a_batch_is_deleted_on_time_and_its_jobs_do_not_inherit_the_field():
    world = started(2, ttlAfterFinished="1h").finish()
    assert any(line.startswith("The batch is deleted 1h after") for line in world.record.plan.summary)
    assert [name for name, child in world.jobs.items() if "ttlAfterFinished" in child["spec"]] == []

    assert batches(world.restart().wait("59m")) == ["b"]
    assert batches(world.wait("1m")) == []


def test_a_reopened_batch_starts_its_time_anew():
    world = started(2, only="0", ttlAfterFinished="1h").finish().wait("50m").edit(only=None).wait("5h")
    assert world.record.expiry is None

    assert batches(world.finish().wait("59m")) == ["b"]
    assert batches(world.wait("1m")) == []


def test_a_failed_batch_is_kept_until_it_is_acknowledged():
    world = started(2, ttlAfterFinished="0s").finish(failing=[0])
    assert world.record.expiry.postponed_by == "escalation failed:tasks is open"

    assert batches(ack(world, BATCHES, "b", "failed:tasks")) == []


@pytest.mark.parametrize("entry", ["b", "dbatch/b", "b-0"])
def test_a_batch_is_kept_for_what_runs_after_it_or_after_one_of_its_jobs(entry):
    world = add_job(started(1, ttlAfterFinished="0s"), "sum", after=[entry], planOnly=True).finish()
    assert world.record.expiry.postponed_by == "it is still needed by job sum"

    assert (change(world, JOBS, "sum", planOnly=None).settle().running, batches(world)) == (["sum"], [])


def test_a_batchs_job_is_not_deleted_by_itself():
    world = change(started(1).finish(), JOBS, "b-0", ttlAfterFinished="0s").settle()

    assert "deleted with its batch; set ttlAfterFinished there" in job(world, "b-0")["message"]


def test_in_a_template_it_is_refused_with_the_fix():
    message = started(1, template={"ttlAfterFinished": "1h"}).record.refusal.message

    assert message.startswith("spec.template.ttlAfterFinished: ")
    assert "move it to spec.ttlAfterFinished" in message
