"""The manifest that a converter fills in, and what the user can tell a converter."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from dispatch_operator.api.names import API_VERSION, LABEL_LIMIT
from dispatch_operator.api.units import duration_text, span
from dispatch_operator.cli.convert.fields import Field
from dispatch_operator.client.manifests.files import Manifest
from dispatch_operator.kube.resources import Document

MAX_TASK_RETRIES = 100
_MAX_SECONDS = 87600 * 3600
_LEADING_KEYS = (
    "backend",
    "kubeflow",
    "slurm",
    "image",
    "command",
    "args",
    "nodes",
    "resources",
    "queue",
    "priority",
    "timeLimit",
)


@dataclass(frozen=True)
class Hints:
    """What a source may leave out, taken from the command's flags and from the other files."""

    name: str
    """The file's name, for a source that has no name of its own."""
    image: str | None = None
    entrypoint: Sequence[str] = ()
    backend: str | None = None
    others: Sequence[Manifest] = ()
    """All the objects in the files. A TrainJob's runtime may be among them."""


@dataclass
class Target:
    metadata: Document = field(default_factory=dict)
    job: Document = field(default_factory=dict)
    """A job's spec, or a batch's template."""
    batch: Document = field(default_factory=dict)
    """Empty for a job."""
    plan_only: bool = False
    ttl: str | None = None

    def section(self, *path: str) -> Document:
        found = self.job
        for key in path:
            found = found.setdefault(key, {})
        return found

    def limit_time(self, source: Field, seconds: int) -> None:
        """If the source sets several limits, the shortest is used."""
        if not 0 < seconds <= _MAX_SECONDS:
            raise source.error("must be from one second to ten years")
        limit = timedelta(seconds=seconds)
        self.job["timeLimit"] = duration_text(
            min(limit, span(self.job["timeLimit"])) if "timeLimit" in self.job else limit
        )

    def delete_after(self, source: Field) -> None:
        if source.value is None or self.ttl:
            return
        seconds = capped(source, source.count(), _MAX_SECONDS, "the number of seconds")
        self.ttl = duration_text(timedelta(seconds=seconds))
        source.change("becomes ttlAfterFinished; a failure is kept until its escalation is acknowledged")

    def sweep(self, **tasks: Any) -> None:
        """Makes it a batch that runs the job's command many times, in the order of the indexes."""
        self.batch |= {"sweep": {"command": self.job.pop("command"), **tasks}, "shuffle": False}

    def document(self) -> Document:
        job = {key: self.job[key] for key in _LEADING_KEYS if key in self.job} | self.job
        # Even with no entries, args says that the image's entrypoint is to run.
        job = {key: value for key, value in job.items() if key == "args" or without_empty({key: value})}
        spec = {"template": job, **self.batch} if self.batch else job
        return {
            "apiVersion": API_VERSION,
            "kind": "DispatchBatch" if self.batch else "DispatchJob",
            "metadata": without_empty(self.metadata),
            "spec": spec | without_empty({"ttlAfterFinished": self.ttl, "planOnly": self.plan_only or None}),
        }


def without_empty(mapping: Document) -> Document:
    """Only the top level, since deeper down an empty value can mean something, as in `emptyDir: {}`."""
    return {key: value for key, value in mapping.items() if value not in (None, "", [], {})}


def capped(source: Field, value: int, limit: int, what: str) -> int:
    if value > limit:
        source.change(f"{what} is {limit:,}, the most that it can be")
    return min(value, limit)


def object_name(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:LABEL_LIMIT].strip("-") or "converted"
