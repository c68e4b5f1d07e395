import asyncio
from datetime import timedelta

from dispatch_operator.controller.queue import Queue, now


def open_queue():
    allowed = asyncio.Event()
    allowed.set()
    return Queue("test", allowed)


async def passes_until(done, queue, work):
    passes, finished = [], asyncio.Event()

    async def noted(key):
        passes.append(key)
        if done(passes):
            finished.set()
        return await work(key, passes)

    serving = asyncio.create_task(queue.serve(noted, workers=4))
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
