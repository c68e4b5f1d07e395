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


def hang_prelude(timeout: str | None) -> tuple[str, ...]:
    return (hangs.break_lines(timeout), *_HEARTBEAT, hangs.print_stacks(_FOLDER)) if timeout else ()


def mount_stack_printer(pod: Document) -> None:
    """From an annotation, as the checkpoint helpers are, so that it needs no folder that can be written."""
    pod["metadata"]["annotations"][_ANNOTATION] = stack_printer()
    item = {"path": "sitecustomize.py", "fieldRef": {"fieldPath": f"metadata.annotations['{_ANNOTATION}']"}}
    pod["spec"].setdefault("volumes", []).append({"name": _NAME, "downwardAPI": {"items": [item]}})
    mount = {"name": _NAME, "mountPath": _FOLDER, "readOnly": True}
    pod["spec"]["containers"][0].setdefault("volumeMounts", []).append(mount)
