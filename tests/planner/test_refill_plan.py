"""What the plan says and refuses about `refill` and `nodeSilentAfter`."""

import pytest

from dispatch_operator.core.batch.planner import read_batch_spec
from planner.planning import planned, policy, refused, rule

ISOLATED = {"checkpoint": {"path": "/checkpoints"}}
REFILLED = rule("requeue", budget=3, refill="checkpoint")


def test_the_supervisor_enforces_every_rule_of_a_policy_with_refill():
    made = planned(ISOLATED | policy(REFILLED, rule("requeue", "node-lost")), offer=[0, 1])

    assert [it.enforcer for it in made.rules] == ["supervisor", "supervisor"]
    assert "Rule 0's budget of 3 counts only the losses since a new highest step was published." in made.summary
    assert not any(line.startswith("Rule 1") for line in made.summary)


def test_refill_is_not_left_to_the_backend_even_on_request():
    off = ISOLATED | policy(REFILLED, supervisor=False)
    trusted = ISOLATED | policy(REFILLED, acceptUnverified=[{"rule": 0, "enforcer": "backend"}])

    assert "only the supervisor can enforce a policy that has refill" in refused("Rejected", 8, off, offer=[0])
    assert "remove refill from every rule" in refused("Rejected", 8, trusted, support=["Unknown"])


@pytest.mark.parametrize(
    ("fields", "fix"),
    [
        (policy(REFILLED), "add spec.checkpoint"),
        (policy(REFILLED) | {"checkpoint": {"mode": "shared", "path": "/c"}}, "set spec.checkpoint.mode to isolated"),
        (policy(rule("hold", refill="checkpoint")) | ISOLATED, "no meaning on hold"),
        (policy(rule("escalate", refill="checkpoint")) | ISOLATED, "no meaning on escalate"),
        (policy(REFILLED) | ISOLATED | {"array": True, "nodes": 2}, "an array"),
    ],
)
def test_refill_needs_a_budget_and_one_isolated_checkpoint(fields, fix):
    message = refused("Invalid", 1, fields)

    assert message.startswith("spec.policy.rules[0].refill: ")
    assert fix in message


@pytest.mark.parametrize(
    ("fields", "field"),
    [(policy(rule("resubmit", "node-lost"), REFILLED), "policy.rules[1].refill"), ({"progress": True}, "progress")],
)
def test_a_batch_is_refused_refill_and_progress_by_name(fields, field):
    template = {"image": "busybox"} | ISOLATED | fields

    refusal = read_batch_spec({"template": template, "sweep": {"command": ["true"], "count": 2}})

    assert (refusal.kind, refusal.message.partition(":")[0]) == ("Invalid", f"spec.template.{field}")


@pytest.mark.parametrize("silence", ["0", "19s", "19999ms"])
def test_a_silence_under_20s_is_invalid(silence):
    message = refused("Invalid", 1, {"nodeSilentAfter": silence})

    assert message.startswith("spec.nodeSilentAfter: ")
    assert message.endswith("use 20s or more")


def test_the_plan_records_and_explains_the_silence():
    made = planned({"nodeSilentAfter": "20s"})

    assert made.resolved.node_silent_after == "20s"
    assert any("has not renewed its Lease for 20s is lost" in line for line in made.summary)
    assert any("Nothing fences" in line for line in made.summary)
    assert not any("Nothing fences" in line for line in planned({"nodeSilentAfter": "20s"} | ISOLATED).summary)
    assert "nodeSilentAfter" not in planned().resolved.document()
