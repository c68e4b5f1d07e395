"""Which job is made when, and what a refusal does to that."""

import pytest

from batch.world import World, started, sweep
from dispatch_operator.kube.api import ApiError

TWO_RETRIES = {"submit": {"maxRetries": 2}}


def test_jobs_are_submitted_in_the_order_of_their_groups():
    world = started(10, 4, shuffle=True)

    assert world.created == [("b-0", [7, 3, 2, 8]), ("b-1", [5, 6, 9, 4]), ("b-2", [0, 1])]
    assert world.asked == [("b-0", 0), ("b-1", 0), ("b-2", 0)]
    assert world.counts == {"active": 10}


def test_groups_by_hand_keep_the_order_written():
    tasks = [{"command": ["work"], "group": group} for group in "xyxzy"]

    world = started(0, None, sweep=None, tasks=tasks, shuffle=True)

    assert world.created == [("b-0", [0, 2]), ("b-1", [1, 4]), ("b-2", [3])]


def test_plan_only_creates_nothing_until_it_is_removed():
    world = started(5, 2, planOnly=True)
    assert (world.record.phase, world.record.plan.groups, world.created) == ("Planned", 3, [])

    assert world.edit(planOnly=None).finish().counts == {"succeeded": 5}


def test_a_temporary_refusal_pauses_all_submitting_and_a_success_resets_the_wait():
    world = started(3, replies=["temporary", "temporary", "created", "temporary"]).wait("1h")

    assert world.asked == [("b-0", 0), ("b-0", 10), ("b-0", 30), ("b-1", 30), ("b-1", 40), ("b-2", 40)]
    assert world.alerts == []


@pytest.mark.parametrize("status", [429, 500])
def test_the_api_servers_refusal_of_a_job_is_waited_out_in_the_same_way(status):
    world = started(3, refusals=[status, status, None, status]).wait("1h")

    assert world.asked == [("b-0", 30), ("b-1", 40), ("b-2", 40)]


def test_a_restart_does_not_cut_a_pause_short():
    world = started(1, refusals=[429]).wait("4s").restart().wait("1h")

    assert world.asked == [("b-0", 10)]


def test_a_refusal_counts_once_although_the_answer_to_recording_it_is_lost():
    class Deaf(World):
        lost = False

        def wire(self, method, path, body):
            answer = super().wire(method, path, body)
            if method == "PUT" and body["status"].get("retries") and not self.lost:
                self.lost = True
                raise ApiError(0, "no answer")
            return answer

    world = Deaf()
    world.refusals = [429]
    world.apply(sweep(1)).wait("1h")

    assert (world.lost, world.asked, len(world.record.submit_log)) == (True, [("b-0", 10)], 1)


def test_a_pause_ends_with_the_last_job_that_it_was_for():
    world = started(2, refusals=[None, 429]).edit(only="0")

    assert "pauses" not in world.record.message
    assert (world.record.retry_at, world.record.retries) == (None, 0)


@pytest.mark.parametrize("refused", [{"replies": ["temporary"] * 12}, {"refusals": [429] * 12}], ids=str)
def test_the_submit_log_keeps_the_latest_refusals_and_each_is_an_event(refused):
    world = started(1, template={"submit": {"maxRetries": 20, "factor": 1}}, **refused).wait("1h")

    log = world.record.submit_log
    assert (len(log), world.record.submit_log_dropped, len(world.events("SubmitRefused"))) == (10, 2, 12)
    assert all("said no" in entry.detail and (entry.wait_until - entry.at).seconds == 10 for entry in log)


STOPS = {
    "fatal from the scheduler": {"replies": ["created", "fatal"]},
    "fatal from the API server": {"refusals": [None, 403]},
    "retries spent on the scheduler": {"replies": ["created", *["temporary"] * 3]},
    "retries spent on the API server": {"refusals": [None, 429, 429, 429]},
}


@pytest.mark.parametrize("refused", STOPS.values(), ids=STOPS)
def test_a_final_refusal_stops_submitting_until_resume_goes_on_from_that_group(refused):
    world = started(3, template=TWO_RETRIES, **refused).wait("24h")
    assert (world.running, world.alerts) == (["b-0"], ["refused:1"])
    assert world.record.submit_log[-1].wait_until is None

    world.end()
    assert (world.record.phase, world.counts) == ("Held", {"succeeded": 1, "unsubmitted": 2})

    world.answer("resume")
    assert (world.running, world.calling) == (["b-1", "b-2"], [])
    assert world.finish().record.phase == "Succeeded"
    assert world.scheduler.runs == {0: 1, 1: 1, 2: 1}


def test_a_second_refusal_of_a_group_calls_again():
    world = started(1, replies=["fatal", "fatal"]).answer("resume")

    assert (world.alerts, world.calling) == (["refused:0", "refused:0/2"], ["refused:0/2"])


def test_resume_is_ignored_while_nothing_is_stopped():
    answer = started(1).answer("resume").record.answers[0]

    assert (answer.result, answer.detail) == ("ignored", "submitting is not stopped")


def test_someone_elses_job_of_the_same_name_is_left_alone():
    world = World()
    theirs = {"metadata": {"name": "b-0"}, "spec": {"command": ["theirs"], "backend": "lab", "planOnly": True}}
    world.server.create("dispatchjobs", theirs)

    world.apply(sweep(1, template=TWO_RETRIES)).wait("1h")

    assert world.jobs["b-0"]["spec"] == theirs["spec"]
    assert "b-0 already exists" in world.record.escalation("refused:0").detail


def test_no_more_than_max_active_jobs_are_unfinished_and_it_can_be_raised():
    world = started(6, maxActiveJobs=2)
    assert world.running == ["b-0", "b-1"]
    assert world.end("b-1").running == ["b-0", "b-2"]
    assert world.edit(maxActiveJobs=1).end("b-0").running == ["b-2"]
    assert world.edit(maxActiveJobs=3).running == ["b-2", "b-3", "b-4"]


def test_a_job_delay_sets_starts_apart_also_over_a_restart():
    world = started(3, jobDelay="5s").wait("7s").restart().wait("1m")

    assert world.asked == [("b-0", 0), ("b-1", 5), ("b-2", 10)]


def test_an_automatic_delay_leaves_a_hundred_jobs_alone():
    assert started(100, jobDelay="auto", maxActiveJobs=2).asked == [("b-0", 0), ("b-1", 0)]


def test_an_automatic_delay_spreads_n_jobs_from_a_tenth_to_a_fifth_of_n_seconds():
    world = started(200, jobDelay="auto", only="0,100,199").wait("1m")

    assert world.asked == [("b-0", 20), ("b-100", 30), ("b-199", 39.9)]


def test_only_submits_its_tasks_in_their_usual_groups_and_the_rest_later():
    world = started(9, 3, only="1,6-8").finish()
    assert world.created == [("b-0", [1]), ("b-2", [6, 7, 8])]
    assert (world.record.phase, world.counts) == ("Succeeded", {"succeeded": 4, "unsubmitted": 5})

    world.edit(only=None)
    assert (world.record.phase, world.created[2:]) == ("Running", [("b-0-p2", [0, 2]), ("b-1", [3, 4, 5])])
    assert world.finish().scheduler.runs == dict.fromkeys(range(9), 1)


def test_only_can_be_changed_back_and_forth_midway_and_no_task_runs_twice():
    world = started(12, 3, only="0-7", maxActiveJobs=1)

    for only in ("2-4,11", "0-7", None):
        world.edit(only=only).end()

    assert world.finish().scheduler.runs == dict.fromkeys(range(12), 1)


def test_only_finds_a_task_far_down_a_long_sweep():
    world = started(100_000, 100, only="99999").finish()

    assert (world.record.phase, world.created) == ("Succeeded", [("b-999", [99_999])])


def test_a_slip_in_only_pauses_a_running_batch_and_says_why():
    world = started(2, maxActiveJobs=1).edit(only="7").end()
    assert (world.record.phase, world.running) == ("Waiting", [])
    assert "there is no task 7" in world.record.message

    assert world.edit(only=None).finish().counts == {"succeeded": 2}


def test_a_finished_batch_keeps_saying_that_only_has_had_too_many_values():
    world = started(20, only="0").finish()

    for task in range(1, 15):
        world.edit(only=",".join([str(task)] * 300)).finish()

    assert "spec.only has had too many values" in world.record.message
    assert world.edit(only=None).finish().scheduler.runs == dict.fromkeys(range(20), 1)


def test_nothing_is_submitted_from_a_spec_that_was_changed_after_the_start():
    world = started(4, 2, maxActiveJobs=1).edit(groupSize=1).end()
    assert "the spec was changed" in world.record.message
    assert world.running == []

    assert world.edit(groupSize=2).finish().scheduler.runs == dict.fromkeys(range(4), 1)


def test_without_round_robin_every_task_sees_all_of_the_jobs_gpus():
    listing = started(2, 2, template={"resources": {"gpus": 2}}).jobs["b-0"]["spec"]["command"][-1]

    assert [line.split()[1:3] for line in listing.splitlines() if line.startswith("t ")] == [["0", "-"], ["1", "-"]]
