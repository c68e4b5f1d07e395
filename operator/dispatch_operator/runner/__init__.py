"""What runs inside a job. The operator ships these files as text, so that no image has to change."""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from itertools import chain

_INTEGRATIONS = {
    "transformers": ["dispatch_transformers.py"],
    "lightning": ["dispatch_lightning.py", "dispatch_lightning_models.py"],
}


@cache
def task_script() -> str:
    """The script that runs a batch's tasks."""
    return _stripped("run-tasks.sh")


@cache
def upload_script() -> str:
    return _stripped("unpack-upload.sh")


@cache
def upload_fetcher() -> str:
    return _text("fetch_upload.py")


@cache
def stack_printer() -> str:
    """The sitecustomize.py of a job with `hangTimeout`."""
    return _text("inject/stacks.py")


@cache
def progress_files() -> Mapping[str, str]:
    """The contents of `$DISPATCH_HELPERS` for a job without a checkpoint."""
    return {name: _text(name) for name in ("dispatch-progress", "dispatch_progress.py")}


@cache
def helper_files(*, bucket: bool = False, framework: str | None = None) -> Mapping[str, str]:
    """The contents of `$DISPATCH_HELPERS`, by path. Every pod carries a copy, so it gets only what it can use."""
    names = ["dispatch-checkpoint", "dispatch_checkpoint.py", "dispatch_training.py", *progress_files()]
    names += ["dispatch_bucket.py"] if bucket else []
    # Without a framework, a script may import either integration as a callback.
    names += ["inject/sitecustomize.py", *_INTEGRATIONS[framework]] if framework else chain(*_INTEGRATIONS.values())
    return {name: _text(name) for name in names}


def _text(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")


def _stripped(script: str) -> str:
    """Every job carries a copy, so its comments are left out."""
    lines = _text(script).splitlines()
    return "\n".join(line.strip() for line in lines if line and not line.lstrip().startswith("#"))
