"""From the plan to an open execution: attempts, their waits, and the jobs that must succeed first."""

import pytest

from core.story import Story, rule


def test_the_plan_and_the_intent_are_the_first_write_and_chosen_objects_are_opened():
    story = Story(nodes=2)
    first = story.writes[0]
    assert "plan" in first
    assert first["submissions"][0]["attempts"][0]["state"] == "Intended"
    assert [(member.rank, member.gated) for member in story.ranks()] == [(0, False), (1, False)]
    assert story.record.phase == "Queued"


@pytest.mark.parametrize(("spec", "phase"), [({"command": []}, "Refused"), ({"planOnly": True}, "Planned")])
def test_a_job_that_may_not_run_creates_nothing(spec, phase):
    story = Story(**spec).wait("1h")
    assert (story.record.phase, story.scheduler.requests) == (phase, [])


@pytest.mark.parametrize(
    ("submit", "times"),
    [
        ({}, [0, 10, 30, 70, 150]),
        ({"firstWait": "1s", "factor": 3}, [0, 1, 4, 13, 40]),
        ({"maxWait": "25s"}, [0, 10, 30, 55, 80]),
        ({"factor": 1}, [0, 10, 20, 30, 40]),
    ],
)
@pytest.mark.parametrize("reply", ["temporary", "no-answer"])
def test_each_retry_waits_the_first_wait_times_a_power_of_the_factor(submit, times, reply):
    story = Story(replies=[reply] * 4, submit=submit).wait("5m")
    assert story.scheduler.request_times == times
    assert [key for key in story.events if key.startswith("attempt")] == [f"attempt:1/{n}" for n in (1, 2, 3, 4)]


def test_the_retry_counter_starts_anew_with_each_submission():
    story = Story(rule("preempted", "resubmit", budget=1), replies=["temporary"] * 2).wait("100s")
    story.scheduler.replies = ["temporary"]
    story.lose("preempted").wait("1m")
    assert story.scheduler.request_times == [0, 10, 30, 100, 110]


def test_a_fatal_refusal_is_never_retried_even_where_launch_failed_is_covered():
    story = Story(rule("launch-failed", "resubmit", budget=3), replies=["fatal"]).wait("1h")
    assert (len(story.scheduler.requests), story.escalations) == (1, ["refused:1"])


def test_a_create_that_lands_after_its_retry_was_chosen_is_stopped_unopened():
    story = Story(replies=["no-answer"]).wait("10s")
    story.scheduler.create_rank(story.scheduler.requests[0], 0)
    (late,) = story.look().ranks(0)
    assert (late.gated, late.stopping) == (True, True)
    assert [attempt.state for attempt in story.record.submissions[0].attempts] == ["Discarded", "Chosen"]


def test_an_attempt_with_some_of_its_ranks_is_discarded_and_not_presumed_absent():
    story = Story(nodes=2, replies=["no-answer"], submit={"firstWait": "1h"})
    story.scheduler.create_rank(story.scheduler.requests[0], 0)
    attempt = story.look().wait("10m").record.submissions[0].attempts[0]
    assert (attempt.state, attempt.detail) == ("Discarded", "it got only 1 of 2 ranks")


def test_an_attempt_is_not_presumed_absent_on_the_word_of_a_cache():
    story = Story(replies=["no-answer"], submit={"maxRetries": 0})
    story.scheduler.cache_is_empty = True
    story.scheduler.create_rank(story.scheduler.requests[0], 0)
    story.wait("10m")
    assert (story.record.submissions[0].attempts[0].state, story.escalations) == ("Chosen", [])


def test_the_message_moves_on_when_the_search_for_an_earlier_attempt_ends():
    story = Story(replies=["no-answer", "fatal"], unmatched="manual").wait("9m")
    assert "until 2030-01-01T00:10:00Z" in story.record.message
    assert "waiting for a person" in story.wait("1m").record.message


def test_a_job_on_an_outside_scheduler_keeps_its_finalizer_until_it_is_settled():
    story = Story(backend={"outside": True})
    story.scheduler.grace = "30s"
    story.start().edit(deleting=True)
    assert (story.record.phase, story.jobs["train"].subject.protected) == ("Cancelled", True)
    assert not story.end("unknown").jobs["train"].subject.protected


def prerequisite(result):
    return {"outcome": {"result": result}}


def test_a_job_waits_visibly_for_a_missing_one_and_runs_once_that_has_succeeded():
    story = Story(after=["prepare"])
    assert story.record.message == "Waiting for these jobs to succeed: prepare, which does not exist yet."
    assert story.add("prepare").record.phase == "Waiting"
    assert story.add("prepare", status=prerequisite("succeeded")).record.phase == "Queued"


@pytest.mark.parametrize(
    ("fate", "words"),
    [
        ({"status": prerequisite("failed")}, "failed"),
        ({"status": prerequisite("cancelled")}, "was cancelled"),
        ({"status": prerequisite("succeeded"), "uid": "another"}, "was deleted before it succeeded"),
    ],
)
def test_a_job_fails_without_running_when_its_prerequisite_cannot_succeed(fate, words):
    story = Story(rule("launch-failed", "resubmit", budget=1), after=["prepare"]).add("prepare").add("prepare", **fate)
    assert story.record.outcome.detail == f"Job prepare, which this one runs after, {words}. Nothing was run."
    assert (story.escalations, story.scheduler.requests) == (["failed:launch-failed"], [])


def test_a_cycle_is_refused():
    story = Story(after=["prepare"]).add("prepare", after=["train"])
    assert "train -> prepare -> train is a cycle" in story.record.refusal.message
