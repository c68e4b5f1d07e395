"""`drill` with reasons. Each goes through the real diagnosis."""

import pytest

from cli.plugin import job
from cli.test_drill import SLURM, column, drill, played, rule, with_rules
from dispatch_operator.core.diagnosis.signatures import REASONS

DIVERGED = {"reason": "diverged", "contains": "loss is NaN"}


def retry(causes, *reasons, **fields):
    return rule(causes, "resubmit", budget=5, avoidNodes=True, reasons=list(reasons), **fields)


@pytest.mark.parametrize("shape", [{}, {"nodes": 2}, {"nodes": 2, "gang": {}}], ids=str)
@pytest.mark.parametrize("reason", REASONS)
def test_each_built_in_reason_picks_its_rule(reason, shape):
    manifest = with_rules(rule("non-zero-exit", "escalate"), retry("non-zero-exit", reason), **shape)

    report = played(f"non-zero-exit:{reason} non-zero-exit", manifest)

    assert (column(report, "reason"), column(report, "action")) == ([reason, None], ["resubmit", "fail"])
    assert (report["budgets"], column(report, "backoff")) == ([{"rule": 1, "spent": 1}], [None, None])


def test_the_node_of_a_culprit_is_avoided_and_that_of_a_victim_is_not():
    manifest = with_rules(retry("non-zero-exit", "peer-lost", "gpu-fault"), nodes=2)

    report = played("non-zero-exit:peer-lost non-zero-exit:gpu-fault", manifest)

    assert [execution["avoidedNodes"] for execution in column(report, "next")] == [0, 1]


def test_an_exit_code_and_a_reason_go_together():
    manifest = with_rules(retry("non-zero-exit", "network"), retry("non-zero-exit", "network", exitCodes=[75]))

    report = played("non-zero-exit:75:network non-zero-exit:75:network non-zero-exit:network", manifest)

    assert column(report, "given") == ["non-zero-exit:75:network"] * 2 + ["non-zero-exit:1:network"]
    assert report["budgets"] == [{"rule": 0, "spent": 1}, {"rule": 1, "spent": 2}]


@pytest.mark.parametrize(
    "word",
    [
        *("hung:gpu-fault", "hung:diverged", "no-capacity:rendezvous", "launch-failed:rendezvous"),
        *(f"{cause}:node-unhealthy" for cause in ("hung", "node-lost", "preempted", "launch-failed", "unknown")),
    ],
)
def test_other_causes_have_reasons_too(word):
    cause, reason = word.split(":")

    report = played(word, job(nodes=2, policy={"rules": [retry(cause, reason)], "signatures": [DIVERGED]}))

    assert (column(report, "reason"), report["budgets"]) == ([reason], [{"rule": 0, "spent": 1}])


def test_the_signatures_of_the_job_and_of_its_backend_give_reasons():
    backend = SLURM | {"spec": SLURM["spec"] | {"signatures": [{"reason": "quota", "contains": "over quota"}]}}
    rules = [retry("non-zero-exit", "quota"), rule("non-zero-exit", "hold", holdFor="8h", reasons=["diverged"])]
    manifest = job(backend="hpc", policy={"rules": rules, "signatures": [DIVERGED]})

    report = played("non-zero-exit:quota non-zero-exit:diverged", manifest, backend)

    assert (column(report, "reason"), column(report, "action")) == (["quota", "diverged"], ["resubmit", "hold"])


def test_a_signature_that_an_earlier_one_hides_is_shown_up():
    signatures = [{"reason": "any-loss", "contains": "loss"}, DIVERGED]
    manifest = job(policy={"rules": [retry("non-zero-exit", "diverged")], "signatures": signatures})

    text = drill("non-zero-exit:diverged", manifest).stdout

    assert "does not get the reason diverged that way, and has any-loss" in text
    assert "No rule covers it." in text


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("non-zero-exit:gpu-falt", "did you mean gpu-fault?"),
        ("non-zero-exit:gpu-fault:75", "as in non-zero-exit:75, non-zero-exit:gpu-fault or"),
        ("non-zero-exit:1:2:network", "from 1 to 255"),
        ("out-of-memory:gpu-out-of-memory", "comes only with non-zero-exit, hung"),
        ("none:network", "cannot happen"),
        ("release:network", "write release"),
        ("hung:a\x1b[2J", r"'a\x1b[2J' is not"),
    ],
)
def test_a_bad_reason_is_explained_before_anything_is_played(word, message):
    result = drill(f"none {word}", job())

    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
