"""`drill` foretells what real pods and a real operator do with the same causes."""

import json

import pytest
import yaml

from dispatch_operator.api.units import amount
from harness.jobs import resubmit, sh
from harness.manual import CHECKOUT

USE_TOO_MUCH_MEMORY = "dd if=/dev/zero of=/dev/null bs=300M count=1"


def foretell(space, manifest, words):
    arguments = ("dispatch", "drill", "-o", "json", "-f", "-", *words.split())
    return json.loads(space.kube.kubectl(*arguments, stdin=json.dumps(manifest)).stdout)["drill"]


def assert_agrees(drill, job, status):
    ended = [step for step in drill["steps"] if "epoch" in step]
    runs = [drill["first"], *(step["next"] for step in drill["steps"] if "next" in step)]
    assert drill["unplayed"] == []
    assert [(step["epoch"], step["given"]) for step in ended] == [(e["epoch"], word(e)) for e in status["executions"]]
    assert [run["epoch"] for run in runs] == [epoch for epoch, rank in job.runs() if rank == 0]
    assert drill["phase"] == status["phase"]
    assert drill["budgets"] == status.get("budgets", [])
    assert drill["escalations"] == [escalation["id"] for escalation in status.get("escalations", ())]
    outcome = status.get("outcome")
    assert drill.get("outcome") == (outcome and {"result": outcome["result"], "cause": outcome["cause"]})


def word(execution):
    cause = execution["cause"]
    parts = cause, cause == "non-zero-exit" and execution["exitCode"], execution.get("reason")
    return ":".join(str(part) for part in parts if part)


@pytest.mark.parametrize(("last", "ending"), [("true", "none"), ("exit 3", "non-zero-exit:3")])
def test_a_restart_and_what_follows_it(space, last, ending):
    rules = [resubmit("non-zero-exit", action="restart", exitCodes=[75], budget=2)]
    manifest = space.manifest(sh(f"[ $DISPATCH_EPOCH != 1000000 ] || exit 75; {last}"), rules=rules)
    job = space.create(manifest)

    assert_agrees(foretell(space, manifest, f"non-zero-exit:75 {ending}"), job, job.settles())


def test_memory_grows_until_the_budget_is_spent_and_the_overdue_hold_is_released(space):
    rule = resubmit("out-of-memory", grow={"memory": {"percent": 50, "upTo": "1Gi"}}, whenSpent="hold", holdFor="1s")
    script = f"[ $DISPATCH_EPOCH = 3000000 ] || {USE_TOO_MUCH_MEMORY}"
    manifest = space.manifest(sh(script), resources={"memory": "32Mi"}, rules=[rule])
    job = space.create(manifest)

    held = foretell(space, manifest, "out-of-memory out-of-memory overdue")
    status = job.until(lambda status: status.get("escalations"), "the hold to be overdue")
    assert_agrees(held, job, status)
    assert held["steps"][1]["hold"]["instance"] == status["hold"]["instance"]

    job.answer("release", status["hold"]["instance"])

    drill = foretell(space, manifest, "out-of-memory out-of-memory overdue release none")
    assert_agrees(drill, job, job.settles())
    foretold = [drill["first"]["memory"], *(step["next"]["memory"] for step in drill["steps"] if "next" in step)]
    given = [pod["spec"]["containers"][0]["resources"]["limits"]["memory"] for pod in job.pods()]
    assert list(map(amount, foretold)) == list(map(amount, given))


def test_a_time_limit_grows_and_then_fails_the_job(space):
    rule = resubmit("time-limit", backoff="1s", grow={"timeLimit": {"percent": 50, "upTo": "1m"}})
    manifest = space.manifest(sh("sleep 1000"), timeLimit="2s", rules=[rule])
    job = space.create(manifest)

    drill, status = foretell(space, manifest, "time-limit time-limit"), job.settles()

    assert_agrees(drill, job, status)
    assert drill["steps"][0]["next"]["timeLimit"] == status["submissions"][-1]["timeLimit"] == "3s"


def test_an_evicted_job_of_two_ranks_is_resubmitted(space):
    script = "[ $DISPATCH_EPOCH = 2000000 ] || sleep 1000"
    manifest = space.manifest(sh(script), nodes=2, rules=[resubmit("preempted", budget=3)])
    job = space.create(manifest)
    job.has_run(2)

    job.evict(1)

    assert_agrees(foretell(space, manifest, "preempted none"), job, job.settles())


def test_the_example_is_resubmitted_for_a_gpu_fault_and_held_once_it_diverges(space):
    spec = yaml.safe_load((CHECKOUT / "examples" / "reasons.yaml").read_text())["spec"]
    script = spec["command"][-1].replace("exit 0", "echo 'step 7: loss is NaN' && exit 1")
    manifest = space.manifest(sh(script))
    manifest["spec"]["policy"] = spec["policy"]
    job = space.create(manifest)

    drill = foretell(space, manifest, "non-zero-exit:gpu-fault non-zero-exit:diverged")

    assert_agrees(drill, job, job.until(lambda status: status.get("hold"), "the hold"))
    header, row = space.kube.kubectl("get", "dj", job.name, "-n", space.name).stdout.splitlines()
    assert row[header.index("REASON") :].startswith("diverged ")
