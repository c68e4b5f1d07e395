"""Creates a job's TrainJob or PyTorchJob, and follows the pods that Kubeflow makes for it."""

from collections import defaultdict
from dataclasses import replace
from functools import partial

from dispatch_adapters.kubeflow import open_patches
from dispatch_adapters.kubeflow.finder import ParentFinder
from dispatch_adapters.kubeflow.kinds import KINDS, TRAIN_JOB, Kind, parent_name
from dispatch_adapters.kubeflow.manifests import pytorchjob, trainjob
from dispatch_adapters.kubeflow.manifests.common import kind_of
from dispatch_adapters.kubeflow.runtime import find_runtime, runtime_name
from dispatch_adapters.kubeflow.signals import AttemptSignals, place_of_parent, place_of_pod
from dispatch_adapters.kubernetes.backend import KubernetesBackend
from dispatch_adapters.kubernetes.kueue.metadata import admission_gates
from dispatch_adapters.kubernetes.kueue.workloads import Workloads
from dispatch_adapters.kubernetes.metadata import FOREIGN, Place
from dispatch_adapters.kubernetes.orphans import Unwanted
from dispatch_adapters.kubernetes.pod.control import PodControl
from dispatch_adapters.kubernetes.pod.finder import PodNaming
from dispatch_adapters.kubernetes.pod.signals import FoundPod
from dispatch_adapters.kubernetes.pod.watches import POD_WATCH
from dispatch_operator.api.names import GATE
from dispatch_operator.backends import Wake
from dispatch_operator.core.identity import fingerprint
from dispatch_operator.core.port import BackendError, Found, JobRef, Object, Recorded, Reply, Request, Search
from dispatch_operator.kube.api import ApiError
from dispatch_operator.kube.cache import Watch
from dispatch_operator.kube.cluster import Cluster
from dispatch_operator.kube.handle import Handle
from dispatch_operator.kube.refusals import create, refusal_in, reply_to
from dispatch_operator.kube.resources import Document


class KubeflowBackend(KubernetesBackend):
    def __init__(self, cluster: Cluster, wake: Wake) -> None:
        parents: dict[Watch, Unwanted] = {
            kind.watch: partial(_is_unfinished_parent_of, kind) for kind in KINDS.values()
        }
        super().__init__(cluster, wake, PodNaming(place_of_pod, _recorded_name), parents)
        self._parents = ParentFinder(cluster, wake)
        self._workloads = Workloads(cluster, wake, [cluster.cache(watch) for watch in parents])

    async def probe(self) -> None:
        for kind in KINDS.values():
            served = await self._cluster.api.get(f"/apis/{kind.api_version}") or {}
            if any(resource["kind"] == kind.name for resource in served.get("resources", ())):
                return
        raise BackendError("Kubeflow is not installed: the cluster has neither TrainJob nor PyTorchJob")

    async def create(self, request: Request) -> Reply:
        kind, job = kind_of(request.spec), request.job
        body = self._train_job(request) if kind is TRAIN_JOB else pytorchjob.manifest(request)
        if isinstance(body, Reply):
            return body
        try:
            path = kind.watch.resource.path(job.namespace)
            parent = await create(self._cluster.api, path, body, fieldValidation="Strict")
        except ApiError as error:
            return reply_to(error)
        self._cluster.cache(kind.watch).put(parent)
        return Reply("created", objects=[AttemptSignals(kind, parent).as_object(place_of_parent(job, parent))])

    async def find(self, job: JobRef, search: Search) -> Found:
        # A parent changes because of its pods, and pods are deleted because of the Workload. Reading them in this
        # order means that no change is seen without the one that caused it.
        parents, gone = await self._parents.find(job, search)
        pods, gone_pods = await self._finder.find(job, search)
        if search.fresh:
            await self._workloads.refresh(job.namespace, [parent for (_, parent), _ in parents])
        attempts: defaultdict[object, list[FoundPod]] = defaultdict(list)
        for pod in pods:
            attempts[pod.attempt].append(pod)
        with_ranks = {(entry.submission, entry.attempt) for entry in search.recorded if entry.rank is not None}
        with_lost_pods = {(entry.submission, entry.attempt) for entry in gone_pods}
        objects: list[Object] = []
        for (kind, parent), place in parents:
            own = attempts.pop(place[:2], []) if place != FOREIGN else []
            signals = AttemptSignals(
                kind,
                parent,
                self._workloads.of(parent),
                own,
                ranks_recorded=place[:2] in with_ranks,
                lost_pods=place[:2] in with_lost_pods,
            )
            objects += [await self._with_failure_event(job, signals, place, search), *signals.ranks()]
        objects += (pod.object for rest in attempts.values() for pod in rest)
        return Found(objects, [*gone, *gone_pods], self._finder.nodes.news(search, pods))

    async def open(self, job: JobRef, target: Object) -> None:
        if target.rank is not None:
            await self._open_rank(job, target, target.rank)
        elif (signals := await self._attempt_signals(job, target)) and admission_gates(signals.parent) == [GATE]:
            await Handle(self._cluster, signals.kind.watch, target).edit(open_patches.for_parent(signals))

    async def delete(self, job: JobRef, target: Object) -> None:
        if target.rank is not None:
            await super().delete(job, target)
        elif signals := await self._attempt_signals(job, target):
            await Handle(self._cluster, signals.kind.watch, target).delete()

    async def stop(self, job: JobRef, target: Object) -> None:
        if target.rank is not None:
            await super().stop(job, target)
        # Delete rather than suspend, which Kueue would undo. Deleting also frees the quota, even if a node is dead.
        elif (signals := await self._attempt_signals(job, target)) and not signals.will_finish_by_itself:
            await self._logs.follow_attempt(job, target)
            await Handle(self._cluster, signals.kind.watch, target).delete()

    async def release(self, job: JobRef, target: Object) -> None:
        if target.rank is not None:
            await super().release(job, target)

    async def output(self, job: JobRef, target: Object) -> str:
        """The output of a parent is that of its rank 0."""
        ranks = [target]
        if target.rank is None:
            ranks = [pod.object for pod in self._ranks(job, target) if pod.object.rank == 0]
        started = next((rank for rank in ranks if rank.started_at or rank is target), None)
        return await super().output(job, started) if started else ""

    def _train_job(self, request: Request) -> Document | Reply:
        """The manifest; or a refusal, if the runtime has changed since the plan so that the job cannot use it."""
        name = runtime_name(request.spec)
        if (runtime := find_runtime(self._cluster, request.job.namespace, name)) is None:
            return Reply("temporary", f"the training runtime {name} no longer exists")
        if reason := next(runtime.unsupported_reasons(request.spec), None):
            return Reply("fatal", f"since the job was planned, {runtime} {reason}")
        if reason := next(trainjob.unsupported_reasons(request.spec, request.resolved, runtime), None):
            return Reply("fatal", f"{runtime} has changed since the job was planned: {reason}")
        if not request.weakened and (rerun := next(runtime.rerun_settings(), None)):
            return Reply("fatal", f"since the job was planned, {runtime} {rerun}")
        return trainjob.manifest(request, runtime)

    async def _open_rank(self, job: JobRef, target: Object, rank: int) -> None:
        parent = await self._parents.get(job.namespace, parent_name(job, target.submission or 0, target.attempt or 0))
        # With no parent, the pod is about to be garbage-collected.
        if parent and (pod := await self._cluster.api.get(Handle(self._cluster, POD_WATCH, target).path)):
            await PodControl(self._cluster, target).open(open_patches.for_pod(pod, rank, parent[1]))

    async def _attempt_signals(self, job: JobRef, target: Object) -> AttemptSignals | None:
        found = await self._parents.get(job.namespace, target.name.partition("/")[2], fingerprint(target.uid))
        return AttemptSignals(*found, self._workloads.of(found[1]), self._ranks(job, target)) if found else None

    def _ranks(self, job: JobRef, parent: Object) -> list[FoundPod]:
        return [pod for pod in self._finder.cached(job) if pod.attempt == (parent.submission, parent.attempt)]

    async def _with_failure_event(self, job: JobRef, signals: AttemptSignals, place: Place, search: Search) -> Object:
        """The parent's object. If a quota or a policy refuses its pods, only an Event says so."""
        found = signals.as_object(place)
        if not (found.placed_at and signals.lacks_pods) or found.submission is None:
            return found
        listing = await self._finder.events.poll(job.key, found.placed_at, fresh=search.fresh)
        name = signals.parent["metadata"]["name"]
        events = (
            event for subject in (name, name + signals.kind.controller_suffix) for event in listing.get(subject, ())
        )
        if not (failures := [event for event in events if event.warning and "Failed" in event.reason]):
            return found
        message = max(failures, key=lambda event: event.version).words
        return replace(found, waiting=f"{found.waiting}: {message}", ranks_refused=refusal_in(message))


def _is_unfinished_parent_of(kind: Kind, job: JobRef, parent: Document) -> bool:
    place = place_of_parent(job, parent)
    return place != FOREIGN and AttemptSignals(kind, parent).as_object(place).alive


def _recorded_name(_job: JobRef, entry: Recorded) -> str | None:
    """A TrainJob's pods have random names, so only the record can give the name."""
    return entry.name and entry.name.partition("/")[2]
