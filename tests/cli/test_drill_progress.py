"""`drill` with published steps and silent nodes."""

import pytest

from cli.test_drill import column, drill, played, rule, with_rules

RULE = rule("preempted node-lost", "resubmit", budget=1, refill="checkpoint")
REFILLED = with_rules(RULE, checkpoint={"claimName": "checkpoints"})


def test_only_a_step_above_all_earlier_ones_refills_the_budget():
    report = played("preempted published:9 preempted published preempted published:10 published:3 preempted", REFILLED)

    assert column(report, "action") == ["resubmit", None, "resubmit", None, "resubmit", None, None, "fail"]
    steps = [(step["published"], step.get("refilled", [])) for step in report["steps"] if "published" in step]
    assert steps == [(9, [0]), (10, [0]), (10, []), (3, [])]


def test_the_text_says_what_a_step_refills():
    text = drill("preempted published preempted published:1 preempted", REFILLED).stdout

    assert "Step 1 is published\n    That refills the budget of rule 0.\n" in text
    assert "Step 1 is published\n    That refills no budget.\n" in text
    assert "Its budget of 1 is already spent, with no new step since." in text


def test_a_silent_node_is_lost_and_avoided_without_avoid_nodes():
    (step,) = played("node-silent", with_rules(rule("node-lost", "resubmit", budget=1), nodeSilentAfter="25s"))["steps"]

    assert (step["after"], step["cause"], step["action"]) == ("25s", "node-lost", "resubmit")
    assert step["next"]["avoidedNodes"] == 1


def test_both_are_ignored_by_a_job_without_their_fields():
    published, silent = column(played("published node-silent", with_rules()), "ignored")

    assert "no isolated checkpoint" in published
    assert "without nodeSilentAfter" in silent


@pytest.mark.parametrize("word", ["published:", "published:-1", "published:1:2", "published:x", "node-silent:3"])
def test_a_bad_step_is_a_bad_argument(word):
    result = drill(word, REFILLED)

    assert (result.exit_code, word in result.stderr) == (2, True)
