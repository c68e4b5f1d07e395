"""Turns what a program passes to the client into manifests: a model, a dict or a file."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dispatch_operator.api.batch import BatchSpec
from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.model import Model
from dispatch_operator.api.names import API_VERSION, SHORT_NAMES
from dispatch_operator.client.errors import InvalidArgumentError
from dispatch_operator.client.manifests import top_level
from dispatch_operator.client.manifests.documents import Warn
from dispatch_operator.client.manifests.drafts import jobs_and_batches
from dispatch_operator.client.manifests.files import File, Manifest, read_files
from dispatch_operator.kube.resources import Document

Source = JobSpec | BatchSpec | Mapping[str, Any] | str | os.PathLike[str]

_MANIFEST_KEYS = {"apiVersion", "kind", "metadata", "spec"}
_BATCH_KEYS = {"template", "tasks", "sweep"}


def read_all(source: Source, warn: Warn) -> list[Manifest]:
    """Each is a job or a batch, with a name or a generateName."""
    if isinstance(source, str | os.PathLike):
        if {"\n", "\0"} & set(path := os.fspath(source)):
            raise InvalidArgumentError(
                f"{path[:40]!r} is not a file's path; parse a manifest's text, and pass the dict"
            )
        files = list(read_files([os.path.expanduser(path)], warn))  # noqa: PTH111 - that one raises
    else:
        files = [File("the manifest", "", _as_json(_as_manifest(source)), warn)]
    manifests = [manifest for file in files for manifest in file.manifests()]
    ours = jobs_and_batches(manifests)
    for other in (manifest for manifest in manifests if top_level.our_kind(manifest) not in SHORT_NAMES):
        fix = "the client creates only jobs and batches, so move it to a file for kubectl apply"
        raise InvalidArgumentError(f"{other.place}: is a {other.document['kind'][:80]}; {fix}")
    return [_with_metadata(manifest, _default_name(manifest)) for manifest in ours]


def read_one(source: Source, name: str | None, warn: Warn) -> Manifest:
    manifest, *others = read_all(source, warn)
    if others:
        raise InvalidArgumentError(f"{source}: holds {len(others) + 1} jobs and batches; pass it to submit_all")
    return manifest if name is None else _with_metadata(manifest, {"name": name})


def _as_manifest(source: object) -> Mapping[str, Any]:
    if isinstance(source, JobSpec | BatchSpec):
        is_batch = isinstance(source, BatchSpec)
    elif not isinstance(source, Mapping):
        raise InvalidArgumentError(
            f"give a JobSpec, a BatchSpec, a dict or a file's path, not a {type(source).__name__}"
        )
    elif _MANIFEST_KEYS & source.keys():
        return source
    else:
        is_batch = bool(_BATCH_KEYS & source.keys())
    return {"apiVersion": API_VERSION, "kind": "DispatchBatch" if is_batch else "DispatchJob", "spec": source}


def _as_json(document: Mapping[str, Any]) -> bytes:
    """So that it is read exactly as a file is, and the caller's dict is never changed."""
    try:
        return json.dumps(document, allow_nan=False, default=_plain).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidArgumentError(f"the manifest cannot be written as JSON: {error}") from None


def _plain(value: object) -> object:
    if isinstance(value, Model):
        return value.document()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Path):
        return str(value)
    if isinstance(value, range):
        return list(value)
    # NumPy's arrays and numbers, which sweeps are often made of.
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"{value!r:.80} is a {type(value).__name__}; make it text, a number, a list or a dict")


def _default_name(manifest: Manifest) -> Document:
    if manifest.metadata.get("name") is not None or manifest.metadata.get("generateName"):
        return {}
    return {"generateName": "batch-" if manifest.document["kind"] == "DispatchBatch" else "job-"}


def _with_metadata(manifest: Manifest, metadata: Document) -> Manifest:
    if not isinstance(manifest.document.get("metadata") or {}, dict):
        raise InvalidArgumentError(f"{manifest.place}: metadata: must be a mapping, such as {{name: train}}")
    return Manifest(manifest.place, manifest.document | {"metadata": manifest.metadata | metadata})
