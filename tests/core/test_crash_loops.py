"""A job that keeps failing: how it slows down, what it leaves behind, and what a memory kill looks like."""

from datetime import timedelta
from itertools import pairwise

import pytest

from core.story import Story, rule

GROW = {"memory": {"percent": 50, "upTo": "1Ti"}}


def waits(story):
    return [later - earlier for earlier, later in pairwise(story.scheduler.request_times)]


def crash(story, times):
    for _ in range(times):
        story.lose("non-zero-exit", 1)
    return story


@pytest.mark.parametrize("action", ["resubmit", "restart"])
def test_l7_quick_losses_wait_twice_as_long_each_time_up_to_five_minutes(action):
    story = crash(Story(rule("non-zero-exit", action, budget=100)), 12)

    assert waits(story) == [0, 1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300]


def test_a_run_of_a_minute_ends_the_streak():
    story = crash(Story(rule("non-zero-exit", "resubmit", budget=100)), 4)

    crash(story.start().wait("1m").end("non-zero-exit", 1), 2)

    assert waits(story) == [0, 1, 2, 4, 60, 0, 1]


def test_a_backoff_that_the_rule_gives_is_kept_even_if_it_is_zero():
    assert waits(crash(Story(rule("non-zero-exit", "resubmit", budget=9, backoff="0")), 5)) == [0] * 5


def test_l7_only_the_last_three_executions_keep_their_ended_objects():
    story = crash(Story(rule("non-zero-exit", "resubmit", budget=39)), 40)

    assert [entry.state.submission for entry in story.scheduler.entries.values()] == [38, 39, 40]
    assert story.record.is_true("Settled")


@pytest.mark.parametrize(("limit", "cause"), [("hangTimeout", "hung"), ("timeLimit", "time-limit")])
@pytest.mark.parametrize("killed", [True, False])
def test_v6_a_memory_kill_that_shows_only_once_the_rank_is_stopped_takes_the_place_of_a_limit(limit, cause, killed):
    story = Story(resources={"memory": "1Gi"}, **{limit: "1m"})
    story.scheduler.grace = "30s"
    assert (story.start().wait("1m").causes, story.ranks()[0].stopping) == ([None], True)

    story.end("out-of-memory" if killed else "none", 0)

    assert story.causes == ["out-of-memory" if killed else cause]


@pytest.mark.parametrize(("after", "cause"), [("20s", "time-limit"), ("5m", "out-of-memory")])
def test_a_memory_kill_while_a_rank_saves_on_our_term_leaves_the_cause_as_it_was(after, cause):
    story = Story(resources={"memory": "1Gi"}, timeLimit="1h")
    story.scheduler.grace = "5m"

    story.start().change(grace_period=timedelta(minutes=5)).wait("1h").wait(after).end("out-of-memory", 137)

    assert story.causes == [cause]


def test_a_hung_rank_that_will_not_stop_is_not_waited_for_past_its_grace_period():
    story = Story(hangTimeout="1m")
    story.scheduler.grace = "30s"

    assert story.start().wait("2m").causes == ["hung"]


def grown_and_refused(**fields):
    story = Story(rule("out-of-memory", "resubmit", budget=3, grow=GROW, **fields), resources={"memory": "2Gi"})
    story.scheduler.replies = ["fatal"]
    return story.lose("out-of-memory")


def test_l9_growth_that_is_refused_holds_the_job_and_a_release_tries_that_size_again():
    story = grown_and_refused(whenSpent="hold", holdFor="1h")
    hold = story.record.hold

    assert (story.record.phase, story.escalations, hold.cause) == ("Held", [], "out-of-memory")
    assert hold.deadline - story.now == timedelta(hours=1)
    assert "it said so" in hold.detail
    assert "it said so" in story.record.message
    story.answer("release", hold.instance).lose("none", 0)
    assert [request.resolved.resources.memory for request in story.scheduler.requests] == ["2Gi", "3072Mi", "3072Mi"]
    assert (story.record.phase, story.record.budgets[0].spent) == ("Succeeded", 1)


def test_growth_that_is_refused_again_after_a_release_is_held_again():
    story = grown_and_refused(whenSpent="hold", holdFor="1h")
    first, story.scheduler.replies = story.record.hold.instance, ["fatal"]

    assert story.answer("release", first).record.hold.instance != first


def test_growth_that_is_refused_fails_a_job_whose_rule_does_not_ask_for_a_hold():
    assert grown_and_refused().escalations == ["refused:2"]
