"""The CustomResourceDefinitions. `python -m dispatch_operator.api.crds FOLDER` writes them out."""

import sys
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel

from dispatch_operator.api.backend import RESERVED_NAMES, BackendSpec, BackendStatus
from dispatch_operator.api.batch import BatchSpec
from dispatch_operator.api.batch_status import BatchStatus
from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.names import GROUP, VERSION
from dispatch_operator.api.schema import Schema, structural
from dispatch_operator.api.status import JobStatus

_RERUN = "once the job is submitted; `kubectl dispatch rerun NAME` prints a new job that you can edit"
_ESCALATED = '.status.conditions[?(@.type=="Escalated")].status'
_NEW_MESSAGE = (
    "(has(self.status) && has(self.status.message) && has(oldSelf.status) && has(oldSelf.status.message)"
    " && self.status.message != oldSelf.status.message)"
)
STATUS_MODELS: dict[str, type[BaseModel]] = {
    "DispatchJob": JobStatus,
    "DispatchBatch": BatchStatus,
    "DispatchBackend": BackendStatus,
}


def crds() -> list[dict[str, Any]]:
    return [_job_crd(), _batch_crd(), _backend_crd()]


def files() -> dict[str, str]:
    return {f"{crd['spec']['names']['plural']}.yaml": yaml.safe_dump(crd, width=110) for crd in crds()}


def _job_crd() -> dict[str, Any]:
    schema = _resource("A batch or training job, with a plan for each way that it can fail.", JobSpec, JobStatus)
    schema["x-kubernetes-validations"] = _freeze(schema["properties"]["spec"], JobSpec.EDITABLE, "submissions", _RERUN)
    columns = [
        _column("Phase", ".status.phase"),
        _column("Progress", ".status.progress.summary"),
        # Of these two fields, the first that is there.
        _column("Backend", ".status['backend','plan.resolved.backend.name']"),
        _column("Cause", ".status.outcome.cause"),
        _column("Reason", ".status.reason"),
        _column("Escalated", _ESCALATED),
        _column("Settled", '.status.conditions[?(@.type=="Settled")].status', priority=1),
        _column("Fallback", ".status.moves[-1:].fallback", priority=1),
        _column("Age", ".metadata.creationTimestamp", type="date"),
        _column("Message", ".status.message", priority=1),
    ]
    return _crd("DispatchJob", "Namespaced", schema, columns, shortNames=["dj"], categories=["dispatch"])


def _batch_crd() -> dict[str, Any]:
    schema = _resource("Many tasks, packed into DispatchJobs.", BatchSpec, BatchStatus)
    advice = "once the batch has started; apply it under a new name"
    rules = _freeze(schema["properties"]["spec"], BatchSpec.EDITABLE, "startedAt", advice)
    # Comparing 10,000 tasks is half the cost of a status write, and no request can change both status and the spec.
    rules[0]["rule"] = f"{_NEW_MESSAGE} || {rules[0]['rule']}"
    schema["x-kubernetes-validations"] = rules
    counts = ("total", "succeeded", "failed", "active")
    columns = [
        _column("Phase", ".status.phase"),
        *(_column(count.title(), f".status.tasks.{count}", type="integer") for count in counts),
        _column("Escalated", _ESCALATED),
        _column("Age", ".metadata.creationTimestamp", type="date"),
        _column("Message", ".status.message", priority=1),
    ]
    return _crd("DispatchBatch", "Namespaced", schema, columns, shortNames=["dbatch"], categories=["dispatch"])


def _backend_crd() -> dict[str, Any]:
    schema = _resource("A scheduler that jobs of the listed namespaces may run on.", BackendSpec, BackendStatus)
    schema["x-kubernetes-validations"] = [
        {
            "rule": f"!(self.metadata.name in {list(RESERVED_NAMES)})",
            "message": f"the names {' and '.join(RESERVED_NAMES)} are reserved; choose another",
        }
    ]
    columns = [
        _column("Adapter", ".spec.adapter"),
        _column("Ready", '.status.conditions[?(@.type=="Ready")].status'),
        _column("Age", ".metadata.creationTimestamp", type="date"),
        _column("Message", '.status.conditions[?(@.type=="Ready")].message', priority=1),
    ]
    return _crd("DispatchBackend", "Cluster", schema, columns)


def _freeze(spec: Schema, editable: tuple[str, ...], frozen_by: str, advice: str) -> list[dict[str, str]]:
    """Rules that keep the spec as it is from when status has the field `frozen_by`."""

    def unchanged(field: str) -> str:
        new, old = f"self.spec.{field}", f"oldSelf.spec.{field}"
        return f"(has({new}) ? has({old}) && {new} == {old} : !has({old}))"

    def frozen_count(side: str) -> str:
        return f"size(dyn({side}.spec))" + "".join(f" - (has({side}.spec.{f}) ? 1 : 0)" for f in editable)

    # CEL cannot name a field that the schema lacks, but it can count it. That catches a misspelt `cancel`.
    checks = [(unchanged(f), f"spec.{f} cannot change") for f in spec["properties"] if f not in editable]
    checks.append(
        (
            f"{frozen_count('self')} == {frozen_count('oldSelf')}",
            f"only {', '.join(editable[:-1])} and {editable[-1]} can be set",
        )
    )
    # Every status write is checked too, and each field that is named costs the API server a copy of the schema.
    usual = f"!has(oldSelf.status) || !has(oldSelf.status.{frozen_by}) || self.spec == oldSelf.spec"
    first_broken = "".join(f"!({rule}) ? '{what}' : " for rule, what in checks[:-1]) + f"'{checks[-1][1]}'"
    return [
        {
            "rule": f"{usual} || {' && '.join(f'({rule})' for rule, _ in checks)}",
            "messageExpression": f"({first_broken}) + ' {advice}'",
        }
    ]


def _resource(description: str, spec: type[BaseModel], status: type[BaseModel]) -> Schema:
    # No enums or size limits: after a rollback, status may hold a later release's values, and must stay writable.
    status_schema = structural(status, limits=False)
    # Status has one writer. Tracking an owner for each field would double the size of every write and event.
    status_schema["x-kubernetes-map-type"] = "atomic"
    # kstatus takes a resource with no observedGeneration for ready, before the operator has seen it.
    status_schema["default"] = {"observedGeneration": -1}
    status_schema["properties"]["observedGeneration"]["default"] = -1
    return {
        "type": "object",
        "description": description,
        "required": ["spec"],
        "properties": {
            "apiVersion": {"type": "string", "description": "The API group and version."},
            "kind": {"type": "string", "description": "The kind of resource."},
            "metadata": {"type": "object"},
            "spec": structural(spec) | {"description": "What is asked for."},
            "status": status_schema | {"description": "What the operator has recorded."},
        },
    }


def _column(name: str, path: str, **more: object) -> dict[str, object]:
    return {"name": name, "jsonPath": path, "type": "string"} | more


def _crd(kind: str, scope: str, schema: Schema, columns: list[dict[str, object]], **names: list[str]) -> dict[str, Any]:
    plural = kind.lower() + ("es" if kind.endswith("ch") else "s")
    version = {
        "name": VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": columns,
        "schema": {"openAPIV3Schema": schema},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": scope,
            "names": {"kind": kind, "plural": plural, "singular": kind.lower(), **names},
            "versions": [version],
        },
    }


if __name__ == "__main__":
    for name, text in files().items():
        (Path(sys.argv[1]) / name).write_text(text)
