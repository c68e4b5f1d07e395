"""`watch`: follows a job or a batch until it has finished."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime
from typing import Annotated

import typer

from dispatch_operator.api.text import printable
from dispatch_operator.api.units import duration_text
from dispatch_operator.cli import options
from dispatch_operator.cli.terminal import EXIT_FAILED, print_stderr, print_text
from dispatch_operator.cli.usage_text import progress_bar, progress_text
from dispatch_operator.client.connection import Connection
from dispatch_operator.client.errors import NotFoundError
from dispatch_operator.client.progress import Progress, TimeEstimator, as_it_finished, follow, progress_of
from dispatch_operator.client.subjects import StoredBatch, StoredJob, Subject, fetch_subject
from dispatch_operator.client.timeline import ending, moving, resumption, task_failures
from dispatch_operator.kube.api import Api

commands = typer.Typer()

Display = Callable[[Subject], None]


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
    connection, named = Connection(namespace, context, kubeconfig), options.subject_name(name)

    async def show(api: Api) -> Subject:
        return await show_progress(api, await fetch_subject(api, connection.namespace, named), bar=not no_progress)

    if connection.run(show).phase not in ("Succeeded", "Planned"):
        raise typer.Exit(EXIT_FAILED)


async def show_progress(api: Api, subject: Subject, *, bar: bool = True) -> Subject:
    """Returns the subject as it has ended."""
    states = follow(api, subject, lambda error: print_stderr(f"warning: {error}; trying again"))
    bar = bar and sys.stdout.isatty()
    bar_display = _batch_bar_display if isinstance(subject, StoredBatch) else _job_bar_display
    with bar_display() if bar else nullcontext(_line_display()) as display:
        try:
            async for subject in states:
                display(subject)
        except NotFoundError:
            if (finished := await as_it_finished(api, subject)) is None:
                raise
            display(subject := finished)
    for paragraph in _findings(subject) if bar and isinstance(subject, StoredBatch) else ():
        print_text(paragraph)
    return subject


def _findings(subject: Subject) -> Iterator[str]:
    yield from task_failures(subject.record)
    if warning := subject.record.result_warning:
        yield f"Warning: {warning}"


def _progress_text(batch: StoredBatch, progress: Progress, estimator: TimeEstimator) -> str:
    started = batch.record.started_at
    left = estimator.time_left(progress, started, datetime.now(UTC)) if started else None
    remaining = f", about {duration_text(left)} left" if left and not batch.result else ""
    return f"{progress.done:,}/{progress.total:,} tasks, {progress.failed:,} failed{remaining}"


def _line_display(*, each_step: bool = True) -> Display:
    """Prints a line whenever the phase, the message or the step changes, and each diagnosis, move and resumption."""
    printed, estimator, told = None, TimeEstimator(), set[str]()

    def display(subject: Subject) -> None:
        nonlocal printed
        message, counts, step = subject.record.message, "", None
        if isinstance(subject, StoredJob):
            for key, news in _news(subject):
                if key not in told:
                    told.add(key)
                    print_text(news, indent=12)
            if subject.record.progress and (text := progress_text(subject.record, datetime.now(UTC))):
                counts, step = f"[{text}] ", subject.record.progress.step if each_step else None
        # Scripts read the result from the last line.
        for paragraph in _findings(subject) if subject.result else ():
            if paragraph not in told:
                told.add(paragraph)
                print_text(paragraph, indent=12)
        if isinstance(subject, StoredBatch) and (progress := progress_of(subject.record)):
            counts = f"[{_progress_text(subject, progress, estimator)}] "
        if printed != (current := (subject.phase, message, step)):
            print_text(f"{subject.phase or 'New':<10}  {counts}{message or 'No operator has seen it yet.'}")
        printed = current

    return display


def _news(job: StoredJob) -> Iterator[tuple[str, str]]:
    """Each with a key, by which it is told only once."""
    record = job.record
    news = [(move.submission, f"move {move.fallback}", moving(job, move)) for move in record.moves]
    for execution in record.executions:
        if execution.resumed_from is not None and (resumed := resumption(record, execution)):
            news.append((execution.submission, resumed, resumed))
        if execution.evidence or execution.reason or execution.suspects:
            news.append((execution.submission, execution.id, "\n".join(ending(execution))))
    return ((key, text) for _, key, text in sorted(news, key=lambda one: one[0]))


@contextmanager
def _job_bar_display() -> Iterator[Display]:
    """The usual lines, and below them a bar while the job has progress to show."""
    from rich.live import Live
    from rich.text import Text

    print_lines, live = _line_display(each_step=False), Live(auto_refresh=False, transient=True)

    def display(subject: Subject) -> None:
        text = None
        if isinstance(subject, StoredJob) and not subject.result:
            text = progress_bar(subject.record, datetime.now(UTC), live.console.width)
        if text is None:
            live.stop()
        print_lines(subject)
        if text is not None:
            live.start()
            live.update(Text(text), refresh=True)

    try:
        yield display
    finally:
        live.stop()


@contextmanager
def _batch_bar_display() -> Iterator[Display]:
    from rich.console import Group
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    estimator = TimeEstimator()

    def display(subject: Subject) -> None:
        line = Table.grid(padding=(0, 1))
        if isinstance(subject, StoredBatch) and (progress := progress_of(subject.record)):
            phase = Text(printable(str(subject.phase), 80))
            bar = ProgressBar(total=progress.total, completed=progress.done, width=30)
            line.add_row(phase, bar, Text(_progress_text(subject, progress, estimator)))
        live.update(Group(line, Text(printable(subject.record.message or "", 2000))), refresh=True)

    with Live(auto_refresh=False) as live:
        yield display
