"""Splits the log of a batch's job into its tasks' output, and groups tasks that failed in the same way."""

import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from dispatch_operator.api.ranges import Ranges
from dispatch_operator.api.status import TaskFailure
from dispatch_operator.core.hangs import LINE_BREAK
from dispatch_operator.core.port import TAIL_BYTES, Tail

MAX_FAILURES = 8
_MAX_SPANS = 40

# What runner/run-tasks.sh writes. A marker follows the task's last line directly if that has no newline.
_WORDS = r"task ([0-9]{1,9}) (started|succeeded|was [a-z]{1,20}|failed [a-z0-9 ]{1,30})"
_MARKER = re.compile(f"--- {_WORDS}$")
_REPEATED = re.compile(f"--- repeated: {_WORDS}")
_LABEL = re.compile(r"\[([0-9]{1,9})\] ")
# An exit code tells kinds of failure apart, so it is left as it is.
_NUMBER = re.compile(r"(?<!code )(?<![0-9])(0x[0-9a-f]+|[0-9]+)")

Line = tuple[str, datetime | None]


@dataclass
class TaskRun:
    """As much of one run of a task as the log still has."""

    lines: list[Line] = field(default_factory=list)
    ending: str | None = None
    """The words of its last marker, such as `failed with code 1`."""
    ended_at: datetime | None = None
    whole: bool = False
    """Whether its start is in the log."""

    @property
    def failed(self) -> bool:
        return self.ending not in (None, "succeeded", "was interrupted")

    def tail(self, rank: int) -> Tail:
        text = "".join(f"{line}\n" for line, _ in self.lines)[-TAIL_BYTES:]
        times = [at for _, at in self.lines[len(self.lines) - text.count("\n") :] if at]
        last_word = (self.ending or "").rpartition(" ")[2]
        code = int(last_word) if last_word.isdecimal() else 137 if last_word == "killed" else None
        return Tail(rank, text, line_times=times if len(times) == text.count("\n") else (), exit_code=code)


def last_runs(tail: Tail, *, labelled: bool) -> dict[int, TaskRun]:
    """The last run of each task. `labelled` says that tasks ran side by side, so that each line names its task."""
    runs: dict[int, TaskRun] = {}
    # The log may begin in the middle of a task, which only its last marker names.
    current: TaskRun | None = TaskRun()
    task: int | None = None
    repeating = False
    for line, at in _lines(tail):
        if (not runs or labelled or current is None or repeating) and (header := _REPEATED.fullmatch(line)):
            repeating, current = True, TaskRun(ending=header[2])
            if not runs.get(int(header[1]), current).whole:
                runs[int(header[1])] = current
            continue
        if repeating:
            if current and line.startswith("| "):
                current.lines.append((line[2:], None))
            continue
        if labelled:
            if not (label := _LABEL.match(line)):
                continue
            task, line = int(label[1]), line[label.end() :]
            current = runs.setdefault(task, TaskRun())
        marker = _MARKER.search(line[-80:])
        if marker is None or task not in (None, int(marker[1])):
            if current:
                current.lines.append((line, at))
        elif marker[2] == "started":
            task = int(marker[1])
            runs[task] = current = TaskRun(whole=True)
        elif current:
            current.lines += [(rest, at)] if (rest := line.removesuffix(marker[0])) else []
            current.ending, current.ended_at = marker[2], at
            runs[int(marker[1])], current, task = current, None, None
    return runs


def _lines(tail: Tail) -> Iterator[Line]:
    start, forced = "", LINE_BREAK.removesuffix("\n")
    for number, line in enumerate(tail.text.removesuffix("\n").split("\n")):
        if line.endswith(forced):
            start += line.removesuffix(forced)
        else:
            yield start + line.removesuffix("\r"), tail.line_times[number] if number < len(tail.line_times) else None
            start = ""


def kind(failure: TaskFailure) -> Hashable:
    """What failures of one kind share. Errors often differ only in a number, such as a task's index or an address."""
    return (failure.reason, failure.hint) if failure.reason else _NUMBER.sub("#", failure.error)


def for_tasks(failure: TaskFailure, tasks: Sequence[int]) -> TaskFailure:
    """The evidence is kept only if it is that of one of these tasks."""
    example = {} if failure.example in tasks else {"example": tasks[0], "evidence": None}
    return failure.model_copy(update={"count": len(tasks), "tasks": _listed(Ranges.of(tasks)), **example})


def merged(failures: Iterable[TaskFailure]) -> list[TaskFailure]:
    """One entry for each kind, the commonest first. Each keeps the example that came first."""
    kinds: dict[Hashable, list[TaskFailure]] = {}
    for failure in failures:
        kinds.setdefault(kind(failure), []).append(failure)
    return sorted(map(_joined, kinds.values()), key=lambda failure: (-failure.count, failure.reason is None))


def _joined(alike: Sequence[TaskFailure]) -> TaskFailure:
    tasks = Ranges.joining(span for failure in alike for span in Ranges.parse(failure.tasks).spans)
    return alike[0].model_copy(update={"count": sum(failure.count for failure in alike), "tasks": _listed(tasks)})


def _listed(tasks: Ranges) -> str:
    return str(Ranges(tasks.spans[:_MAX_SPANS]))
