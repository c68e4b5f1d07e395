"""The volumes of a pod that has a checkpoint or reports its progress: the helpers, and the folder that it writes to."""

from dispatch_adapters.kubernetes.pod.watches import TERMINATION_LOG
from dispatch_operator.api import names
from dispatch_operator.api.job import Checkpoint, JobSpec
from dispatch_operator.core.checkpoints import helpers
from dispatch_operator.kube.resources import Document

CHECKPOINTS = "/dispatch/checkpoints"
HELPERS = "/dispatch/helpers"


def mount_helpers(pod: Document, spec: JobSpec) -> None:
    # The helpers are stored in annotations, so that they need no ConfigMap and no change to the image.
    files = helpers(spec)
    keys = {file: f"{names.GROUP}/{file.replace('/', '.')}" for file in files}
    pod["metadata"]["annotations"] |= {keys[file]: text for file, text in files.items()}
    items = [{"path": file, "fieldRef": {"fieldPath": f"metadata.annotations['{key}']"}} for file, key in keys.items()]
    volume = {"name": "dispatch-helpers", "downwardAPI": {"defaultMode": 0o555, "items": items}}
    pod["spec"].setdefault("volumes", []).append(volume)
    mount = {"name": "dispatch-helpers", "mountPath": HELPERS, "readOnly": True}
    pod["spec"]["containers"][0].setdefault("volumeMounts", []).append(mount)


def mount_checkpoints(pod: Document, checkpoint: Checkpoint, *, mounted: bool) -> None:
    """Follows `mount_helpers`. `mounted` says that the job itself mounts the checkpoint volume."""
    volumes, mounts = pod["spec"]["volumes"], pod["spec"]["containers"][0]["volumeMounts"]
    if checkpoint.claim_name:
        volumes.append({"name": "dispatch-checkpoints", "persistentVolumeClaim": {"claimName": checkpoint.claim_name}})
    elif checkpoint.url:
        volumes.append({"name": "dispatch-checkpoints", "emptyDir": {}})
    if not mounted:
        mounts.append({"name": checkpoint.volume or "dispatch-checkpoints", "mountPath": CHECKPOINTS})
    if checkpoint.mode == "isolated":
        unused = {"name": "DISPATCH_CHECKPOINT_UNUSED", "value": TERMINATION_LOG}
        pod["spec"]["containers"][0].setdefault("env", []).append(unused)
