"""Asks squeue, scontrol and sacct about jobs, and parses their replies.

We ask for columns rather than --json. In 22.05 --json ignores every filter and dumps all users' jobs. It also needs a
plugin that sites may lack, and its format changes with each release.
"""

import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

from dispatch_adapters.slurm.names import AttemptTag, key_of, read_tag
from dispatch_adapters.slurm.shell import Shell
from dispatch_operator.core.port import BackendError, JobKey

_COLUMNS = "JobArrayID Name Comment State Reason RestartCnt NodeList StartTime EndTime PreemptTime exit_code TimeUsed"
_WAITING = ("PENDING", "REQUEUED", "REQUEUE_FED", "REQUEUE_HOLD", "SPECIAL_EXIT", "RESV_DEL_HOLD", "EXPEDITING")
# Slurm's times are whole seconds, and we read the clock a moment after squeue does.
_JITTER = timedelta(seconds=1)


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
    used: timedelta | None = field(default=None, compare=False)
    """How long it has run, by Slurm's count, which leaves out suspensions."""
    idle: timedelta = field(default=timedelta(), compare=False)
    """The rest of the time since it started. Neither is compared, or the row would change with every listing."""
    stopped: timedelta = field(default=timedelta(), compare=False)
    """How long we have seen it STOPPED. Slurm counts that as running."""

    @property
    def waiting(self) -> bool:
        return self.state in _WAITING


@dataclass(frozen=True)
class Listing:
    at: datetime
    """The time on the login node just before Slurm was asked."""
    rows: Mapping[JobKey, Mapping[str, Row]]


async def list_jobs(shell: Shell, previous: Listing | None = None) -> Listing:
    """All of our user's jobs, in one request to the controller."""
    # The separator is random, because a job's comment could contain any fixed one.
    separator = f"|{secrets.token_hex(6)}|"
    columns = ",".join(f"{column}:0{separator}" for column in _COLUMNS.split())
    # The second time goes with TimeUsed, so it must not wait until the table has crossed the network.
    script = f"""before=$(date +%s)
table=$(slurm squeue --me --all --array --states=all --noheader '--Format={columns}') || exit
printf '%s %s\\n%s' "$before" "$(date +%s)" "$table\""""
    return parse(await shell.output("squeue", script), separator, previous)


def parse(text: str, separator: str, previous: Listing | None = None) -> Listing:
    clock, _, table = text.partition("\n")
    *cells, rest = table.split(separator)
    before, _, after = clock.partition(" ")
    width, at, now = len(_COLUMNS.split()), parse_time(before), parse_time(after)
    if at is None or now is None or rest.strip() or len(cells) % width:
        raise BackendError(f"squeue's reply cannot be read: {(rest.strip() or text)[:200]!r}")
    rows: dict[JobKey, dict[str, Row]] = {}
    for start in range(0, len(cells), width):
        *columns, code, used = cells[start : start + width]
        id_, name, comment, state, reason, restarts, nodes, began, ended, preempted = columns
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
            _duration(used),
        )
        if row.started_at and row.used is not None:
            row = replace(row, idle=max(now - row.started_at - row.used, timedelta()))
        earlier = previous.rows.get(key_of(name), {}).get(id_) if previous else None
        rows.setdefault(key_of(name), {})[id_] = _continue(row, earlier, at - previous.at if previous else timedelta())
    return Listing(at, rows)


def _continue(row: Row, earlier: Row | None, since: timedelta) -> Row:
    """Carries over what the last listing knew of the same run. A job's deadline then moves only if it was paused."""
    if earlier is None or (earlier.restarts, earlier.started_at) != (row.restarts, row.started_at):
        earlier = Row(row.id, row.tag, "PENDING")
    idle = earlier.idle if abs(row.idle - earlier.idle) <= _JITTER else row.idle
    return replace(row, idle=idle, stopped=earlier.stopped + since * (earlier.state == "STOPPED"))


async def resumed_at(shell: Shell, slurm_id: str) -> datetime | None:
    """When Slurm last suspended or resumed the job. squeue has no column for it."""
    shown = await shell.output("scontrol show job", f"slurm scontrol --all --oneliner show job {slurm_id}")
    return parse_time(match[1]) if (match := re.search(r" SuspendTime=(\S+)", shown)) else None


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


def _duration(text: str) -> timedelta | None:
    if not (match := re.fullmatch(r"(?:([0-9]{1,5})-)?(?:([0-9]{1,2}):)?([0-9]{1,2}):([0-9]{2})", text)):
        return None
    days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return timedelta(days=days, hours=hours, minutes=minutes, seconds=seconds)


def _exit_code(text: str) -> int:
    """The exit code as a shell would give it.

    squeue in 22.05 prints a wait status. Later releases, and sacct, print exit:signal.
    """
    if match := re.fullmatch(r"([0-9]+):([0-9]+)", text):
        code, signal = int(match[1]), int(match[2])
    else:
        code, signal = divmod(int(text) & 0xFFFF, 256) if text.isdigit() else (0, 0)
    return 128 + signal % 128 if signal else code
