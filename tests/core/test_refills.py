"""`refill: checkpoint`: which losses a budget counts, and when it may be called spent."""

import copy

import pytest

from core.story import Story, rule
from dispatch_operator.core.port import BackendError, End, Resumed

CHECKPOINT = {"path": "/checkpoints"}


def refilled(budget=1, causes="preempted node-lost", action="resubmit", *others, **fields):
    return Story(rule(causes, action, budget=budget, refill="checkpoint", **fields), *others, checkpoint=CHECKPOINT)


def publish(story, step):
    story.scheduler.publish(story.ranks()[0].uid, step)
    return story


def resume(story, epoch, step):
    story.start().scheduler.report(story.ranks()[0].uid, resumed=Resumed(epoch, step, story.now))
    return story.wait("1m")


def cut_off(story):
    return story.change(unreachable_since=story.now).wait("30s")


def evict(story):
    story.scheduler.grace = "30s"
    return story.change(end=End("preempted", story.now))


def spent(story):
    return [budget.spent for budget in story.record.budgets]


def test_a_job_that_gets_on_outlives_any_number_of_losses_and_operators_and_never_waits_long():
    story, waits = refilled(), []

    for step in range(30):
        lost_at = publish(story.start(), step).pause_operator("1s").now
        waits.append((story.end("preempted").now - lost_at).seconds)

    assert (story.record.phase, spent(story), waits) == ("Queued", [1], [0, 1, 2, 4, 8] + [16] * 25)
    assert story.record.folded.executions == {"preempted": 23}


@pytest.mark.parametrize("steps", [(10, 10, 10), (10, 8, 9)])
def test_the_same_or_a_lower_step_refills_nothing(steps):
    story = refilled(2)

    for step in steps:
        publish(story.start(), step).end("preempted")

    assert story.escalations == ["failed:preempted"]
    assert "has spent its budget of 2 since step 10 was published." in story.record.outcome.detail


def test_a_refill_shows_at_once_in_status_and_an_event_and_leaves_other_rules_alone():
    story = refilled(3, "preempted", "resubmit", rule("unknown", "resubmit", budget=3))
    story.lose("preempted").lose("unknown").lose("preempted")

    publish(story.start(), 5).wait("1m")

    assert spent(story) == [0, 1]
    told = [event.message for event in story.events.values() if event.reason == "Refilled"]
    assert told == ["Step 5 was published, which refills the budget of rule 0 (0 of 3 spent)."]


def test_a_spent_budget_waits_for_a_step_that_is_published_on_term():
    story = evict(refilled().lose("preempted").start()).wait("20s")
    assert (story.record.phase, story.record.outcome) == ("Recovering", None)
    assert "unless a new step was published; waiting for these to stop: " in story.record.message

    publish(story, 1).pause_operator("1s").change(alive=False).wait("1s")

    assert (story.record.phase, spent(story), len(story.scheduler.requests)) == ("Queued", [1], 3)


@pytest.mark.parametrize(("outage", "phase"), [("20s", "Queued"), ("61s", "Failed")])
def test_a_last_read_that_fails_is_repeated_for_a_minute(outage, phase, monkeypatch):
    async def unreadable(*_):
        raise BackendError("the kubelet does not answer")

    story = publish(refilled().lose("preempted").start(), 1)
    with monkeypatch.context() as broken:
        broken.setattr(story.scheduler, "progress", unreadable)
        story.end("preempted").wait(outage)

    assert story.wait("6s").record.phase == phase
    assert ("as far as its progress could be read" in story.record.message) == (phase == "Failed")


def test_the_wait_for_a_rank_that_does_not_stop_ends():
    story = evict(refilled().lose("preempted").start())

    assert story.wait("59s").record.outcome is None
    assert "as far as its progress could be read" in story.wait("2m").record.outcome.detail


def test_a_step_that_is_published_on_term_counts_from_before_a_loss_that_was_already_charged():
    story = evict(refilled(3).lose("preempted").start())
    assert spent(story) == [2]

    publish(story, 1).change(alive=False)

    assert spent(story) == [1]


@pytest.mark.parametrize("unplaced", [0, 2, 12])
def test_a_step_that_only_a_resume_shows_counts_from_where_it_was_published_even_if_that_is_folded(unplaced):
    story = refilled(20, "preempted node-lost no-capacity", backoff="0").lose("preempted").lose("preempted")
    cut_off(publish(story.start(), 7))
    for _ in range(unplaced):
        story.end("no-capacity")
    assert spent(story) == [3 + unplaced]

    resume(story.pause_operator("1s"), 3_000_000, 7)

    assert spent(story) == [1 + unplaced]


def test_a_verdict_says_so_if_the_last_progress_cannot_be_read_and_a_release_lets_the_resume_show_it():
    story = refilled(whenSpent="hold", holdFor="1h").lose("preempted")

    hold = cut_off(publish(story.start(), 7)).wait("1m").record.hold
    assert "with no step published, as far as its progress could be read" in hold.detail

    resume(story.answer("release", hold.instance), 2_000_000, 7)
    assert spent(story) == [1]
    assert publish(story, 8).end("preempted").record.phase == "Queued"


def test_a_release_refills_nothing():
    story = refilled(whenSpent="hold", holdFor="1h").lose("preempted").lose("preempted")

    story.answer("release", story.record.hold.instance).lose("preempted")

    assert story.record.hold.instance == "hold-3000000"


def test_restarts_never_reach_the_epochs_of_the_next_submission():
    story = refilled(1, "preempted", "restart")
    status = copy.deepcopy(story.start().status)
    submission = status["submissions"][0]
    submission["epoch"] = submission["attempts"][0]["epoch"] = status["executions"][0]["epoch"] = 1_499_999

    publish(story.tamper(status), 1).end("preempted")
    publish(story.start(), 2).end("preempted")

    assert [request.epoch for request in story.scheduler.requests[1:]] == [1_500_000, 2_000_000]
