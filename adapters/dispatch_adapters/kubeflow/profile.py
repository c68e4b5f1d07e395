"""The planner's view of Kubeflow: what pods can do, except what the job's kind or runtime cannot express."""

from collections.abc import Iterator, Mapping, Sequence

from dispatch_adapters.kubeflow.kinds import KINDS, RUNTIME_WATCHES, TRAIN_JOB
from dispatch_adapters.kubeflow.manifests import pytorchjob, trainjob
from dispatch_adapters.kubeflow.manifests.common import kind_of
from dispatch_adapters.kubeflow.runtime import OUR_RUNTIME, Runtime, find_runtime, runtime_name, runtime_names
from dispatch_adapters.kubernetes.profile import KubernetesProfile, dns_note, offline_note, why_unavailable
from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.plan import Resolved
from dispatch_operator.api.reading import nearest
from dispatch_operator.api.vocabulary import Capability, Support
from dispatch_operator.kube.cluster import Cluster


class KubeflowProfile(KubernetesProfile):
    extensions = ("pod", "kubeflow")
    pods_ready_note = (
        "Where Kueue's waitForPodsReady is on, as it is by default, "
        "Kueue evicts the job if its ranks are not all ready for 30 minutes."
    )

    def capabilities(self) -> Mapping[Capability, Support]:
        return {**super().capabilities(), "Array": "No"}

    def unsupported(self, spec: JobSpec, resolved: Resolved) -> str | None:
        return (
            self._not_installed(spec)
            or super().unsupported(spec, resolved)
            or next(self._unsupported_reasons(spec, resolved), None)
        )

    def weakened(self, spec: JobSpec) -> str | None:
        if kind_of(spec) is not TRAIN_JOB:
            return None
        if (runtime := self._runtime(spec)) is None:
            name = runtime_name(spec)
            return None if name == OUR_RUNTIME else f"the runtime {name} was not read, and may run a failed rank again"
        reruns = ", and ".join(runtime.rerun_settings())
        return f"under one DISPATCH_ATTEMPT, {runtime} {reruns}" if reruns else None

    def notes(self, spec: JobSpec, resolved: Resolved) -> Sequence[str]:
        kind, runtime = kind_of(spec), self._runtime(spec)
        notes = [f"Each attempt is one {kind.name}" + (f" on {runtime}." if runtime else ".")]
        asked, given = trainjob.grace_periods(spec, resolved, runtime)
        if kind is TRAIN_JOB and asked != given:
            notes.append(f"In a queue, a rank gets its runtime's {given} seconds to stop, not the {asked} in spec.pod.")
        if kind is TRAIN_JOB:
            notes += trainjob.notes(spec, resolved, runtime)
        if runtime and spec.nodes > 1 and runtime.bypasses_cluster_dns:
            notes.append(dns_note(f"the pods of {runtime} do not use the cluster's DNS"))
        if self._cluster is None:
            also = f" and the runtime {runtime_name(spec)}" if kind is TRAIN_JOB else ""
            notes.append(offline_note(kind.product + also))
        return [*notes, *super().notes(spec, resolved)]

    def _not_installed(self, spec: JobSpec) -> str | None:
        cluster, kind = self._cluster, kind_of(spec)
        others = [k.name for k in KINDS.values() if k is not kind and cluster and not cluster.cache(k.presence).lack]
        otherwise = f"set spec.kubeflow.kind: {others[0]}" if others else "use backend: pods"
        for watch in (kind.presence, *(RUNTIME_WATCHES.values() if kind is TRAIN_JOB else ())):
            if lack := why_unavailable(cluster, watch, kind.product, otherwise):
                return f"spec.backend: {lack}"
        return None

    def _unsupported_reasons(self, spec: JobSpec, resolved: Resolved) -> Iterator[str]:
        if kind_of(spec) is not TRAIN_JOB:
            yield from pytorchjob.unsupported_reasons(spec)
            return
        if runtime := self._runtime(spec):
            fix = f"mend it, or use {OUR_RUNTIME} as it is shipped"
            yield from (
                f"spec.kubeflow.runtime: {runtime} {reason}; {fix}" for reason in runtime.unsupported_reasons(spec)
            )
        elif self._cluster:
            yield f"spec.kubeflow.runtime: {_no_such_runtime(self._cluster, runtime_name(spec))}"
        yield from trainjob.unsupported_reasons(spec, resolved, runtime)

    def _runtime(self, spec: JobSpec) -> Runtime | None:
        if self._cluster is None or kind_of(spec) is not TRAIN_JOB:
            return None
        return find_runtime(self._cluster, self._cluster.namespace, runtime_name(spec))


def _no_such_runtime(cluster: Cluster, name: str) -> str:
    if name == OUR_RUNTIME:
        fix = f"have an administrator apply runtimes/{OUR_RUNTIME}.yaml, or name another"
    else:
        known = runtime_names(cluster, cluster.namespace)
        fix = nearest(name, known) if known else "create it"
    return f"there is no TrainingRuntime {name} in this namespace, and no ClusterTrainingRuntime of that name; {fix}"
