"""Runs the client's coroutines for callers that block.

Each call gets a thread and an event loop of its own. So it works where a loop is already running, as in a notebook,
calls from many threads share nothing, and there is nothing to close.
"""

import asyncio
import queue
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import suppress
from typing import Any, Generic, TypeVar

T = TypeVar("T")

# A wait without a limit does not notice an interrupt on Windows, nor one from `interrupt_main`.
_WAKE_SECONDS = 0.1
_MAX_BUFFERED = 10_000


class _Call(Generic[T]):
    def __init__(self, work: Coroutine[Any, Any, T]) -> None:
        self._loop = asyncio.new_event_loop()
        self.task = self._loop.create_task(work)
        self.over = threading.Event()
        self.thread = threading.Thread(target=self._serve, name="dispatch-client", daemon=True)

    def _serve(self) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner, suppress(BaseException):
                runner.get_loop().run_until_complete(self.task)
        finally:
            self.over.set()

    def wait(self) -> None:
        while not self.over.wait(_WAKE_SECONDS) and self.thread.is_alive():
            pass

    def cancel(self) -> None:
        # The loop is closed if the work has ended.
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self.task.cancel)


def run(work: Coroutine[Any, Any, T]) -> T:
    """An interrupt cancels the work, and is raised once that has cleaned up. A second one is raised at once."""
    call = _Call(work)
    try:
        call.thread.start()
        call.wait()
    except BaseException:
        call.cancel()
        call.wait()
        raise
    return call.task.result()


def iterate(produce: Callable[[Callable[[T], Awaitable[None]]], Coroutine[Any, Any, None]]) -> Iterator[T]:
    """Yields what `produce` passes to the function that it is given. It is cancelled if the caller leaves early."""
    items = queue.Queue[T](_MAX_BUFFERED)

    async def put(item: T) -> None:
        while items.full():  # noqa: ASYNC110 - the reader is in another thread
            await asyncio.sleep(_WAKE_SECONDS)
        items.put_nowait(item)

    call = _Call(produce(put))
    try:
        call.thread.start()
        while not (call.over.is_set() and items.empty()):
            with suppress(queue.Empty):
                yield items.get(timeout=_WAKE_SECONDS)
    finally:
        call.cancel()
    call.task.result()
