"""Reads a training runtime: whether a job can run on it at all, and whether it would run a rank again."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from dispatch_adapters.kubeflow.kinds import RUNTIME_WATCHES, TRAIN_JOB
from dispatch_adapters.kubernetes.manifests.template import (
    DEFAULT_GRACE_SECONDS,
    GRACE,
    REPORT_FILE,
    falls_back_to_node_dns,
)
from dispatch_adapters.kubernetes.profile import OWN_DNS_POLICIES
from dispatch_operator.api.job import JobSpec
from dispatch_operator.kube.cache import name_of
from dispatch_operator.kube.cluster import Cluster
from dispatch_operator.kube.resources import Document

OUR_RUNTIME = "dispatch-torch"
REPLICATED_JOB = "node"
"""The name of the JobSet's replicated job that runs the ranks."""

_STEP_LABEL = "trainer.kubeflow.org/trainjob-ancestor-step"
_DEFAULT_BACKOFF_LIMIT = 6


def runtime_name(spec: JobSpec) -> str:
    return (spec.kubeflow and spec.kubeflow.runtime) or OUR_RUNTIME


def find_runtime(cluster: Cluster, namespace: str | None, name: str) -> "Runtime | None":
    for kind, watch in RUNTIME_WATCHES.items():
        if document := cluster.cache(watch).get((watch.resource.namespaced and namespace) or "", name):
            return Runtime(kind, name, document.get("spec", {}))
    return None


def runtime_names(cluster: Cluster, namespace: str | None) -> list[str]:
    every = (name_of(runtime) for watch in RUNTIME_WATCHES.values() for runtime in cluster.cache(watch).all())
    return sorted(name for scope, name in every if scope in ("", namespace))


def _nested(document: Document, *keys: str) -> Document:
    for key in keys:
        document = document.get(key) or {}
    return document


@dataclass(frozen=True)
class Runtime:
    kind: str
    name: str
    spec: Document

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"

    @property
    def sets_up_torchrun(self) -> bool:
        return "torch" in _nested(self.spec, "mlPolicy")

    @property
    def grace_seconds(self) -> int:
        return int(self._pod.get(GRACE, DEFAULT_GRACE_SECONDS))

    @property
    def variables(self) -> set[str]:
        return {entry["name"] for entry in self._main.get("env", ())}

    @property
    def pod_spec(self) -> Document:
        """With the main container first."""
        others = (c for c in self._pod.get("containers", ()) if c["name"] != TRAIN_JOB.main)
        return self._pod | {"containers": [self._main, *others]}

    @property
    def bypasses_cluster_dns(self) -> bool:
        return falls_back_to_node_dns(self._pod) or self._pod.get("dnsPolicy") in OWN_DNS_POLICIES

    def unsupported_reasons(self, spec: JobSpec) -> Iterator[str]:
        """Why the job cannot use this runtime, as phrases that follow the runtime's name.

        Callers take only the first, so each check may assume that the earlier ones passed.
        """
        if "mlPolicy" not in self.spec:
            yield "has no mlPolicy, so Kubeflow would ignore spec.nodes and spec.resources"
        for launcher in sorted(self.spec["mlPolicy"].keys() & {"mpi", "flux"}):
            yield f"starts its ranks through {launcher}, not one in each pod"
        if (names := [job["name"] for job in self._replicated_jobs]) != [REPLICATED_JOB]:
            yield f"has the replicated jobs [{', '.join(names)}], where a job needs exactly one, named {REPLICATED_JOB}"
        if _nested(self._replicated_jobs[0], "template", "metadata", "labels").get(_STEP_LABEL) != "trainer":
            yield f"lacks the label {_STEP_LABEL}: trainer on its job"
        if not self._main:
            yield f"has no container named {TRAIN_JOB.main}"
        if self._main.get("args"):
            yield "has args, which would be added to the command"
        if spec.runs_entrypoint and self._main.get("command"):
            yield "has a command, which would get spec.args in place of the image's entrypoint"
        if self._job.get("completionMode", "Indexed") != "Indexed":
            yield "is not Indexed, so its pods have no rank"
        network = _nested(self._jobset, "network")
        if spec.nodes > 1 and (network.get("subdomain") or network.get("enableDNSHostnames") is False):
            yield "changes the pods' host names, so the ranks could not find their leader"
        message = (
            self._main.get("terminationMessagePath", REPORT_FILE),
            self._main.get("terminationMessagePolicy", "File"),
        )
        if spec.report and message != (REPORT_FILE, "File"):
            yield "changes the termination message, which carries the report"

    def rerun_settings(self) -> Iterator[str]:
        """The settings that would run a failed rank again under the same DISPATCH_ATTEMPT."""
        # OnFailure is JobSet's default, which applies here instead of a pod's.
        if (policy := self._pod.get("restartPolicy", "OnFailure")) != "Never":
            yield f"restarts a failed rank in its pod (restartPolicy: {policy})"
        if self._main.get("restartPolicy", "Never") != "Never" or self._main.get("restartPolicyRules"):
            yield f"restarts the container {TRAIN_JOB.main} by a policy of its own"
        gate_note = "which only our gate keeps from running"
        field = "backoffLimitPerIndex" if "backoffLimitPerIndex" in self._job else "backoffLimit"
        if limit := self._job.get(field, _DEFAULT_BACKOFF_LIMIT):
            yield f"replaces a failed rank's pod ({field}: {limit}), {gate_note}"
        if restarts := _nested(self._jobset, "failurePolicy").get("maxRestarts"):
            yield f"replaces all pods after a failure (maxRestarts: {restarts}), {gate_note}"

    @property
    def _jobset(self) -> Document:
        return _nested(self.spec, "template", "spec")

    @property
    def _replicated_jobs(self) -> list[Any]:
        return list(self._jobset.get("replicatedJobs", ()))

    @property
    def _job(self) -> Document:
        return _nested(self._replicated_jobs[0], "template", "spec")

    @property
    def _pod(self) -> Document:
        return _nested(self._job, "template", "spec")

    @property
    def _main(self) -> Document:
        return next((c for c in self._pod.get("containers", ()) if c["name"] == TRAIN_JOB.main), {})
