"""The files of a Lightning script's ModelCheckpoints, such as its best model.

They are written to the execution's folder, where a lost execution cannot delete or replace them. Each is published
with the next checkpoint and holds a pin. When training is complete they go to the folder that the script named.
"""

from __future__ import annotations

import filecmp
import os
import shutil
from itertools import count
from pathlib import Path
from typing import Any

from dispatch_checkpoint import link_tree, remove_tree
from dispatch_training import Run


class Models:
    def __init__(self, trainer: Any, run: Run, state: dict[str, Any] | None) -> None:
        self._trainer, self._run, self._folder = trainer, run, run.folder / "models"
        savers = (one for one in trainer.checkpoint_callbacks if hasattr(one, "_save_topk_checkpoint"))
        self.savers = list(savers)
        self._homes: dict[int, str] = {}
        self._old_folder = state["folder"] if state else None
        self._pins: dict[str, str] = dict(state["pins"]) if state else {}
        if run.has_own_disk:
            remove_tree(self._folder)
        run.any(False)
        # Only rank 0 learns when a ModelCheckpoint deletes a file, so a copy on another node would go stale.
        for name, pin in self._pins.items() if run.leads else ():
            if holder := run.pinned(pin):
                link_tree(holder / "models" / name, self._folder / name)
        self._published = self._versions()

    def state(self) -> dict[str, Any]:
        # The ModelCheckpoints are saved as rank 0 has them.
        return {"folder": self._trainer.strategy.broadcast(str(self._folder)), "pins": self._pins}

    def relocate(self, callback_states: dict[str, Any]) -> None:
        """A ModelCheckpoint forgets its best score if the checkpoint names another folder than its own."""
        for saver in self.savers if self._old_folder else ():
            if state := callback_states.get(saver.state_key):
                state.update(_moved(state, str(self._old_folder), str(self._folder)), dirpath=saver.dirpath)
        self._old_folder = None

    def redirect(self) -> None:
        for index, saver in enumerate(self.savers):
            if "://" not in str(saver.dirpath):
                self._homes[index], saver.dirpath = str(saver.dirpath), str(self._folder / str(index))

    def write(self, original: Any, trainer: Any, path: str) -> None:
        """A file of this name is a hard link to what is published, and Lightning may write into it."""
        finish_writes(trainer)
        if self._run.has_own_disk and self._folder in Path(path).parents:
            remove_tree(Path(path))
        self._run.any(False)
        original(trainer, path)

    def add_to(self, checkpoint: Path) -> list[str]:
        """Links the files that are new into the checkpoint. Each takes a pin that a deleted file has freed."""
        versions = self._versions()
        new = [name for name, version in versions.items() if self._published.get(name) != version]
        self._published, self._pins = versions, {name: pin for name, pin in self._pins.items() if name in versions}
        for name in new:
            free = (pin for number in count() if (pin := f"model-{number}") not in self._pins.values())
            self._pins[name] = self._pins.get(name) or next(free)
            if self._run.has_own_disk and (self._folder / name).exists():
                link_tree((self._folder / name).resolve(), checkpoint / "models" / name)
        return [self._pins[name] for name in new]

    def hand_over(self) -> None:
        finish_writes(self._trainer)
        names = sorted(self._versions())
        targets = self._trainer.strategy.broadcast(self._targets(names) if self._run.leads else None)
        for name, target in targets.items() if self._run.has_own_disk else ():
            for file in _files(self._folder / name):
                to = Path(target, file.relative_to(self._folder / name))
                to.parent.mkdir(parents=True, exist_ok=True)
                Path(shutil.copy(file, to.with_name(f".{os.urandom(6).hex()}.tmp"))).replace(to)
        for index, home in self._homes.items():
            saver, state = self.savers[index], self.savers[index].state_dict()
            for name, target in targets.items():
                state = _moved(state, str(self._folder / name), target)
            saver.dirpath = home
            saver.load_state_dict({**state, "dirpath": home})
        self._run.any(False)

    def _targets(self, names: list[str]) -> dict[str, str]:
        """Like Lightning, this adds a version to a name that another model has."""
        targets: dict[str, str] = {}
        for name in names:
            model, index = self._folder / name, int(name.partition("/")[0])
            for version in count():
                target = Path(self._homes[index], f"{model.stem}-v{version}{model.suffix}" if version else model.name)
                pairs = [(file, target / file.relative_to(model)) for file in _files(model)]
                ours = all(not there.exists() or filecmp.cmp(file, there, shallow=False) for file, there in pairs)
                if str(target) not in targets.values() and (ours or not self.savers[index]._enable_version_counter):
                    break
            targets[name] = str(target)
        return targets

    def _versions(self) -> dict[str, int]:
        """As rank 0 sees them, since it writes all or part of each."""
        versions = {
            str(model.relative_to(self._folder)): max(file.stat().st_mtime_ns for file in files)
            for model in (self._folder.glob("*/*") if self._run.leads else ())
            if (files := _files(model))
        }
        return dict(self._trainer.strategy.broadcast(versions))


def _files(model: Path) -> list[Path]:
    """A sharded model is a folder."""
    return [file for file in (model, *model.rglob("*")) if file.is_file()]


def _moved(value: Any, old: str, new: str) -> Any:
    """A ModelCheckpoint's state, with the paths under one folder put under another."""
    if isinstance(value, dict):
        return {_moved(key, old, new): _moved(item, old, new) for key, item in value.items()}
    return new + value[len(old) :] if isinstance(value, str) and f"{value}/".startswith(f"{old}/") else value


def finish_writes(trainer: Any) -> None:
    """AsyncCheckpointIO writes in one thread of its own."""
    writer = trainer.strategy._checkpoint_io
    if executor := getattr(writer, "_executor", None):
        executor.submit(int).result()
        if writer._error:
            raise writer._error
