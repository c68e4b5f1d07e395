"""What the online commands make of a job, in the cases that are hard to bring about on a cluster."""

from datetime import timedelta

import pytest

from cli.plugin import NOON, UID, stored
from dispatch_operator.api.job import Answer
from dispatch_operator.api.text import is_object_name
from dispatch_operator.client import edits, notices, rerun
from dispatch_operator.client.errors import NotFoundError, NotRecordedError
from dispatch_operator.kube.api import ApiError

GIVING_UP = edits.AnswerEdit(Answer(id="mine", action="give-up"))
EXECUTION = {"id": "e", "epoch": 1, "submission": 1, "attempt": 1}


def answer(name):
    return {"id": name, "action": "give-up"}


def recorded(*names):
    return {"answers": [answer(name) | {"result": "applied", "recordedAt": NOON} for name in names]}


class Server:
    """Gives these states in turn, one for each read, and takes a patch only of the latest."""

    def __init__(self, current, *later):
        self.current, self.later, self.written = current, list(later), []

    async def get(self, _path):
        self.current = self.later.pop(0) if self.later else self.current
        return self.current.document

    async def call(self, _method, _path, body, **_options):
        if body["metadata"]["resourceVersion"] != self.current.document["metadata"]["resourceVersion"]:
            raise ApiError(409, "conflict")
        self.written.append([entry["id"] for entry in body["spec"]["answers"]])
        return self.current.document | {"spec": body["spec"]}


async def test_a_concurrent_answer_is_kept_and_a_recorded_one_pruned():
    server = Server(stored(recorded("old"), {"resourceVersion": "2"}, answers=[answer("old"), answer("theirs")]))
    await edits.write_and_wait(server, stored(), GIVING_UP, timedelta())
    assert server.written == [["theirs", "mine"]]


async def test_a_new_job_of_the_same_name_is_left_alone():
    server = Server(stored(metadata={"resourceVersion": "2", "uid": "another"}))
    with pytest.raises(NotFoundError, match="was replaced"):
        await edits.write_and_wait(server, stored(), GIVING_UP, timedelta())
    assert server.written == []


async def test_an_answer_that_is_reverted_before_it_is_recorded_is_written_again():
    server = Server(stored(), stored(), stored(recorded("mine")))
    await edits.write_and_wait(server, stored(), GIVING_UP, timedelta(seconds=30))
    assert server.written == [["mine"], ["mine"]]


def test_a_full_list_of_unrecorded_answers_is_an_error():
    with pytest.raises(NotRecordedError, match="is the operator running"):
        GIVING_UP.patch(stored(answers=[answer(str(number)) for number in range(100)]))


def test_each_open_escalation_is_listed_with_its_answer():
    answers = {
        "foreign:a/b": ("abandon", "foreign:a/b"),
        "admin-held:a/b": ("cancel", None),
        "overdue:hold-1": ("release", "hold-1"),
        "refused:1": ("ack", "refused:1"),
    }
    entries = [{"id": name} for name in answers] + [{"id": "x", "ackedAt": NOON}, {"id": "z", "overtakenAt": NOON}]
    job = stored({"escalations": [entry | {"detail": "", "committedAt": NOON} for entry in entries]})
    assert {notice.id: (notice.action, notice.target) for notice in notices.open_notices(job)} == answers


@pytest.mark.parametrize(
    ("status", "checkpoint", "from_scratch", "source"),
    [
        ({"executions": [EXECUTION | {"startedAt": NOON}]}, {"resumeFrom": "older"}, False, UID),
        ({"executions": [EXECUTION], "folded": {"executions": {"preempted": 1}}}, {}, False, UID),
        ({"executions": [EXECUTION], "folded": {"executions": {"no-capacity": 1}}}, {}, False, None),
        ({"executions": [EXECUTION]}, {"resumeFrom": "older"}, False, "older"),
        ({"executions": [EXECUTION | {"startedAt": NOON}]}, {"mode": "shared"}, False, None),
        ({"executions": [EXECUTION | {"startedAt": NOON}]}, {"resumeFrom": "older"}, True, None),
    ],
)
def test_a_rerun_resumes_only_from_a_job_that_started(status, checkpoint, from_scratch, source):
    new = rerun.copy_of(stored(status, checkpoint={"claimName": "c"} | checkpoint), "new")
    rerun.resume_job(new, new.old, from_scratch=from_scratch)
    assert new.spec["checkpoint"].get("resumeFrom") == source


def test_a_rerun_keeps_only_what_its_author_wrote():
    marks = {
        "labels": {"team": "a", "kustomize.toolkit.fluxcd.io/name": "x"},
        "annotations": {edits.CANCEL_NOTE: "x"},
    }
    made = rerun.copy_of(
        stored(metadata=marks, cancel=True, answers=[answer("a")], ttlAfterFinished="1h"), "new"
    ).manifest
    assert made["metadata"] == {"name": "new", "namespace": "team", "labels": {"team": "a"}}
    assert (made["spec"], "status" in made) == (stored(ttlAfterFinished="1h").spec, False)


@pytest.mark.parametrize(
    ("old", "new"),
    [("a", "a-rerun-1"), ("a-rerun-9", "a-rerun-10"), (f"{'a' * 244}.{'b' * 8}", f"{'a' * 244}-rerun-1")],
)
def test_a_reruns_name_is_valid_and_does_not_pile_up(old, new):
    assert next(rerun.rerun_names(old)) == new
    assert is_object_name(new)
