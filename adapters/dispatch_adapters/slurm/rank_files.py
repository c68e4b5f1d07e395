"""Reads what ranks write in the attempt's folder, as <job id>.<run>.<rank>.out, .beat, .report and so on."""

import base64
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from shlex import quote

from dispatch_adapters.slurm.queries import parse_time, resumed_at
from dispatch_adapters.slurm.shell import Shell
from dispatch_operator.core import progress
from dispatch_operator.core.identity import NO_REPORT
from dispatch_operator.core.port import Object, Reported

_LEFT_BYTES = 4096
_READ_BYTES = 1024**2
_TAIL_BYTES, _TAIL_LINES = 4096, 20


async def tail(shell: Shell, folder: str, target: Object) -> str:
    """The last output of the rank on which the loss began, or Slurm's own messages if that rank wrote nothing."""
    # A job that is back in the queue last wrote in its previous run.
    rerun = not target.started_at and target.reruns
    end, run = (target.reruns[-1], len(target.reruns) - 1) if rerun else (target.end, len(target.reruns))
    rank = target.rank if target.rank is not None else (end and end.rank) or 0
    script = f"""cd {quote(folder)} || exit
for file in {quote(target.name)}.{run}.{rank}.out {quote(target.name)}.{run}.slurm; do
    if [ -s "$file" ]; then tail -c {_TAIL_BYTES} "$file" | tail -n {_TAIL_LINES}; exit; fi
done"""
    return await shell.output("reading the job's output", script)


async def read(shell: Shell, folder: str, run: int, rank: int, offset: int, size: int = _READ_BYTES) -> bytes:
    # As base64, because output need not be text.
    script = f"""cd {quote(folder)} || exit
for file in *.{run}.{rank}.out; do
    [ ! -f "$file" ] || {{ tail -c +{offset + 1} "$file" | head -c {size} | base64; exit; }}
done"""
    return base64.b64decode(await shell.output("reading the job's output", script))


async def reported(shell: Shell, folder: str, target: Object, run: int) -> Reported:
    """Of all its ranks, in one round trip. A file may end with the rest of a longer line that it held before."""
    script = f"""cd {quote(folder)} 2>/dev/null || exit 0
find . -maxdepth 1 -type f -size -2 -name {quote(f"{target.name}.{run}.*.progress.*")} -exec head -qn 1 {{}} + || :"""
    return progress.parse(await shell.output("reading the job's progress", script))


@dataclass(frozen=True)
class Left:
    """What the ranks of an object left when they ended."""

    reports: tuple[str, ...] = ()
    result: str | None = None


async def left_by(shell: Shell, folder: str, ended: Sequence[Object]) -> dict[str, Left]:
    runs = {one.uid: f"{one.name}.{len(one.reruns)}" for one in ended}
    script = f"""cd {quote(folder)} 2>/dev/null || exit 0
for file in {" ".join(f"{run}.*.report {run}.0.result" for run in runs.values())}; do
    [ ! -f "$file" ] || {{ printf '%s ' "$file"; head -c {_LEFT_BYTES} "$file" | base64 | tr -d '\\n'; echo; }}
done"""
    files = re.findall(
        r"^(\S+\.(?:report|result)) (\S*)$", await shell.output("reading the job's reports", script), re.M
    )
    texts = {name: base64.b64decode(text).decode(errors="replace") for name, text in files}
    found = {}
    for one in ended:
        ranks = range(len(one.nodes) or 1) if one.rank is None else [one.rank]
        names = [f"{runs[one.uid]}.{rank}.report" for rank in ranks]
        reports = tuple(texts.get(name, "").strip() or NO_REPORT for name in names) if texts.keys() & names else ()
        found[one.uid] = Left(reports, texts.get(f"{runs[one.uid]}.0.result") or None)
    return found


async def with_activity(shell: Shell, folder: str, objects: Sequence[Object]) -> list[Object]:
    if not any(one.alive and one.started_at for one in objects):
        return list(objects)
    signs = "-name '*.out' -o -name '*.beat' -o -name '*.progress.*'"
    script = f"cd {quote(folder)} && find . {signs} | xargs -r stat -c '%n %Y'"
    # A job writes nothing while it is suspended, so its silence counts from when it was resumed.
    resumed = [one.uid for one in objects if one.alive and one.suspended_for and not one.suspended]
    latest = {slurm_id: at for slurm_id in resumed if (at := await resumed_at(shell, slurm_id))}
    listed = await shell.output("looking for signs of life", script)
    for slurm_id, seconds in re.findall(r"^\./([0-9_]+)\.\S+ ([0-9]+)$", listed, re.MULTILINE):
        if at := parse_time(seconds):
            latest[slurm_id] = max(at, latest.get(slurm_id, at))
    return [
        replace(one, active_at=max(one.started_at, latest.get(one.uid, one.started_at))) if one.started_at else one
        for one in objects
    ]
