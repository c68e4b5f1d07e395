"""A settled job is seldom read again, so the cache compresses it. Only what metrics and indexes need stays plain."""

import json
import zlib
from typing import cast

from dispatch_operator.api.names import GROUP_LABEL
from dispatch_operator.controller.store import is_true, without_last_applied
from dispatch_operator.kube.resources import Document, only

_SETTLED = [{"type": "Settled", "status": "True"}]


def compress(job: Document) -> Document:
    job = without_last_applied(job)
    if not is_true(job, "Settled") or is_true(job, "Escalated") or "outcome" not in job["status"]:
        return job
    metadata = only(job["metadata"], "namespace", "name", "uid", "resourceVersion", "ownerReferences", "finalizers")
    return {
        "metadata": metadata | {"labels": only(job["metadata"].get("labels", {}), GROUP_LABEL)},
        "status": {"phase": job["status"].get("phase"), "outcome": None, "conditions": _SETTLED},
        "compressed": zlib.compress(json.dumps(job).encode(), 1),
    }


def decompress(cached: Document) -> Document:
    return cast(Document, json.loads(zlib.decompress(cached["compressed"]))) if "compressed" in cached else cached
