"""`logs`: a job's output by execution and rank, or one task's."""

import asyncio
import re
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Annotated

import typer

from dispatch_operator.api.history import Execution
from dispatch_operator.cli import options
from dispatch_operator.cli.connection import Connection
from dispatch_operator.cli.jobs import StoredBatch, StoredJob, fetch_again, fetch_subject
from dispatch_operator.cli.reading_output import NotYetError, OutputGoneError, rank_output
from dispatch_operator.cli.terminal import UNREADABLE, CommandError, remark, say_output
from dispatch_operator.core.batch.children import ChildJob
from dispatch_operator.kube.api import Api

commands = typer.Typer()

_POLL_SECONDS = 0.5


@commands.command()
def logs(
    name: options.Name,
    execution: Annotated[
        str | None,
        typer.Option("--execution", "-e", help="Its id, its epoch, or its number from 1. Default: the latest."),
    ] = None,
    previous: Annotated[bool, typer.Option("--previous", "-p", help="The execution before the latest.")] = False,
    rank: Annotated[int | None, typer.Option(min=0, help="Default: the rank that failed, or else 0.")] = None,
    task: Annotated[str | None, typer.Option(help="Of a batch: a task's index or name.")] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Wait for output, until the rank ends.")] = False,
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Print a rank's output, or a task's."""
    connection, named = Connection(namespace, context, kubeconfig), options.subject(name)
    if execution and previous:
        raise CommandError("give one of --execution and --previous", UNREADABLE)
    wanted = Wanted(execution, previous, rank, follow)

    async def show(api: Api) -> None:
        subject = await fetch_subject(api, connection.namespace, named)
        if isinstance(subject, StoredBatch) != (task is not None):
            fix = "name a task with --task, or one of its jobs" if task is None else "--task is for batches"
            raise CommandError(f"{subject} is a {subject.KIND}; {fix}", UNREADABLE)
        if isinstance(subject, StoredBatch):
            await _show_task(api, subject, _task_index(subject, task or ""), wanted)
        else:
            async for line in _lines(api, subject, wanted):
                say_output(line)

    connection.run(show)


@dataclass(frozen=True)
class Wanted:
    execution: str | None
    previous: bool
    rank: int | None
    follow: bool

    def pick(self, job: StoredJob) -> Execution:
        record = job.record
        if not record.executions:
            raise NotYetError(f"{job} has not run yet: {record.message}")
        first = 1 + sum(record.folded.executions.values() if record.folded else ())
        for number, execution in enumerate(record.executions, first):
            if self.execution in (execution.id, str(execution.epoch), str(number)):
                return execution
        if self.execution is None and len(record.executions) > self.previous:
            return record.executions[-1 - self.previous]
        known = ", ".join(f"{number} ({e.id})" for number, e in enumerate(record.executions, first))
        raise CommandError(f"{job} has no such execution; its status lists {known}")


async def _lines(api: Api, job: StoredJob, wanted: Wanted) -> AsyncIterator[bytes]:
    while True:
        try:
            execution, rest = wanted.pick(job), b""
            rank = (execution.rank or 0) if wanted.rank is None else wanted.rank
            async for chunk in rank_output(api, job, execution, rank, follow=wanted.follow):
                *lines, rest = (rest + chunk).split(b"\n")
                for line in lines:
                    yield line + b"\n"
            yield rest
            return
        except NotYetError:
            if not wanted.follow or job.record.outcome:
                raise
        await asyncio.sleep(_POLL_SECONDS)
        job = StoredJob((await fetch_again(api, job)).document)


def _task_index(batch: StoredBatch, task: str) -> int:
    if task.isdecimal():
        return int(task)
    named = [index for index, entry in enumerate(batch.spec.get("tasks", ())) if entry.get("name") == task]
    if len(named) != 1:
        raise CommandError(f"{batch} has {len(named) or 'no'} tasks named {task}; give the task's index")
    return named[0]


async def _show_task(api: Api, batch: StoredBatch, index: int, wanted: Wanted) -> None:
    holders = [(member, job) for job in await batch.jobs(api) if index in (member := ChildJob.from_document(job)).tasks]
    if not holders:
        raise CommandError(f"no job of {batch} has task {index}: it is not submitted, or its job was deleted")
    member, document = max(holders, key=lambda holder: holder[0].pass_number)
    job, rank = StoredJob(document), member.tasks.index(index) if member.array else wanted.rank or 0
    # A recovered group skips what it had finished, so the task's last run may be in any execution.
    latest_first = [execution.id for execution in reversed(job.record.executions)]
    chosen = wanted.execution or wanted.previous or not latest_first
    for execution in [wanted.execution] if chosen else latest_first:
        shown = False
        try:
            async for line in task_lines(
                _lines(api, job, Wanted(execution, wanted.previous, rank, wanted.follow)), index
            ):
                shown = True
                say_output(line)
        except OutputGoneError as gone:
            remark(f"warning: {gone.headline}")
        if shown:
            return
    raise CommandError(f"there is no output of task {index} in {job}")


async def task_lines(lines: AsyncIterator[bytes], index: int) -> AsyncIterator[bytes]:
    """One task's share of its group's output. The script's own lines around it go to standard error."""
    label, inside = b"[%d] " % index, False
    marker = re.compile(rb"--- task %d (started|succeeded|was \w+|failed [ \w]+)\n" % index)
    async for whole in lines:
        line = whole if inside else whole.removeprefix(label)
        # Without a label, only the line that starts the task is its own.
        if not (inside or whole.startswith(label) or (marker.search(line) and not re.match(rb"\[\d+\] ", line))):
            continue
        if found := marker.search(line):
            starts = found[1] == b"started"
            inside = starts and not whole.startswith(label)
            yield b"" if starts else line[: found.start()]
            if not starts:
                remark(found[0].decode().strip("- \n"))
        else:
            yield line
