"""The form in which the cache keeps a job or a batch.

Parsed JSON can take 25 times the memory of its text. So a large spec is compressed, and so is a settled job, which is
seldom read again. Only what indexes and metrics need stays plain.
"""

import json
import zlib

from pydantic_core import PydanticSerializationError, to_json

from dispatch_operator.api.names import GROUP_LABEL
from dispatch_operator.kube.parsing import KEPT_LEVELS, parse
from dispatch_operator.kube.resources import Document, only

_LARGE_BYTES = 8 * 1024
_BYTES_PER_VALUE = 128
_SETTLED = [{"type": "Settled", "status": "True"}]


def is_true(document: Document, condition: str) -> bool:
    conditions = document.get("status", {}).get("conditions", ())
    return any(c["type"] == condition and c["status"] == "True" for c in conditions)


def compress_job(job: Document) -> Document:
    if not is_true(job, "Settled") or is_true(job, "Escalated") or "outcome" not in job["status"]:
        return _compress_spec(job, _LARGE_BYTES)
    summary = {"phase": job["status"].get("phase"), "outcome": None, "conditions": _SETTLED}
    summary |= dict.fromkeys(only(job["status"], "submissions"))
    return _compress_spec(job, 0) | {"status": summary, "compressedStatus": zlib.compress(_json(job["status"]), 1)}


def compress_batch(batch: Document) -> Document:
    cached = _compress_spec(batch, 0)
    cached["spec"]["template"] = only(batch["spec"].get("template", {}), "after", "upload")
    return cached


def status_of(cached: Document) -> Document:
    compressed = cached.get("compressedStatus")
    status: Document = parse(zlib.decompress(compressed)) if compressed else cached.get("status", {})
    return status


def decompress(cached: Document) -> Document:
    if "compressed" not in cached:
        return cached
    document = parse(zlib.decompress(cached["compressed"]))
    document["metadata"]["resourceVersion"] = cached["metadata"]["resourceVersion"]
    return document | {"status": status_of(cached)}


def parsed_size(cached: Document) -> int:
    """Roughly the memory that a compressed spec takes once it is parsed."""
    text = zlib.decompress(cached["compressed"])
    return len(text) + _BYTES_PER_VALUE * sum(map(text.count, (b",", b"{", b"[")))


def _compress_spec(document: Document, from_size: int) -> Document:
    """A write of status leaves the bytes in `compressed` as they are."""
    metadata = dict(document["metadata"], annotations=dict(document["metadata"].get("annotations", {})))
    # kubectl keeps a second copy of the spec there.
    metadata["annotations"].pop("kubectl.kubernetes.io/last-applied-configuration", None)
    text = _json({"metadata": metadata | {"resourceVersion": None}, "spec": document["spec"]})
    if len(text) < from_size:
        return document | {"metadata": metadata}
    plain = only(metadata, "namespace", "name", "uid", "resourceVersion", "ownerReferences", "finalizers")
    return only(document, "status") | {
        "metadata": plain | {"labels": only(metadata.get("labels", {}), GROUP_LABEL)},
        "spec": only(document["spec"], "after", "ttlAfterFinished", "upload"),
        "compressed": zlib.compress(text, 1),
    }


def _json(document: Document) -> bytes:
    try:
        return to_json(document)
    except PydanticSerializationError:  # It is nested too deeply.
        return json.dumps(_upper_levels(document, KEPT_LEVELS)).encode()


def _upper_levels(value: object, levels: int) -> object:
    if isinstance(value, dict):
        return {key: _upper_levels(part, levels - 1) for key, part in value.items() if levels}
    return [_upper_levels(part, levels - 1) for part in value if levels] if isinstance(value, list) else value
