"""A settled job is seldom looked at again, so the cache keeps it compressed, beside what is counted and indexed."""

import json
import zlib
from typing import cast

from dispatch_operator.api.names import GROUP_LABEL
from dispatch_operator.controller.records import holds, without_last_applied
from dispatch_operator.kube.resources import Document, only

_SETTLED = [{"type": "Settled", "status": "True"}]


def pack(job: Document) -> Document:
    job = without_last_applied(job)
    if not holds(job, "Settled") or holds(job, "Escalated") or "outcome" not in job["status"]:
        return job
    metadata = only(job["metadata"], "namespace", "name", "uid", "resourceVersion", "ownerReferences", "finalizers")
    return {
        "metadata": metadata | {"labels": only(job["metadata"].get("labels", {}), GROUP_LABEL)},
        "status": {"phase": job["status"].get("phase"), "outcome": None, "conditions": _SETTLED},
        "packed": zlib.compress(json.dumps(job).encode(), 1),
    }


def unpack(cached: Document) -> Document:
    return cast(Document, json.loads(zlib.decompress(cached["packed"]))) if "packed" in cached else cached
