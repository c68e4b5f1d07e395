"""The backend port on plain pods: creates a job's pods and their Service, and finds, opens and stops them."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from http import HTTPStatus
from weakref import WeakValueDictionary

from dispatch_adapters.kubernetes.backend import KubernetesBackend
from dispatch_adapters.kubernetes.kueue.workloads import WORKLOAD_WATCH, Workloads
from dispatch_adapters.kubernetes.manifests.plain_pod import has_peers, plain_pod, pod_name
from dispatch_adapters.kubernetes.metadata import FOREIGN, Place, job_of, labelled_attempt
from dispatch_adapters.kubernetes.pod.control import PodControl
from dispatch_adapters.kubernetes.pod.finder import PodNaming
from dispatch_adapters.kubernetes.pod.signals import FoundPod, PodSignals
from dispatch_adapters.kubernetes.pod.watches import POD_WATCH
from dispatch_adapters.pods.kueue import blocks_quota, bypasses_queue, with_kueue_status
from dispatch_adapters.pods.service import SERVICE_WATCH, is_service_of, service_of
from dispatch_operator.api import names
from dispatch_operator.backends import Wake
from dispatch_operator.core.port import Found, JobKey, JobRef, Object, Recorded, Reply, Request, Search
from dispatch_operator.kube.api import ApiError
from dispatch_operator.kube.cluster import Cluster
from dispatch_operator.kube.handle import Handle
from dispatch_operator.kube.refusals import create, reply_to
from dispatch_operator.kube.resources import PODS, SERVICES, Document


class PodsBackend(KubernetesBackend):
    def __init__(self, cluster: Cluster, wake: Wake) -> None:
        super().__init__(cluster, wake, PodNaming(_place, _name), {SERVICE_WATCH: is_service_of})
        self._pods = cluster.cache(POD_WATCH)
        self._workloads = Workloads(cluster, wake, [self._pods])
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def probe(self) -> None:
        await self._cluster.api.call("GET", "/version")

    async def create(self, request: Request) -> Reply:
        if request.attempt == 1 or not has_peers(request.spec):
            return await self._create(request)
        # Two jobs that create their pods side by side may each get half of the namespace's quota. Retries take turns.
        async with self._turns.setdefault(request.job.namespace, asyncio.Lock()):
            return await self._create(request)

    async def _create(self, request: Request) -> Reply:
        job, api = request.job, self._cluster.api
        created: list[Object] = []
        if has_peers(request.spec):
            try:
                await create(api, SERVICES.path(job.namespace), service_of(job))
            except ApiError as error:
                if error.status != HTTPStatus.CONFLICT:
                    # No pod has been requested yet, so even a call with no answer counts as a temporary refusal.
                    return Reply("fatal" if reply_to(error).result == "fatal" else "temporary", str(error))
        for rank in range(request.spec.nodes):
            try:
                body = plain_pod(request, rank)
                pod = await create(api, PODS.path(job.namespace), body, fieldValidation="Strict")
            except ApiError as error:
                return reply_to(error, created)
            self._pods.put(pod)
            created.append(PodSignals(pod).as_object(request.submission, request.attempt, rank))
        return Reply("created", objects=created)

    async def find(self, job: JobRef, search: Search) -> Found:
        pods, gone = await self._finder.find(job, search)
        if search.fresh:
            own = [pod.document for pod in pods if pod.object.submission is not None]
            await self._workloads.refresh(job.namespace, own)
        peers = _peers_by_attempt(pods)
        objects = [
            pod.object
            if pod.object.submission is None
            else with_kueue_status(pod, self._workloads.of(pod.document), peers[pod.attempt])
            for pod in pods
        ]
        return Found(objects, gone, self._finder.nodes.news(search, pods))

    async def open(self, job: JobRef, target: Object) -> None:
        pod = await Handle(self._cluster, POD_WATCH, target).current()
        if pod and not bypasses_queue(pod):
            await PodControl(self._cluster, target).open()

    async def release(self, job: JobRef, target: Object) -> None:
        pod = self._pods.get(job.namespace, target.name.partition("/")[2])
        # Delete the Workload first, because we find it only through the pod.
        if pod and self._workloads.of(pod) and (workload := self._workloads_to_delete(job).get(target.uid)):
            name = f"{job.namespace}/{workload['metadata']['name']}"
            await Handle(self._cluster, WORKLOAD_WATCH, Object(name, workload["metadata"]["uid"])).delete()
        await super().release(job, target)

    def retaining(self, key: JobKey) -> Sequence[JobRef]:
        pods = self._pods.where("job", key)
        leaving = {job_of(pod) for pod in pods if "deletionTimestamp" in pod["metadata"] and self._workloads.of(pod)}
        return list({*super().retaining(key), *filter(self._workloads_to_delete, leaving)})

    def _workloads_to_delete(self, job: JobRef) -> dict[str, Document]:
        """The Workloads that we must delete to free their quota, by the UID of the pod that blocks it."""
        pods = self._finder.cached(job)
        peers = _peers_by_attempt(pods)
        return {
            pod.object.uid: workload
            for pod in pods
            if (workload := self._workloads.of(pod.document)) and blocks_quota(pod.object, workload, peers[pod.attempt])
        }


def _peers_by_attempt(pods: Sequence[FoundPod]) -> dict[tuple[int | None, int | None], list[Object]]:
    attempts = defaultdict(list)
    for pod in pods:
        attempts[pod.attempt].append(pod.object)
    return attempts


def _name(job: JobRef, entry: Recorded) -> str:
    return pod_name(job, entry.submission, entry.attempt, entry.rank or 0)


def _place(job: JobRef, pod: Document) -> Place:
    """The pod's submission, attempt and rank, if its labels and its name both show that it is this job's."""
    attempt, rank = labelled_attempt(job, pod), pod["metadata"].get("labels", {}).get(names.RANK_LABEL, "")
    if attempt and rank.isdecimal() and pod["metadata"]["name"] == pod_name(job, *attempt, int(rank)):
        return *attempt, int(rank)
    return FOREIGN
