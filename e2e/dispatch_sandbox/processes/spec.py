"""Turns a pod's spec into local commands, or names the field that needs a real kubelet.

Without root nothing can be mounted. So each volume is a folder, and its path takes the place of the mount's wherever
that stands in a container's command, arguments, variables or working folder.
"""

import base64
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from dispatch_sandbox.folder import Folder
from dispatch_sandbox.processes.api import Api, Document

_SHARED = "/mnt/shared"
_TOKEN_VOLUME = "kube-api-access-"
_VOLUMES = {"name", "emptyDir", "hostPath", "downwardAPI", "configMap", "persistentVolumeClaim"}
_KUBELETS_OWN = (
    *("livenessProbe", "readinessProbe", "startupProbe", "lifecycle", "restartPolicy", "securityContext", "envFrom"),
    "volumeDevices",
)


@dataclass
class Command:
    words: list[str]
    env: dict[str, str]
    cwd: str
    message_file: Path


def containers(pod: Document) -> list[Document]:
    return [*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"]]


def unsupported(pod: Document) -> Iterator[str]:
    spec = pod["spec"]
    if spec["restartPolicy"] != "Never":
        yield f"restartPolicy: {spec['restartPolicy']}"
    yield from (field for field in ("securityContext", "hostAliases", "resourceClaims") if spec.get(field))
    for volume in spec.get("volumes", ()):
        if not volume["name"].startswith(_TOKEN_VOLUME):
            yield from (f"volumes[{volume['name']}].{kind}" for kind in volume.keys() - _VOLUMES)
        if any("fieldRef" not in item for item in volume.get("downwardAPI", {}).get("items", ())):
            yield f"volumes[{volume['name']}].downwardAPI.resourceFieldRef"
    for container in containers(pod):
        fields = [field for field in _KUBELETS_OWN if container.get(field)]
        fields += ["resources.limits.memory"] * ("memory" in container["resources"].get("limits", ()))
        fields += ["subPathExpr" for mount in container.get("volumeMounts", ()) if "subPathExpr" in mount]
        for entry in container.get("env", ()):
            fields += (f"env[{entry['name']}].{kind}" for kind in entry.get("valueFrom", {}).keys() - {"fieldRef"})
        yield from (f"containers[{container['name']}].{field}" for field in fields)
        if not (container.get("command") or container.get("args")):
            yield f"the entrypoint of the image {container['image']}"


async def make_volumes(api: Api, folder: Folder, pod: Document, home: Path) -> dict[str, Path]:
    """The folder of each volume."""
    found, namespace = {}, f"/api/v1/namespaces/{pod['metadata']['namespace']}"
    for volume in pod["spec"].get("volumes", ()):
        name, source = volume["name"], volume
        if claim := volume.get("persistentVolumeClaim"):
            bound = await api.call("GET", f"{namespace}/persistentvolumeclaims/{claim['claimName']}")
            stored = bound and await api.call("GET", f"/api/v1/persistentvolumes/{bound['spec'].get('volumeName')}")
            if "hostPath" not in (source := (stored or {}).get("spec", {})):
                raise ValueError(f"the claim {claim['claimName']} is not bound to a hostPath volume")
        path = Path(source["hostPath"]["path"]) if "hostPath" in source else home / "volumes" / name
        found[name] = path = folder.shared / path.relative_to(_SHARED) if path.is_relative_to(_SHARED) else path
        if not path.exists():
            path.mkdir(parents=True, exist_ok=True)
        if wanted := volume.get("configMap"):
            stored = await api.call("GET", f"{namespace}/configmaps/{wanted['name']}")
            if stored is None and not wanted.get("optional"):
                raise ValueError(f"there is no ConfigMap {wanted['name']}")
            files = {key: text.encode() for key, text in (stored or {}).get("data", {}).items()}
            files |= {key: base64.b64decode(text) for key, text in (stored or {}).get("binaryData", {}).items()}
            for item in wanted.get("items") or [{"key": key, "path": key} for key in files]:
                _write(path / item["path"], files.get(item["key"], b""), item.get("mode", wanted["defaultMode"]))
    return found


def write_downward_files(pod: Document, volumes: dict[str, Path]) -> None:
    for volume in pod["spec"].get("volumes", ()):
        for item in volume.get("downwardAPI", {}).get("items", ()):
            mode = item.get("mode", volume["downwardAPI"]["defaultMode"])
            _write(volumes[volume["name"]] / item["path"], _field(pod, item["fieldRef"]).encode(), mode)


def command(pod: Document, container: Document, volumes: dict[str, Path], home: Path) -> Command:
    work, message_file = home / "work" / container["name"], home / f"{container['name']}.message"
    work.mkdir(parents=True, exist_ok=True)
    message_file.touch()
    paths = {m["mountPath"]: volumes[m["name"]] / m.get("subPath", "") for m in container.get("volumeMounts", ())}
    paths[container["terminationMessagePath"]] = message_file
    moved = {
        re.escape(path.rstrip("/") or "/"): _for_a_shell(paths[path], home / f"{container['name']}.mount-{number}")
        for number, path in enumerate(sorted(paths, key=len)[::-1])
    }
    if subdomain := pod["spec"].get("subdomain"):
        moved[rf"[a-z0-9-]+\.{subdomain}\.{pod['metadata']['namespace']}\.svc(?:\.cluster\.local)?"] = "127.0.0.1"
    pattern = re.compile(rf"(?<![\w./])(?:{'|'.join(f'({one})' for one in moved)})(?![\w.-])")

    def local(text: str) -> str:
        return pattern.sub(lambda found: list(moved.values())[(found.lastindex or 1) - 1], text)

    env: dict[str, str] = {}
    for entry in container.get("env", ()):
        source = entry.get("valueFrom")
        env[entry["name"]] = _field(pod, source["fieldRef"]) if source else _expand(entry.get("value", ""), env)
    words = [local(_expand(word, env)) for word in (*container.get("command", ()), *container.get("args", ()))]
    hostname = pod["spec"].get("hostname") or pod["metadata"]["name"]
    # This machine's programs stand in for the image. The user's other variables may hold secrets.
    defaults = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
    defaults |= {"HOME": str(work), "HOSTNAME": hostname}
    cwd = local(container.get("workingDir", "")) or str(work)
    return Command(words, defaults | {name: local(value) for name, value in env.items()}, cwd, message_file)


def _for_a_shell(path: Path, link: Path) -> str:
    """The path goes into scripts unquoted. If it has odd characters, a link below our working folder stands for it."""
    if re.fullmatch(r"[\w./-]+", str(path)):
        return str(path)
    link.unlink(missing_ok=True)
    link.symlink_to(path)
    return f"/proc/{os.getpid()}/cwd/{os.path.relpath(link)}"


def _expand(text: str, env: dict[str, str]) -> str:
    return re.sub(r"\$\$|\$\(([^)]*)\)", lambda found: "$" if found[0] == "$$" else env.get(found[1], found[0]), text)


def _field(pod: Document, reference: Document) -> str:
    path, _, key = reference["fieldPath"].removesuffix("']").partition("['")
    part, field = path.split(".")
    if part == "status":  # Those that a pod may ask for are all addresses.
        return "127.0.0.1"
    value = pod[part].get(field, {})
    if key:
        return str(value.get(key, ""))
    return value if isinstance(value, str) else "\n".join(f'{name}="{text}"' for name, text in sorted(value.items()))


def _write(path: Path, content: bytes, mode: int) -> None:
    if not path.exists() or path.read_bytes() != content:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f"..{path.name}")
        draft.write_bytes(content)
        draft.chmod(mode)
        draft.replace(path)
