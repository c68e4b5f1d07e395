"""The manifest that `run` writes: its flags and its command, on top of a base or of its defaults."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from pydantic import ValidationError

from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.names import API_VERSION
from dispatch_operator.api.plan import Plan, Refusal
from dispatch_operator.cli.terminal import print_stderr
from dispatch_operator.client.errors import InvalidArgumentError
from dispatch_operator.client.manifests.files import Manifest
from dispatch_operator.kube.resources import Document

BUDGET = 3
_STEM_LENGTH = 30
_ADAPTERS_WITH_GANG = ("pods", "kubeflow")
_SCRIPT = re.compile(r"[^\s=]+\.(py|sh|r|jl|ipynb)", re.IGNORECASE)
_FLAG_OF_FIELD = {
    "image": "--image",
    "nodes": "--nodes",
    "backend": "--backend",
    "env": "--env",
    "upload": "--upload",
    "resources.gpus": "--gpus",
    "resources.memory": "--memory",
}


@dataclass(frozen=True)
class Flags:
    command: Sequence[str] = ()
    name: str | None = None
    image: str | None = None
    nodes: int | None = None
    gpus: int | None = None
    memory: str | None = None
    backend: str | None = None
    env: Sequence[str] = ()
    uploads: bool = False


def build(flags: Flags, base: Manifest | None) -> Manifest:
    if base is None:
        rule = {"causes": ["preempted", "node-lost"], "action": "resubmit", "budget": BUDGET}
        defaults = {"apiVersion": API_VERSION, "kind": "DispatchJob", "metadata": {}}
        base = Manifest("the command line", defaults | {"spec": {"policy": {"rules": [rule]}}})
    spec, command = _mapping(base, base.document, "spec"), list(flags.command)
    _check("the command", {"command": command})
    if base.document["kind"] == "DispatchBatch":
        spec["template"] = _with_flags(base, _mapping(base, spec, "spec.template"), flags, "spec.template")
        if command and spec.get("tasks"):
            fix = "leave out the command, or use spec.sweep"
            raise InvalidArgumentError(f"{base.place}: each of spec.tasks has a command of its own; {fix}")
        if not spec.get("tasks"):
            spec["sweep"] = _with_command(_mapping(base, spec, "spec.sweep"), command)
        final = _mapping(base, spec, "spec.sweep").get("command")
    else:
        spec = _with_command(_with_flags(base, spec, flags, "spec"), command)
        final = spec.get("command")
    metadata = _mapping(base, base.document, "metadata")
    if flags.name:
        metadata.pop("generateName", None)
        metadata["name"] = flags.name
    elif metadata.get("name") is None:
        metadata.setdefault("generateName", f"{name_stem(final if isinstance(final, list) else ())}-")
    return Manifest(base.place, base.document | {"metadata": metadata, "spec": spec})


def with_gang(manifest: Manifest, verdict: Plan | Refusal) -> Manifest | None:
    """None if it needs none. The plan knows the backend's adapter and its default queue."""
    if isinstance(verdict, Refusal):
        return None
    resolved = verdict.resolved
    if resolved.nodes == 1 or resolved.queue or resolved.backend.adapter not in _ADAPTERS_WITH_GANG:
        return None
    return Manifest(manifest.place, manifest.document | {"spec": manifest.document["spec"] | {"gang": {}}})


def name_stem(command: Sequence[object]) -> str:
    """The script's name, or else the module's, or else the program's."""
    words = [str(word) for word in command]
    scripts = [PurePosixPath(word).stem for word in words if _SCRIPT.fullmatch(word)]
    modules = words[2:3] if words[1:2] == ["-m"] else []
    for word in (*scripts, *modules, *(PurePosixPath(word).name for word in words[:1])):
        # A Service, which a job of several nodes has, must start with a letter.
        if stem := re.sub("[^a-z0-9]+", "-", word.lower()).lstrip("-0123456789")[:_STEM_LENGTH].rstrip("-"):
            return stem
    return "run"


def flag_notes(refusal: Refusal) -> list[str]:
    """The flag for each field that the refusal names."""
    return [
        f"{flag} sets {found[0]}"
        for field, flag in _FLAG_OF_FIELD.items()
        if (found := re.search(rf"spec\.(template\.)?{field}\b", refusal.message))
    ]


def _with_flags(base: Manifest, template: Document, flags: Flags, path: str) -> Document:
    for field, value in {"image": flags.image, "nodes": flags.nodes, "backend": flags.backend}.items():
        if value is not None:
            template |= _check(_FLAG_OF_FIELD[field], {field: value})
    for field, value in {"gpus": flags.gpus, "memory": flags.memory}.items():
        if value is not None:
            _check(f"--{field}", {"resources": {field: value}})
            template["resources"] = _mapping(base, template, f"{path}.resources") | {field: value}
    if flags.env:
        template["env"] = _mapping(base, template, f"{path}.env") | dict(map(_variable, flags.env))
    if flags.uploads and template.pop("workingDir", None):
        print_stderr(f"note: --upload takes the place of {path}.workingDir")
    if isinstance(fallbacks := template.get("fallbacks"), list):
        template["fallbacks"] = [
            _fallback_with_flags(one, flags, f"{path}.fallbacks[{index}]") if isinstance(one, dict) else one
            for index, one in enumerate(fallbacks)
        ]
    return template


def _fallback_with_flags(fallback: Document, flags: Flags, path: str) -> Document:
    """A fallback's own image and resources are meant for its capacity, so no flag overrides them."""
    given = {"image": flags.image, "resources.gpus": flags.gpus, "resources.memory": flags.memory}
    for field, value in given.items():
        if value is not None and fallback.get(own := field.partition(".")[0]) is not None:
            print_stderr(f"note: {_FLAG_OF_FIELD[field]} does not change {path}.{own}")
    if flags.uploads and fallback.get("workingDir"):
        print_stderr(f"note: --upload takes the place of {path}.workingDir")
        return {field: value for field, value in fallback.items() if field != "workingDir"}
    return fallback


def _with_command(holder: Document, command: list[str]) -> Document:
    if command:
        # They would be appended to it.
        holder.pop("args", None)
        return holder | {"command": command}
    if not holder.get("command") and holder.get("args") is None:
        raise InvalidArgumentError("there is no command; write it after --, as in: run --image busybox -- echo hello")
    return holder


def _variable(setting: str) -> tuple[str, str]:
    name, equals, value = setting.partition("=")
    if not equals:
        raise InvalidArgumentError(f"--env: {setting[:80]!r} has no value; write NAME=VALUE, as in --env LR=0.1")
    if name.startswith("DISPATCH_"):
        raise InvalidArgumentError(f"--env: {name[:80]}: names that start with DISPATCH_ are taken; choose another")
    _check("--env", {"env": {name: value}})
    return name, value


def _check(flag: str, fields: Document) -> Document:
    try:
        JobSpec.model_validate(fields)
    except ValidationError as error:
        problem = error.errors()[0]
        if problem["type"] == "string_unicode":
            raise InvalidArgumentError(f"{flag}: holds bytes that are not UTF-8; put them in a file") from None
        raise InvalidArgumentError(f"{flag}: {problem['msg'].removeprefix('Value error, ')}") from None
    return fields


def _mapping(base: Manifest, parent: Document, path: str) -> dict[str, Any]:
    """A copy, since a YAML alias may share it with another field."""
    value = parent.get(path.rpartition(".")[2])
    if not isinstance(value, dict | None):
        raise InvalidArgumentError(f"{base.place}: {path}: must be a mapping, such as {{key: value}}")
    return dict(value or {})
