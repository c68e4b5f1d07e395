"""What `spec.hangTimeout` adds to a rank."""

import shlex

from dispatch_operator.api.units import span

LINE_BREAK = "\x1b[0;0;0m\n"
"""What a pod writes now and then to make its runtime log an unfinished line. A terminal shows only the newline."""
BREAKS_PER_TIMEOUT = 4

AFTER_SETUP = '[ -z "${dispatch_stacks-}" ] || export PYTHONPATH="$dispatch_stacks${PYTHONPATH:+:$PYTHONPATH}"'
"""It comes last, since the image and `setup` may set PYTHONPATH too."""


def print_stacks(folder: str) -> str:
    """A line for the prelude. `folder` is where the rank sees `runner.stack_printer()` as sitecustomize.py."""
    return f"dispatch_stacks={shlex.quote(folder)}"


def break_lines(timeout: str) -> str:
    """A line for the prelude. The loop is no job of the shell, so `wait` ignores it, and it outlives no command."""
    seconds = max(1, int(span(timeout).total_seconds() / BREAKS_PER_TIMEOUT))
    write = "printf '{}'".format(LINE_BREAK.replace("\x1b", r"\033").replace("\n", r"\n"))
    pause = f"{{ sleep {seconds} >/dev/null || [ $? -gt 128 ]; }} 2>/dev/null && kill -0 $$ 2>/dev/null"
    return f"(trap '' HUP INT TERM USR1 USR2; while {pause}; do {write}; {write} >&2; done &)"
