"""What goes on while a record is not understood must not spoil what follows its repair."""

import pytest

from core.story import Story, rule


@pytest.mark.parametrize(("nodes", "cache_is_empty"), [(2, False), (2, True), (9, False)])
def test_a_restart_keeps_its_nodes_although_the_loss_had_to_wait_for_a_repair(nodes, cache_is_empty):
    story = Story(rule("out-of-memory", "restart", budget=1, backoff="1m"), nodes=nodes).start()
    plan, story.scheduler.grace = story.status["plan"], "30s"
    story.tamper(story.status | {"plan": plan | {"laterField": 1}}).end("out-of-memory")
    for stopped in story.ranks()[1:]:
        story.scheduler.finish(stopped.uid, "unknown")
    # A pod that was deleted goes as soon as it is released.
    for stopped in story.look().ranks():
        if stopped.stopping and not stopped.retained:
            story.scheduler.remove(stopped.uid)

    story.scheduler.cache_is_empty = cache_is_empty
    story.tamper(story.status | {"plan": plan})
    story.scheduler.cache_is_empty = False

    assert story.look().wait("1m").scheduler.requests[-1].same_nodes == tuple(f"node-{n}" for n in range(nodes))
    assert not any(old.retained for old in story.ranks(0))


def test_unreachable_is_overtaken_when_calls_work_again_although_the_record_cannot_be_read():
    story = Story(unresolvedAge="1m").start()
    story.scheduler.failing = {"find"}
    assert story.look().wait("2m").escalations == ["unreachable:1"]
    story.tamper(story.status | {"plan": story.status["plan"] | {"unmatched": "later-value"}})

    story.scheduler.failing = set()
    escalations = story.wait("1m").status["escalations"]

    assert [e["id"] for e in escalations if "overtakenAt" not in e] == ["unreadable-record"]
