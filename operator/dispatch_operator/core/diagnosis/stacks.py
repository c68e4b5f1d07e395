"""Reads the stacks that a Python rank prints when it is stopped."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from dispatch_operator.api.text import printable
from dispatch_operator.core.diagnosis.lines import ONE_STACK, Frame, own_frame, read_lines
from dispatch_operator.core.port import Tail

# Python prints no more than this, and then leaves out the outermost ones.
_MAX_FRAMES = 100
_FRAME = re.compile(r'([^"]{1,600}+)", line (\d{1,9}+|\?\?\?) in (\S{1,100}+)$')
_ROOTS = ("<module>", "_run_module_as_main")
_AFTER_A_ROOT = "|".join(rf"(?<= {root}\n)" for root in _ROOTS)
# Up to the first root that neither an import nor `python -m` has called.
_WHOLE_STACK = re.compile(
    rf'{re.escape(ONE_STACK)}:\n(?:  File "[^"\n]{{1,600}}+", line \d{{1,9}}+ in \S{{1,100}}+\n){{1,{_MAX_FRAMES}}}?'
    rf'(?:{_AFTER_A_ROOT})(?!  File "(?:<frozen |[^"\n]{{0,600}}?/runpy\.py))'
)
_LAUNCHERS = ("torch/distributed/run.py", "deepspeed/launcher/")

# These match a frame's path and function, with a space between. Each of the first is in a process once.
_NOT_A_WORKER = re.compile(
    r"torch/distributed/run\.py run$|accelerate/commands/launch\.py simple_launcher|deepspeed/launcher/\w++\.py main"
    r"|torch/multiprocessing/spawn\.py join|utils/data/_utils/worker\.py _worker_loop|compile_worker/__main__\.py main"
    r"|multiprocessing/(?:resource_tracker\.py main|pool\.py worker|managers\.py _run_server)"
    r"|futures/process\.py _process_worker|wandb/__main__\.py"
)
_PARENT_OR_CHILD = re.compile(r"/subprocess\.py |multiprocessing/(?:popen_fork\.py _launch|forkserver\.py)")
_WAITING = re.compile(
    r"torch/distributed/(?!elastic/|checkpoint/filesystem)|torch/nn/parallel/distributed\.py|torch/autograd/"
    r"|torch/cuda/\w++\.py synchronize|deepspeed/comm/|horovod/|jax/(?:experimental/multihost_utils|_src/distributed)"
)
_COLLECTIVE = re.compile(r"torch/distributed/distributed_c10d\.py|torch/autograd/__init__\.py backward")


@dataclass(frozen=True)
class Stack:
    place: str
    """The innermost frame of the job's own code, as `load_batch (train.py:3)`."""
    evidence: str
    """The innermost few frames."""
    waits: bool
    """Whether every process of the rank was waiting for other ranks."""


def find_stack(tail: Tail) -> Stack | None:
    """Of several processes, one that was not waiting is shown. None if their dumps are too mixed up to tell."""
    if "hread 0x" not in tail.text and ONE_STACK not in tail.text:
        return None
    if stack := _as_printed(tail):
        return stack
    # A worker's stack is written in one piece, which may land anywhere in its launcher's.
    apart = "\n".join([_WHOLE_STACK.sub("", tail.text), *_WHOLE_STACK.findall(tail.text)])
    return _as_printed(replace(tail, text=apart)) if any(name in apart for name in _LAUNCHERS) else None


def _as_printed(tail: Tail) -> Stack | None:
    threads, processes, torn = _read(tail)
    mains = [each for each in threads if each and (each[-1].function in _ROOTS or len(each) >= _MAX_FRAMES)]
    if torn or len(mains) < processes or any(_has_two_roots(each) for each in mains):
        return _from_mixed([frame for each in threads for frame in each], processes, torn=torn)
    workers = [each for each in mains if not _count(_NOT_A_WORKER, each)]
    workers = [each for each in workers if not _count(_PARENT_OR_CHILD, each)] or workers
    working = [each for each in workers if not _count(_WAITING, each[:1])]
    return _stack((working or workers)[0], waits=not working) if workers else None


def _read(tail: Tail) -> tuple[list[list[Frame]], int, bool]:
    """Each thread's frames, how many processes printed them, and whether some are broken up or missing."""
    threads: list[list[Frame]] = []
    processes, torn, alone = 0, False, False
    for text in (line.text for line in read_lines(tail)):
        if ONE_STACK in text or ("hread 0x" in text and text.endswith("(most recent call first):")):
            threads.append([])
            processes, alone = processes + text.count("Current thread") + text.count(ONE_STACK), ONE_STACK in text
            torn = torn or "File " in text
        elif threads and (found := _FRAME.match(text.rpartition('File "')[2].lstrip('"'))):
            # If another thread took the signal and only its stack was printed, the main thread's is missing.
            torn = torn or text.count("File ") != 1 or (alone and text.endswith(" in _bootstrap_inner"))
            if not found[1].endswith("/sitecustomize.py"):
                threads[-1].append(Frame(*found.groups()))
        elif threads and ", line " in text and " in " in text and ", in " not in text:
            torn = True
    return threads, processes, torn


def _has_two_roots(frames: Sequence[Frame]) -> bool:
    root = frames[-1]
    return root.function in _ROOTS and any((f.path, f.function) == (root.path, root.function) for f in frames[:-1])


def _from_mixed(frames: Sequence[Frame], processes: int, *, torn: bool) -> Stack | None:
    """Nothing says whose each frame is, but the frames that are in a collective can be counted."""
    workers = processes - _count(_NOT_A_WORKER, frames)
    frames = [frame for frame in frames if not frame.path.endswith("/threading.py")]
    if workers < 1 or not frames:
        return None
    waiting = Counter(frame for frame in frames if _count(_COLLECTIVE, [frame]))
    if max(waiting.values(), default=0) >= workers:
        return _stack(list(dict.fromkeys(frames)), waits=True)
    if torn or waiting.total() >= workers or (not waiting and _count(_WAITING, frames)):
        return None
    # The function that the fewest were in is most likely that of the one which was not waiting.
    shared = Counter(frame.function for frame in frames)
    return _stack([own_frame(sorted(frames, key=lambda frame: shared[frame.function]))], waits=False)


def _count(pattern: re.Pattern[str], frames: Sequence[Frame]) -> int:
    return sum(bool(pattern.search(f"{frame.path} {frame.function}")) for frame in frames)


def _stack(frames: Sequence[Frame], *, waits: bool) -> Stack:
    own = own_frame(frames)
    place = f"{own.function} ({own.path.rpartition('/')[2]}:{own.line})"
    shown = frames[:4] if own in frames[:4] else [*frames[:3], own]
    return Stack(printable(place, 200), "\n".join(printable(str(each), 174) for each in shown), waits)
