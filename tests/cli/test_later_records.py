"""The commands on records that a later release wrote, or that were damaged. The real reconciler writes and answers."""

import copy
import shlex

import pytest
import yaml

from cli.plugin import NOON, lines, run
from core.story import Story, rule
from dispatch_operator.api.names import API_VERSION
from dispatch_operator.client import connection
from dispatch_operator.core.job.inputs import Job
from dispatch_operator.kube.resources import BATCHES, JOBS

HOLD = "hold-2000000"
RULES = rule("preempted", "resubmit", budget=2), rule("non-zero-exit", "hold", holdFor="1h")
LATER_KIND = {"id": "quota:gpus", "detail": "No quota.\nTo borrow: kubectl patch dj", "committedAt": NOON}
BATCH = {
    "observedGeneration": 1,
    "phase": "Failed",
    "outcome": {"result": "failed", "cause": "non-zero-exit", "detail": "1 task failed.", "at": NOON},
    "tasks": {"total": 3, "succeeded": 2, "failed": 1, "active": 0, "pending": 0, "unsubmitted": 0},
    "selections": [{"nextGroup": 3}],
    "failedIndexes": "2",
}


class Server:
    """Stands in for the API server. The job `train` is the story's, whose operator sees each patch at once."""

    def __init__(self, story):
        self.story, self.others = story, {}
        self.spec = {"command": ["train"], "policy": {"rules": list(RULES)}}

    def add(self, name, status, resource=JOBS, **spec):
        self.others[resource.path("team", name)] = document(name, status, spec)

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        pass

    def _documents(self):
        return {JOBS.path("team", "train"): document("train", self.story.status, self.spec)} | self.others

    async def get(self, path):
        return self._documents().get(path)

    async def list(self, resource, namespace, _selector=""):
        for path, found in self._documents().items():
            if path.startswith(resource.path(namespace)):
                yield found

    async def chunks(self, _path, _query):
        yield b"step 1\n"

    async def call(self, method, path, body=None, **_):
        if method == "PATCH" and path in self.others:
            self.others[path]["spec"] |= body["spec"]
        elif method == "PATCH":
            self.spec |= body["spec"]
            job = Job.from_document(await self.get(path))
            self.story.edit(cancel=job.cancel, answers=job.answers)
        return await self.get(path)


def document(name, status, spec):
    metadata = {"namespace": "team", "name": name, "uid": f"uid-of-{name}", "generation": 1, "resourceVersion": "1"}
    return {
        "apiVersion": API_VERSION,
        "metadata": metadata | {"creationTimestamp": "2000-01-01T00:00:00Z"},
        "spec": spec,
        "status": status,
    }


@pytest.fixture
def server(monkeypatch):
    """Its job was preempted once, and is now held."""
    server = Server(Story(*RULES).lose("preempted").lose("non-zero-exit", 3))
    monkeypatch.setattr(connection, "Api", lambda *_: server)
    return server


def dispatch(*arguments, code=0):
    result = run(*arguments, "-n", "team")
    assert result.exit_code == code, result.output
    return result


def listed(name="train"):
    return {line["id"]: line for line in lines(dispatch("escalations", "-o", "json")) if line["job"] == name}


def run_printed(command):
    return dispatch(*shlex.split(command)[2:]).stdout


def changed(status, path, value):
    status = place = copy.deepcopy(status)
    *steps, last = [int(step) if step.isdecimal() else step for step in path.split(".")]
    for step in steps:
        place = place[step]
    place[last] = value
    return status


def with_unknown_fields(value):
    """Adds one to every object, the rules of the plan included."""
    if isinstance(value, list):
        return list(map(with_unknown_fields, value))
    if isinstance(value, dict):
        return {key: with_unknown_fields(item) for key, item in value.items()} | {"later": {"a": [1]}}
    return value


UNREADABLE = pytest.mark.parametrize(
    ("path", "value", "named"),
    [
        ("executions.0.cause", "disk-full", "status.executions[0].cause: 'disk-full' is not allowed"),
        ("hold.cause", "disk-full", "status.hold.cause: 'disk-full' is not allowed"),
        ("plan.rules.0.effective.action", "migrate", "status.plan.rules[0].effective.action: 'migrate' is not allowed"),
        ("submissions.0.attempts.0.state", "Moved", "status.submissions[0].attempts[0].state: 'Moved' is not allowed"),
        ("executions", "lost", "status.executions: must be a list"),
        ("executions", [], "status.hold: follows no execution that has ended"),
        ("plan.rules", [], "status.hold.rule: is not a rule of the plan"),
    ],
)


@pytest.mark.parametrize(
    "command", ["status", "status train", "status dbatch/sweep", "escalations", "rerun done", "watch done"]
)
def test_unknown_fields_change_nothing_that_is_printed(server, command):
    held, results = server.story.status, []
    done = server.story.answer("release", HOLD).lose("none").status
    for edit in (copy.deepcopy, with_unknown_fields):
        server.add("train", edit(held))
        server.add("done", edit(done), checkpoint={"claimName": "c"})
        server.add("sweep", edit(BATCH), BATCHES)
        results.append(dispatch(*command.split()))

    usual, later = results
    assert usual.stdout
    assert (later.stdout, later.stderr) == (usual.stdout, "")


def test_unknown_fields_are_in_the_json_of_status(server):
    server.add("later", status := with_unknown_fields(server.story.status))

    (line,) = lines(dispatch("status", "later", "-o", "json"))

    assert line["status"] == status
    assert "unreadable" not in line


def test_logs_are_found_in_spite_of_unknown_fields(server):
    server.add("later", with_unknown_fields(server.story.status))
    pod = {"metadata": {"name": "p", "uid": server.story.ranks()[0].uid}, "spec": {"nodeName": "node-0"}}
    server.others["/api/v1/namespaces/team/pods/p"] = pod

    assert dispatch("logs", "later").stdout == "step 1\n"


@pytest.mark.parametrize(
    ("command", "printed"),
    [
        ("cancel", "dj/train is cancelled\n"),
        ("give-up", "dj/train: give-up is recorded; the job is Failed\n"),
        ("ack", "dj/train: ack unreadable-record is recorded; the job is Held\n"),
    ],
)
def test_a_job_with_an_unknown_field_in_a_rule_is_answered(server, command, printed):
    server.story.tamper(changed(server.story.status, "plan.rules.0.effective.onlyOn", "gpus"))

    assert dispatch(command, "train").stdout == printed


@UNREADABLE
def test_an_unreadable_job_is_listed_acknowledged_and_given_up(server, path, value, named):
    server.story.tamper(changed(server.story.status, path, value))

    notices = listed()
    assert set(notices) == {HOLD, "unreadable-record"}
    assert named in notices["unreadable-record"]["detail"]
    assert notices["unreadable-record"]["detail"].endswith("or repair the record.")
    assert dispatch("ack", "train").stdout == "dj/train: ack unreadable-record is recorded; the job is Refused\n"
    assert dispatch("give-up", "train").stdout == "dj/train: give-up is recorded; the job is Failed\n"
    assert set(listed()) == {"give-up"}


@UNREADABLE
def test_an_unreadable_job_is_cancelled_by_the_listed_command_and_rerun(server, path, value, named):
    server.story.tamper(changed(server.story.status, path, value))
    server.spec["checkpoint"] = {"claimName": "c"}

    assert run_printed(listed()["unreadable-record"]["command"]) == "dj/train is cancelled\n"
    assert server.story.status["outcome"]["result"] == "cancelled"
    assert yaml.safe_load(dispatch("rerun", "train").stdout)["metadata"]["name"] == "train-rerun-1"


@UNREADABLE
def test_status_shows_the_readable_part_and_names_the_rest(server, path, value, named):
    server.add("later", status := changed(server.story.status, path, value))

    text = dispatch("status", "later")
    (line,) = lines(dispatch("status", "later", "-o", "json"))

    assert text.stdout.startswith("dj/later is Held. ")
    assert "  Attempt 2/1: Chosen\n" in text.stdout
    assert f"  Held as {HOLD}, overdue at " in text.stdout
    assert "Rule 0 has spent 1 of its budget" in text.stdout
    assert text.stderr.startswith(f"warning: part of the record of dj/later in team cannot be read: {named}")
    assert line["status"] == status
    assert line["unreadable"].startswith(named)


def test_an_unknown_phase_is_shown_as_it_is_stored(server):
    server.add("later", server.story.status | {"phase": "Suspended"})

    result = dispatch("status", "later")

    assert result.stdout.startswith("dj/later is Suspended. ")
    assert "status.phase: 'Suspended' is not allowed" in result.stderr
    assert [line["phase"] for line in lines(dispatch("status", "-o", "json"))] == ["Held", "Suspended"]
    assert set(listed("later")) == {HOLD}
    assert "its phase is Suspended" in dispatch("ack", "later", code=1).stderr


def test_a_damaged_escalation_hides_no_other_and_the_list_says_that_it_is_incomplete(server):
    server.add("damaged", {"phase": ["?"], "escalations": [{"id": "x", "committedAt": "never"}, LATER_KIND]})

    result = dispatch("escalations", "-o", "json", code=1)

    assert {(line["job"], line["id"]) for line in lines(result)} == {("train", HOLD), ("damaged", "quota:gpus")}
    assert result.stderr.startswith("error: part of the record of dj/damaged in team cannot be read: ")
    assert "status.escalations[0].committedAt" in result.stderr
    assert [line.split()[0] for line in dispatch("status").stdout.splitlines()] == ["dj/train", "dj/damaged"]


def test_an_escalation_of_an_unknown_kind_is_listed_whole_and_acknowledged(server):
    server.story.tamper(server.story.status | {"escalations": [LATER_KIND]})

    notice = listed()["quota:gpus"]

    assert notice["detail"] == LATER_KIND["detail"]
    assert run_printed(notice["command"]) == "dj/train: ack quota:gpus is recorded; the job is Held\n"
    assert set(listed()) == {HOLD}


def test_failing_calls_are_listed_with_an_ack(server):
    server.story.answer("release", HOLD).scheduler.failing.add("find")
    server.story.look().wait("1h")

    notice = listed()["unreachable:3"]

    assert notice["detail"].endswith("connection refused. It goes on by itself once they work.")
    assert notice["command"] == "kubectl dispatch ack train unreachable:3 -n team"
    run_printed(notice["command"])
    assert listed() == {}


def test_a_batchs_escalations_are_listed_with_their_commands_in_spite_of_an_unknown_cause(server):
    commands = {
        "unreadable-record": "cancel dbatch/sweep",
        "unreachable:4": "ack dbatch/sweep unreachable:4",
        "jobs:unreadable-record": "ack dbatch/sweep jobs:unreadable-record",
        "jobs:quota": "ack dbatch/sweep jobs:quota",
        "quota:gpus": "ack dbatch/sweep quota:gpus",
    }
    status = changed(BATCH, "outcome.cause", "disk-full") | {"escalations": [LATER_KIND | {"id": i} for i in commands]}
    server.add("sweep", status, BATCHES)

    assert {key: line["command"] for key, line in listed("sweep").items()} == {
        key: f"kubectl dispatch {command} -n team" for key, command in commands.items()
    }
    assert "Tasks: 3 total, 2 succeeded, 1 failed\nFailed tasks: 2\n" in dispatch("status", "sweep").stdout


def test_a_job_that_ended_with_an_unknown_cause_counts_as_finished(server):
    status = server.story.answer("give-up").status
    server.add("later", changed(status, "outcome.cause", "disk-full"))
    server.add("next", status, after=["later"])

    assert "was not cancelled, as it has already failed" in dispatch("cancel", "later", code=1).stderr
    assert dispatch("watch", "later", code=1).stdout.startswith("Failed ")
    assert "name: later-rerun-1" in dispatch("rerun", "later").stdout
    assert "spec.after names later, which did not succeed" in dispatch("rerun", "next").stderr


def test_an_answer_with_an_unknown_action_is_known_to_be_recorded(server):
    theirs = {"id": "theirs", "action": "suspend"}
    status = {"answers": [theirs | {"result": "applied", "recordedAt": NOON}]}
    server.add("later", status, answers=[theirs])

    dispatch("give-up", "later", "--timeout=0")

    assert [answer["action"] for answer in server.others[JOBS.path("team", "later")]["spec"]["answers"]] == ["give-up"]


def test_a_rerun_resumes_if_it_cannot_tell_whether_the_job_started(server):
    status = server.story.answer("give-up").status
    server.add("later", status | {"executions": "lost"}, checkpoint={"claimName": "c"})

    result = dispatch("rerun", "later")

    assert yaml.safe_load(result.stdout)["spec"]["checkpoint"]["resumeFrom"] == "uid-of-later"
    assert "if it never started, add --from-scratch" in result.stderr


def test_logs_do_not_take_an_earlier_execution_for_one_that_cannot_be_read(server):
    server.add("later", changed(server.story.status, "executions.1.cause", "disk-full"))

    result = dispatch("logs", "later", code=1)

    assert (result.stdout, "status.executions[1].cause: 'disk-full'" in result.stderr) == ("", True)


def test_a_release_that_waits_for_an_unreadable_record_says_so(server):
    server.story.tamper(changed(server.story.status, "hold.cause", "disk-full"))

    assert "the operator cannot read the record" in dispatch("release", "train", "--timeout=1s", code=1).stderr
    assert server.spec["answers"][0]["target"] == HOLD
