"""Step 1: a spec whose fields do not fit together, or that names a backend that it cannot use."""

import pytest

from planner.planning import planned, policy, refused, rule

UID = "0" * 8 + "-0000" * 3 + "-" + "0" * 12
EXIT = "non-zero-exit"
MEMORY = {"memory": {"percent": 50, "upTo": "2Gi"}}
TIME = {"timeLimit": {"percent": 50, "upTo": "2h"}}


@pytest.mark.parametrize(
    ("fields", "start"),
    [
        ({"command": []}, "spec.command: is required"),
        ({"command": [""]}, "spec.command: is required"),
        ({"env": {"A": "1", "DISPATCH_RANK": "1"}}, "spec.env.DISPATCH_RANK: names starting"),
        ({"checkpoint": {}}, "spec.checkpoint: say where"),
        ({"checkpoint": {"claimName": "a", "volume": "b"}}, "spec.checkpoint: say where"),
        ({"checkpoint": {"claimName": "a", "mode": "shared", "resumeFrom": UID}}, "spec.checkpoint.resumeFrom"),
        ({"backend": "lap"}, "spec.backend: there is no DispatchBackend lap; did you mean lab?"),
    ],
)
def test_a_faulty_spec_is_invalid(fields, start):
    assert refused("Invalid", 1, fields).startswith(start)


@pytest.mark.parametrize(
    ("rules", "fields", "start"),
    [
        ([rule("resubmit", "none")], {}, "causes: none is not a failure"),
        ([rule("resubmit", "cancelled")], {}, "causes: cancelled is not a failure"),
        ([rule("resubmit", "hung", "hung")], {}, "causes: hung is listed twice"),
        ([rule("restart", "node-lost")], {}, "action: restart stays on the same nodes"),
        ([rule("restart", "no-capacity")], {}, "action: restart stays on the same nodes"),
        ([rule("restart")], {"nodes": 129}, "action: restart is limited to jobs of 128"),
        ([rule(exitCodes=[3])], {}, "exitCodes: narrows"),
        ([rule("requeue", budget=None)], {}, "budget: is required on requeue"),
        ([rule("hold", budget=1)], {}, "budget: has no meaning on hold"),
        ([rule("escalate", backoff="1s")], {}, "backoff: has no meaning on escalate"),
        ([rule("escalate", whenSpent="fail")], {}, "whenSpent: has no meaning"),
        ([rule("hold", holdFor=None)], {}, "holdFor: is required"),
        ([rule(whenSpent="hold")], {}, "holdFor: is required"),
        ([rule(holdFor="1h")], {}, "holdFor: has no meaning"),
        ([rule("restart", avoidNodes=True)], {}, "avoidNodes: goes with resubmit"),
        ([rule("restart", grow=MEMORY)], {}, "grow: goes with resubmit"),
        ([rule(grow={})], {}, "grow: grows nothing"),
        ([rule(grow=MEMORY)], {}, "grow.memory: has nothing to grow from"),
        ([rule(grow=MEMORY)], {"resources": {"memory": "3G"}}, "grow.memory.upTo: is below the 3G"),
        ([rule(grow=TIME)], {}, "grow.timeLimit: has nothing to grow from"),
        ([rule(grow=TIME)], {"timeLimit": "121m"}, "grow.timeLimit.upTo: is below the 121m"),
        ([rule(name="a"), rule("hold", "hung", name="a")], {}, "name: rule 0 is already named a"),
        ([rule(), rule("hold")], {}, "causes: preempted is already covered by rule 0"),
        ([rule("hold", EXIT), rule("restart", EXIT)], {}, f"causes: {EXIT} is already covered"),
        ([rule("hold", EXIT, exitCodes=[1, 2]), rule("hold", EXIT, exitCodes=[2])], {}, "exitCodes: 2 is already"),
    ],
)
def test_a_faulty_rule_is_named_by_its_number(rules, fields, start):
    assert refused("Invalid", 1, policy(*rules) | fields).startswith(f"spec.policy.rules[{len(rules) - 1}].{start}")


def test_a_cycle_is_spelt_out():
    assert "a -> b -> a is a cycle" in refused("Invalid", 1, {"after": ["b"]}, cycle=["a", "b", "a"])


@pytest.mark.parametrize(
    ("offered", "words"),
    [
        ({"namespaces": []}, "lab is not open to the namespace team"),
        ({"adapter": "memroy"}, "did you mean memory?"),
        ({"settings": {"ofer": []}}, "must mend DispatchBackend lab: spec.settings.ofer"),
    ],
)
def test_a_backend_that_cannot_be_used_is_invalid(offered, words):
    assert words in refused("Invalid", 1, offered=offered)


def test_the_backends_defaults_fill_gaps_field_by_field_and_can_be_grown():
    defaults = {"resources": {"cpu": 1, "memory": "1Gi"}, "queue": "slow", "timeLimit": "1h"}
    fields = policy(rule(grow=MEMORY | TIME)) | {"resources": {"cpu": 4, "gpus": 1}}
    resolved = planned(fields, offered={"defaults": defaults}).resolved
    assert resolved.resources.document() == {"cpu": "4", "memory": "1Gi", "gpus": 1, "gpuResource": "nvidia.com/gpu"}
    assert (resolved.queue, resolved.time_limit) == ("slow", "1h")
