"""An operator whose record is older than what the scheduler shows, or whose cache shows too little."""

from dataclasses import replace

import pytest

from core.story import Story, rule
from dispatch_operator.core.job.decide import decide
from dispatch_operator.core.job.effects import Stop
from dispatch_operator.core.job.inputs import JobObservation
from dispatch_operator.core.port import Found


def stopped_by(story, record, now, objects):
    decision = decide(story.jobs["train"].subject, record, JobObservation(found=Found(objects)), now)
    # A decision that changes a stale record is lost to a conflict, with its effects. This one would be carried out.
    assert decision.record == record
    return [effect.target for effect in decision.effects if isinstance(effect, Stop)]


@pytest.mark.parametrize(("action", "place"), [("resubmit", (2, 1)), ("restart", (1, 2))])
def test_an_operator_with_a_stale_record_leaves_a_newer_submission_or_attempt_alone(action, place):
    story = Story(rule("preempted", action, budget=1, backoff="1m")).lose("preempted")
    stale, then = story.record, story.now
    (newer,) = story.wait("1m").start().ranks()

    assert (newer.submission, newer.attempt, newer.alive) == (*place, True)
    assert stopped_by(story, stale, then, [newer]) == []


@pytest.mark.parametrize("action", ["resubmit", "restart"])
def test_an_object_of_a_submission_or_attempt_that_was_folded_away_is_stopped(action):
    story = Story(rule("preempted", action, budget=8))
    late = replace(story.ranks()[0], uid="landed-late", gated=True)
    for _ in range(8):
        story.lose("preempted")

    assert (1, 1) not in [(s.number, a.number) for s in story.record.submissions for a in s.attempts]
    assert stopped_by(story, story.record, story.now, [*story.ranks(), late]) == [late]


def test_an_attempt_that_only_the_cache_lacks_is_chosen_and_not_presumed_absent():
    story = Story(replies=["no-answer"], submit={"maxRetries": 1, "firstWait": "1h"}, unresolvedAge="1m")
    story.scheduler.create_rank(story.scheduler.requests[0], 0)
    story.scheduler.cache_is_empty = True

    story.wait("1m")

    assert [attempt.state for attempt in story.record.submissions[0].attempts] == ["Chosen"]


def test_a_restart_of_many_ranks_waits_for_those_that_the_cache_lacked_for_a_moment():
    story = Story(rule("preempted", "restart", budget=1, backoff="10s"), nodes=10).start()
    story.scheduler.grace = "30s"
    story.end("preempted")
    story.scheduler.cache_is_empty = True
    story.look()
    story.scheduler.cache_is_empty = False

    assert len(story.look().wait("20s").scheduler.requests) == 1
    for old in story.ranks()[1:]:
        story.scheduler.finish(old.uid, "unknown")
    assert len(story.look().scheduler.requests) == 2


@pytest.mark.parametrize(("cause", "fresh_looks"), [("none", 0), ("preempted", 1)])
def test_the_scheduler_is_asked_past_the_cache_for_a_loss_and_not_on_the_way_to_a_success(
    monkeypatch, cause, fresh_looks
):
    story, searches = Story(), []
    find = story.scheduler.find
    monkeypatch.setattr(story.scheduler, "find", lambda job, search: searches.append(search) or find(job, search))

    assert story.lose(cause).causes == [cause]
    assert sum(search.fresh for search in searches) == fresh_looks
