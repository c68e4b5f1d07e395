"""Q8: a status that a later release wrote, on the real API server with our CRDs."""

import pytest

from harness.batches import Batch, sweep
from harness.jobs import AWAIT_GO, causes, holds, resubmit, sh
from harness.waiting import until

LATER = {"by": ["a later release"]}


def write(job, *changes):
    """Sets each path in status to its value."""
    operations = [{"op": "add", "path": f"/status/{path}", "value": value} for path, value in changes]
    job.kube.call("PATCH", f"{job.path}/status", operations)


def running(space, **spec):
    job = space.run(sh(AWAIT_GO), rules=[resubmit("unknown")], **spec)
    job.reaches("Running")
    job.has_run(1)
    return job


def test_unknown_fields_outside_the_plan_outlive_a_recovery(space):
    job = running(space)
    write(job, ("later", LATER), ("executions/0/later", LATER), ("submissions/0/attempts/0/later", LATER))

    space.kube.call("DELETE", job.pod_path())
    job.has_run(2)
    job.go()

    status = job.ends("none")
    kept = status, status["executions"][0], status["submissions"][0]["attempts"][0]
    assert ([part["later"] for part in kept], "escalations" in status) == ([LATER] * 3, False)


def test_with_an_unknown_field_in_a_rule_a_job_recovers_only_once_the_field_is_understood(space):
    job = running(space)
    write(job, ("plan/rules/0/rule/later", LATER))
    assert "status.plan.rules[0].rule.later" in job.escalation("unreadable-record")["detail"]

    space.kube.call("DELETE", job.pod_path())

    status = job.reaches("Held")
    assert (causes(status), len(status["submissions"])) == (["unknown"], 1)
    assert status["plan"]["rules"][0]["rule"]["later"] == LATER
    space.kube.call("PATCH", f"{job.path}/status", [{"op": "remove", "path": "/status/plan/rules/0/rule/later"}])
    job.go()
    assert (causes(job.ends("none")), holds(job.status, "Escalated")) == (["unknown", "none"], False)


@pytest.mark.parametrize("field", ["later", "whenSpent"], ids=["an unknown field", "an unknown value"])
def test_the_command_in_the_escalation_cancels_the_job(space, field):
    job = running(space)
    write(job, (f"plan/rules/0/rule/{field}", "later"))

    job.follow(job.escalation("unreadable-record")["detail"])

    status = job.ends("cancelled")
    assert (status["phase"], status["plan"]["rules"][0]["rule"][field]) == ("Cancelled", "later")
    until(lambda: not job.pods(), "the pod to go")


@pytest.mark.parametrize("field", ["later", "checkpoint"], ids=["an unknown field", "an unknown value"])
def test_the_command_in_the_escalation_cancels_the_batch(space, field):
    batch = Batch(space, sweep=sweep(3, "sleep 1000"), maxActiveJobs=1)
    until(batch.runs, "the first task to run")
    write(batch, (f"plan/{field}", "later"))

    batch.follow(batch.escalation("unreadable-record")["detail"])

    assert batch.ends("cancelled")["plan"][field] == "later"
    assert [job.status["phase"] for job in batch.jobs().values()] == ["Cancelled"]
