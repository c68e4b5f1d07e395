"""What the framework integrations share: when all ranks save, who publishes, and how a stopped training exits."""

from __future__ import annotations

import multiprocessing
import os
import re
import signal
import sys
import threading
import time
import zlib
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import torch
from dispatch_checkpoint import CheckpointError, Execution, warn
from dispatch_progress import progress
from torch.utils.data._utils import signal_handling

# A script may train several times. Each run publishes steps above those of the one before.
_STEPS_PER_RUN = 10**9
# However rarely the script saves, we do after this long, unless that would take over a twentieth of the time.
_SAVE_SECONDS, _SAVE_SHARE = 900, 20
_FENCE_SECONDS = 10
# A date, a time or the like in the name of an output folder.
_VARYING = re.compile("[0-9][-0-9_:.T]{4,}[0-9]")


class Run:
    """One call of a Trainer, on one rank. Every rank must call the same methods in the same order."""

    def __init__(self, device: Any, rank: int, local_rank: int, world_size: int, output: str) -> None:
        """`output` is the folder that the script names, by which its trainings are told apart."""
        self._execution, self._device, self._world_size = Execution(), device, world_size
        self.leads = rank == 0
        self._publishes = local_rank == 0 if self._execution.storage.parts > 1 else self.leads
        self._check_group(local_rank)
        latest = self._execution.latest()
        own = self._execution.job / self._execution.own
        self.has_own_disk = self._publishes and _claim(own / ".keeper", str(rank))
        """Whether this process looks after the files of its disk. Nodes may or may not share their scratch folder."""
        # In a file, since the runs may be processes of their own.
        self._counter = own / f".finished-runs-{os.getenv('TORCHELASTIC_RESTART_COUNT', '0')}"
        self._job = _digest(str(self._execution.storage).rpartition("/")[2])
        output = output.replace(f"{Path.cwd()}/", "").replace(os.environ["DISPATCH_ATTEMPT"], "")
        self._output = _digest(_VARYING.sub("", output))
        (self._number,) = self._sums(self._next_number(latest.pins) if self.leads else 0)
        self.folder = own / f"run-{self._number}" if self._number else own
        self.saved_step = -1
        self._signal = 0
        self._handlers: dict[int, Any] = {}
        self._fences_read = self._saved_at = time.monotonic()
        self._save_seconds = 0.0

    def resume(self) -> Path | None:
        found = self.pinned("run")
        self._execution.report_resume()
        if self.leads:
            warn(f"resuming from {found}" if found else "nothing is published yet, so this is a first start")
        return found

    def pinned(self, name: str) -> Path | None:
        latest = self._execution.latest()
        # A job that called the helper itself has left no pin for its run.
        pins = latest.pins if latest.path == "-" else {"run-0": latest.path, **latest.pins}
        path = pins.get(self._pin(name))
        return self._execution.storage.fetch(path) if path else None

    def owns(self, path: str | os.PathLike[str]) -> bool:
        return self._execution.job in Path(path).resolve().parents

    def take_over(self) -> None:
        """Sets aside the script's own publishing, and TERM handlers that would end training as if it were complete."""
        Execution.trainer_publishes = True
        if threading.current_thread() is not threading.main_thread():
            warn("training runs outside the main thread, so it cannot save on TERM")
            return
        for number in _stop_signals():
            self._handlers.setdefault(number, signal.signal(number, self._note_signal))

    def release(self) -> None:
        Execution.trainer_publishes = False
        while self._handlers:
            number, handler = self._handlers.popitem()
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def report(self, step: int, total: float) -> None:
        """A total that is not known is infinite, or below 1."""
        if self.leads:
            progress(step, int(total) if 0 < total < _STEPS_PER_RUN else None)

    def after_step(self, step: int, save: Callable[[], None], *, wanted: bool = False, last: bool = False) -> None:
        """Calls `save` on all ranks if any has a reason to. If one was told to stop, this does not return."""
        now = time.monotonic()
        overdue = now - self._saved_at > max(_SAVE_SECONDS, _SAVE_SHARE * self._save_seconds)
        superseded = False
        if self.leads and (last or now - self._fences_read > _FENCE_SECONDS):
            self._fences_read = now
            with suppress(CheckpointError, OSError):  # Storage that is away for a moment should not end the training.
                superseded = self._execution.superseded()
        stopping, superseded, due = self.any(bool(self._signal), superseded, wanted or overdue or last)
        if superseded:
            self._exit(1, "superseded: a later execution has started, so this one stops")
        if (stopping or due) and step > self.saved_step:
            save()
        if stopping:
            self._exit(128 + (self._signal or signal.SIGTERM), f"told to stop; step {step} is published")

    def publish(self, step: int, path: Path, pins: Sequence[str], began: float, *, complete: bool) -> None:
        self.any(False)  # Every rank has finished its files.
        if self._publishes:
            done = [f"done-{self._job}-{self._output}"] if complete else []
            names = [self._pin(name) for name in ("run", *pins, *done)]
            self._execution.publish(self._number * _STEPS_PER_RUN + step, path, names, whole=False)
        self.any(False)  # A rank that exited now would have its launcher kill the one that publishes.
        if self.leads:
            self._execution.report_others_publish()
        self.saved_step, self._saved_at = step, time.monotonic()
        # A publish is when a lost execution can find out.
        self._save_seconds, self._fences_read = self._saved_at - began, 0.0

    def finish(self) -> None:
        if self.leads:
            self._counter.write_text(str(self._number + 1))
        self.after_step(self.saved_step, lambda: None, last=True)

    def any(self, *flags: bool) -> list[bool]:
        return [total > 0 for total in self._sums(*flags)]

    def _sums(self, *numbers: int) -> list[int]:
        if self._world_size == 1:
            return list(map(int, numbers))
        totals = torch.tensor(numbers, dtype=torch.int32, device=self._device)
        torch.distributed.all_reduce(totals)
        return list(totals.tolist())

    def _next_number(self, pins: Collection[str]) -> int:
        """A script may skip the trainings that it has results of, and the next must not resume from one of those."""
        number = int(self._counter.read_text()) if self._counter.exists() else 0
        while outputs := {pin.split("-")[2] for pin in pins if re.fullmatch(f"done-{self._job}-.+-{number}", pin)}:
            if self._output in outputs:
                break
            warn(f"training {number + 1} of this job is complete, and had another output folder; this is a new one")
            number += 1
        return number

    def _pin(self, name: str) -> str:
        return f"{name}-{self._number}"

    def _check_group(self, local_rank: int) -> None:
        if self._world_size > 1 and not torch.distributed.is_initialized():
            refuse("the ranks do not use torch.distributed, so they cannot agree on a step")
        # An array's ranks are independent, and do not get torchrun's variables.
        nodes = int(os.getenv("DISPATCH_NODES", "1")) if "PET_NNODES" in os.environ else 1
        (training,) = self._sums(local_rank == 0)
        if training != nodes:
            fix = "start it with torchrun, and give Lightning num_nodes"
            refuse(f"the job has {nodes} nodes, but this training spans {training}; {fix}")

    def _note_signal(self, number: int, _: object) -> None:
        self._signal = number

    def _exit(self, code: int, why: str) -> NoReturn:
        # Not SystemExit: a `finally` in the script could save the half-trained model as the result.
        with suppress(OSError, ValueError):
            sys.stdout.flush()
            warn(why)
        os._exit(code)


def refuse(why: str) -> NoReturn:
    raise SystemExit(f"dispatch-checkpoint: spec.checkpoint.framework: {why}")


class _Wrapper:
    def __init__(self, wrapper: Callable[..., Any], original: Any) -> None:
        self._wrapper, self._original = wrapper, original

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._wrapper(self._original, *args, **kwargs)

    def __reduce__(self) -> Any:
        """A copy of the object, or a pickle, gets the original method."""
        return self._original.__reduce__()


def wrap(owner: Any, name: str, wrapper: Callable[..., Any], framework: str) -> Callable[[], None]:
    """Routes an object's method through `wrapper`, which gets the original first. Returns what undoes that."""
    if not hasattr(owner, name):
        refuse(f"cannot hook {framework}, whose {type(owner).__name__} has no {name}; use another version")
    original, before = getattr(owner, name), vars(owner).get(name)
    setattr(owner, name, _Wrapper(wrapper, original))
    return lambda: setattr(owner, name, before) if before else delattr(owner, name)


def _digest(text: str) -> str:
    return f"{zlib.crc32(os.fsencode(text)):x}"


def _claim(file: Path, rank: str) -> bool:
    with suppress(FileExistsError), file.open("x") as claim:
        claim.write(rank)
    return file.read_text() == rank


def _stop_signals() -> set[int]:
    """TERM, and the warning of Slurm's --signal."""
    warning = int(os.getenv("DISPATCH_WARNING", signal.SIGTERM))
    return {signal.SIGTERM, warning} - {signal.SIGKILL, signal.SIGSTOP}


def _start_loader_worker(original: Callable[[], None]) -> None:
    """torchrun and Slurm signal a rank's DataLoader workers too, whose death would end it before it has saved."""
    original()
    parent, signals = multiprocessing.parent_process(), _stop_signals()
    signal.pthread_sigmask(signal.SIG_BLOCK, signals)

    def obey_parent_only() -> None:
        while signal.sigwaitinfo(signals).si_pid != (parent and parent.pid):
            pass
        os._exit(0)

    threading.Thread(target=obey_parent_only, daemon=True).start()


wrap(signal_handling, "_set_worker_signal_handlers", _start_loader_worker, f"torch {torch.__version__}")
