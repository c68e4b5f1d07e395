"""Makes a Lightning Trainer resume and publish: `Trainer(..., callbacks=[DispatchCallback()])`.

With `checkpoint.framework: lightning` every Trainer gets the callback. Lightning's own hooks all come part of the way
through a step, and its resume restores neither random numbers nor the place in an epoch. So this wraps its loops, and
saves checkpoints of its own between steps.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import math
import os
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from dispatch_lightning_models import Models, finish_writes
from dispatch_training import Run, refuse, wrap

# Lightning is published under two names, whose classes are unrelated.
_NAMES = [name for name in ("lightning.pytorch", "pytorch_lightning") if name in sys.modules] or ["lightning.pytorch"]
_BASES = [importlib.import_module(f"{name}.callbacks").Callback for name in _NAMES]
_STATE = "state.ckpt"


class DispatchCallback(*_BASES):  # type: ignore[misc]
    """Outside a job that has a checkpoint it does nothing."""

    _fit: _Fit | None = None

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        tuning = any(getattr(callback, "_early_exit", False) for callback in trainer.callbacks)
        if stage == "fit" and os.getenv("DISPATCH_CHECKPOINT_DIR") and not (tuning or trainer.fast_dev_run):
            self._fit = _Fit(trainer)

    def on_load_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        if self._fit:
            self._fit.models.relocate(checkpoint.get("callbacks", {}))

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self.teardown(trainer, pl_module, "fit")

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if self._fit:
            self._fit.hooks.close()
        self._fit = None

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Fit:
    """One call of `fit`."""

    def __init__(self, trainer: Any) -> None:
        self._package = sys.modules[type(trainer.fit_loop).__module__.partition(".loops")[0]]
        if getattr(trainer.strategy.launcher, "_start_method", None):
            refuse("the ranks that ddp_spawn and ddp_fork start are never told to stop; use strategy='ddp'")
        self._trainer, self._loop, epoch = trainer, trainer.fit_loop, trainer.fit_loop.epoch_loop
        output = "".join(str(getattr(saver, "dirpath", None) or "") for saver in trainer.checkpoint_callbacks)
        ranks = trainer.global_rank, trainer.local_rank, trainer.world_size
        self._run = Run(trainer.strategy.root_device, *ranks, output)
        self._resumed = self._run.resume()
        self._pending = self._read_place()
        """Where the resumed rank was, until it is there again."""
        self._epoch_random: dict[str, Any] = {}
        self._due = self._ran = False
        self._step = 0
        self.models = Models(trainer, self._run, self._pending.get("models"))
        self.hooks = ExitStack()
        self.hooks.callback(self._run.release)
        self._wrap(trainer._checkpoint_connector, "resume_start", self._load)
        # Lightning's handlers exit with 0 on TERM, and on Slurm requeue the job behind the operator's back.
        self._wrap(trainer._signal_connector, "register_signal_handlers", self._arm)
        self._loop_hooks: list[tuple[Any, str, Callable[..., Any]]] = [
            (self._loop, "run", self._train),
            (self._loop, "_load_combined_loader_states", self._before_first_iterator),
            (self._loop, "on_advance_start", self._before_epoch),
            (self._loop, "on_advance_end", self._after_epoch),
            (epoch, "on_run_start", self._before_batches),
            (epoch, "on_advance_end", self._after_batch),
            *((saver, "_save_topk_checkpoint", self._script_saves) for saver in self.models.savers),
            *((saver, "_save_checkpoint", self.models.write) for saver in self.models.savers),
        ]

    def _wrap(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        self.hooks.callback(wrap(owner, name, wrapper, f"lightning {self._package.__version__}"))

    def _read_place(self) -> dict[str, Any]:
        if self._resumed is None or not (self._resumed / _STATE).exists():
            return {}
        own = self._resumed / f"rank-{self._trainer.global_rank}.pt"
        return dict(torch.load(own if own.exists() else self._resumed / "rank-0.pt", "cpu", weights_only=False))

    def _load(self, original: Any, path: Any = None, *args: Any, **kwargs: Any) -> None:
        if self._resumed:
            path = self._resumed / _STATE if self._pending else self._resumed
            # It is the job's own file, and may hold any object of the script's.
            args, kwargs = (
                (),
                {"weights_only": False} if "weights_only" in inspect.signature(original).parameters else {},
            )
            self._resumed = None
        original(path and str(path), *args, **kwargs)

    def _arm(self, original: Any) -> None:
        """This is the last call before training, so a learning rate finder has had its own run of the loop."""
        self._run.take_over()
        for owner, name, wrapper in self._loop_hooks:
            self._wrap(owner, name, wrapper)

    def _train(self, original: Any) -> None:
        trainer, resumed = self._trainer, bool(self._pending)
        self.models.redirect()
        if resumed:
            self._run.saved_step, trainer.should_stop = trainer.global_step, self._pending["should_stop"]
            trainer.callback_metrics.update(self._pending["metrics"])
            warnings.filterwarnings("ignore", "You're resuming from a checkpoint that ended before the epoch ended")
        original()
        if resumed and not self._ran:
            # The training was complete, but what the script does at its end may not have been.
            self._loop.on_run_start()
            self._set_random(self._pending["random"])
            for callback in trainer.callbacks:
                if getattr(callback, "_model_contains_batch_norm", False):
                    callback._model_contains_batch_norm = False  # Weight averaging has no last epoch to undo.
            self._loop.on_run_end()
        self._run.finish()
        self.models.hand_over()

    def _before_epoch(self, original: Any) -> None:
        self._ran = True
        if self._pending:
            self._loop._last_train_dl_reload_epoch = self._pending["reloaded_at"]
        if self._pending.get("epoch_over"):
            self._forget_restart()
            self._set_random(self._pending["random"])
            self._pending = {}
        original()
        if self._pending:
            # Lightning leaves these hooks out in the middle of an epoch, and what they set up would be missing.
            self._package.trainer.call._call_callback_hooks(self._trainer, "on_train_epoch_start")
            self._package.trainer.call._call_lightning_module_hook(self._trainer, "on_train_epoch_start")
        self._step = self._trainer.global_step

    def _before_first_iterator(self, original: Any) -> None:
        original()
        self._before_iterator()

    def _before_iterator(self) -> None:
        """An epoch's order is drawn as its iterator is made, and as its first batch is asked for."""
        if self._pending:
            self._set_random(self._pending["epoch_random"]["iterator"])
        self._epoch_random["iterator"] = self._random()

    def _before_batches(self, original: Any, fetcher: Any) -> None:
        later_epoch, place = self._trainer.current_epoch > 0, self._pending
        if later_epoch:
            self._before_iterator()
        original(fetcher)
        if place:
            # Lightning has restored loaders that keep their own state. Others go through the epoch up to the place.
            if not all(hasattr(loader, "load_state_dict") for loader in self._loop._combined_loader.flattened):
                done = self._loop.epoch_loop.batch_progress.current.ready
                fetcher.fetched -= done
                if later_epoch:
                    iter(fetcher)
                self._set_random(place["epoch_random"]["first_batch"])
                for _ in range(done):
                    next(fetcher)
            self._forget_restart()
            self._set_random(place["random"])
        self._epoch_random["first_batch"] = place["epoch_random"]["first_batch"] if place else self._random()
        self._pending = {}

    def _forget_restart(self) -> None:
        """The checkpoint was saved between steps, so there is nothing for Lightning to repeat or to skip."""
        for loop in (self._loop, self._loop.epoch_loop, self._loop.epoch_loop.val_loop):
            loop.on_iteration_done()

    def _script_saves(self, original: Any, *args: Any, **kwargs: Any) -> None:
        self._due = True
        original(*args, **kwargs)

    def _after_batch(self, original: Any, *args: Any) -> None:
        original(*args)
        epoch = self._loop.epoch_loop
        # Without an optimizer step there are gradients waiting, which a checkpoint does not hold.
        stepped, self._step = self._trainer.global_step > self._step, self._trainer.global_step
        self._run.report(self._step, self._total_steps())
        if stepped and not epoch.done:
            self._run.after_step(self._step, lambda: self._save(epoch_over=False, last=False), wanted=self._due)

    def _total_steps(self) -> float:
        """As `estimated_stepping_batches`, which may load data. With manual optimization a batch is any number."""
        trainer = self._trainer
        limits = [trainer.max_steps] if trainer.max_steps > 0 else []
        batches, epochs = trainer.num_training_batches, trainer.max_epochs or 0
        if epochs > 0 and batches < math.inf and trainer.lightning_module.automatic_optimization:
            limits.append(math.ceil(batches / trainer.accumulate_grad_batches) * epochs)
        return float(min(limits, default=0))

    def _after_epoch(self, original: Any) -> None:
        original()
        trainer = self._trainer
        last = (trainer.should_stop and self._loop._can_stop_early) or trainer.global_step == trainer.max_steps
        last = last or trainer.current_epoch == trainer.max_epochs
        self._run.after_step(
            trainer.global_step, lambda: self._save(epoch_over=True, last=last), wanted=self._due, last=last
        )

    def _save(self, *, epoch_over: bool, last: bool) -> None:
        trainer, began, random = self._trainer, time.monotonic(), self._random()
        folder = self._run.folder / f"step-{trainer.global_step}"
        folder.mkdir(parents=True, exist_ok=True)
        trainer.save_checkpoint(folder / _STATE, weights_only=False)
        finish_writes(trainer)
        pins = self.models.add_to(folder)
        place = {
            "epoch_over": epoch_over,
            "should_stop": trainer.should_stop,
            "metrics": dict(trainer.callback_metrics),
            "reloaded_at": self._loop._last_train_dl_reload_epoch,
            "random": random,
            "epoch_random": self._epoch_random,
            "models": self.models.state(),
        }
        torch.save(place, folder / f"rank-{trainer.global_rank}.pt")
        self._run.publish(trainer.global_step, folder, pins, began, complete=last)
        # An extra save must not change the result.
        self._set_random(random)
        self._due = False

    def _generators(self) -> list[Any]:
        loaders = self._loop._combined_loader.flattened
        holders = [*loaders, *(getattr(loader, "sampler", None) for loader in loaders)]
        generators = (getattr(holder, "generator", None) for holder in holders)
        return [generator for generator in generators if isinstance(generator, torch.Generator)]

    def _random(self) -> dict[str, Any]:
        device, seed = self._trainer.strategy.root_device, self._package.utilities.seed
        # Lightning would read every GPU's generator, and so open a context on each.
        states = {"host": seed._collect_rng_states(include_cuda=False)}
        states["device"] = torch.cuda.get_rng_state(device) if device.type == "cuda" else None
        return {**states, "loaders": [generator.get_state() for generator in self._generators()]}

    def _set_random(self, states: dict[str, Any]) -> None:
        device = self._trainer.strategy.root_device
        self._package.utilities.seed._set_rng_states(states["host"])
        if device.type == "cuda" and states["device"] is not None:
            torch.cuda.set_rng_state(states["device"], device)
        for generator, state in zip(self._generators(), states["loaders"]):
            generator.set_state(state)


def hook(package: Any) -> None:
    fit = package.Trainer.fit

    @functools.wraps(fit)
    def hooked_fit(trainer: Any, *args: Any, **kwargs: Any) -> Any:
        if not any(isinstance(callback, DispatchCallback) for callback in trainer.callbacks):
            # First, to see which folders the script has named before a ModelCheckpoint makes one up.
            trainer.callbacks.insert(0, DispatchCallback())
        return fit(trainer, *args, **kwargs)

    package.Trainer.fit = hooked_fit
    # Started by plain `python`, Lightning finds its peers under these names.
    if os.getenv("PET_NNODES", "1") != "1" and "TORCHELASTIC_RUN_ID" not in os.environ:
        for name in ("MASTER_ADDR", "MASTER_PORT", "NODE_RANK"):
            if f"PET_{name}" in os.environ:
                os.environ.setdefault(name, os.environ[f"PET_{name}"])
