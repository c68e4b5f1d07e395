"""Hooks the framework that `checkpoint.framework` names, as the job's own code imports it.

Every Python in the job runs this file, since its folder leads PYTHONPATH. So it imports nothing heavy, and keeps to
syntax that old Pythons read.
"""

import importlib
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))
# For each framework: the first version that we can hook, and the first that we cannot vouch for.
_VERSIONS = {"transformers": ((4, 52), (6, 0)), "lightning": ((2, 5), (3, 0))}


class _AfterImport:
    """A finder that lets the others find a module, and calls its hook once it has run."""

    def __init__(self, hooks: "dict[str, Any]") -> None:
        self._hooks = hooks

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name not in self._hooks:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                spec.loader = spec.loader and _HookedLoader(spec.loader, self._hooks[name])  # type: ignore[assignment]
                return spec
        return None


class _HookedLoader:
    def __init__(self, loader: "Any", hook: "Any") -> None:
        self._loader, self._hook = loader, hook

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._hook(sys.modules[module.__spec__.name])


def _check_version(package: "Any") -> None:
    import re  # Not at the top, where it would slow the start of every Python.

    first, past = _VERSIONS[_FRAMEWORK]
    version = str(getattr(package, "__version__", "of an unknown version"))
    if not first <= tuple(map(int, re.findall("[0-9]+", version)[:2])) < past:
        # SystemExit, because `except Exception` around an import would hide anything else.
        raise SystemExit(
            f"dispatch-checkpoint: spec.checkpoint.framework: cannot hook {_FRAMEWORK} {version}; "
            f"use a version from {first[0]}.{first[1]} and below {past[0]}, or call the checkpoint helper yourself"
        )


def _hook_transformers(trainer_module: "Any") -> None:
    import dispatch_transformers

    dispatch_transformers.hook(trainer_module, every_trainer=True)


def _hook_lightning(package: "Any") -> None:
    _check_version(package)
    import dispatch_lightning

    dispatch_lightning.hook(package)


def _hook_accelerate(launch: "Any") -> None:
    """On TERM its launcher of one process does not give that the time to save, so the process takes its place."""

    def simple_launcher(args: "Any") -> None:
        command, env = launch.prepare_simple_launcher_cmd_env(args)
        sys.stdout.flush()
        os.execvpe(command[0], command, env)

    launch.simple_launcher = simple_launcher


def _run_next_sitecustomize() -> None:
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    this = sys.modules.pop("sitecustomize")
    try:
        importlib.import_module("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)


_FRAMEWORK = os.environ.get("DISPATCH_CHECKPOINT_FRAMEWORK", "")
_HOOKS = {
    "transformers": {
        "transformers": _check_version,
        "transformers.trainer": _hook_transformers,
        "accelerate.commands.launch": _hook_accelerate,
    },
    "lightning": {
        "lightning.pytorch": _hook_lightning,
        "pytorch_lightning": _hook_lightning,
        "accelerate.commands.launch": _hook_accelerate,
    },
}
if _FRAMEWORK:
    sys.meta_path.insert(0, _AfterImport(_HOOKS[_FRAMEWORK]))
    sys.path.append(os.path.dirname(_HERE))
_run_next_sitecustomize()
