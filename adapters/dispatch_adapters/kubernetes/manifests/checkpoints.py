"""The volumes of a pod that has a checkpoint: the helpers, and the folder that it writes to."""

from dispatch_adapters.kubernetes.pod.watches import TERMINATION_LOG
from dispatch_operator.api import names
from dispatch_operator.api.job import Checkpoint
from dispatch_operator.core.checkpoints import helpers
from dispatch_operator.kube.resources import Document

CHECKPOINTS = "/dispatch/checkpoints"
HELPERS = "/dispatch/helpers"


def mount_checkpoints(pod: Document, checkpoint: Checkpoint, *, mounted: bool) -> None:
    """`mounted` says that the job itself mounts the checkpoint volume."""
    # The helpers are stored in annotations, so that they need no ConfigMap and no change to the image.
    files = helpers(checkpoint)
    keys = {file: f"{names.GROUP}/{file.replace('/', '.')}" for file in files}
    pod["metadata"]["annotations"] |= {keys[file]: text for file, text in files.items()}
    items = [{"path": file, "fieldRef": {"fieldPath": f"metadata.annotations['{key}']"}} for file, key in keys.items()]
    volumes: list[Document] = [{"name": "dispatch-helpers", "downwardAPI": {"defaultMode": 0o555, "items": items}}]
    if checkpoint.claim_name:
        volumes.append({"name": "dispatch-checkpoints", "persistentVolumeClaim": {"claimName": checkpoint.claim_name}})
    elif checkpoint.url:
        volumes.append({"name": "dispatch-checkpoints", "emptyDir": {}})
    mounts: list[Document] = [{"name": "dispatch-helpers", "mountPath": HELPERS, "readOnly": True}]
    if not mounted:
        mounts.append({"name": checkpoint.volume or "dispatch-checkpoints", "mountPath": CHECKPOINTS})
    pod["spec"].setdefault("volumes", []).extend(volumes)
    pod["spec"]["containers"][0].setdefault("volumeMounts", []).extend(mounts)
    if checkpoint.mode == "isolated":
        unused = {"name": "DISPATCH_CHECKPOINT_UNUSED", "value": TERMINATION_LOG}
        pod["spec"]["containers"][0].setdefault("env", []).append(unused)
