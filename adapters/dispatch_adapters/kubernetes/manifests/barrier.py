"""The barrier at which the ranks of a gang wait, on their nodes, until the operator lifts it.

Lifting changes an annotation of the pod, which the kubelet shows to the pod as a file. So the pod needs no network
and no permission.
"""

import copy

from dispatch_adapters.kubernetes.metadata import BARRIER, BARRIER_CLOSED, DEADLINE_SECONDS
from dispatch_operator.kube.resources import Document, only

BARRIER_NAME = "dispatch-barrier"
_FOLDER = "/dispatch/barrier"
WAIT_AT_BARRIER = (
    # Process 1 of a container ignores TERM unless it has a handler.
    "trap 'exit 143' TERM",
    # The file has no final newline, so `read` always fails. Only a time, which starts with a digit, lets the rank go.
    f"until read -r dispatch_barrier <{_FOLDER}/lifted; case $dispatch_barrier in [0-9]*) ;; *) false ;; esac",
    "do sleep 1; done",
    "trap - TERM",
)


def add_barrier(pod: Document, *, in_main: bool, deadline_seconds: int | None) -> None:
    """The wait is the pod's first init container, so that nothing of the user's runs before it is over.

    With `in_main`, the caller has put WAIT_AT_BARRIER before the command instead.
    """
    spec, annotations = pod["spec"], pod["metadata"]["annotations"]
    annotations[BARRIER] = BARRIER_CLOSED
    if deadline_seconds:
        annotations[DEADLINE_SECONDS] = str(deadline_seconds)
    item = {"path": "lifted", "fieldRef": {"fieldPath": f"metadata.annotations['{BARRIER}']"}}
    spec.setdefault("volumes", []).append({"name": BARRIER_NAME, "downwardAPI": {"items": [item]}})
    main, mount = spec["containers"][0], {"name": BARRIER_NAME, "mountPath": _FOLDER, "readOnly": True}
    if in_main:
        main.setdefault("volumeMounts", []).append(mount)
        return
    # With main's own settings it passes the same policies and quotas, and the pod asks for no more than without it.
    like_main = copy.deepcopy(only(main, "image", "imagePullPolicy", "resources", "securityContext"))
    waiter = {"name": BARRIER_NAME, "command": ["sh", "-c", "\n".join(WAIT_AT_BARRIER)], "volumeMounts": [mount]}
    spec.setdefault("initContainers", []).insert(0, like_main | waiter)
