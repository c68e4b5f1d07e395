"""Asks squeue, scontrol and sacct about jobs, and parses their replies.

We ask for columns rather than --json. In 22.05 --json ignores every filter and dumps all users' jobs. It also needs a
plugin that sites may lack, and its format changes with each release.
"""

import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

from dispatch_adapters.slurm.names import AttemptTag, key_of, read_tag
from dispatch_adapters.slurm.shell import Shell
from dispatch_operator.core.port import BackendError, JobKey

_COLUMNS = "JobArrayID Name Comment State Reason RestartCnt NodeList StartTime EndTime PreemptTime exit_code"
_WAITING = ("PENDING", "REQUEUED", "REQUEUE_FED", "REQUEUE_HOLD", "SPECIAL_EXIT", "RESV_DEL_HOLD", "EXPEDITING")


@dataclass(frozen=True)
class Row:
    id: str
    tag: AttemptTag | None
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
    """The time on the login node just before Slurm was asked."""
    rows: Mapping[JobKey, Mapping[str, Row]]


async def list_jobs(shell: Shell) -> Listing:
    """All of our user's jobs, in one request to the controller."""
    # The separator is random, because a job's comment could contain any fixed one.
    separator = f"|{secrets.token_hex(6)}|"
    columns = ",".join(f"{column}:0{separator}" for column in _COLUMNS.split())
    script = f"date +%s && slurm squeue --me --all --array --states=all --noheader '--Format={columns}'"
    return parse(await shell.output("squeue", script), separator)


def parse(text: str, separator: str) -> Listing:
    clock, _, table = text.partition("\n")
    *cells, rest = table.split(separator)
    width, at = len(_COLUMNS.split()), parse_time(clock)
    if at is None or rest.strip() or len(cells) % width:
        raise BackendError(f"squeue's reply cannot be read: {(rest.strip() or text)[:200]!r}")
    rows: dict[JobKey, dict[str, Row]] = {}
    for start in range(0, len(cells), width):
        id_, name, comment, state, reason, restarts, nodes, began, ended, preempted, code = cells[start : start + width]
        if not re.fullmatch(r"[0-9]+([_+][0-9]+)?", id_ := id_.strip()) or not restarts.isdigit():
            raise BackendError(f"squeue's reply cannot be read: {id_[:200]!r} is not a job")
        # For a waiting job the times are only estimates, and keep changing.
        times = (None, None) if state in _WAITING else (parse_time(began), parse_time(ended))
        row = Row(
            id_,
            read_tag(comment),
            state,
            reason,
            int(restarts),
            nodes,
            *times,
            bool(parse_time(preempted)),
            _exit_code(code),
        )
        rows.setdefault(key_of(name), {})[id_] = row
    return Listing(at, rows)


async def is_forgotten(shell: Shell, slurm_id: str, tag: AttemptTag) -> bool:
    """Whether the controller says explicitly that it has no such job. Being absent from a listing is not proof."""
    result = await shell.run(f"slurm scontrol --all --oneliner show job {slurm_id}")
    if result.output.startswith("JobId="):
        # Slurm may have reused the id for another job.
        return str(tag) not in result.output
    words = result.errors + result.output
    if re.search(rf"^(.*: Invalid job id specified|Job {slurm_id} not found)$", words, re.MULTILINE):
        return True
    if result.status:
        raise BackendError(f"scontrol show job failed: {result.error_text}")
    return False


async def last_accounted_run(shell: Shell, slurm_id: str, name: str) -> Row | None:
    """The job's last run, if the site has Slurm's accounting."""
    columns = "JobID,State,ExitCode,Start,End,NodeList,JobName"
    result = await shell.run(f"slurm sacct --allocations --noheader --parsable2 --jobs={slurm_id} --format={columns}")
    if result.status == 127 or "accounting storage is disabled" in result.errors:
        return None
    if result.status:
        raise BackendError(f"sacct failed: {result.error_text}")
    for line in reversed(result.output.splitlines()):
        match line.split("|", 6):
            case [id_, state, code, began, ended, nodes, named] if (id_, named) == (slurm_id, name):
                nodes = "" if nodes == "None assigned" else nodes
                state = state.partition(" ")[0]
                return Row(
                    id_, None, state, "None", 0, nodes, parse_time(began), parse_time(ended), False, _exit_code(code)
                )
    return None


def parse_time(seconds: str) -> datetime | None:
    return datetime.fromtimestamp(int(seconds), UTC) if re.fullmatch(r"[1-9][0-9]{0,10}", seconds) else None


def _exit_code(text: str) -> int:
    """The exit code as a shell would give it.

    squeue in 22.05 prints a wait status. Later releases, and sacct, print exit:signal.
    """
    if match := re.fullmatch(r"([0-9]+):([0-9]+)", text):
        code, signal = int(match[1]), int(match[2])
    else:
        code, signal = divmod(int(text) & 0xFFFF, 256) if text.isdigit() else (0, 0)
    return 128 + signal % 128 if signal else code
