import asyncio
from datetime import timedelta

import pytest

from dispatch_operator.controller.clock import now
from dispatch_operator.controller.queue import Queue


def open_queue(**options):
    allowed = asyncio.Event()
    allowed.set()
    return Queue("test", allowed, workers=4, namespace_of=lambda key: key.partition("/")[0], **options)


async def passes_until(done, queue, work):
    passes, finished = [], asyncio.Event()

    async def noted(key):
        passes.append(key)
        if done(passes):
            finished.set()
        return await work(key, passes)

    serving = asyncio.create_task(queue.serve(noted))
    await asyncio.wait_for(finished.wait(), 30)
    serving.cancel()
    return passes


async def test_wake_ups_coalesce_and_a_key_is_never_worked_on_twice_at_once():
    queue, busy, overlaps = open_queue(), set(), []

    async def work(key, passes):
        overlaps.append(key in busy)
        busy.add(key)
        for _ in range(5):
            if len(passes) == 1:
                queue.wake(key)
            await asyncio.sleep(0)
        busy.discard(key)
        if len(passes) == 2:
            return queue.wake("last")
        return None

    queue.wake("job")
    queue.wake("job")

    assert await passes_until(lambda passes: "last" in passes, queue, work) == ["job", "job", "last"]
    assert not any(overlaps)


async def test_a_key_that_raises_is_tried_again_and_stops_no_other():
    queue = open_queue()

    async def work(key, passes):
        if key == "bad":
            raise RuntimeError
        return now() + timedelta(milliseconds=10)

    queue.wake("bad")
    queue.wake("good")

    passes = await passes_until(lambda passes: passes.count("bad") == 2, queue, work)
    assert passes.count("good") >= 2


async def test_a_namespace_full_of_keys_that_hang_leaves_a_worker_for_another_namespace():
    queue = open_queue()

    async def work(key, passes):
        if len(passes) == 3:
            queue.wake("small/1")
        await asyncio.Future()

    for number in range(5000):
        queue.wake(f"big/{number}")

    passes = await passes_until(lambda passes: "small/1" in passes, queue, work)
    assert passes == ["big/0", "big/1", "big/2", "small/1"]


async def test_a_key_that_is_due_again_at_once_goes_before_its_namespaces_backlog_and_none_is_lost():
    queue, keys = open_queue(), [f"big/{number}" for number in range(100)]

    async def work(key, passes):
        return now() if passes.count(key) == 1 else None

    for key in keys:
        queue.wake(key)

    passes = await passes_until(lambda passes: len(passes) == 200, queue, work)
    assert passes[:6].count("big/0") == 2
    assert sorted(passes) == sorted(keys * 2)


async def test_postponed_keys_let_a_new_one_pass_and_those_that_go_last_still_get_their_turn():
    queue, keys = open_queue(), [f"a/{kind}{number}" for number in range(500) for kind in ("settled", "open")]

    async def work(key, passes):
        if len(passes) == 20:
            queue.wake("a/new")
            queue.wake("a/settled499")

    for key in keys:
        queue.wake(key)
    queue.postpone(lambda key: "settled" in key)

    assert queue.depth == len(keys)
    passes = await passes_until(lambda passes: len(passes) == len(keys) + 1, queue, work)
    assert {"a/new", "a/settled499"} <= set(passes[:30])
    assert passes.index("a/open499") < passes.index("a/settled10")
    assert (sorted(passes), queue.depth) == (sorted([*keys, "a/new"]), 0)


async def test_postponed_keys_and_a_flood_of_new_ones_take_turns_however_slow_they_are():
    queue = open_queue()

    async def work(key, passes):
        await asyncio.sleep(0.001)

    for number in range(1000):
        queue.wake(f"a/old{number}")
    queue.postpone(lambda _key: False)
    for number in range(1000):
        queue.wake(f"a/new{number}")

    passes = await passes_until(lambda passes: len(passes) == 200, queue, work)
    assert 20 < sum("old" in key for key in passes) < 120


@pytest.mark.parametrize(
    ("can_wait", "seconds", "woken_again", "overtaken"),
    [(True, 600, False, True), (False, 600, False, False), (True, 0, False, False), (True, 600, True, False)],
    ids=["it can wait", "it cannot", "its time is up", "something else wakes it"],
)
async def test_a_key_that_woke_itself_lets_later_ones_pass_only_while_it_can_wait(
    monkeypatch, can_wait, seconds, woken_again, overtaken
):
    monkeypatch.setattr("dispatch_operator.controller.queue._ASIDE_SECONDS", seconds)
    queue = open_queue(can_wait=lambda _key: can_wait)

    async def work(key, passes):
        if len(passes) == 1 or (woken_again and len(passes) == 5):
            queue.wake("a/0")
        if len(passes) == 10:
            queue.wake("a/later")

    for number in range(20):
        queue.wake(f"a/{number}")

    passes = await passes_until(lambda passes: len(passes) == 22, queue, work)
    assert passes[-2:] == (["a/later", "a/0"] if overtaken else ["a/0", "a/later"])
