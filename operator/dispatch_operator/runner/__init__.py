"""What runs inside a job. The operator ships these files as text, so that no image has to change."""

from functools import cache
from importlib.resources import files


@cache
def task_script() -> str:
    """The script that runs a batch's tasks. Every job carries a copy, so its comments are stripped."""
    lines = files(__name__).joinpath("run-tasks.sh").read_text(encoding="utf-8").splitlines()
    return "\n".join(line.strip() for line in lines if line and not line.lstrip().startswith("#"))


def helper_files() -> dict[str, str]:
    """The contents of `$DISPATCH_HELPERS`, by file name."""
    names = ("dispatch-checkpoint", "dispatch_checkpoint.py")
    return {name: files(__name__).joinpath(name).read_text(encoding="utf-8") for name in names}
