"""What the rules do after a loss."""

import pytest

from core.story import Story, rule
from dispatch_operator.core.port import End

SHARED = {"mode": "shared", "path": "/checkpoints"}


def epochs(story):
    return [request.epoch for request in story.scheduler.requests]


def test_a_rule_acts_as_often_as_its_budget_whichever_of_its_causes_strikes():
    story = Story(rule("preempted node-lost", "resubmit", budget=2))
    story.lose("preempted").lose("node-lost").lose("preempted")
    assert epochs(story) == [1_000_000, 2_000_000, 3_000_000]
    assert story.escalations == ["failed:preempted"]
    assert "rule 0 has spent its budget of 2" in story.record.outcome.detail


def test_the_backoff_passes_before_the_rerun():
    story = Story(rule("preempted", "resubmit", budget=1, backoff="90s")).lose("preempted")
    assert story.record.message == "Will resubmit after preempted, at 2030-01-01T00:01:30Z."
    assert story.wait("1h").scheduler.request_times == [0, 90]


@pytest.mark.parametrize(("exit_code", "phase"), [(75, "Queued"), (2, "Held"), (1, "Failed")])
def test_a_rule_with_the_exit_code_outranks_the_rule_for_the_rest(exit_code, phase):
    story = Story(
        rule("non-zero-exit", "escalate"),
        rule("non-zero-exit", "restart", budget=1, exitCodes=[75]),
        rule("non-zero-exit", "hold", holdFor="1h", exitCodes=[2]),
    )
    assert story.lose("non-zero-exit", exit_code).record.phase == phase


def test_a_spent_rule_can_hold_and_a_release_spends_nothing():
    story = Story(rule("preempted", "resubmit", budget=1, whenSpent="hold", holdFor="8h"))
    assert story.lose("preempted").lose("preempted").record.hold.instance == "hold-2000000"
    assert (story.events["hold-2000000"].warning, story.deliveries) == (True, ["hold-2000000"])
    story.answer("release", "hold-2000000")
    assert (epochs(story)[-1], story.record.budgets[0].spent) == (3_000_000, 1)


def test_memory_grows_from_the_last_request_up_to_its_ceiling():
    grow = {"memory": {"percent": 50, "upTo": "10Gi"}}
    story = Story(rule("out-of-memory", "resubmit", budget=4, grow=grow), resources={"memory": "4Gi"})
    for _ in range(4):
        story.lose("out-of-memory")
    asked = [request.resolved.resources.memory for request in story.scheduler.requests]
    assert asked == ["4Gi", "6144Mi", "9216Mi", "10Gi", "10Gi"]


def test_a_grown_time_limit_is_enforced_and_outlasts_other_rules():
    grow = {"timeLimit": {"percent": 100, "upTo": "3h"}}
    rules = rule("time-limit", "resubmit", budget=3, grow=grow), rule("preempted", "resubmit", budget=1)
    story = Story(*rules, timeLimit="1h").start().wait("1h").lose("preempted").start().wait("2h")
    assert [request.resolved.time_limit for request in story.scheduler.requests] == ["1h", "2h", "2h", "3h"]
    assert story.scheduler.request_times[-1] == 3 * 3600


def test_the_nodes_on_which_losses_began_are_avoided():
    story = Story(rule("preempted", "resubmit", budget=2, avoidNodes=True), nodes=2)
    story.start().end("preempted", rank=1).start().end("preempted", rank=0)
    assert [request.avoid_nodes for request in story.scheduler.requests] == [(), ("node-1",), ("node-1", "node-0")]


def test_a_restart_keeps_the_submission_and_the_nodes_and_waits_for_the_old_ranks():
    story = Story(rule("out-of-memory", "restart", budget=1), nodes=2)
    story.scheduler.grace = "30s"
    assert epochs(story.lose("out-of-memory").wait("5m")) == [1_000_000]
    again = story.end("unknown", rank=1).scheduler.requests[-1]
    assert (again.submission, again.attempt, again.epoch, again.same_nodes) == (1, 2, 1_000_001, ("node-0", "node-1"))


def test_a_restart_fails_the_job_if_one_of_its_nodes_is_lost():
    story = Story(rule("out-of-memory", "restart", budget=1), nodes=2).start()
    story.change(rank=1, unreachable_since=story.now).end("out-of-memory").wait("30s")
    assert story.escalations == ["failed:out-of-memory"]
    assert "it cannot restart, as the node of" in story.record.outcome.detail


def test_a_resubmit_does_not_wait_for_a_rank_out_of_reach_but_settlement_does():
    story = Story(rule("node-lost", "resubmit", budget=1)).start()
    story.change(unreachable_since=story.now).wait("30s").lose("none", 0)
    assert (story.record.phase, story.record.is_true("Settled")) == ("Succeeded", False)
    story.scheduler.remove(story.ranks(0)[0].uid)
    assert story.look().record.is_true("Settled")


def test_a_resubmit_gives_a_rank_on_a_live_node_its_grace_period_and_little_more():
    story = Story(rule("time-limit", "resubmit", budget=1), timeLimit="100s")
    story.scheduler.grace = "60s"
    assert story.start().wait("1h").scheduler.request_times == [0, 190]


@pytest.mark.parametrize("action", ["resubmit", "restart"])
def test_a_rank_still_gets_its_grace_period_if_the_operator_died_before_stopping_it(action):
    story = Story(rule("preempted", action, budget=1), nodes=2)
    story.scheduler.grace, story.scheduler.failing = "60s", {"stop"}
    story.lose("preempted").pause_operator("2h").scheduler.failing = set()
    assert story.look().wait("59s").record.phase == "Recovering"
    assert story.end("unknown", rank=1).record.phase == "Queued"


@pytest.mark.parametrize(("action", "phase"), [("resubmit", "Queued"), ("restart", "Failed"), ("requeue", "Failed")])
def test_a_stop_that_keeps_failing_holds_up_recovery_only_until_the_cleanup_deadline(action, phase):
    story = Story(rule("preempted", action, budget=1), nodes=2, cleanupDeadline="1m")
    story.scheduler.failing = {"stop"}
    assert story.lose("preempted").wait("59s").record.phase == "Recovering"
    assert story.wait("1s").record.phase == phase


def test_with_a_shared_checkpoint_a_resubmit_is_a_hold_for_a_day_whose_release_still_avoids_the_node():
    story = Story(rule("preempted", "resubmit", budget=1, avoidNodes=True), checkpoint=SHARED).lose("preempted")
    assert story.wait("23h59m59s").escalations == []
    assert story.wait("1s").escalations == ["overdue:hold-1000000"]
    assert story.answer("release", "hold-1000000").scheduler.requests[1].avoid_nodes == ("node-0",)


def test_a_native_rerun_is_an_execution_of_its_own_and_spends_budget():
    story = Story(rule("preempted", "requeue", budget=1), backend={"offer": [0]}).start().rerun_natively("preempted")
    assert [(e.epoch, e.cause) for e in story.record.executions] == [(1_000_000, "preempted"), (1_000_001, None)]
    assert story.rerun_natively("preempted").escalations == ["failed:preempted"]


def test_a_restart_does_not_reuse_the_epoch_of_a_rerun_that_nobody_asked_for():
    story = Story(rule("requeued", "restart", budget=1)).start().rerun_natively("requeued")
    assert epochs(story) == [1_000_000, 1_000_002]


def test_a_new_submission_tells_the_backend_what_is_left_of_its_budgets():
    rules = rule("preempted", "requeue", budget=3), rule("time-limit", "resubmit", budget=1)
    story = Story(*rules, backend={"offer": [0]}, timeLimit="1m").start().rerun_natively("preempted")
    # It reruns once more between the record of its loss and our stop.
    story.scheduler.failing = {"stop"}
    story.wait("1m").scheduler.failing = set()
    story.change(reruns=(End("preempted"), End("preempted")))
    assert [request.budgets for request in story.scheduler.requests] == [{0: 3}, {0: 1}]


def test_an_object_is_retained_until_its_stop_has_landed():
    story = Story()
    story.scheduler.failing = {"stop"}
    assert story.start().edit(cancel=True).ranks()[0].retained
    story.scheduler.failing = set()
    assert not story.wait("1m").ranks()[0].retained


@pytest.mark.parametrize("action", ["resubmit", "restart"])
def test_a_job_never_runs_again_from_a_changed_spec(action):
    story = Story(rule("preempted", action, budget=1)).edit(spec_hash="changed")
    assert "change it back" in story.record.message
    story.lose("preempted").wait("1h")
    assert (story.escalations, epochs(story)) == (["failed:preempted"], [1_000_000])
    assert story.record.is_true("Settled")
