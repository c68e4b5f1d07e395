"""Time for which the scheduler has suspended a job counts towards none of its limits."""

from datetime import timedelta

import pytest

from core.story import Story
from dispatch_operator.core.context import timestamp

HOUR = timedelta(hours=1)


def test_a_suspended_job_says_so_and_gets_the_rest_of_its_time_afterwards():
    story = Story(timeLimit="10m").start().wait("4m").change(suspended=True).wait("1h")
    assert (story.causes, story.record.phase) == ([None], "Running")
    assert "the scheduler has suspended" in story.record.message

    story.change(suspended=False, suspended_for=HOUR)
    assert story.record.message.endswith(f"until {timestamp(story.now + timedelta(minutes=6))} at the latest.")
    assert story.wait("5m59s").causes == [None]
    assert story.wait("1s").causes == ["time-limit"]


def test_a_suspension_that_no_operator_saw_does_not_count():
    story = Story(timeLimit="10m").start().wait("4m").pause_operator("1h").change(suspended_for=HOUR)
    assert story.wait("5m59s").causes == [None]
    assert story.wait("1s").causes == ["time-limit"]


def test_only_its_own_time_slices_count():
    story = Story(timeLimit="10m").start()
    for pauses in range(1, 10):
        story.wait("1m").change(suspended=True).wait("1h").change(suspended=False, suspended_for=pauses * HOUR)
    assert story.wait("59s").causes == [None]
    assert story.wait("1s").causes == ["time-limit"]


@pytest.mark.parametrize(("array", "causes"), [(True, ["time-limit"]), (False, [None])])
def test_one_suspended_rank_stops_the_clock_of_its_peers_but_not_of_an_arrays_other_elements(array, causes):
    story = Story(nodes=2, array=array, timeLimit="10m").start().change(rank=0, suspended=True)
    assert story.wait("10m").causes == causes


def test_a_suspended_job_is_not_hung_but_can_hang_afterwards():
    story = Story(hangTimeout="10m").start().wait("9m").change(suspended=True).wait("1h")
    assert story.causes == [None]
    story.change(suspended=False, suspended_for=HOUR, active_at=story.now)
    assert story.wait("9m59s").causes == [None]
    assert story.wait("1s").causes == ["hung"]


def test_a_suspended_job_can_still_be_lost_or_cancelled():
    assert Story().start().change(suspended=True).end("preempted").causes == ["preempted"]
    assert Story().start().change(suspended=True).edit(cancel=True).record.phase == "Cancelled"
