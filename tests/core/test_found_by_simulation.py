"""Faults that the simulator found, each as the shortest story that shows it."""

from copy import deepcopy

import pytest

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


def test_a_later_releases_field_in_a_submissions_resources_is_kept_and_ignored():
    story = Story(rule("preempted", "resubmit", budget=1), resources={"memory": "1Gi"})
    status = deepcopy(story.status)
    status["submissions"][0]["resolved"]["resources"]["disk"] = "1Ti"

    story.tamper(status).lose("preempted")

    resources = [submission["resolved"]["resources"] for submission in story.status["submissions"]]
    assert resources == [{"memory": "1Gi", "disk": "1Ti"}, {"memory": "1Gi"}]


def moving(*rules, **spec):
    fallbacks = [{"name": "campus", "backend": "other"}]
    return Story(*rules, fallbacks=fallbacks, others={"other": {"outside": True}}, **spec)


def test_a_create_that_lands_late_on_a_cleared_backend_is_stopped_although_the_first_search_for_it_fails():
    story = moving(rule("preempted", "resubmit", budget=1, fallBack=True), replies=["no-answer"])
    assert story.wait("10s").lose("preempted").start().wait("1h").record.moves[0].cleared

    late = story.first.create_rank(story.first.requests[0], 0)
    story.first.failing = {"find"}
    story.look().first.failing = set()

    assert not story.wait("1m").first.entries[late.uid].state.alive


@pytest.mark.parametrize("refused", [False, True])
def test_a_silent_node_is_not_named_to_another_scheduler(refused):
    grow = {"memory": {"percent": 50, "upTo": "8Gi"}}
    moves = rule("node-lost", "resubmit", budget=2, fallBack=True, grow=grow, whenSpent="hold", holdFor="1h")
    story = moving(moves, rule("preempted", "resubmit", budget=1), nodeSilentAfter="30s", resources={"memory": "1Gi"})
    story.others["other"].replies = ["fatal"] * refused
    story.start().change(silent_since=story.now, unreachable_since=story.now)

    if refused:
        story.answer("release", story.record.hold.instance)
    else:
        story.lose("preempted")

    assert [request.avoid_nodes for request in story.others["other"].requests] == [(), ()]


@pytest.mark.parametrize("goes", [True, False])
def test_an_object_is_foreign_only_if_it_outlasts_the_answers_of_both_backends_on_its_scheduler(goes):
    moves = rule("preempted", "resubmit", budget=1, fallBack=True)
    story = Story(moves, fallbacks=[{"name": "other", "backend": "other"}], others={"other": {}}).lose("preempted")
    stray, find = story.first.create_foreign(story.jobs["train"].subject.ref, "stray"), story.scheduler.find

    async def find_late(job, search):
        if goes and search.fresh:
            story.first.entries.pop(stray.uid, None)
        return await find(job, search)

    story.scheduler.find = find_late

    assert story.look().escalations == ([] if goes else ["foreign:stray"])
