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
