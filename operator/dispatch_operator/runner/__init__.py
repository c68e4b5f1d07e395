"""What runs inside a job. The operator ships these files as text, so that no image has to change."""

from importlib.resources import files


def helper_files() -> dict[str, str]:
    """The contents of `$DISPATCH_HELPERS`, by file name."""
    names = ("dispatch-checkpoint", "dispatch_checkpoint.py")
    return {name: files(__name__).joinpath(name).read_text(encoding="utf-8") for name in names}
