"""The cache indexes that tie jobs and batches together through `after`, and the wake-ups that follow from them."""

from collections.abc import Callable, Hashable, Iterable, Sequence

from dispatch_operator.api.after import BATCH, JOB, parse_entry
from dispatch_operator.api.names import job_label
from dispatch_operator.api.vocabulary import Kind
from dispatch_operator.backends import Wake
from dispatch_operator.core.expiry import Need, needs
from dispatch_operator.kube.cache import Cache, name_of
from dispatch_operator.kube.resources import BATCHES, Document, Resource


def indexes(resource: Resource) -> dict[str, Callable[[Document], Iterable[Hashable]]]:
    """`after` finds what waits for a name, and `needs` what keeps that name from being deleted."""

    def awaited(document: Document) -> set[tuple[str, str]]:
        if document.get("status", {}).keys() & {"submissions", "startedAt", "outcome"}:
            return set()
        return {(document["metadata"]["namespace"], parse_entry(entry)[1]) for entry in _after(resource, document)}

    def needed(document: Document) -> set[tuple[str, str]]:
        return {(document["metadata"]["namespace"], need.name) for need in needs_of(resource, document)}

    return {"after": awaited, "needs": needed}


def needs_of(resource: Resource, document: Document | None) -> set[Need]:
    if document is None or not (after := _after(resource, document)):
        return set()
    kind: Kind = BATCH if resource == BATCHES else JOB
    return set(needs(kind, document["metadata"]["name"], after, document.get("status", {})))


def follow(others: Cache, own: Cache, wake: Wake) -> None:
    """Wakes those in `own` that wait for one of `others`, or that one of `others` begins or ceases to need."""

    def changed(old: Document | None, new: Document | None) -> None:
        (namespace, name), resource = name_of(new or old or {}), others.watch.resource
        for dependent in own.where("after", (namespace, name)):
            wake((namespace, job_label(dependent["metadata"]["name"])))
        for need in needs_of(resource, old) ^ needs_of(resource, new):
            if (needed := own.get(namespace, need.name)) and "ttlAfterFinished" in needed["spec"]:
                wake((namespace, job_label(need.name)))

    others.listen(changed)


def _after(resource: Resource, document: Document) -> Sequence[str]:
    spec = document["spec"].get("template", {}) if resource == BATCHES else document["spec"]
    after: Sequence[str] = spec.get("after", ())
    return after
