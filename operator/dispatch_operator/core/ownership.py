"""The owner references that tie an object to a job or a batch, so that it is deleted with that."""

from collections.abc import Mapping
from typing import Any

from dispatch_operator.api.names import API_VERSION
from dispatch_operator.core.port import JobRef


def reference_to(owner: JobRef) -> dict[str, Any]:
    return {"apiVersion": API_VERSION, "kind": owner.kind, "name": owner.name, "uid": owner.uid}


def is_owned_by(owner: JobRef, document: Mapping[str, Any]) -> bool:
    return any(reference["uid"] == owner.uid for reference in document["metadata"].get("ownerReferences", ()))
