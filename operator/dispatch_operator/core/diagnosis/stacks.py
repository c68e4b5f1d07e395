"""Reads the stacks that a Python rank prints when it is stopped."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from dispatch_operator.api.text import printable
from dispatch_operator.core.diagnosis.lines import Frame, own_frame, read_lines
from dispatch_operator.core.port import Tail

_HEADER = "(most recent call first):"
_FRAME = re.compile(r'([^"]{1,500}+)", line (\d{1,9}+|\?\?\?) in (\S{1,100}+)$')
_NOT_A_WORKER = re.compile(
    r"torch/distributed/(?:run|launch)\.py|accelerate/commands/|deepspeed/launcher/|torch/utils/data/_utils/worker\.py"
    r"|multiprocessing/(?:resource_tracker|forkserver)\.py _?(?:main|serve)|_inductor/compile_worker/"
    r"|torch/multiprocessing/spawn\.py join|multiprocessing/pool\.py worker|futures/process\.py _process_worker"
    r"|multiprocessing/managers\.py _run_server|threading\.py _bootstrap|wandb/"
)
_WAITING = re.compile(
    r"torch/distributed/(?!elastic/)|torch/nn/parallel/distributed\.py|torch/autograd/|torch/cuda/\S{1,20}+ synchronize"
    r"|deepspeed/comm/|horovod/|jax/experimental/multihost_utils\.py|jax/_src/distributed\.py"
)


@dataclass(frozen=True)
class Stack:
    place: str
    """The innermost frame of the job's own code, as `load_batch (train.py:3)`."""
    evidence: str
    """The innermost few frames."""
    waits: bool
    """Whether every process of the rank was waiting for other ranks."""


def find_stack(tail: Tail) -> Stack | None:
    """Of several processes, one that was not waiting is shown."""
    workers = [frames for frames in _threads(tail) if frames and not any(_is(_NOT_A_WORKER, each) for each in frames)]
    if not workers:
        return None
    working = [frames for frames in workers if not _is(_WAITING, frames[0])]
    frames = (working or workers)[0]
    own = own_frame(frames)
    place = f"{own.function} ({own.path.rpartition('/')[2]}:{own.line})"
    shown = frames[:4] if own in frames[:4] else [*frames[:3], own]
    return Stack(printable(place, 200), "\n".join(printable(str(each), 174) for each in shown), waits=not working)


def _is(pattern: re.Pattern[str], frame: Frame) -> bool:
    return bool(pattern.search(f"{frame.path} {frame.function}"))


def _threads(tail: Tail) -> Sequence[list[Frame]]:
    threads: list[list[Frame]] = []
    unfinished: list[list[Frame]] = []
    for line in read_lines(tail):
        if line.text.endswith(_HEADER) and "hread 0x" in line.text:
            threads.append([])
            unfinished.append(threads[-1])
        elif unfinished and (found := _FRAME.match(line.text.rpartition('File "')[2].lstrip('"'))):
            unfinished[-1].append(Frame(*found.groups()))
            if found[3] in ("<module>", "_bootstrap") and len(unfinished) > 1:
                unfinished.pop()
    return threads
