"""Calls that keep failing: the reason shows at once, and a person is called after unresolvedAge."""

import itertools
from datetime import timedelta

from core.story import Story, rule
from dispatch_operator.controller.interfaces import StaleError
from dispatch_operator.core.port import BackendError


def cut_off(story):
    story.scheduler.failing = {"find"}
    return story.look()


def reconnect(story):
    story.scheduler.failing = set()
    return story.wait("15s")


def test_the_reason_shows_within_seconds_and_a_person_is_called_after_the_unresolved_age():
    story = cut_off(Story().start()).wait("2s")
    assert story.record.message.endswith("The last call failed and is being repeated: connection refused.")
    assert story.wait("9m50s").escalations == []

    (escalation,) = story.wait("10s").record.escalations

    assert (escalation.id, story.deliveries) == ("unreachable:1", ["unreachable:1"])
    assert "connection refused" in escalation.detail
    assert (story.record.phase, story.ranks()[0].stopping) == ("Running", False)


def test_it_is_overtaken_when_calls_work_and_recurs_under_a_new_id():
    story = reconnect(cut_off(Story().start()).wait("11m"))
    assert (story.record.trouble, story.record.is_true("Escalated")) == (None, False)

    assert cut_off(story).wait("11m").escalations == ["unreachable:1", "unreachable:1/2"]
    assert reconnect(story).end("none", 0).record.phase == "Succeeded"


def test_it_names_the_submission():
    story = Story(rule("preempted", "resubmit", budget=1)).lose("preempted")
    assert cut_off(story).wait("11m").escalations == ["unreachable:2"]


def test_a_scheduler_that_comes_and_goes_does_not_fill_status_and_still_calls_each_time():
    story = Story(rule("preempted", "resubmit", budget=1), unresolvedAge="5s").start()
    for _ in range(40):
        assert cut_off(story).wait("30s").record.is_true("Escalated")
        reconnect(story)
    assert (len(story.escalations), len(story.deliveries)) == (16, 40)
    assert cut_off(story.end("preempted")).wait("30s").escalations[-1] == "unreachable:2"


def test_restarts_of_the_operator_do_not_put_the_call_off():
    story = cut_off(Story().start())
    for _ in range(11):
        story.wait("1m").pause_operator("0").look()
    assert story.escalations == ["unreachable:1"]


def test_trouble_that_ended_while_no_operator_ran_calls_nobody():
    story = cut_off(Story().start()).wait("1m")
    story.scheduler.failing = set()
    assert (story.pause_operator("1h").look().escalations, story.record.trouble) == ([], None)


def test_a_settled_job_calls_nobody_when_its_scheduler_goes_down():
    story = cut_off(Story().lose("none", 0)).wait("1h")
    assert (story.escalations, story.record.is_true("Settled")) == ([], True)


def test_an_error_that_reads_differently_each_time_is_not_written_each_time(monkeypatch):
    story, numbers = Story().start(), itertools.count()

    async def find(job, search):
        raise BackendError(f"request {next(numbers)} failed")

    monkeypatch.setattr(story.scheduler, "find", find)
    before = len(story.writes)
    assert len(story.look().wait("1m").writes) - before <= 4


def test_events_that_cannot_be_stored_are_tried_again_and_are_not_trouble(monkeypatch):
    story = Story(rule("preempted", "hold", holdFor="2h"))

    async def refuse(job, event):
        raise BackendError("exceeded quota")

    with monkeypatch.context() as patch:
        patch.setattr(story, "announce", refuse)
        assert (story.lose("preempted").wait("1h").escalations, story.record.trouble) == ([], None)
    assert story.wait("15s").record.hold.announced_at


def test_a_write_that_stays_stale_is_repeated_at_once_and_then_less_and_less_often(monkeypatch):
    story, times = Story().start(), []

    async def conflict(stored, status):
        times.append(story.now)
        raise StaleError

    with monkeypatch.context() as patch:
        patch.setattr(story, "write_status", conflict)
        story.edit(cancel=True).wait("5m")
    waits = [later - earlier for earlier, later in itertools.pairwise(times)]
    assert (waits[0], waits[-1], waits) == (timedelta(), timedelta(seconds=15), sorted(waits))
    assert len(times) < 30
    assert story.wait("15s").record.phase == "Cancelled"
