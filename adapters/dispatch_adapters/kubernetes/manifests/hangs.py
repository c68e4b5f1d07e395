"""What `spec.hangTimeout` adds to a pod: the heartbeat, the breaks in unfinished lines, and Python's stack printer."""

from dispatch_operator.api import names
from dispatch_operator.core import hangs
from dispatch_operator.kube.resources import Document
from dispatch_operator.runner import stack_printer

_NAME = "dispatch-stacks"
_FOLDER = "/dispatch/stacks"
_ANNOTATION = f"{names.GROUP}/stacks.py"
# Heartbeats go to the container's log through descriptor 8, which still works if the command redirects its output.
_HEARTBEAT = ("exec 8>&1", 'export DISPATCH_HEARTBEAT="/proc/$$/fd/8"')
# TERM goes to process 1 only, and a shell does not pass it on. A stack printer is known by its handler for signal 61,
# which makes the mask of caught signals start with 10.
_ASK_FOR_STACKS = """\
prints() { while read -r key mask; do case $key$mask in SigCgt:10*) return 0 ;; esac; done <$1/status; return 1; }
prints /proc/1 || for process in /proc/[0-9]*; do prints $process && kill -61 ${process#/proc/}; done 2>/dev/null
exit 0"""


def hang_prelude(timeout: str | None) -> tuple[str, ...]:
    return (hangs.break_lines(timeout), *_HEARTBEAT, hangs.print_stacks(_FOLDER)) if timeout else ()


def ask_for_stacks_on_stop(spec: Document) -> None:
    """It gives way to any other hook. With hostPID it would reach other jobs."""
    if not spec.get("hostPID"):
        hook = {"exec": {"command": ["sh", "-c", _ASK_FOR_STACKS]}}
        spec["containers"][0].setdefault("lifecycle", {}).setdefault("preStop", hook)


def mount_stack_printer(pod: Document) -> None:
    """From an annotation, as the checkpoint helpers are, so that it needs no folder that can be written."""
    pod["metadata"]["annotations"][_ANNOTATION] = stack_printer()
    item = {"path": "sitecustomize.py", "fieldRef": {"fieldPath": f"metadata.annotations['{_ANNOTATION}']"}}
    pod["spec"].setdefault("volumes", []).append({"name": _NAME, "downwardAPI": {"items": [item]}})
    mount = {"name": _NAME, "mountPath": _FOLDER, "readOnly": True}
    pod["spec"]["containers"][0].setdefault("volumeMounts", []).append(mount)
