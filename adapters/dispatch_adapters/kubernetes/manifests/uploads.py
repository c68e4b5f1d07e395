"""What `spec.upload` adds to a pod. The main container unpacks it, since a TrainJob can add no init container."""

from shlex import quote

from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.upload import Upload
from dispatch_operator.core import uploads
from dispatch_operator.kube.resources import Document

_WORK = "/dispatch/work"
_ARCHIVE = "/dispatch/upload"


def upload_prelude(spec: JobSpec, message_path: str) -> list[str]:
    """A failure is left as the termination message, which tells it from an exit of the command."""
    give_up = f'printf %s "$1" >{quote(message_path)}; exit 127'
    return uploads.before_setup(spec, folder=_WORK, archive=f"{_ARCHIVE}/{uploads.KEY}", give_up=give_up)


def mount_upload(pod: Document, upload: Upload) -> None:
    volumes: list[Document] = [{"name": "dispatch-work", "emptyDir": {}}]
    mounts: list[Document] = [{"name": "dispatch-work", "mountPath": _WORK}]
    if upload.config_map:
        # Optional, so that a rank says at once that it is gone. Otherwise the kubelet would wait for it.
        volumes.append({"name": "dispatch-upload", "configMap": {"name": upload.config_map, "optional": True}})
        mounts.append({"name": "dispatch-upload", "mountPath": _ARCHIVE, "readOnly": True})
    pod["spec"].setdefault("volumes", []).extend(volumes)
    main = pod["spec"]["containers"][0]
    main.setdefault("volumeMounts", []).extend(mounts)
    main["workingDir"] = _WORK
