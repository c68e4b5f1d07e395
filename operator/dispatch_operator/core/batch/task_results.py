"""How long a batch's tasks took and what they wrote: the task script's lines, and the ConfigMaps that keep them.

Each job of the batch has one ConfigMap. The batch owns it, so that deleting the job loses nothing.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from dispatch_operator.api import names
from dispatch_operator.api.units import MEBIBYTE
from dispatch_operator.core import results
from dispatch_operator.core.hangs import LINE_BREAK
from dispatch_operator.core.identity import job_stem
from dispatch_operator.core.ownership import reference_to
from dispatch_operator.core.port import JobRef

JOB_BYTES = 900 * 1024
"""What is left of a ConfigMap's 1 MiB beside the other fields of 4,000 tasks. run-tasks.sh has the number too."""
BATCH_BYTES = 64 * MEBIBYTE
LOG_BYTES = 2 * MEBIBYTE
"""The end of a log that has every line, with all else that the task script repeats."""
BATCH_LABEL = f"{names.GROUP}/results-of"
_JOB_LABEL = f"{names.GROUP}/results-from"
_ENTRY = r"([0-9]{1,9}) ([SFK]) ([0-9]{1,12}|-) ([0-9]{1,19}|-) ([^\n]*) ;$"


@dataclass(frozen=True)
class Entry:
    """The last run of one task."""

    letter: str
    """As in the job's report."""
    centiseconds: int | None = None
    size: int | None = 0
    """The bytes in its result file. None if that cannot be known any more."""
    text: str = ""
    """Empty if there was no room for it."""

    def result(self) -> dict[str, Any] | None:
        """Raises BadResultError."""
        if self.size is None:
            raise results.BadResultError("its result, if it wrote one, was lost with the log of its job")
        if self.size > results.FILE_BYTES:
            raise results.BadResultError(f"{results.TOO_LARGE}, at {self.size:,} bytes")
        if self.size and not self.text:
            raise results.BadResultError("its result is past what its job may keep; write less, or use smaller groups")
        return results.parse(self.text) if results.trimmed(self.text) else None


Entries = dict[int, Entry]
"""By the task's index."""


def share(tasks: int) -> int:
    """The bytes that a task may write on average, in a batch of so many."""
    return min(results.FILE_BYTES, BATCH_BYTES // tasks)


def notes(tasks: int, largest_group: int) -> Iterator[str]:
    if (room := min(share(tasks), JOB_BYTES // largest_group)) < results.MAX_BYTES:
        yield f"The results of a job's tasks are kept up to {room:,} bytes a task, on average."


def written(job: JobRef, text: str) -> Entries:
    """From the job's log or report. A line names the job, so that a task which prints another's log forges none."""
    return _entries(rf"--- result {names.short_hash(job.uid)}\S* {_ENTRY}", text.replace(LINE_BREAK, ""))


def warning(entries: Entries) -> str | None:
    # A task that was killed may have been cut off as it wrote, and may run again.
    for task, entry in sorted(pair for pair in entries.items() if pair[1].letter != "K"):
        try:
            entry.result()
        except results.BadResultError as problem:
            return f"Task {task} has no result, as {problem}"
    return None


def name_for(job: JobRef) -> str:
    return f"{job_stem(job)}-results"


def document(job: JobRef, batch: JobRef, pass_label: str, entries: Entries) -> dict[str, Any]:
    """Past JOB_BYTES the texts are left out, and their sizes stay to say so."""
    lines, room = [], JOB_BYTES
    for task, entry in entries.items():
        size = len(entry.text.encode())
        kept, room = (entry, room - size) if size <= room else (replace(entry, text=""), room)
        numbers = ("-" if number is None else number for number in (kept.centiseconds, kept.size))
        lines.append(" ".join(map(str, (task, kept.letter, *numbers, kept.text, ";\n"))))
    metadata = {
        "name": name_for(job),
        "labels": {BATCH_LABEL: batch.uid, _JOB_LABEL: job.uid, names.PASS_LABEL: pass_label},
        "ownerReferences": [reference_to(batch) | {"controller": True}],
    }
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"tasks": "".join(lines)}}


def job_uid(config_map: Mapping[str, Any]) -> str:
    return str(config_map["metadata"]["labels"].get(_JOB_LABEL))


def stored(config_map: Mapping[str, Any]) -> Entries:
    return _entries(f"^{_ENTRY}", config_map.get("data", {}).get("tasks", ""))


def _entries(pattern: str, text: str) -> Entries:
    return {
        int(task): Entry(letter, _number(centiseconds), _number(size), result)
        for task, letter, centiseconds, size, result in re.findall(pattern, text.replace("\r\n", "\n"), re.MULTILINE)
    }


def _number(text: str) -> int | None:
    return None if text == "-" else int(text)
