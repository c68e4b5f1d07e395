"""Ties, first and last moments, and comparisons that must hold in both directions."""

import pytest

from core.story import Story, rule
from dispatch_operator.core.identity import torchrun_environment
from dispatch_operator.core.port import BackendError


def test_the_ranks_that_an_attempt_lacks_get_until_the_first_wait_to_turn_up():
    story = Story(replies=["no-answer"], nodes=2, submit={"maxRetries": 0, "firstWait": "20s"})
    (request,) = story.scheduler.requests
    story.scheduler.create_rank(request, 0)
    story.look().wait("19s").scheduler.create_rank(request, 1)

    assert story.look().record.phase == "Queued"


@pytest.mark.parametrize("cause", ["launch-failed", "unknown"])
def test_an_exit_at_the_same_moment_as_another_loss_is_taken_for_its_effect(cause):
    story = Story(nodes=2).start()
    story.scheduler.finish(story.ranks()[0].uid, "non-zero-exit", 1)

    assert story.end(cause, rank=1).causes == [cause]


@pytest.mark.parametrize("changed_hash", ["0", "z"])
def test_a_release_is_ignored_and_the_hold_stays_while_the_spec_is_changed(changed_hash):
    story = Story(rule("preempted", "hold", holdFor="1h")).lose("preempted").edit(spec_hash=changed_hash)

    story.answer("release", "hold-1000000")

    assert (story.record.answers[0].result, story.record.phase) == ("ignored", "Held")


def test_a_condition_has_the_time_at_which_it_last_became_true_or_false():
    def times(story):
        return {condition.type: condition.last_transition_time for condition in story.record.conditions}

    story = Story()
    queued = story.now
    assert times(story.wait("1m").start())["Ready"] == queued

    story.wait("1m").end("preempted")

    assert [times(story)[kind] for kind in ("Ready", "Failed", "Complete")] == [story.now, story.now, queued]


def test_a_job_that_cannot_get_its_finalizer_is_unreachable_for_its_first_submission():
    class Denied(Story):
        async def protect(self, stored, wanted):
            raise BackendError("denied by a policy")

    story = Denied(backend={"outside": True}, unresolvedAge="1m").wait("2m")

    assert (story.escalations, story.scheduler.requests) == (["unreachable:1"], [])


@pytest.mark.parametrize(("command", "phase"), [(["echo", ""], "Queued"), (["", "hello"], "Refused")])
def test_an_argument_may_be_empty_but_the_program_may_not(command, phase):
    assert Story(command=command).record.phase == phase


@pytest.mark.parametrize(
    ("spec", "count"), [({"nodes": 1}, None), ({"nodes": 2}, "2"), ({"nodes": 2, "array": True}, None)]
)
def test_only_ranks_that_work_together_get_the_variables_of_torchrun(spec, count):
    (request,) = Story(**spec).scheduler.requests

    assert torchrun_environment(request, rank="0", leader="leader").get("PET_NNODES") == count
