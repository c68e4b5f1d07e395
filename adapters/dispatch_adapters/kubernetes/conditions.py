"""Reads the conditions and timestamps in the status of any Kubernetes object."""

from datetime import datetime

from dispatch_operator.kube.resources import Document


def time_of(text: str | None) -> datetime | None:
    # A container that never started has the time 1970.
    return datetime.fromisoformat(text) if text and not text.startswith("1970") else None


def reason_and_message(signal: Document) -> str:
    return ": ".join(filter(None, (signal.get("reason"), signal.get("message"))))


def condition_of(document: Document, kind: str) -> Document:
    return next((c for c in (document.get("status") or {}).get("conditions", ()) if c["type"] == kind), {})
