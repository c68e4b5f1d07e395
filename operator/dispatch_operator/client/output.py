"""A job's output by execution and rank, or the output of one task of a batch, line by line."""

import asyncio
import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing
from dataclasses import dataclass, replace

from dispatch_operator.api.history import Execution
from dispatch_operator.client.errors import AmbiguousError, NoOutputYetError, NotFoundError, OutputGoneError
from dispatch_operator.client.following import Listener, follow_executions
from dispatch_operator.client.progress import has_stopped
from dispatch_operator.client.rank_output import as_written, rank_output
from dispatch_operator.client.subjects import StoredBatch, StoredJob, fetch_again
from dispatch_operator.client.timeline import moving
from dispatch_operator.core.batch.children import ChildJob
from dispatch_operator.core.kept_output import blamed_ranks
from dispatch_operator.kube.api import Api

_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class OutputQuery:
    execution: str | None = None
    """Its id, its epoch, or its number from 1. Default: the latest."""
    previous: bool = False
    """Whether to read the execution before the latest."""
    rank: int | None = None
    """Default: the rank at fault, or the first suspect, or else 0."""
    follow: bool = False
    """Whether to wait for the rank to start, and to go on until it ends."""

    def spans_executions(self, job: StoredJob) -> bool:
        """A job with fallbacks is followed wherever it goes, unless one execution is asked for."""
        return self.follow and self.execution is None and not self.previous and bool(job.spec.get("fallbacks"))


async def job_output(
    api: Api, job: StoredJob, query: OutputQuery, on_note: Callable[[str], None] = lambda _note: None
) -> AsyncIterator[bytes]:
    """`on_note` is told if output is missing or only its kept end, and of each loss that is followed across."""
    async with aclosing(_executions(api, job, query, on_note)) as executions:
        async for lines in executions:
            async for line in lines:
                yield line


async def _executions(
    api: Api, job: StoredJob, query: OutputQuery, on_note: Callable[[str], None]
) -> AsyncGenerator[AsyncIterator[bytes]]:
    """The lines of each execution that the query asks for."""
    if not query.spans_executions(job) or has_stopped(job) or job.record.hold:
        yield _one_execution(api, job, query, on_note)
        return
    told = {moving(job, move) for move in job.record.moves}

    def tell_loss(execution: Execution) -> None:
        if execution.cause not in (None, "none"):
            on_note(f"execution {execution.id} ended with {execution.cause}")

    def tell_news(current: StoredJob) -> None:
        held = [f"it is held ({hold.instance}) until a person answers"] if (hold := current.record.hold) else []
        for note in (*(moving(current, move) for move in current.record.moves), *held):
            if note not in told:
                told.add(note)
                on_note(note)

    latest = job.numbered_executions[-1][0] if job.record.executions else 1
    listener = Listener(tell_news, tell_loss, on_note)
    executions = follow_executions(api, job, listener, rank=query.rank or 0, skip=latest - 1, for_output=True)
    async with aclosing(executions):
        async for lines in executions:
            yield lines


async def _one_execution(
    api: Api, job: StoredJob, query: OutputQuery, on_note: Callable[[str], None]
) -> AsyncIterator[bytes]:
    while True:
        try:
            execution, rest = _find_execution(job, query), b""
            rank = next(iter(blamed_ranks(execution)), 0) if query.rank is None else query.rank
            async for chunk in rank_output(api, job, execution, rank, follow=query.follow, on_note=on_note):
                *lines, rest = (rest + chunk).split(b"\n")
                for line in lines:
                    yield as_written(line + b"\n")
            yield rest
            return
        except NoOutputYetError:
            if not query.follow or job.result:
                raise
        await asyncio.sleep(_POLL_SECONDS)
        job = await fetch_again(api, job)


def _find_execution(job: StoredJob, query: OutputQuery) -> Execution:
    # With part of the history missing, we could show another execution's output without noticing.
    if not job.can_read("executions", "submissions", "folded"):
        raise job.unreadable_error()
    record = job.record
    if not record.executions:
        raise NoOutputYetError(f"{job} has not run yet: {record.message}")
    for number, execution in job.numbered_executions:
        if query.execution in (execution.id, str(execution.epoch), str(number)):
            return execution
    if query.execution is None and len(record.executions) > query.previous:
        return record.executions[-1 - query.previous]
    known = ", ".join(f"{number} ({e.id})" for number, e in job.numbered_executions)
    raise NotFoundError(f"{job} has no such execution; its status lists {known}")


async def task_output(
    api: Api,
    batch: StoredBatch,
    task: str,
    query: OutputQuery,
    *,
    on_end: Callable[[str], None],
    on_gone: Callable[[OutputGoneError], None],
    on_note: Callable[[str], None] = lambda _note: None,
) -> AsyncIterator[bytes]:
    """The output of the task's last run. `task` is its index or its name.

    `on_end` is told how the task ended, and `on_gone` of each execution that is skipped because its output is gone.
    """
    index = _task_index(batch, task)
    holders = [(child, job) for job in await batch.jobs(api) if index in (child := ChildJob.from_document(job)).tasks]
    if not holders:
        raise NotFoundError(f"no job of {batch} has task {index}: it is not submitted, or its job was deleted")
    child, document = max(holders, key=lambda holder: holder[0].pass_number)
    job, rank = StoredJob(document), child.tasks.index(index) if child.array else query.rank or 0
    # A recovered group skips the tasks that it had finished, so the task's last run may be in any execution.
    earlier = [execution.id for execution in reversed(job.record.executions[:-1])]
    only_one = query.execution or query.previous
    for execution in [query.execution] if only_one else [None, *earlier]:
        found, asked = False, replace(query, execution=execution, rank=rank)
        try:
            async with aclosing(_executions(api, job, asked, on_note)) as executions:
                async for lines in executions:
                    async for line in task_lines(lines, index, on_end):
                        found = True
                        yield line
        except OutputGoneError as gone:
            on_gone(gone)
        if found:
            return
    raise NotFoundError(f"there is no output of task {index} in {job}; `logs {job.ref.name}` has that job's own")


def _task_index(batch: StoredBatch, task: str) -> int:
    if task.isdecimal():
        return int(task)
    named = [index for index, entry in enumerate(batch.spec.get("tasks", ())) if entry.get("name") == task]
    if len(named) != 1:
        error = AmbiguousError if named else NotFoundError
        raise error(f"{batch} has {len(named) or 'no'} tasks named {task}; give the task's index")
    return named[0]


async def task_lines(lines: AsyncIterator[bytes], index: int, on_end: Callable[[str], None]) -> AsyncIterator[bytes]:
    """Picks one task's lines out of its group's output.

    The task script writes a marker line before and after each task. If tasks run side by side, it also starts each
    of their lines with a label such as `[7] `.
    """
    label, inside = b"[%d] " % index, False
    marker = re.compile(rb"--- task %d (started|succeeded|was \w+|failed [ \w]+)\n" % index)
    async for whole in lines:
        line = whole if inside else whole.removeprefix(label)
        # Outside the task's markers, a line counts only if it has the task's label, or is its marker with no label.
        if not (inside or whole.startswith(label) or (marker.search(line) and not re.match(rb"\[\d+\] ", line))):
            continue
        if found := marker.search(line):
            starts = found[1] == b"started"
            inside = starts and not whole.startswith(label)
            yield b"" if starts else line[: found.start()]
            if not starts:
                on_end(found[0].decode().strip("- \n"))
        else:
            yield line
