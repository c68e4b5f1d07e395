"""Status as the only record: its conditions, its size, and what happens when it is damaged or its job is gone."""

import pytest

from core.story import Story, rule

LIMIT = 64 * 1024
RECOVERY = {"action": "resubmit", "notBefore": "2030-01-01T00:00:00Z"}
LONG_NAME = "n" * 253
LONG_NODE = "n" * 55 + "-{}"


@pytest.mark.parametrize(
    ("story", "phase", "true"),
    [
        (lambda: Story(command=[]), "Refused", "Stalled"),
        (lambda: Story(planOnly=True), "Planned", "Planned Ready"),
        (lambda: Story(after=["other"]), "Waiting", "Planned Reconciling"),
        (lambda: Story(replies=["temporary"]), "Submitting", "Planned Reconciling"),
        (lambda: Story(), "Queued", "Planned Ready"),
        (lambda: Story().start(), "Running", "Planned Ready"),
        (
            lambda: Story(rule("preempted", "resubmit", budget=1, backoff="1m")).lose("preempted"),
            "Recovering",
            "Planned Reconciling",
        ),
        (lambda: Story(rule("preempted", "hold", holdFor="1h")).lose("preempted"), "Held", "Planned Held Stalled"),
        (lambda: Story().lose("none", 0), "Succeeded", "Planned Complete Settled Ready"),
        (lambda: Story().lose("preempted"), "Failed", "Planned Escalated Failed Settled Stalled"),
        (lambda: Story().edit(cancel=True), "Cancelled", "Planned Failed Settled Stalled"),
    ],
)
def test_each_phase_has_its_conditions_and_exactly_one_for_kstatus(story, phase, true):
    record = story().record
    assert record.phase == phase
    assert [condition.type for condition in record.conditions if condition.status == "True"] == true.split()


def test_an_operator_started_from_nothing_writes_nothing_to_a_job_at_rest():
    story = Story().start()
    writes = len(story.writes)
    assert len(story.pause_operator("1000h").look().writes) == writes


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        (lambda status: status | {"executions": [{"id": "x"}]}, "status.executions[0].epoch: is required"),
        (lambda status: status | {"plan": {}}, "status.plan.summary: is required"),
        (lambda status: {k: v for k, v in status.items() if k != "plan"}, "status.plan: is missing"),
        (lambda status: status | {"recovery": RECOVERY}, "status.recovery: follows no execution that has ended"),
        (lambda status: status | {"submissions": []}, "lacks attempt 1/1"),
        (lambda status: status | {"submissions": [{"number": 1, "epoch": 1, "attempts": []}]}, "has no attempts"),
    ],
)
def test_a_damaged_record_is_reported_and_nothing_is_done_until_it_is_mended(damage, fault):
    story = Story().start()
    sound = story.status
    story.tamper(damage(sound))
    assert (story.status["phase"], fault in story.status["message"]) == ("Refused", True)
    assert (len(story.scheduler.requests), story.ranks()[0].stopping) == (1, False)
    assert story.tamper(story.status | {"recovery": None} | sound).record.refusal is None
    assert story.record.phase == "Running"


def test_what_a_deleted_job_retained_is_released_but_a_foreign_object_is_not_touched():
    story = Story().start()
    stranger = story.scheduler.create_foreign(story.jobs.pop("train").subject.ref, "team/copy")
    story.scheduler.change(stranger.uid, retained=True)
    assert not story.look().ranks()[0].retained
    assert story.scheduler.entries[stranger.uid].state.retained


def test_a_failing_sweep_of_an_earlier_job_does_not_hold_up_a_new_one_of_its_name():
    story = Story().start()
    story.scheduler.failing = {"uid-of-train"}
    story.add("train", uid="new", timeLimit="1h")
    assert story.record.phase == "Queued"
    story.scheduler.failing = set()
    assert not story.wait("1m").ranks(0)[0].retained


def test_hundreds_of_executions_fold_into_counts():
    story = Story(rule("preempted", "resubmit", budget=200, avoidNodes=True), name=LONG_NAME)
    for number in range(200):
        story.start(LONG_NODE.format(number))
        story.scheduler.entries[story.ranks()[0].uid].output = '"' * 2000
        story.end("preempted").scheduler.remove(story.ranks(-2)[0].uid)
    assert story.record.folded.executions["preempted"] + len(story.causes) == 201
    assert story.size < LIMIT


def test_a_thousand_ranks_that_never_stop_fit_however_often_they_are_lost_and_still_block_settlement():
    story = Story(rule("node-lost unknown", "resubmit", budget=11, backoff="0"), nodes=1024, nodeLostAfter="0")
    for _ in range(12):
        # The digest is as long for the last few ranks as for all.
        for member in story.ranks()[:-9]:
            story.scheduler.remove(member.uid)
        for member in story.ranks():
            story.scheduler.change(member.uid, unreachable_since=story.now)
        story.look()
    assert (len(story.scheduler.requests), story.record.phase, story.size < LIMIT) == (12, "Failed", True)

    oldest = story.ranks(0)[0].uid
    for uid in [uid for uid in story.scheduler.entries if uid != oldest]:
        story.scheduler.remove(uid)
    story.scheduler.cache_is_empty = True
    assert not story.look().record.is_true("Settled")
    story.scheduler.remove(oldest)
    assert story.look().record.is_true("Settled")


def test_holds_on_hundreds_of_ranks_make_few_escalations_and_one_stands_until_the_last_is_lifted():
    story = Story(nodes=320)
    for member in story.ranks():
        story.scheduler.change(member.uid, held_by="security")
    for member in story.look().ranks()[:-1]:
        story.scheduler.change(member.uid, held_by=None)
        if member.rank % 16 == 0:
            story.look()
    assert len(story.look().escalations) == 17
    assert [escalation.id for escalation in story.record.escalations if escalation.open] == ["admin-held:others"]


def test_unresolved_attempts_do_not_pile_up_over_submissions():
    story = Story(
        rule("preempted", "resubmit", budget=9), replies=["no-answer"] * 10, unmatched="manual", submit={"factor": 1}
    )
    story.wait("1h").scheduler.replies = ["no-answer"] * 10
    story.lose("preempted").wait("1h")
    assert len(story.escalations) == 16
    assert "waits until the attempts that got no answer have been looked for" in story.record.message


def test_a_late_fatal_refusal_is_not_folded_away():
    story = Story(replies=["temporary"] * 20, submit={"factor": 1}).wait("45s")
    status = story.status
    status["submissions"][0]["attempts"][0]["refusal"] = "fatal"
    status["submissions"][0]["attempts"] += [
        status["submissions"][0]["attempts"][-1] | {"number": number} for number in (6, 7, 8)
    ]
    story.scheduler.failing = {"find"}
    story.tamper(status).scheduler.failing = set()
    assert (story.wait("1h").escalations, len(story.scheduler.requests)) == (["refused:1"], 5)


def test_a_hundred_answers_and_as_many_escalations_with_the_longest_names_and_notes_fit():
    story = Story(rule("preempted", "hold", holdFor="1m"), name=LONG_NAME)
    for number in range(40):
        story.scheduler.create_foreign(story.jobs[LONG_NAME].subject.ref, f"team/{number:0253}")
    for number in range(100):
        hold = story.lose("preempted").wait("1m").record.hold
        story.answer("release", hold.instance, note="w" * 1024, answer_id=f"{number:063}")
    assert (len(story.escalations), len(story.record.answers)) == (117, 100)
    assert story.size < LIMIT
