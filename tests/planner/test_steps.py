"""Steps 2 to 8, their order, and what the plan then says."""

import pytest

from dispatch_operator.core.plan.rules import covering
from planner.planning import planned, policy, refused, rule

SHARED = {"checkpoint": {"mode": "shared", "claimName": "c"}}
EXIT = "non-zero-exit"


def trusting(reference, enforcer="supervisor"):
    return {"rule": reference, "enforcer": enforcer}


def enforcers(plan):
    return [entry.enforcer for entry in plan.rules]


def test_the_steps_refuse_in_order():
    """Every step has a fault, and each turn mends the one that was reported."""
    fields = {"command": [], "nodes": 2} | policy(rule(), supervisor=False, acceptUnenforced=[9])
    settings = {"capabilities": {"GatedSubmit": "No", "MultiNode": "No"}, "support": [], "offer": [5]}
    for kind, step, mend in [
        ("Invalid", 1, lambda: fields.pop("command")),
        ("Unsupported", 2, lambda: fields["policy"].update(unmatched="manual")),
        ("Unsupported", 3, lambda: fields.pop("nodes")),
        ("Rejected", 5, lambda: settings.pop("support")),
        ("Invalid", 6, lambda: fields["policy"].pop("acceptUnenforced")),
        ("Rejected", 7, lambda: settings.pop("offer")),
        ("Rejected", 8, lambda: fields["policy"].pop("supervisor")),
    ]:
        refused(kind, step, fields, **settings)
        mend()
    assert planned(fields, **settings).identity_weakened


@pytest.mark.parametrize("answer", ["No", "Unknown", False])
def test_presuming_absence_needs_a_gate_that_holds(answer):
    assert "set unmatched: manual" in refused("Unsupported", 2, capabilities={"GatedSubmit": answer})


@pytest.mark.parametrize("answer", ["No", "Unknown"])
@pytest.mark.parametrize(
    ("capability", "fields"),
    [
        ("MultiNode", {"nodes": 2}),
        ("Gpus", {"resources": {"gpus": 1}}),
        ("Queue", {"queue": "q"}),
        ("Priority", {"priority": "high"}),
        ("TimeLimit", {"timeLimit": "1h"}),
        ("HangDetection", {"hangTimeout": "1h"}),
        ("Checkpoint", SHARED),
        ("AvoidNodes", policy(rule(avoidNodes=True))),
    ],
)
def test_a_capability_is_needed_only_by_its_field(capability, fields, answer):
    lacking = {capability: answer}
    assert f"{capability}, which is {answer}" in refused("Unsupported", 3, fields, capabilities=lacking)
    assert planned(capabilities=lacking).unverified == []


@pytest.mark.parametrize("answer", ["No", "Unknown"])
def test_nothing_waives_attempt_injection(answer):
    fields = policy(rule(), unmatched="manual", acceptUnverified=[trusting(0)], acceptUnenforced=[0])
    assert "AttemptInjection" in refused("Unsupported", 3, fields, capabilities={"AttemptInjection": answer})


@pytest.mark.parametrize(
    ("field", "capability"), [("read", "OutputRead"), ("follow", "OutputFollow"), ("retain", "OutputRetained")]
)
def test_output_may_be_unknown_but_not_absent(field, capability):
    wanted = {"output": {field: True}}
    plan = planned(wanted, capabilities={capability: "Unknown"})
    assert plan.unverified == [capability]
    assert f"The backend cannot vouch for [{capability}]." in plan.summary
    assert "set it to false" in refused("Unsupported", 3, wanted, capabilities={capability: "No"})
    assert planned({"output": {field: False}}, capabilities={capability: "No"}).unverified == []


def test_an_extension_of_another_backend_is_unsupported():
    assert refused("Unsupported", 3, {"pod": {"spec": {}}}).startswith("spec.pod")


def test_weakened_identity_is_recorded_and_never_refused():
    assert "Identity is weakened: it reruns jobs." in planned(weakened="it reruns jobs").summary
    assert "identityWeakened" not in planned().document()


@pytest.mark.parametrize("support", [[], ["Yes", "Yes"]])
def test_the_adapter_answers_once_for_each_rule(support):
    assert "for 1 rules" in refused("Rejected", 5, policy(rule()), support=support)


@pytest.mark.parametrize(
    ("accepted", "words"),
    [
        ({"acceptUnenforced": [1]}, "acceptUnenforced: there is no rule 1; the policy's rules are: first"),
        ({"acceptUnenforced": [-1]}, "there is no rule -1"),
        ({"acceptUnverified": [trusting("frist")]}, "acceptUnverified: there is no rule frist"),
        ({"acceptUnverified": [trusting(0), trusting("first")]}, "names one rule twice"),
    ],
)
def test_the_accept_lists_name_rules_of_the_policy(accepted, words):
    assert words in refused("Invalid", 6, policy(rule(name="first"), **accepted))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"offer": [2]}, "rule 2, which the policy does not have"),
        ({"offer": [-1]}, "rule -1, which the policy does not have"),
        ({"offer": [0, 0]}, "rule 0, more than once"),
        ({"offer": [0], "support": ["No", "Yes"]}, "rule 0, whose action it says it cannot perform"),
        ({"offer": [0, 1]}, "rule 1, which runs nothing again"),
    ],
)
def test_an_incoherent_offer_is_rejected(settings, words):
    assert words in refused("Rejected", 7, policy(rule(), rule("hold", "hung")), **settings)


@pytest.mark.parametrize(
    ("fields", "answer", "kind", "words"),
    [
        ({"acceptUnverified": [trusting(0)], "acceptUnenforced": [0]}, "No", "Unsupported", "cannot resubmit"),
        ({"acceptUnenforced": [0]}, "Unknown", "Unsupported", "{rule: 0, enforcer: supervisor} to acceptUnverified"),
        ({"acceptUnverified": [trusting(0)], "supervisor": False}, "Unknown", "Rejected", "supervisor, which is off"),
        ({"supervisor": False}, "Yes", "Rejected", "add 0 to acceptUnenforced"),
    ],
)
def test_the_first_rule_without_an_enforcer_refuses(fields, answer, kind, words):
    message = refused(kind, 8, policy(rule(), rule("requeue", "hung"), **fields), support=[answer, "No"])
    assert message.startswith("spec.policy.rules[0]: ")
    assert words in message


@pytest.mark.parametrize("enforcer", ["backend", "supervisor", "nobody"])
def test_an_unknown_action_takes_the_enforcer_that_was_named(enforcer):
    plan = planned(policy(rule(name="a"), acceptUnverified=[trusting("a", enforcer)]), support=["Unknown"], offer=[0])
    assert (enforcers(plan), plan.unverified_rules) == ([enforcer], [0])
    assert plan.summary[0].endswith("(unverified)")


@pytest.mark.parametrize(("supervisor", "second"), [(True, "supervisor"), (False, "nobody")])
def test_the_backend_comes_before_the_supervisor_and_that_before_nobody(supervisor, second):
    fields = policy(rule(), rule("restart", "hung"), supervisor=supervisor, acceptUnenforced=[0, "1"])
    assert enforcers(planned(fields, offer=[0])) == ["backend", second]


def test_a_shared_checkpoint_turns_reruns_into_holds_and_takes_no_offer():
    rules = rule(), rule("restart", EXIT, exitCodes=[3]), rule("requeue", "requeued"), rule("hold", "hung")
    plan = planned(policy(*rules) | SHARED, offer=[0, 99])
    assert [(r.effective.action, r.effective.hold_for) for r in plan.rules] == [("hold", "24h")] * 3 + [("hold", "1h")]
    assert plan.rules[1].effective.exit_codes == [3]
    assert set(enforcers(plan)) == {"supervisor"}
    assert plan.summary[0].startswith("0 resubmit [preempted] takes effect as hold for 24h")


def test_the_summary_says_who_enforces_and_what_is_uncovered():
    rules = rule("resubmit", "preempted", "node-lost"), rule("restart", EXIT, exitCodes=[75, 76])
    assert planned(policy(*rules) | {"hangTimeout": "1h"}).summary == [
        "0 resubmit [preempted node-lost] enforced by the supervisor",
        "1 restart [non-zero-exit] on exit code 75 or 76 enforced by the supervisor",
        "No rule covers [out-of-memory time-limit non-zero-exit launch-failed no-capacity requeued unknown hung]: "
        "each fails the job and calls a person.",
    ]


def test_a_policy_can_leave_nothing_uncovered():
    plan = planned(policy(rule("escalate", *planned().uncovered)))
    assert (plan.uncovered, len(plan.summary)) == ([], 1)


def test_a_named_exit_code_wins_over_the_rule_for_the_rest():
    plan = planned(policy(rule("hold", EXIT), rule("restart", EXIT, exitCodes=[75])))
    assert [covering(plan, EXIT, code).index for code in (75, 1, None)] == [1, 0, 0]
    assert covering(plan, "preempted", 75) is None
