"""A spec is read as it was meant, or the message names the field and the fix."""

import pytest

from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.reading import UnreadableError, read


def complaint(document):
    with pytest.raises(UnreadableError) as raised:
        read(JobSpec, document, "spec")
    return str(raised.value)


def rule(**fields):
    return {"policy": {"rules": [{"causes": ["preempted"], "action": "resubmit"} | fields]}}


@pytest.mark.parametrize(("given", "kept"), [(2, "2"), (0.5, "0.5"), ("500m", "500m"), ("2", "2")])
def test_cpu_may_be_a_number_or_text(given, kept):
    assert read(JobSpec, {"resources": {"cpu": given}}, "spec").resources.cpu == kept


def test_a_null_is_as_good_as_absent():
    assert read(JobSpec, {"nodes": None, "env": {"A": None}, "policy": {"rules": None}}, "spec") == JobSpec()


@pytest.mark.parametrize(
    ("document", "field", "fix"),
    [
        ({"env": {"EPOCHS": 10}}, "env.EPOCHS", "read it as 10; put it in quotes"),
        ({"env": {"DEBUG": True}}, "env.DEBUG", "read it as true; put it in quotes"),
        ({"env": {"A B": "1"}}, "env.A B", "letters, digits and underscores"),
        ({"env": [{"name": "A", "value": "1"}]}, "env", "must be a mapping"),
        ({"command": "python train.py"}, "command", "must be a list"),
        ({"command": ["echo", {"a": "b"}]}, "command[1]", "put it in quotes"),
        ({"command": ["a\0"]}, "command[0]", "NUL"),
        ({"command": ["é" * 70_000]}, "command[0]", "140000 bytes, past the limit of 131000"),
        ({"command": ["x"] * 4097}, "command", "past the limit of 4096"),
        ({"resources": {"memory": "512m"}}, "resources.memory", "did you mean 512Mi?"),
        ({"resources": {"memory": 512}}, "resources.memory", "a bare number counts bytes"),
        ({"resources": {"cpu": "2Gi"}}, "resources.cpu", "a unit of memory"),
        ({"resources": {"cpu": 0}}, "resources.cpu", "1m or more"),
        ({"resources": {"cpu": True}}, "resources.cpu", "a string or a number"),
        ({"resources": {"gpu": 1}}, "resources.gpu", "did you mean gpus?"),
        ({"timeLimit": 90}, "timeLimit", "write 90s, 90m or 90h"),
        ({"timeLimit": "0s"}, "timeLimit", "longer than zero"),
        ({"time_limit": "1h"}, "time_limit", "did you mean timeLimit?"),
        ({"comand": ["x"]}, "comand", "did you mean command?"),
        ({"zzz": 1}, "zzz", "choose from backend, image"),
        ({"nodes": "2"}, "nodes", "a whole number, without quotes"),
        ({"nodes": 0}, "nodes", "greater than or equal to 1"),
        ({"planOnly": "true"}, "planOnly", "true or false"),
        ({"workingDir": "work"}, "workingDir", "an absolute path"),
        ({"after": ["a..b"]}, "after[0]", "a Kubernetes name"),
        ({"checkpoint": {"resumeFrom": "train"}}, "checkpoint.resumeFrom", "metadata.uid, not its name"),
        (rule(causes=["node_lost"]), "policy.rules[0].causes[0]", "did you mean node-lost?"),
        (rule(causes=[]), "policy.rules[0].causes", "must not be empty"),
        (rule(action="Resubmit"), "policy.rules[0].action", "did you mean resubmit?"),
        (rule(action=None), "policy.rules[0].action", "is required"),
        (rule(grow={"memroy": {}}), "policy.rules[0].grow.memroy", "did you mean memory?"),
        ({"policy": {"acceptUnenforced": [True]}}, "policy.acceptUnenforced[0]", "number or its name"),
    ],
)
def test_a_mistake_is_named_with_its_fix(document, field, fix):
    message = complaint(document)
    assert message.startswith(f"spec.{field}: ")
    assert fix in message


def test_many_hostile_mistakes_make_a_short_printable_message():
    message = complaint({f"\x1b[2J\x07{number}{'x' * 9000}": 1 for number in range(50)})
    assert message.endswith("and 45 more")
    assert message.isprintable()
    assert len(message) < 2100


def test_deep_nesting_names_the_limit():
    pod = {}
    for _ in range(5000):
        pod = {"spec": pod}
    assert complaint({"pod": pod}) == "spec: is nested deeper than the limit of 64 levels"
