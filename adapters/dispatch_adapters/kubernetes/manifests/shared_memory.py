"""A /dev/shm that is as large as the rank's memory. A container runtime's has 64 MB, which one DataLoader can fill."""

from itertools import count
from pathlib import PurePosixPath

from dispatch_operator.kube.resources import Document

_NAME = "dispatch-shm"
_FOLDER = PurePosixPath("/dev/shm")


def mount_shared_memory(spec: Document, base: Document) -> None:
    """`base` is the pod spec that `spec` will be a patch to, if any. In both, the main container is the first."""
    main = spec["containers"][0]
    if _keeps_its_own(spec) or (base and _keeps_its_own(base)):
        return
    taken = {volume["name"] for pod in (spec, base) for volume in pod.get("volumes", ())}
    name = next(name for name in (f"{_NAME}-{n}" if n else _NAME for n in count()) if name not in taken)
    # Its files count as the container's memory. At the full limit, a rank that overfills it is therefore killed as
    # out-of-memory, which a rule can mend with grow. A smaller one would end in a bus error and non-zero-exit.
    limit = main.get("resources", {}).get("limits", {}).get("memory")
    source = {"medium": "Memory"} | ({"sizeLimit": str(limit)} if limit else {})
    spec.setdefault("volumes", []).append({"name": name, "emptyDir": source})
    # The containers of a pod share the /dev/shm that this replaces, so they all get it.
    others = {"containers": base.get("containers", [])[1:], "initContainers": base.get("initContainers", [])}
    for field, in_base in others.items():
        for container in (c for c in in_base if not _mounts_it(c)):
            spec.setdefault(field, []).append({"name": container["name"]})
        for container in (c for c in spec.get(field, ()) if not _mounts_it(c)):
            container.setdefault("volumeMounts", []).append({"name": name, "mountPath": str(_FOLDER)})


def _keeps_its_own(spec: Document) -> bool:
    """With hostIPC a pod has its node's /dev/shm. Windows has none, and no volumes in memory."""
    windows = "windows" in (spec.get("os", {}).get("name"), spec.get("nodeSelector", {}).get("kubernetes.io/os"))
    return bool(spec.get("hostIPC")) or windows or _mounts_it(spec["containers"][0])


def _mounts_it(container: Document) -> bool:
    folders = (PurePosixPath("/", mount["mountPath"].lstrip("/")) for mount in container.get("volumeMounts", ()))
    return any(folder in (_FOLDER, _FOLDER.parent) for folder in folders)
