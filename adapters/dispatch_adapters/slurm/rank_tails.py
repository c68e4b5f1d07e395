"""The end of each rank's output, with its node and exit code, in one round trip."""

import base64
import re
import signal
from collections.abc import Sequence
from datetime import UTC, datetime
from shlex import quote

from dispatch_adapters.slurm.shell import Shell
from dispatch_operator.api.sbatch import expand_hostlist
from dispatch_operator.api.units import MEBIBYTE
from dispatch_operator.core.port import Object, Tail

# Each rank gets less than was asked for if the reply would be larger than this.
_MAX_BYTES = 16 * MEBIBYTE
# As base64, because output need not be text.
_SCRIPT = """\
cd {folder} 2>/dev/null || exit 0
run={run}
[ ! -f "notes/$run.start" ] || {{ printf 'start '; cat "notes/$run.start"; }}
[ ! -f "$run.slurm" ] || head -c 1048576 "$run.slurm" | sed 's/^/slurm /'
echo
set -- "$run".*.out
size=$(({most} / $# < {size} ? {most} / $# : {size}))
for file; do
    [ ! -f "$file" ] || {{ printf 'text %s ' "$file"; tail -c "$size" "$file" | base64 | tr -d '\\n'; echo; }}
done
stat -c 'time %n %.6Y' "$@" 2>/dev/null || :"""
_EXIT = re.compile(r"srun: error: [^ :]+: tasks? ([-,0-9]+): (?:Exited with exit code ([0-9]+)|([^(]*))")
_STOP = re.compile(r"srun: (Terminating|Job step aborted|forcing job termination)|\*\*\* (STEP|JOB) .* CANCELLED AT")
_SIGNALS = {signal.strsignal(number): 128 + number for number in range(1, 32)} | {"Out Of Memory": 128 + signal.SIGKILL}
_KILLED = (128 + signal.SIGTERM, 128 + signal.SIGKILL)


async def read(shell: Shell, folder: str, target: Object, run: int, size: int) -> list[Tail]:
    script = _SCRIPT.format(folder=quote(folder), run=quote(f"{target.name}.{run}"), most=_MAX_BYTES, size=size)
    reply = await shell.output("reading the ranks' output", script)
    start = re.search(r"^start (?:\S+ ){4}(\S+)", reply, re.MULTILINE)
    nodes = expand_hostlist(start[1]) if start else ()
    times = dict(re.findall(r"^time \S+\.([0-9]+)\.out ([0-9.]+)$", reply, re.MULTILINE))
    codes = exit_codes(re.findall(r"^slurm (.*)", reply, re.MULTILINE))
    texts = re.findall(r"^text \S+\.([0-9]+)\.out (\S*)$", reply, re.MULTILINE)
    end = target.reruns[run] if run < len(target.reruns) else target.end
    tails = []
    for number, text in texts:
        # srun numbers its tasks in the order of the job's nodes. An array's element is task 0 of a job of its own.
        task = int(number) if target.rank is None else 0
        code = codes.get(task)
        if end and (end.cause == "none" or (len(texts) == 1 and end.cause == "non-zero-exit")):
            code = end.exit_code
        at = datetime.fromtimestamp(float(times[number]), UTC) if text and number in times else None
        node = nodes[task] if task < len(nodes) else None
        tails.append(Tail(int(number), base64.b64decode(text).decode(errors="replace"), at, (), node, code))
    return sorted(tails, key=lambda tail: tail.rank)


def exit_codes(messages: Sequence[str]) -> dict[int, int]:
    """By task, from srun's messages. Those that Slurm killed are left out, and srun names none that succeeded."""
    codes: dict[int, int] = {}
    stopping = False
    for message in messages:
        stopping = stopping or bool(_STOP.search(message))
        if not (exit_ := _EXIT.match(message)):
            continue
        code = int(exit_[2]) if exit_[2] else _SIGNALS.get(exit_[3].strip())
        if code is not None and not (stopping and code in _KILLED and exit_[3] != "Out Of Memory"):
            for first, last in re.findall(r"([0-9]{1,4})(?:-([0-9]{1,4}))?", exit_[1]):
                codes |= dict.fromkeys(range(int(first), int(last or first) + 1), code)
    return codes
