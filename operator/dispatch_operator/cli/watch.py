"""`watch`: follows a job or a batch until it has finished."""

import asyncio
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Annotated

import typer

from dispatch_operator.api.batch_status import BatchStatus
from dispatch_operator.api.ranges import Ranges
from dispatch_operator.api.text import printable
from dispatch_operator.api.units import duration_text
from dispatch_operator.cli import options
from dispatch_operator.cli.connection import Connection
from dispatch_operator.cli.jobs import StoredBatch, Subject, fetch_again, fetch_subject
from dispatch_operator.cli.terminal import FAILED, remark, say
from dispatch_operator.kube.api import Api, ApiError

commands = typer.Typer()

_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class Advance:
    done: int
    failed: int
    goal: int


class Pace:
    """The time left, by what has been seen to finish; or until then, by the batch's life so far."""

    def __init__(self) -> None:
        self._first: tuple[datetime, int] | None = None

    def left(self, advance: Advance, started: datetime, now: datetime) -> timedelta | None:
        if self._first is None or advance.done < self._first[1]:
            self._first = now, advance.done
        since, before = self._first if advance.done > self._first[1] else (started, 0)
        if not before < advance.done < advance.goal:
            return None
        seconds = (now - since).total_seconds() * (advance.goal - advance.done) / (advance.done - before)
        return timedelta(seconds=max(1, round(seconds)))


Show = Callable[[Subject], None]


@commands.command()
def watch(
    name: options.Name,
    no_progress: Annotated[bool, typer.Option("--no-progress", help="Print plain lines, as when piped.")] = False,
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Follow a job or a batch until it has finished.

    Exits 0 if it succeeds or is only planned, and 1 otherwise.
    """
    connection, named = Connection(namespace, context, kubeconfig), options.subject(name)

    async def follow(api: Api) -> Subject:
        subject = await fetch_subject(api, connection.namespace, named)
        live = isinstance(subject, StoredBatch) and sys.stdout.isatty() and not no_progress
        with _bar() if live else nullcontext(_lines()) as show:
            while show(subject) or not _over(subject):
                await asyncio.sleep(_POLL_SECONDS)
                try:
                    subject = await fetch_again(api, subject)
                except ApiError as error:
                    remark(f"warning: {error}; trying again")
                    await asyncio.sleep(_POLL_SECONDS * 10)
        return subject

    if connection.run(follow).record.phase not in ("Succeeded", "Planned"):
        raise typer.Exit(FAILED)


def advance_of(record: BatchStatus) -> Advance | None:
    if not (record.tasks and record.selections):
        return None
    tasks, chosen = record.tasks, [selection.only for selection in record.selections]
    goal = len(Ranges.parse(",".join(filter(None, chosen)))) if all(chosen) else tasks.total
    return Advance(tasks.succeeded + tasks.failed + tasks.cancelled, tasks.failed, goal)


def _over(subject: Subject) -> bool:
    record = subject.record
    current = record.observed_generation == subject.document["metadata"]["generation"]
    return current and (record.outcome is not None or record.phase in ("Refused", "Planned"))


def _tally(record: BatchStatus, advance: Advance, pace: Pace) -> str:
    left = pace.left(advance, record.started_at, datetime.now(UTC)) if record.started_at else None
    remaining = f", about {duration_text(left)} left" if left and not record.outcome else ""
    return f"{advance.done:,}/{advance.goal:,} tasks, {advance.failed:,} failed{remaining}"


def _lines() -> Show:
    shown, pace = None, Pace()

    def show(subject: Subject) -> None:
        nonlocal shown
        record = subject.record
        advance = advance_of(record) if isinstance(record, BatchStatus) else None
        tally = f"[{_tally(record, advance, pace)}] " if advance and isinstance(record, BatchStatus) else ""
        if shown != (news := (record.phase, record.message)):
            say(f"{record.phase or 'New':<10}  {tally}{record.message or 'No operator has seen it yet.'}")
        shown = news

    return show


@contextmanager
def _bar() -> Iterator[Show]:
    from rich.console import Group
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    pace = Pace()

    def show(subject: Subject) -> None:
        record, line = subject.record, Table.grid(padding=(0, 1))
        if isinstance(record, BatchStatus) and (advance := advance_of(record)):
            bar = ProgressBar(total=advance.goal, completed=advance.done, width=30)
            line.add_row(Text(str(record.phase)), bar, Text(_tally(record, advance, pace)))
        live.update(Group(line, Text(printable(record.message or "", 2000))), refresh=True)

    with Live(auto_refresh=False) as live:
        yield show
