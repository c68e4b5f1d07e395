"""Checks a manifest's fields outside `spec`. The API server does that on apply, but `plan` applies nothing."""

import difflib
import json
from collections.abc import Iterator

from dispatch_operator.api.backend import RESERVED_NAMES, BackendSpec
from dispatch_operator.api.batch import BatchSpec
from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.model import Input
from dispatch_operator.api.names import API_VERSION, GROUP
from dispatch_operator.api.reading import nearest
from dispatch_operator.api.text import NAME_RULE, is_object_name
from dispatch_operator.client.connection import is_namespace
from dispatch_operator.client.errors import InvalidArgumentError
from dispatch_operator.client.manifests.files import Manifest

_SPECS: dict[str, type[Input]] = {"DispatchJob": JobSpec, "DispatchBatch": BatchSpec, "DispatchBackend": BackendSpec}
_MAX_ANNOTATIONS_KIB = 256
_TOP_LEVEL_KEYS = ("apiVersion", "kind", "metadata", "spec", "status")
USER_METADATA = ("name", "generateName", "namespace", "labels", "annotations", "finalizers", "ownerReferences")
_SERVER_METADATA = (
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
    "selfLink",
)


def our_kind(manifest: Manifest) -> str | None:
    """None for another project's object. A kind that looks like a misspelling of ours is an error."""
    kind, version = manifest.document.get("kind"), manifest.document.get("apiVersion")
    if not isinstance(kind, str) or not kind:
        raise InvalidArgumentError(f"{manifest.place}: kind: is required; add it, as in kind: DispatchJob")
    if kind in _SPECS:
        return kind
    alike = difflib.get_close_matches(kind[:100].lower(), [ours.lower() for ours in _SPECS], cutoff=0.9)
    if alike or (isinstance(version, str) and version.startswith(GROUP)):
        raise InvalidArgumentError(f"{manifest.place}: kind: there is no {kind[:80]}; {nearest(kind, _SPECS)}")
    return None


def first_problem(manifest: Manifest) -> str | None:
    return next(_problems(manifest), None)


def _problems(manifest: Manifest) -> Iterator[str]:
    document, metadata = manifest.document, manifest.metadata
    for key in (key for key in document if key not in _TOP_LEVEL_KEYS):
        yield f"{key[:80]}: {_advice_for_unknown(key, document['kind'], _TOP_LEVEL_KEYS)}"
    if document.get("apiVersion") != API_VERSION:
        yield f"apiVersion: must be {API_VERSION}"
    for key in (key for key in metadata if key not in (*USER_METADATA, *_SERVER_METADATA)):
        yield f"metadata.{key[:80]}: {_advice_for_unknown(key, document['kind'], USER_METADATA)}"
    yield from _name_problems(manifest)
    if metadata.get("namespace") not in (None, "") and not is_namespace(metadata["namespace"]):
        yield "metadata.namespace: must be text of at most 63 lower-case letters, digits and -"
    for field in ("labels", "annotations"):
        if not isinstance(entries := metadata.get(field) or {}, dict):
            yield f"metadata.{field}: must be a mapping, such as {{key: value}}"
        for key in (key for key, value in entries.items() if not isinstance(value, str | None)):
            yield f"metadata.{field}.{key[:80]}: must be a string; put it in quotes"
    annotations = metadata.get("annotations") or {}
    size = sum(len(f"{key}{value or ''}".encode(errors="replace")) for key, value in annotations.items())
    if size > _MAX_ANNOTATIONS_KIB * 1024:
        limit = f"the API server's limit of {_MAX_ANNOTATIONS_KIB} KiB"
        yield f"metadata.annotations: take {size // 1024 + 1:,} KiB, past {limit}; shorten them"
    if document.get("spec") is None:
        yield "spec: is required; add it"


def _name_problems(manifest: Manifest) -> Iterator[str]:
    name, prefix = manifest.metadata.get("name"), manifest.metadata.get("generateName")
    if name is None and isinstance(prefix, str) and prefix:
        if not is_object_name(f"{prefix[:58]}x"):
            yield f"metadata.generateName: {prefix[:80]!r} must start {NAME_RULE}"
    elif name is None:
        yield "metadata.name: is required; add it"
    elif isinstance(name, dict | list):
        yield "metadata.name: must be a string"
    elif not isinstance(name, str):
        yield f"metadata.name: must be a string, but YAML read it as {json.dumps(name)}; put it in quotes"
    elif not is_object_name(name):
        yield f"metadata.name: {name[:80]!r} must be {NAME_RULE}"
    elif manifest.document["kind"] == "DispatchBackend" and name in RESERVED_NAMES:
        yield f"metadata.name: {name} is reserved; choose another"


def _advice_for_unknown(key: str, kind: str, expected: tuple[str, ...]) -> str:
    if key in (field.alias for field in _SPECS[kind].model_fields.values()):
        return "belongs under spec; move it there"
    if key in USER_METADATA:
        return "belongs under metadata; move it there"
    if key in _TOP_LEVEL_KEYS:
        return "belongs at the top level; move it there"
    return f"no such field; {nearest(key, expected)}"
