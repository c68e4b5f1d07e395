"""Reads the output that a decision needs. What cannot be read in time is left out, so that no recovery waits for it."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import zip_longest

from dispatch_operator.core.job.inputs import TailsWanted
from dispatch_operator.core.port import Backend, BackendError, JobRef, Object, ShowsTails, Tail
from dispatch_operator.core.progress import text_without_markers

Read = Callable[[], Awaitable[None]]
Reader = Callable[[Sequence[Read]], Awaitable[None]]

_SECONDS = 5
_AT_ONCE = 32


async def in_turn(reads: Sequence[Read]) -> None:
    """For a simulated scheduler, which runs with no event loop."""
    for read in reads:
        with suppress(BackendError):
            await read()


async def in_time(reads: Sequence[Read]) -> None:
    left = iter(reads)

    async def work() -> None:
        for read in left:
            await in_turn([read])

    with suppress(TimeoutError):
        async with asyncio.timeout(_SECONDS), asyncio.TaskGroup() as group:
            for _ in reads[:_AT_ONCE]:
                group.create_task(work())


async def read_output(
    reader: Reader,
    backend: Backend,
    job: JobRef,
    lost: Object | None,
    wanted: Iterable[TailsWanted],
    others: Sequence[Read] = (),
) -> tuple[dict[str, str], dict[tuple[str, int], Sequence[Tail]]]:
    """The `output` and the `tails` of an observation. Of two requests for the same run, the later counts.

    The `others` share the time limit.
    """
    by_run = {(one.target.uid, one.run): one for one in wanted}
    output: dict[str, str] = {}
    tails: dict[tuple[str, int], Sequence[Tail]] = dict.fromkeys(by_run, ())

    async def read_end(target: Object) -> None:
        output[target.uid] = text_without_markers(await backend.output(job, target))

    async def read_tails(one: TailsWanted) -> None:
        target = one.target
        if isinstance(backend, ShowsTails):
            tails[target.uid, one.run] = await backend.tails(job, target, one.run, one.size)
        elif one.run == len(target.reruns):
            rank = (target.end and target.end.rank) or target.rank or 0
            tails[target.uid, one.run] = [Tail(rank, await backend.output(job, target))]

    reads: list[Read] = [partial(read_end, lost)] if lost and lost.started_at and not lost.unreachable_since else []
    reads += (partial(read_tails, one) for one in by_run.values())
    if reads or others:
        # In pairs, so that with many ranks neither kind uses up all the time.
        await reader([read for pair in zip_longest(reads, others) for read in pair if read])
    return output, tails
