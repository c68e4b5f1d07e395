"""The nine escalations, their answers, and the answers that cannot apply."""

import pytest

from core.story import Story, rule

HOLD = rule("preempted", "hold", holdFor="2h")


def with_stranger(story, name="team/stranger"):
    stranger = story.scheduler.create_foreign(story.jobs[story.name].subject.ref, name)
    story.look()
    return stranger


def held_by_an_administrator(nodes=2):
    story = Story(nodes=nodes, replies=["no-answer"], submit={"maxRetries": 0})
    for rank in range(nodes):
        story.scheduler.create_rank(story.scheduler.requests[0], rank)
    return story.change(rank=nodes - 1, held_by="security")


def test_a_foreign_object_is_left_alone_and_blocks_settlement_until_it_is_abandoned():
    story = Story()
    stranger = with_stranger(story)
    story.lose("none", 0).answer("ack", "foreign:team/stranger")
    assert (story.escalations, story.record.is_true("Settled")) == (["foreign:team/stranger"], False)
    assert story.answer("abandon", "foreign:team/stranger").record.is_true("Settled")
    assert story.scheduler.entries[stranger.uid].state == stranger


def test_a_foreign_object_is_not_taken_for_gone_on_the_word_of_a_cache():
    story = Story().lose("none", 0)
    with_stranger(story)
    story.scheduler.cache_is_empty = True
    assert story.look().record.escalations[0].open


def test_a_hold_on_one_rank_keeps_all_gated_until_its_holder_lifts_it():
    story = held_by_an_administrator()
    assert story.escalations == [f"admin-held:{story.ranks()[1].name}"]
    assert [member.gated for member in story.ranks()] == [True, True]
    story.change(rank=1, held_by=None)
    assert [member.gated for member in story.ranks()] == [False, False]
    assert not story.record.is_true("Escalated")


def test_an_acknowledged_escalation_that_ends_and_returns_calls_again_under_its_one_id():
    story = held_by_an_administrator()
    (escalation_id,) = story.escalations
    story.answer("ack", escalation_id).change(rank=1, held_by=None).change(rank=1, held_by="security")
    assert (story.escalations, story.deliveries) == ([escalation_id], [escalation_id] * 2)
    assert story.record.is_true("Escalated")


def test_a_submission_that_was_never_answered_escalates_and_fails_when_abandoned():
    story = Story(replies=["no-answer"] * 2, submit={"maxRetries": 1})
    assert story.wait("10m9s").escalations == []
    assert story.wait("1s").escalations == ["all-unknown:1"]
    record = story.answer("abandon", "all-unknown:1").record
    assert (record.outcome.result, record.outcome.cause, record.is_true("Settled")) == ("failed", "launch-failed", True)


def test_under_manual_an_unresolved_attempt_blocks_settlement_until_it_is_abandoned():
    story = Story(replies=["no-answer"], unmatched="manual").wait("10s").lose("none", 0)
    assert story.wait("9m49s").escalations == []
    assert (story.wait("1s").escalations, story.record.is_true("Settled")) == (["unmatched:1/1"], False)
    assert story.answer("abandon", "unmatched:1/1").record.is_true("Settled")


def test_a_cancel_raises_nothing_about_attempts_that_are_already_abandoned():
    story = Story(replies=["no-answer"], unmatched="manual", submit={"firstWait": "1h"}).wait("10m")
    story.answer("abandon", "unmatched:1/1").edit(cancel=True)
    assert (story.escalations, story.record.is_true("Settled")) == (["unmatched:1/1"], True)


def test_one_refusal_among_absent_attempts_makes_the_submission_refused():
    story = Story(replies=["no-answer", "temporary"], submit={"maxRetries": 1})
    assert story.wait("9m59s").record.outcome is None
    assert story.wait("1s").escalations == ["refused:1"]
    assert story.record.outcome.detail == "The scheduler refused submission 1: it said so"


@pytest.mark.parametrize(
    ("rules", "why"), [((), "no rule covers it"), ((rule("preempted", "escalate"),), "rule 0 says to escalate")]
)
def test_a_failure_is_written_with_its_escalation_which_is_told_once_until_acknowledged(rules, why):
    story = Story(*rules).lose("preempted").pause_operator("1h").look()
    assert why in story.record.outcome.detail
    assert all(("outcome" in status) == ("escalations" in status) for status in story.writes)
    assert (story.deliveries, story.record.is_true("Escalated")) == (["failed:preempted"], True)
    assert not story.answer("ack", "failed:preempted").record.is_true("Escalated")


@pytest.mark.parametrize(("action", "phase"), [("release", "Queued"), ("give-up", "Failed")])
def test_an_overdue_hold_stays_until_it_is_answered(action, phase):
    story = Story(HOLD).lose("preempted").wait("2h")
    assert (story.escalations, story.record.phase) == (["overdue:hold-1000000"], "Held")
    assert story.answer(action, "hold-1000000").record.phase == phase
    assert not story.record.escalations[0].open


def test_the_cleanup_deadline_names_what_is_alive_and_abandoning_it_frees_the_job():
    story = Story(backend={"outside": True}).start()
    story.change(unreachable_since=story.now).edit(cancel=True)
    assert story.wait("29m59s").escalations == []
    assert story.wait("1s").escalations == ["cleanup-deadline"]
    assert f"{story.ranks()[0].name} is still alive on a node out of reach" in story.record.escalations[0].detail
    assert not story.answer("abandon", "cleanup-deadline").jobs["train"].subject.protected


def test_a_finished_job_whose_scheduler_stays_down_reaches_its_cleanup_deadline():
    story = Story(replies=["temporary"])
    story.scheduler.failing = {"find"}
    assert story.edit(cancel=True).wait("30m").escalations == ["unreachable:1", "cleanup-deadline"]
    assert "the scheduler cannot be asked" in story.record.message


def test_giving_up_fails_a_running_job_with_the_note_and_stops_it():
    story = Story().start().answer("give-up", note="wrong data")
    assert (story.record.outcome.detail, story.escalations) == ("A person gave up: wrong data", ["give-up"])
    assert story.ranks()[0].stopping


@pytest.mark.parametrize(
    ("action", "target", "why"),
    [
        ("release", "hold-7", "not the hold in force, which is hold-1000000"),
        ("ack", "failed:hung", "not the id of any escalation"),
        ("abandon", None, "not the id of any escalation"),
        ("abandon", "overdue:hold-1000000", "can be abandoned"),
    ],
)
def test_an_answer_that_cannot_apply_is_reported_and_changes_nothing(action, target, why):
    story = Story(HOLD).lose("preempted").wait("2h")
    before = story.status
    (answer,) = story.answer(action, target).record.answers
    assert (answer.result, why in answer.detail) == ("ignored", True)
    assert story.status == before | {"answers": story.status["answers"]}


def test_a_release_that_comes_before_its_hold_is_not_kept_for_later():
    assert Story(HOLD).answer("release", "hold-1000000").lose("preempted").record.phase == "Held"


def test_the_command_in_a_holds_message_gets_a_new_id_once_its_own_is_used_up():
    story = Story(HOLD).lose("preempted")
    used = story.record.message.split('"id":"')[1].partition('"')[0]
    story.edit(spec_hash="changed").answer("release", "hold-1000000", answer_id=used)
    assert story.record.answers[0].result == "ignored"
    assert used not in story.record.message


def test_a_cancel_is_final_even_if_it_is_reverted():
    assert Story().start().edit(cancel=True).edit(cancel=False).record.phase == "Cancelled"
