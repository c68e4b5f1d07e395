"""Faults that the simulator found, each as the shortest story that shows it."""

from core.story import Story, rule
from dispatch_operator.core.port import Found


def test_a_rerun_by_the_scheduler_does_not_replace_a_loss_whose_ranks_are_being_stopped():
    rules = rule("preempted", "requeue", budget=2), rule("time-limit", "hold", holdFor="1h")
    story = Story(*rules, backend={"offer": [0]}, timeLimit="1m", resources={"memory": "1Gi"})
    story.scheduler.grace = "30s"
    assert story.start().wait("1m").record.executions[0].provisional.cause == "time-limit"

    story.rerun_natively("preempted")

    assert (story.causes, story.record.phase) == (["time-limit"], "Held")


def test_rank_0_is_the_missing_peer_if_it_got_its_node_after_the_time_limit_and_before_anybody_looked():
    story = Story(nodes=2, timeLimit="1m")
    story.scheduler.start(story.ranks()[1].uid, "node-1")
    story.look().pause_operator("2m").scheduler.start(story.ranks()[0].uid, "node-0")

    assert (story.look().causes, story.record.executions[0].rank) == (["no-capacity"], 0)


def test_the_record_stays_readable_however_often_a_grown_job_is_refused_and_released():
    grow = {"memory": {"percent": 50, "upTo": "8Gi"}}
    covered = rule("out-of-memory", "resubmit", budget=3, grow=grow, whenSpent="hold", holdFor="1h")
    story = Story(covered, resources={"memory": "1Gi"})
    story.scheduler.replies = ["fatal"] * 7
    story.lose("out-of-memory")

    for _ in range(7):
        story.answer("release", story.record.hold.instance)

    assert story.start().end("none").record.phase == "Succeeded"


def test_a_long_execution_ends_a_crash_loop_even_if_its_rule_has_a_backoff_of_its_own():
    story = Story(rule("non-zero-exit", "resubmit", budget=9), rule("preempted", "resubmit", budget=1, backoff="0"))
    for _ in range(4):
        story.lose("non-zero-exit", 1)
    story.start().wait("1h").end("preempted")

    lost_at = story.now
    assert story.lose("non-zero-exit", 1).now == lost_at


def test_a_rank_of_a_gang_whose_barrier_was_lifted_too_late_did_have_a_node():
    story = Story(nodes=2, gang={}).start()
    first, second = (rank.uid for rank in story.ranks())
    story.scheduler.start(first, "node-0")
    story.look().pause_operator("1m").scheduler.finish(first, "non-zero-exit", 1)
    # As when the call that lifts it has been stalled until now.
    story.pause_operator("1m").scheduler.start(second, "node-1")

    assert (story.look().causes, story.record.executions[0].node) == (["launch-failed"], "node-1")


def test_a_job_does_not_become_running_while_the_cache_lacks_one_of_its_ranks(monkeypatch):
    story = Story(nodes=2)
    first = story.ranks()[0].uid
    story.scheduler.start(first, "node-0")

    async def find(job, search):
        return Found([story.scheduler.entries[first].state])

    monkeypatch.setattr(story.scheduler, "find", find)
    # The operator died after it had opened the ranks, and before it could say so.
    assert story.tamper(story.status | {"phase": "Submitting"}).record.phase == "Queued"
