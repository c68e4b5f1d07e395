"""Makes a Transformers Trainer resume and publish: `Trainer(..., callbacks=[DispatchCallback()])`.

With `checkpoint.framework: transformers` every Trainer does, without the callback. A callback alone cannot choose what
to resume from or where to save, so importing this module wraps `Trainer.train`.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import transformers
from dispatch_training import Run, refuse, wrap
from transformers.trainer_callback import TrainerCallback
from transformers.trainer_utils import get_last_checkpoint

_STOPPED_EARLY = "dispatch-stopped-early"


class DispatchCallback(TrainerCallback):  # type: ignore[misc]
    """Marks a Trainer whose checkpoints are the job's. Outside a job that has a checkpoint it does nothing."""


class _Training:
    """One call of `train`."""

    def __init__(self, trainer: Any) -> None:
        self._trainer, args = trainer, trainer.args
        self._run = Run(args.device, args.process_index, args.local_process_index, args.world_size, args.output_dir)
        self._resumed = self._run.resume()
        self._step_seen, self._was_complete = -1, False
        self._unpublished: tuple[Path, float] | None = None

    def train(self, train: Callable[[Any], Any], asked: Any) -> Any:
        trainer, run = self._trainer, self._run
        with ExitStack() as hooks:
            for owner, name, wrapper in (
                (trainer.callback_handler, "on_train_begin", self._begin),
                (trainer, "get_batch_samples", self._batches),
                (trainer, "_maybe_log_save_evaluate", self._after_step),
                (trainer, "_save_checkpoint", self._save),
                (trainer.callback_handler, "on_save", self._on_save),
                (trainer, "_load_best_model", self._load_best),
            ):
                hooks.callback(wrap(owner, name, wrapper, f"transformers {transformers.__version__}"))
            # The Trainer must not delete what is published, nor leave out what a resume needs.
            hooks.enter_context(patch.multiple(trainer.args, save_total_limit=None, save_only_model=False))
            hooks.callback(run.release)
            run.take_over()
            result = train(str(self._resumed) if self._resumed else self._first_start(asked))
            self._find_best()
            run.finish()
        return result

    def _first_start(self, asked: Any) -> Any:
        """The script's own choice counts until something is published. Finding nothing there is no error."""
        folder = self._trainer.args.output_dir
        if asked is True:
            asked = get_last_checkpoint(folder) if Path(folder).is_dir() else None
        # A killed execution may have left a link to a checkpoint that it never published.
        return None if asked and Path(asked).is_symlink() and self._run.owns(asked) else asked

    def _begin(self, original: Any, args: Any, state: Any, control: Any) -> Any:
        control = original(args, state, control)
        if self._resumed:
            self._run.saved_step = state.global_step
            self._was_complete = state.global_step >= state.max_steps or (self._resumed / _STOPPED_EARLY).exists()
            control.should_training_stop |= self._was_complete
            self._find_best()
            # Or early stopping would lose count. The Trainer's own option for this cannot rebuild a subclass.
            for callback in self._trainer.callback_handler.callbacks:
                saved = state.stateful_callbacks.get(type(callback).__name__)
                for name, value in saved.get("attributes", {}).items() if isinstance(saved, dict) else ():
                    setattr(callback, name, value)
        self._run.report(state.global_step, state.max_steps)
        return control

    def _batches(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        # The Trainer looks whether it is done only after a step, so it would take one too many.
        return ([], None) if self._was_complete else original(*args, **kwargs)

    def _after_step(self, original: Any, *args: Any, **kwargs: Any) -> None:
        """The Trainer calls this after each step, and once more at the end of an epoch."""
        if self._was_complete:
            return
        self._run.report(self._trainer.state.global_step, self._trainer.state.max_steps)
        original(*args, **kwargs)
        self._publish()
        state, ending = self._trainer.state, self._trainer.control.should_training_stop
        epoch_over, self._step_seen = state.global_step == self._step_seen, state.global_step
        # A resumed training would skip what the end of this epoch still has to do, such as its evaluation.
        if epoch_over or not (ending or float(state.epoch or 0).is_integer()):
            self._run.after_step(state.global_step, self._save_now, last=ending or state.global_step >= state.max_steps)

    def _save_now(self) -> None:
        trainer = self._trainer
        trainer._save_checkpoint(trainer.model_wrapped, None)
        trainer.control = trainer.callback_handler.on_save(trainer.args, trainer.state, trainer.control)
        self._publish()

    def _save(self, original: Any, *args: Any, **kwargs: Any) -> None:
        trainer, run, began = self._trainer, self._run, time.monotonic()
        if trainer.state.global_step <= run.saved_step:
            return
        save_model = functools.partial(self._save_model, trainer._save)
        with patch.multiple(trainer, _get_output_dir=lambda trial: str(run.folder), _save=save_model):
            original(*args, **kwargs)
        self._unpublished = run.folder / f"checkpoint-{trainer.state.global_step}", began

    def _save_model(self, original: Any, output_dir: str, state_dict: Any = None) -> None:
        try:
            original(output_dir, state_dict=state_dict)
        except RuntimeError as error:
            # The Trainer cannot save a plain module with tied weights, which a script that never saves may have.
            if "share memory" not in str(error):
                raise
            tensors = state_dict or self._trainer.model.state_dict()
            original(output_dir, state_dict={name: tensor.to("cpu", copy=True) for name, tensor in tensors.items()})

    def _on_save(self, original: Any, args: Any, state: Any, control: Any) -> Any:
        """Other callbacks look for the checkpoint in output_dir, so it is linked there while they run."""
        if self._unpublished is None:
            return original(args, state, control)
        with _linked(Path(args.output_dir), self._unpublished[0]) if args.should_save else nullcontext():
            self._run.any(False)
            control = original(args, state, control)
            self._run.any(False)
        return control

    def _publish(self) -> None:
        if self._unpublished is None:
            return
        (path, began), state, run = self._unpublished, self._trainer.state, self._run
        self._unpublished = None
        complete = self._trainer.control.should_training_stop or state.global_step >= state.max_steps
        if run.leads and complete and state.global_step < state.max_steps:
            (path / _STOPPED_EARLY).touch()
        # Without a shared disk, only some ranks have seen the folder.
        (best,) = run.any(state.best_model_checkpoint == str(path))
        if best:
            state.best_model_checkpoint = str(path)
        run.publish(state.global_step, path, ["best"] if best else [], began, complete=complete)

    def _load_best(self, original: Any) -> None:
        self._find_best()
        original()

    def _find_best(self) -> None:
        if best := self._run.pinned("best"):
            self._trainer.state.best_model_checkpoint = str(best)


@contextmanager
def _linked(folder: Path, checkpoint: Path) -> Iterator[None]:
    link = folder / checkpoint.name
    with suppress(OSError):
        if link.is_symlink():
            link.unlink()
        link.symlink_to(checkpoint)
    try:
        yield
    finally:
        with suppress(OSError):
            if link.is_symlink():
                link.unlink()


def _ran_before() -> bool:
    """In this job, in the one that it resumes from, or in the one whose failed task it retries."""
    earlier_job = os.getenv("DISPATCH_CHECKPOINT_FROM") or os.getenv("DISPATCH_CHECKPOINT_EARLIER")
    return bool(earlier_job) or os.getenv("DISPATCH_CHECKPOINT_RERUN") == "1"


_every_trainer = False


def hook(trainer_module: Any, *, every_trainer: bool = False) -> None:
    global _every_trainer
    _every_trainer |= every_trainer
    train, begin = trainer_module.Trainer.train, trainer_module.CallbackHandler.on_train_begin
    check_arguments = trainer_module.TrainingArguments.__post_init__
    if hasattr(train, "dispatch_hook"):
        return

    def is_ours(handler: Any) -> bool:
        marked = any(isinstance(callback, DispatchCallback) for callback in handler.callbacks)
        return _every_trainer or (marked and bool(os.getenv("DISPATCH_CHECKPOINT_DIR")))

    @functools.wraps(train)
    def hooked_train(trainer: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_ours(trainer.callback_handler):
            return train(trainer, *args, **kwargs)
        call = inspect.signature(train).bind(trainer, *args, **kwargs)
        if call.arguments.get("trial") is not None:
            refuse("hyperparameter_search cannot be resumed; run each trial as a task of a DispatchBatch")

        def train_from(checkpoint: Any) -> Any:
            call.arguments["resume_from_checkpoint"] = checkpoint
            return train(*call.args, **call.kwargs)

        return _Training(trainer).train(train_from, call.arguments.get("resume_from_checkpoint"))

    @functools.wraps(begin)
    def checked_begin(handler: Any, *args: Any) -> Any:
        if is_ours(handler) and "on_train_begin" not in vars(handler):
            refuse("this Trainer trains without calling Trainer.train of transformers, so it cannot be hooked")
        return begin(handler, *args)

    @functools.wraps(check_arguments)
    def checked_arguments(args: Any) -> None:
        check_arguments(args)
        # The example scripts of version 4 refuse a folder that holds an earlier execution's logs and no checkpoint.
        refusing = getattr(args, "overwrite_output_dir", None) is False and Path(args.output_dir).is_dir()
        if _every_trainer and refusing and _ran_before():
            args.overwrite_output_dir = get_last_checkpoint(args.output_dir) is None

    trainer_module.TrainingArguments.__post_init__ = checked_arguments
    hooked_train.dispatch_hook = True  # type: ignore[attr-defined]
    trainer_module.Trainer.train, trainer_module.CallbackHandler.on_train_begin = hooked_train, checked_begin


hook(sys.modules.get("transformers.trainer") or importlib.import_module("transformers.trainer"))
