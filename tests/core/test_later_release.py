"""A record that a later release wrote, as after a rollback: nothing is lost, and the job can always be cancelled."""

import copy

import pytest

from core.story import Story, rule
from dispatch_adapters.memory import MemoryScheduler
from dispatch_operator.api.history import Execution
from dispatch_operator.api.job import Answer, JobSpec
from dispatch_operator.api.plan import Address
from dispatch_operator.backends import Connections
from dispatch_operator.core.job import inputs
from dispatch_operator.core.job.inputs import Job, read_spec
from dispatch_operator.core.port import BackendError
from dispatch_operator.kube.cluster import Cluster

RESUBMIT = rule("preempted", "resubmit", budget=3)
LATER = {"addedLater": {"by": ["a later release"]}}


def at(status, path):
    for step in filter(None, path.split(".")):
        status = status[int(step) if step.isdecimal() else step]
    return status


def add(story, path, fields=LATER):
    status = copy.deepcopy(story.status)
    at(status, path).update(fields)
    return story.tamper(status)


def remove(story, path, key="addedLater"):
    status = copy.deepcopy(story.status)
    del at(status, path)[key]
    return story.tamper(status)


def calling(story):
    return [escalation["id"] for escalation in story.status.get("escalations", ()) if "overtakenAt" not in escalation]


@pytest.mark.parametrize(
    "path",
    [
        *("", "submissions.0", "submissions.0.attempts.0", "submissions.1.attempts.0.objects.0"),
        *("executions.0", "executions.1", "budgets.0", "conditions.0", "conditions.5", "answers.0"),
    ],
)
def test_an_unknown_field_outside_the_plan_is_kept_and_changes_nothing(path):
    story = add(Story(RESUBMIT).lose("preempted").answer("ack", "nothing"), path)

    story.lose("preempted").lose("none", 0)

    assert (story.record.phase, story.causes, story.escalations) == ("Succeeded", ["preempted"] * 2 + ["none"], [])
    assert at(story.status, path)["addedLater"] == LATER["addedLater"]


def test_an_unknown_condition_escalation_and_phase_do_no_harm():
    story, time = Story().start(), "2030-01-01T00:00:00Z"
    condition = {"type": "Later", "status": "Unknown", "reason": "Later", "lastTransitionTime": time}
    escalation = {"id": "later:1", "detail": "look", "committedAt": time}
    add(story, "", {"conditions": [condition], "escalations": [escalation], "phase": "Later"})
    assert (story.record.phase, story.record.is_true("Escalated")) == ("Running", True)

    story.answer("ack", "later:1").end("none", 0)

    assert (story.record.phase, story.record.is_true("Escalated")) == ("Succeeded", False)
    assert (condition in story.status["conditions"], story.escalations) == (True, ["later:1"])


IN_THE_PLAN = [
    *("plan", "plan.resolved", "plan.resolved.backend", "plan.resolved.resources"),
    *("plan.rules.0", "plan.rules.0.rule", "plan.rules.0.effective", "plan.rules.0.rule.grow.memory"),
]


@pytest.mark.parametrize("path", IN_THE_PLAN)
def test_with_an_unknown_field_in_its_plan_a_job_calls_a_person_and_recovers_only_once_it_is_understood(path):
    grow = {"memory": {"percent": 100, "upTo": "4Gi"}}
    story = add(Story(RESUBMIT | {"grow": grow}, nodes=2, resources={"memory": "1Gi"}).start(), path)
    assert (story.record.phase, calling(story)) == ("Running", ["unreadable-record"])
    assert "addedLater" in story.status["escalations"][0]["detail"]

    story.end("preempted").wait("1h")

    assert (story.status["phase"], story.status["executions"][0]["cause"]) == ("Held", "preempted")
    assert (len(story.scheduler.requests), story.ranks()[1].alive, "budgets" in story.status) == (1, False, False)
    assert remove(story, path).scheduler.requests[1].resolved.resources.memory == "2048Mi"
    assert (story.record.phase, calling(story)) == ("Queued", [])


WAITING_TO_START_SOMETHING = {
    "a retry": lambda: Story(replies=["temporary"]),
    "a recovery": lambda: Story(RESUBMIT | {"backoff": "1m"}).lose("preempted"),
}


@pytest.mark.parametrize("story", WAITING_TO_START_SOMETHING.values(), ids=WAITING_TO_START_SOMETHING)
def test_what_was_already_due_is_not_started_either(story):
    story = add(story(), "plan").wait("1h")
    assert (story.record.phase, len(story.scheduler.requests), calling(story)) == ("Held", 1, ["unreadable-record"])
    assert len(remove(story, "plan").scheduler.requests) == 2


def test_chosen_objects_are_not_opened():
    story = Story(replies=["no-answer"])
    story.scheduler.create_rank(story.scheduler.requests[0], 0)
    assert (add(story, "plan").ranks()[0].gated, story.record.phase) == (True, "Held")
    assert not remove(story, "plan").ranks()[0].gated


def test_a_running_execution_may_still_succeed():
    story = add(Story(RESUBMIT).start(), "plan.rules.0.rule").end("none", 0)
    assert (story.record.phase, story.record.is_true("Settled"), calling(story)) == ("Succeeded", True, [])
    assert "addedLater" in at(story.status, "plan.rules.0.rule")


def test_an_unknown_field_in_a_submitted_spec_holds_the_job_and_does_not_fail_it():
    story = Story(RESUBMIT).start()
    known = story.jobs["train"].subject.spec
    story.edit(spec=read_spec({"command": ["train"], **LATER})).end("preempted")
    assert (story.record.phase, "spec.addedLater" in story.record.message) == ("Held", True)
    assert story.edit(spec=known).record.phase == "Queued"


def test_a_job_that_is_not_yet_submitted_is_simply_planned_again():
    story = add(Story(RESUBMIT, planOnly=True), "plan.rules.0.rule")
    assert (story.record.phase, story.escalations) == ("Planned", [])


NOT_UNDERSTOOD = {
    "a field in a rule": ("plan.rules.0.rule", LATER),
    "a value in a rule": ("plan.rules.0.rule", {"whenSpent": "later"}),
    "a cause": ("executions.0", {"cause": "later"}),
    "the state of an attempt": ("submissions.0.attempts.0", {"state": "Later"}),
    "no address": ("plan.resolved", {"backend": {}}),
    "a contradiction": ("", {"submissions": []}),
}


@pytest.mark.parametrize(("path", "fields"), NOT_UNDERSTOOD.values(), ids=NOT_UNDERSTOOD)
@pytest.mark.parametrize(
    ("order", "phase"),
    [
        ({"cancel": True}, "Cancelled"),
        ({"deleting": True}, "Cancelled"),
        ({"answers": [Answer(id="a", action="give-up")]}, "Failed"),
    ],
    ids=["cancel", "delete", "give-up"],
)
def test_whatever_is_not_understood_a_person_is_called_and_can_end_the_job(path, fields, order, phase):
    story = add(Story(RESUBMIT, nodes=2, backend={"outside": True}).lose("preempted").start(), path, fields)
    stranger = story.scheduler.create_foreign(story.jobs["train"].subject.ref, "team/copy")
    assert (calling(story), story.deliveries) == (["unreadable-record"], ["unreadable-record"])
    assert all(rank.alive for rank in story.ranks())

    story.edit(**order)

    assert story.scheduler.entries[stranger.uid].state == stranger
    story.scheduler.remove(stranger.uid)
    true = {c["type"] for c in story.look().status["conditions"] if c["status"] == "True"}
    assert (story.status["phase"], {"Failed", "Settled"} <= true) == (phase, True)
    assert [(rank.alive, rank.retained) for rank in story.ranks()] == [(False, False)] * 2
    assert (story.jobs["train"].subject.protected, "unreadable-record" in calling(story)) == (False, False)
    assert fields.items() <= at(story.status, path).items()


def test_an_unreadable_job_is_not_settled_while_its_scheduler_cannot_be_asked():
    story = add(Story(backend={"outside": True}).start(), "submissions.0.attempts.0", {"state": "Later"})
    story.scheduler.failing = {"find"}
    story.edit(cancel=True).wait("1m")
    assert (story.status["phase"], calling(story)) == ("Cancelled", ["unreadable-record"])
    assert (story.jobs["train"].subject.protected, "connection refused" in story.status["message"]) == (True, True)


def test_a_cancel_stands_when_the_record_can_be_read_again():
    story = add(Story(RESUBMIT).start(), "submissions.0.attempts.0", {"state": "Later"}).edit(cancel=True)
    add(story, "submissions.0.attempts.0", {"state": "Chosen"})
    assert (story.record.phase, story.causes, len(story.scheduler.requests)) == ("Cancelled", ["cancelled"], 1)


def test_an_unreadable_record_can_be_acknowledged_and_other_answers_wait_until_it_is_readable():
    story = Story(rule("preempted", "hold", holdFor="1h")).lose("preempted")
    release = Answer(id="r", action="release", target="hold-1000000")
    add(story, "hold", {"cause": "later"}).edit(
        answers=[release, Answer(id="a", action="ack", target="unreadable-record")]
    )
    assert [(answer["id"], answer["result"]) for answer in story.status["answers"]] == [("a", "applied")]
    assert add(story, "hold", {"cause": "preempted"}).record.phase == "Queued"


def test_a_job_that_had_succeeded_stays_complete_and_settled_and_calls_nobody():
    story = add(Story(RESUBMIT).lose("none", 0), "plan.rules.0.rule", {"whenSpent": "later"})
    true = [condition["type"] for condition in story.status["conditions"] if condition["status"] == "True"]
    assert (story.status["phase"], true, calling(story)) == ("Refused", ["Complete", "Settled", "Stalled"], [])


def test_a_job_that_finished_with_an_unknown_cause_keeps_its_outcome_and_calls_nobody():
    story = add(Story().lose("preempted").answer("ack", "failed:preempted"), "outcome", {"cause": "later"})
    outcome, story.scheduler.failing = story.status["outcome"], {"find"}
    story.edit(cancel=True).wait("1h")
    assert (story.status["phase"], story.status["outcome"]) == ("Failed", outcome)
    assert story.deliveries == ["failed:preempted"]


def test_the_hash_of_a_spec_survives_a_new_optional_field(monkeypatch):
    class LaterSpec(JobSpec):
        added_later: int = 7

    metadata = {"namespace": "team", "name": "train", "uid": "u", "generation": 1}
    document = {"metadata": metadata, "spec": {"image": "busybox", "command": ["train"], "cancel": False}}
    monkeypatch.setattr(inputs, "JobSpec", LaterSpec)

    job = Job.from_document(document)

    assert (job.spec.added_later, job.spec_hash) == (7, "390addff1f2257348c2f")


def test_the_output_in_a_detail_of_the_first_release_is_told_from_its_sentence():
    place = {"id": "e", "epoch": 1, "submission": 1, "attempt": 1}
    execution = Execution.model_validate(place | {"detail": "Rank 0: it exited. Its output ended:\none\ntwo"})
    assert (execution.summary, execution.output) == ("Rank 0: it exited.", "one\ntwo")


def test_an_unknown_backend_setting_holds_the_job_and_leaves_it_within_reach():
    story = add(Story(RESUBMIT).start(), "plan.resolved.backend", {"settings": LATER})
    connections = Connections(Cluster(api=None), wake=lambda key: None)
    assert isinstance(connections.connect(story.record.plan.resolved.backend), MemoryScheduler)

    story.end("preempted")

    assert (story.record.phase, calling(story)) == ("Held", ["unreadable-record"])
    assert "settings.addedLater" in story.record.message
    assert story.edit(cancel=True).record.phase == "Cancelled"


def test_settings_that_cannot_be_read_at_all_are_trouble_like_any_other():
    with pytest.raises(BackendError, match=r"settings\.outside"):
        Connections(Cluster(api=None), wake=lambda key: None).connect(
            Address(name="lab", adapter="memory", settings={"outside": "later"})
        )


def test_an_unreadable_job_that_never_stops_calls_a_person_who_can_let_it_be_deleted():
    story = add(Story(backend={"outside": True}).start(), "submissions.0.attempts.0", {"state": "Later"})
    story.scheduler.failing = {"stop"}
    assert calling(story.edit(deleting=True).wait("29m")) == ["unreadable-record"]
    assert (calling(story.wait("2m"))[-1], story.jobs["train"].subject.protected) == ("cleanup-deadline", True)

    story.edit(answers=[Answer(id="a", action="abandon", target="cleanup-deadline")])

    assert not story.jobs["train"].subject.protected


def test_reporting_an_unreadable_record_adds_little_to_it():
    story = Story(RESUBMIT).start()
    before = story.size
    assert add(story, "plan.rules.0.rule", {"causes": ["x" * 100] * 12}).size - before < 4096


def test_escalations_that_cannot_be_read_are_not_replaced_and_the_job_can_be_cancelled():
    story = Story(rule("preempted", "hold", holdFor="1m")).lose("preempted").wait("1m")
    stored = add(story, "escalations.0", {"ackedAt": "later"}).status["escalations"]
    assert (story.edit(cancel=True).status["phase"], story.status["escalations"]) == ("Cancelled", stored)
    assert [escalation["id"] for escalation in stored] == ["overdue:hold-1000000"]


def test_an_unknown_result_is_not_guessed_at_and_does_not_leave_a_dependent_waiting():
    story = Story().lose("none", 0)
    status = story.status | {"phase": "Later", "outcome": story.status["outcome"] | {"result": "later"}}
    assert story.tamper(status).status == status

    story.name = "report"

    assert story.add("report", after=["train"]).escalations == ["failed:launch-failed"]


def test_an_unknown_field_of_a_provisional_exit_moves_to_its_execution():
    story = Story(nodes=2)
    story.scheduler.grace = "30s"
    add(story.lose("non-zero-exit", 1), "executions.0.provisional", {"output": "later"}).end("non-zero-exit", 1, rank=1)
    assert (story.record.phase, story.status["executions"][0]["output"]) == ("Failed", "later")
