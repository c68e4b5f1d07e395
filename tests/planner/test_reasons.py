"""Rules with reasons, and the signatures that give reasons."""

import pytest

from dispatch_operator.api.backend import BackendSpec
from dispatch_operator.backends import site_of
from dispatch_operator.core.batch import grouping
from dispatch_operator.core.batch.planner import plan as plan_batch
from dispatch_operator.core.batch.planner import read_batch_spec
from dispatch_operator.core.job.inputs import read_spec
from dispatch_operator.core.plan.fallbacks import MAX_PLAN_BYTES
from dispatch_operator.core.plan.limits import stored_size
from dispatch_operator.core.plan.planner import plan
from dispatch_operator.core.plan.rules import covering
from planner.planning import planned, policy, refused, rule

DIVERGED = {"reason": "diverged", "contains": "loss is NaN", "hint": "Lower the learning rate."}
QUOTA = {"reason": "quota", "contains": "lustre quota"}


def on_exit(*reasons, action="resubmit", **fields):
    return rule(action, "non-zero-exit", **({"reasons": list(reasons)} if reasons else {}), **fields)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("cause", "code", "reason", "name"),
    [
        ("non-zero-exit", 1, None, "any"),
        ("non-zero-exit", 1, "disk-full", "any"),
        ("non-zero-exit", 75, None, "code"),
        ("non-zero-exit", 75, "network", "reason"),
        ("non-zero-exit", 1, "gpu-fault", "reason"),
        ("non-zero-exit", 75, "gpu-fault", "both"),
        ("hung", None, "gpu-fault", "both"),
        ("hung", None, "network", None),
        ("hung", None, None, None),
    ],
)
def test_the_narrowest_rule_that_matches_covers_a_loss_wherever_it_stands(order, cause, code, reason, name):
    rules = [
        on_exit(name="any"),
        on_exit(name="code", exitCodes=[75]),
        on_exit("gpu-fault", "network", name="reason"),
        rule("resubmit", "non-zero-exit", "hung", name="both", reasons=["gpu-fault"], exitCodes=[75]),
    ]
    found = covering(planned(policy(*rules[::order])), cause, code, reason)
    assert (found and found.rule.name) == name


def test_a_rule_with_reasons_leaves_its_causes_uncovered_and_the_summary_says_so():
    fields = policy(on_exit("gpu-fault", "diverged"), signatures=[DIVERGED])
    made = planned(fields, offered={"signatures": [QUOTA]})
    assert made.uncovered == planned().uncovered
    assert made.summary[:4] == [
        "0 resubmit [non-zero-exit] for the reason gpu-fault or diverged enforced by the supervisor",
        f"No rule covers [{' '.join(made.uncovered)}], except for the reasons above: "
        "each fails the job and calls a person.",
        "A matching rule with reasons outranks one without. The backend knows no reasons, so it enforces no rule.",
        "Signatures are tried in this order: 1 from the job, 1 from backend lab, the built-in ones.",
    ]


def test_a_job_without_the_new_fields_has_no_trace_of_them_in_its_plan():
    text = str(planned(policy(on_exit())).document()).lower()
    assert ("reason" in text, "signature" in text) == (False, False)


def test_a_shared_checkpoint_holds_for_the_same_reasons():
    made = planned(policy(on_exit("network")) | {"checkpoint": {"mode": "shared", "path": "/c"}})
    assert (made.rules[0].effective.action, made.rules[0].effective.reasons) == ("hold", ["network"])


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        (
            [on_exit("gpu-fault", "network"), on_exit("network")],
            "rules[1].reasons: network with non-zero-exit is already covered by rule 0",
        ),
        (
            [on_exit("network", exitCodes=[3, 4]), on_exit("network", exitCodes=[4])],
            "rules[1].exitCodes: 4 with the reason network is already covered by rule 0",
        ),
        ([on_exit("network", "network")], "rules[0].reasons: network is listed twice"),
        ([on_exit("gpu-falt")], "no signature of the job or its backend gives it; did you mean gpu-fault?"),
        ([on_exit("GPU fault")], "rules[0].reasons[0]: "),
        ([rule("hold", "out-of-memory", reasons=["gpu-out-of-memory"])], "can never match, as gpu-out-of-memory"),
        ([rule("hold", "node-lost", reasons=["network"])], "comes only with [non-zero-exit hung no-capacity"),
        ([rule("hold", "time-limit", reasons=["node-unhealthy"])], "can never match"),
    ],
)
def test_rules_that_overlap_or_cannot_match_are_invalid(rules, message):
    assert message in refused("Invalid", 1, policy(*rules))


def test_rules_may_share_a_cause_or_a_reason():
    rules = on_exit("network"), on_exit("gpu-fault"), rule("hold", "hung", reasons=["network"])
    assert len(planned(policy(*rules, rule("resubmit", "node-lost", reasons=["node-unhealthy"]))).rules) == 4


@pytest.mark.parametrize(("text", "fault"), [(" \t", "is blank"), ("a\nb", "has a line break"), ("", "must not be")])
def test_a_signature_needs_one_line_of_text(text, fault):
    signatures = [{"reason": "mine", "contains": text}]
    assert f"spec.policy.signatures[0].contains: {fault}" in refused("Invalid", 1, policy(signatures=signatures))
    on_backend = refused("Invalid", 1, offered={"signatures": signatures})
    assert f"mend DispatchBackend lab: spec.signatures[0].contains: {fault}" in on_backend


def test_the_backends_signatures_give_reasons_and_are_copied_into_the_plan_of_a_job_and_of_a_batch():
    made = planned(policy(on_exit("quota")), offered={"signatures": [QUOTA]})
    assert made.document()["resolved"]["signatures"] == [QUOTA]

    template = {"image": "busybox"} | policy(rule("hold", "hung", reasons=["quota"]))
    batch = read_batch_spec({"tasks": [{"command": ["true"]}], "template": template})
    site = site_of("lab", BackendSpec(adapter="memory", signatures=[QUOTA]), None)
    assert plan_batch(batch, grouping.group(batch), site).resolved.signatures == made.resolved.signatures
    bare = site_of("lab", BackendSpec(adapter="memory"), None)
    assert "spec.template.policy.rules[0].reasons: quota" in plan_batch(batch, grouping.group(batch), bare).message


def test_what_would_crowd_status_is_refused():
    signatures = [{"reason": f"r{number}-{'x' * 55}", "contains": "<" * 200} for number in range(50)]
    assert "past the limit of 8,192" in refused("Invalid", 1, offered={"signatures": signatures})
    assert planned(policy(signatures=signatures)).resolved.signatures == []
    rules = [on_exit(*(s["reason"] for s in signatures[start : start + 16])) for start in (0, 16, 32)]
    assert "past the limit of 1,024" in refused("Invalid", 1, policy(*rules, signatures=signatures))


def test_one_rule_with_reasons_takes_every_rule_from_the_backend():
    native = rule("requeue", "preempted")
    assert planned(policy(native, on_exit()), offer=[0]).rules[0].enforcer == "backend"
    made = planned(policy(native, on_exit("network")), offer=[0, 1])
    assert [it.enforcer for it in made.rules] == ["supervisor", "supervisor"]


def test_slurm_says_that_a_requeue_is_then_a_new_job():
    settings = {"local": True, "directory": "/jobs", "site": {"requeue": True}}
    spec = read_spec({"command": ["true"]} | policy(on_exit(action="requeue"), on_exit("network", action="hold")))
    made = plan(spec, site_of("hpc", BackendSpec(adapter="slurm", settings=settings), None))
    assert made.rules[0].enforcer == "supervisor"
    assert "Slurm cannot carry out rule 0 by itself, so each requeue is a new Slurm job." in made.summary


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"acceptUnverified": [{"rule": 0, "enforcer": "backend"}]}, "acceptUnverified names the backend, but only"),
        ({"supervisor": False}, "as only the supervisor can enforce a policy that has reasons"),
    ],
)
def test_a_policy_with_reasons_cannot_be_left_to_the_backend(fields, words):
    assert words in refused("Rejected", 8, policy(rule("requeue"), on_exit("network"), **fields), offer=[0])


def test_signatures_and_reasons_at_their_limits_make_no_larger_a_plan_than_the_longest_history_fits_beside():
    signatures = [{"reason": f"r{number:062}", "contains": "x" * 72} for number in range(50)]
    names = [signature["reason"] for signature in signatures]

    made = planned(policy(rule("hold"), on_exit(*names[:15])), offered={"signatures": signatures})

    assert stored_size(made.document()) <= MAX_PLAN_BYTES
