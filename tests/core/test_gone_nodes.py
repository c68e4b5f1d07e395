"""Karpenter adds no node for a pod that names one, so a node that no longer exists is not named."""

from dataclasses import replace
from datetime import timedelta

import pytest

from core.story import Story, rule
from dispatch_operator.core.port import End, NodeNews

AVOID = rule("preempted", "resubmit", budget=2, avoidNodes=True)
RESTART = rule("non-zero-exit", "restart", budget=1)


def delete(story, *nodes):
    """From now on the backend says that these are gone, but only of the nodes that it has to speak of."""

    async def find(job, search):
        found = await type(story.scheduler).find(story.scheduler, job, search)
        known = {*search.named_nodes, *(node for obj in found.objects for node in obj.nodes)}
        return replace(found, nodes=NodeNews(gone=known & set(nodes)))

    story.scheduler.find = find
    return story.look()


def avoided(story):
    return list(story.scheduler.requests[-1].avoid_nodes)


def waiting(story, rank=0):
    return story.change(rank, waiting="no node fits").wait("5m")


def test_a_node_that_went_with_the_loss_is_never_named():
    story = delete(Story(AVOID).start(), "node-0").end("preempted")

    assert [request.avoid_nodes for request in story.scheduler.requests] == [(), ()]


def test_a_node_that_goes_with_its_pods_during_the_backoff_is_never_named():
    story = Story(AVOID | {"backoff": "1m"}).lose("preempted")
    story.scheduler.remove(story.ranks()[0].uid)

    delete(story, "node-0").wait("2m")

    assert [request.avoid_nodes for request in story.scheduler.requests] == [(), ()]


def test_a_rank_that_waits_is_submitted_again_once_the_node_goes_at_no_cost_to_the_budget():
    story = waiting(Story(AVOID).lose("preempted"))
    assert avoided(story) == ["node-0"]

    waiting(delete(story, "node-0"))

    assert story.causes == ["preempted", "no-capacity", None]
    assert story.record.executions[1].detail == "It got no node while it avoided node-0, which no longer exists."
    assert (avoided(story), story.record.budgets[0].spent) == ([], 1)


def test_a_rank_that_waits_is_left_alone_while_it_has_another_node_to_name():
    story = waiting(Story(AVOID).lose("preempted").start("other-{}").end("preempted"))

    assert delete(story, "node-0").causes == ["preempted", "preempted", None]
    assert avoided(delete(story, "node-0", "other-0").wait("5m")) == []


def test_a_rank_that_runs_is_left_alone_and_only_its_successor_forgets_the_node():
    story = delete(Story(AVOID).lose("preempted").start("other-{}"), "node-0").wait("5m")
    assert story.causes == ["preempted", None]

    assert avoided(story.end("preempted")) == ["other-0"]


def test_an_element_of_an_array_that_succeeded_does_not_run_again_because_a_node_is_gone():
    story = Story(AVOID, nodes=2, array=True).start().end("none", rank=1).end("preempted")
    assert avoided(story) == ["node-0"]
    story.change(0, placed_at=story.now, started_at=story.now).change(0, end=End("none", story.now), alive=False)

    delete(waiting(story, rank=1), "node-0").wait("5m")

    assert story.causes == ["preempted", None]


def test_a_silent_node_that_goes_is_forgotten_and_one_that_a_rule_named_stays_avoided_for_good():
    story = Story(AVOID, rule("node-lost", "resubmit", budget=2), nodeSilentAfter="25s").lose("preempted")
    since = story.start("other-{}").wait("2m").now - timedelta(seconds=25)

    delete(story, "other-0").change(silent_since=since, unreachable_since=since)

    assert story.causes == ["preempted", "node-lost", None]
    assert (avoided(story), story.record.submissions[-1].silent_nodes) == (["node-0"], 0)


def test_a_restart_whose_node_goes_during_the_backoff_fails_the_job():
    story = Story(RESTART | {"backoff": "1m"}).lose("non-zero-exit", 1)

    delete(story, "node-0").wait("2m")

    assert len(story.scheduler.requests) == 1
    assert "it cannot restart, as the node node-0 no longer exists" in story.record.outcome.detail


@pytest.mark.parametrize("peer_started", [False, True])
def test_a_restarted_rank_whose_node_goes_while_it_waits_for_it_has_lost_its_node(peer_started):
    story = Story(RESTART, rule("node-lost", "resubmit", budget=1), nodes=2).lose("non-zero-exit", 1).wait("10s")
    story.change(1, waiting="no node fits")
    if peer_started:
        story.scheduler.start(story.ranks()[0].uid, "node-0")

    delete(story.look(), "node-1").wait("1m")

    assert story.causes == ["non-zero-exit", "node-lost", None]
    assert story.scheduler.requests[-1].same_nodes == ()


@pytest.mark.parametrize("array", [False, True])
def test_that_holds_if_its_peer_starts_before_the_scheduler_says_that_it_waits(array):
    story = Story(RESTART, rule("node-lost", "resubmit", budget=1), nodes=2, array=array)
    story.lose("non-zero-exit", 1).wait("10s").scheduler.start(story.ranks()[0].uid, "node-0")
    story.look().change(1, waiting="no node fits").wait("1m")

    delete(story, "node-1").wait("24h")

    assert story.causes[:2] == ["non-zero-exit", "node-lost"]


def test_a_restart_keeps_no_list_of_nodes_once_every_rank_has_its_own():
    story = Story(RESTART, nodes=2).lose("non-zero-exit", 1).wait("10s")
    assert story.record.submissions[-1].same_nodes == ["node-0", "node-1"]

    assert story.start().record.submissions[-1].same_nodes == []
