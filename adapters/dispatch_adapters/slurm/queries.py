"""Slurm's jobs as squeue and sacct show them.

Chosen columns, not --json: in 22.05 that ignores every filter and dumps all users' jobs, needs a plugin that
sites may lack, and changes shape with each release.
"""

import itertools
import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

from dispatch_adapters.slurm.names import Mark, key_of, read_mark
from dispatch_adapters.slurm.shell import Shell
from dispatch_operator.core.port import BackendError, JobKey

_COLUMNS = "JobArrayID Name Comment State Reason RestartCnt NodeList StartTime EndTime PreemptTime exit_code"
_WAITING = ("PENDING", "REQUEUED", "REQUEUE_FED", "REQUEUE_HOLD", "SPECIAL_EXIT", "RESV_DEL_HOLD", "EXPEDITING")


@dataclass(frozen=True)
class Row:
    id: str
    mark: Mark | None
    state: str
    reason: str = "None"
    restarts: int = 0
    nodes: str = ""
    started_at: datetime | None = None
    ended_at: datetime | None = None
    preempted: bool = False
    exit_code: int = 0

    @property
    def waiting(self) -> bool:
        return self.state in _WAITING


@dataclass(frozen=True)
class Listing:
    at: datetime
    """By the login node's clock, just before Slurm was asked."""
    rows: Mapping[JobKey, Mapping[str, Row]]


async def list_jobs(shell: Shell) -> Listing:
    """All of our user's jobs, in one request to the controller."""
    # Anyone's comment may hold any fixed separator.
    separator = f"|{secrets.token_hex(6)}|"
    columns = ",".join(f"{column}:0{separator}" for column in _COLUMNS.split())
    script = f"date +%s && slurm squeue --me --all --array --states=all --noheader '--Format={columns}'"
    return parse(await shell.output("squeue", script), separator)


def parse(text: str, separator: str) -> Listing:
    clock, _, table = text.partition("\n")
    *cells, rest = table.split(separator)
    width, at = len(_COLUMNS.split()), moment(clock)
    if at is None or rest.strip() or len(cells) % width:
        raise BackendError(f"squeue's reply cannot be read: {(rest.strip() or text)[:200]!r}")
    rows: dict[JobKey, dict[str, Row]] = {}
    for start in range(0, len(cells), width):
        id_, name, comment, state, reason, restarts, nodes, began, ended, preempted, code = cells[start : start + width]
        if not re.fullmatch(r"[0-9]+([_+][0-9]+)?", id_ := id_.strip()) or not restarts.isdigit():
            raise BackendError(f"squeue's reply cannot be read: {id_[:200]!r} is not a job")
        # For a waiting job the times are only estimates, and keep changing.
        times = (None, None) if state in _WAITING else (moment(began), moment(ended))
        row = Row(
            id_, read_mark(comment), state, reason, int(restarts), nodes, *times, bool(moment(preempted)), _code(code)
        )
        rows.setdefault(key_of(name), {})[id_] = row
    return Listing(at, rows)


async def forgotten(shell: Shell, slurm_id: str, mark: Mark) -> bool:
    """Whether the controller says outright that it has no such job. A listing that lacks it proves nothing."""
    result = await shell.run(f"slurm scontrol --all --oneliner show job {slurm_id}")
    if result.output.startswith("JobId="):
        # The id may have gone to another job since.
        return str(mark) not in result.output
    words = result.errors + result.output
    if re.search(rf"^(.*: Invalid job id specified|Job {slurm_id} not found)$", words, re.MULTILINE):
        return True
    if result.status:
        raise BackendError(f"scontrol show job failed: {result.complaint}")
    return False


async def accounted(shell: Shell, slurm_id: str, name: str) -> Row | None:
    """The job's last run, if the site keeps accounts."""
    columns = "JobID,State,ExitCode,Start,End,NodeList,JobName"
    result = await shell.run(f"slurm sacct --allocations --noheader --parsable2 --jobs={slurm_id} --format={columns}")
    if result.status == 127 or "accounting storage is disabled" in result.errors:
        return None
    if result.status:
        raise BackendError(f"sacct failed: {result.complaint}")
    for line in reversed(result.output.splitlines()):
        match line.split("|", 6):
            case [id_, state, code, began, ended, nodes, named] if (id_, named) == (slurm_id, name):
                nodes = "" if nodes == "None assigned" else nodes
                state = state.partition(" ")[0]
                return Row(id_, None, state, "None", 0, nodes, moment(began), moment(ended), False, _code(code))
    return None


def moment(seconds: str) -> datetime | None:
    return datetime.fromtimestamp(int(seconds), UTC) if re.fullmatch(r"[1-9][0-9]{0,10}", seconds) else None


def hosts(hostlist: str) -> tuple[str, ...]:
    """Expands `gpu[01-03,7],cpu1`."""
    names: list[str] = []
    for pattern in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", hostlist):
        pieces = re.split(r"\[([^\]]*)\]", pattern)
        choices = (_numbers(piece) if index % 2 else [piece] for index, piece in enumerate(pieces))
        names += ("".join(parts) for parts in itertools.product(*choices))
    return tuple(names)


def _numbers(ranges: str) -> list[str]:
    bounds = re.findall(r"([0-9]+)(?:-([0-9]+))?", ranges)
    return [str(n).zfill(len(low)) for low, high in bounds for n in range(int(low), int(high or low) + 1)]


def _code(text: str) -> int:
    """As a shell would give it. 22.05's squeue prints a wait status; sacct and later releases print exit:signal."""
    if match := re.fullmatch(r"([0-9]+):([0-9]+)", text):
        code, signal = int(match[1]), int(match[2])
    else:
        code, signal = divmod(int(text) & 0xFFFF, 256) if text.isdigit() else (0, 0)
    return 128 + signal % 128 if signal else code
