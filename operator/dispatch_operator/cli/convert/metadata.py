"""Converts what Kubernetes kinds have in common: metadata, Kueue's labels, `suspend`, the deadline and the TTL."""

from dispatch_operator.cli.convert.fields import Field
from dispatch_operator.cli.convert.target import Target, without_empty
from dispatch_operator.kube.resources import Document

_KUEUE = "kueue.x-k8s.io/"
_KUEUE_FIELDS = {f"{_KUEUE}queue-name": "queue", f"{_KUEUE}priority-class": "priority"}
_SERVER_FIELDS = ("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields")
_SERVER_KEYS = ("batch.kubernetes.io/", "kubectl.kubernetes.io/last-applied-configuration")
_OLD_OBJECT = "belongs to the old object"


def carry(source: Field, target: Target) -> None:
    metadata = source["metadata"]
    source["apiVersion"].take()
    source["kind"].take()
    source["status"].drop(_OLD_OBJECT)
    for key in _SERVER_FIELDS:
        metadata[key].drop(_OLD_OBJECT)
    target.metadata |= {key: metadata[key].text() for key in ("name", "generateName", "namespace")}
    if not (target.metadata["name"] or target.metadata["generateName"]):
        raise metadata["name"].missing()
    for key, label in metadata["labels"].entries().items():
        if key in _KUEUE_FIELDS:
            target.job[_KUEUE_FIELDS[key]] = label.text()
        elif key == f"{_KUEUE}max-exec-time-seconds":
            seconds = label.text()
            target.limit_time(label, int(seconds) if seconds.isdecimal() and len(seconds) < 20 else 0)
            label.change("becomes timeLimit, which starts anew with each execution")
    if "queue" not in target.job and target.job.pop("priority", None):
        metadata["labels"][f"{_KUEUE}priority-class"].drop("means nothing without a queue")
    for part in ("labels", "annotations"):
        for key, entry in metadata[part].entries().items():
            if key.startswith(_KUEUE) and not entry.used:
                entry.drop("Kueue does not read it on a DispatchJob or DispatchBatch")
    target.metadata |= user_metadata(metadata)


def user_metadata(metadata: Field) -> Document:
    """The labels and annotations that the user wrote, and that no converter has used yet."""
    found: Document = {"labels": {}, "annotations": {}}
    for part, kept in found.items():
        for key, entry in metadata[part].entries().items():
            if entry.used:
                continue
            if key.startswith(_SERVER_KEYS) or key in ("controller-uid", "job-name"):
                entry.drop(_OLD_OBJECT)
            elif key == f"{_KUEUE}queue-name":
                entry.drop("the queue is taken from the job's own label")
            else:
                kept[key] = entry.text()
    return without_empty(found)


def carry_controls(spec: Field, target: Target) -> None:
    # With a queue, `suspend` only leaves the start to Kueue, and Kueue decides that for a DispatchJob too.
    if spec["suspend"].flag() and "queue" not in target.job:
        target.plan_only = True
        spec["suspend"].change("becomes planOnly; a job that has started cannot be suspended again")
    target.delete_after(spec["ttlSecondsAfterFinished"])
    if deadline := spec["activeDeadlineSeconds"]:
        target.limit_time(deadline, deadline.count())
        deadline.change("becomes timeLimit, which bounds each execution from its start, and not the job as a whole")
