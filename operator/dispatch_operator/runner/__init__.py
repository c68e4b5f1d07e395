"""What runs inside a job. The operator ships these files as text, so that no image has to change."""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files

_HELPERS = (
    "dispatch-checkpoint",
    "dispatch_checkpoint.py",
    "dispatch_bucket.py",
    "dispatch_training.py",
    "dispatch_transformers.py",
    "dispatch_lightning.py",
    "dispatch_lightning_models.py",
    "inject/sitecustomize.py",
)


@cache
def task_script() -> str:
    """The script that runs a batch's tasks. Every job carries a copy, so its comments are stripped."""
    lines = files(__name__).joinpath("run-tasks.sh").read_text(encoding="utf-8").splitlines()
    return "\n".join(line.strip() for line in lines if line and not line.lstrip().startswith("#"))


@cache
def helper_files() -> Mapping[str, str]:
    """The contents of `$DISPATCH_HELPERS`, by path."""
    return {name: files(__name__).joinpath(name).read_text(encoding="utf-8") for name in _HELPERS}
