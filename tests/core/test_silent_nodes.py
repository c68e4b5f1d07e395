from dataclasses import replace
from datetime import timedelta

import pytest

from core.story import Story, rule
from dispatch_operator.core.port import End, NodeNews

RESUBMIT = rule("node-lost", "resubmit", budget=1)


def running(*rules, **spec):
    return Story(*rules, **{"nodes": 2, "nodeSilentAfter": "25s"} | spec).start().wait("2m")


def silence(story, rank=1):
    since = story.now - timedelta(seconds=25)
    return story.change(rank, silent_since=since, unreachable_since=since)


def tell(story, **news):
    """The backend says this of its nodes from now on."""

    async def find(job, search):
        return replace(await type(story.scheduler).find(story.scheduler, job, search), nodes=NodeNews(**news))

    story.scheduler.find = find
    return story.look()


def avoided(story):
    return list(story.scheduler.requests[-1].avoid_nodes)


def test_a_silent_node_is_lost_at_its_last_sign_of_life_and_the_rerun_avoids_it_at_once():
    story = silence(running(RESUBMIT))

    lost = story.record.executions[0]
    assert (lost.cause, lost.node, lost.ended_at) == ("node-lost", "node-1", story.now - timedelta(seconds=25))
    assert "node-1 has not renewed its Lease" in lost.detail
    assert story.ranks(0)[1].alive
    assert avoided(story) == ["node-1"]
    assert "It avoids node-1" in story.record.message


def test_a_peer_that_exited_first_does_not_take_the_blame():
    story = running(RESUBMIT)
    story.scheduler.grace = "30s"

    silence(story.end("non-zero-exit", 1).wait("20s"))

    assert story.causes == ["node-lost", None]


def test_a_rank_that_was_given_a_silent_node_did_not_end_before_it_was_placed():
    story = silence(Story(RESUBMIT, nodes=2, nodeSilentAfter="25s").start())

    assert story.record.executions[0].ended_at == story.now


@pytest.mark.parametrize(("back", "expected"), [([], ["node-1"]), (["node-1"], [])])
def test_a_release_avoids_the_node_unless_it_is_back_even_after_a_restart_of_the_operator(back, expected):
    story = silence(running(rule("node-lost", "hold", holdFor="1h")))
    assert "has not renewed its Lease" in story.record.message
    story.scheduler.remove(story.ranks()[1].uid)

    tell(story.pause_operator("10s"), back=back).answer("release", story.record.hold.instance)

    assert (len(story.scheduler.requests), avoided(story)) == (2, expected)


def test_later_submissions_avoid_the_node_until_it_is_back():
    story = silence(running(RESUBMIT, rule("preempted", "resubmit", budget=2)))
    story.scheduler.remove(story.ranks(0)[1].uid)

    assert avoided(story.start("other-{}").end("preempted")) == ["node-1"]
    assert avoided(tell(story.start("other-{}"), back=["node-1"]).end("preempted")) == []


def test_a_rank_that_fits_nowhere_else_gets_the_node_once_it_is_back_at_no_cost_to_the_budget():
    story = silence(running(RESUBMIT)).change(1, waiting="no node fits").wait("5m")
    story.scheduler.remove(story.ranks(0)[1].uid)
    assert story.causes == ["node-lost", None]

    tell(story, back=["node-1"]).change(1, waiting="no node fits").wait("5m")

    assert story.causes == ["node-lost", "no-capacity", None]
    assert (avoided(story), story.record.budgets[0].spent) == ([], 1)


def test_a_rerun_that_found_other_nodes_is_left_alone_when_the_node_is_back():
    story = tell(silence(running(RESUBMIT)).start("other-{}"), back=["node-1"]).wait("5m")

    assert story.causes == ["node-lost", None]


def test_avoid_nodes_keeps_the_job_off_a_node_that_is_back():
    story = silence(running(RESUBMIT | {"avoidNodes": True})).change(1, waiting="no node fits")

    tell(story, back=["node-1"]).wait("5m")

    assert (story.causes, avoided(story)) == (["node-lost", None], ["node-1"])


@pytest.mark.parametrize(("reports", "causes"), [(True, [None]), (False, ["node-lost", None])])
def test_after_an_outage_a_node_that_is_not_ready_has_time_to_report(reports, causes):
    story = tell(story := running(RESUBMIT, nodeSilentAfter=None), outage_ended_at=story.now)

    story.change(unreachable_since=story.now - timedelta(seconds=70)).wait("29s")
    assert story.causes == [None]
    if reports:
        story.change(unreachable_since=None)

    assert story.wait("1s").causes == causes


def test_only_the_node_that_a_rule_named_stays_avoided():
    story = running(RESUBMIT, rule("preempted", "resubmit", budget=2, avoidNodes=True))
    silence(story).scheduler.remove(story.ranks(0)[1].uid)

    tell(story.start("other-{}"), back=["node-1"]).end("preempted")

    assert avoided(story) == ["other-0"]


def test_a_second_node_that_was_silent_with_the_first_is_not_avoided_for_good():
    story = running(RESUBMIT | {"avoidNodes": True}, rule("preempted", "resubmit", budget=2))
    since = story.now - timedelta(seconds=25)
    for rank in story.ranks():
        story.scheduler.change(rank.uid, silent_since=since, unreachable_since=since)
    assert avoided(story.look()) == ["node-0", "node-1"]
    for rank in story.ranks(0):
        story.scheduler.remove(rank.uid)

    tell(story.start("other-{}"), back=["node-0", "node-1"]).end("preempted")

    assert avoided(story) == ["node-0"]


def test_an_element_of_an_array_that_succeeded_does_not_run_again_because_a_node_is_back():
    story = silence(running(RESUBMIT, array=True))
    story.scheduler.remove(story.ranks(0)[1].uid)
    story.change(0, placed_at=story.now, started_at=story.now).change(1, waiting="no node fits")
    story.change(0, end=End("none", story.now), alive=False)

    tell(story, back=["node-1"]).wait("5m")

    assert story.causes == ["node-lost", None]
