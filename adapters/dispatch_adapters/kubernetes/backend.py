"""The part of the backend port that acts on one rank's pod. Both Kubernetes adapters extend it."""

from collections.abc import Mapping, Sequence

from dispatch_adapters.kubernetes.orphans import Orphans, Unwanted
from dispatch_adapters.kubernetes.pod.control import PodControl
from dispatch_adapters.kubernetes.pod.finder import PodFinder, PodNaming
from dispatch_adapters.kubernetes.pod.logs import PodLogs
from dispatch_adapters.kubernetes.pod.watches import POD_WATCH
from dispatch_operator.backends import Wake
from dispatch_operator.core.port import TAIL_BYTES, JobKey, JobRef, Object, Reported, Tail
from dispatch_operator.kube.cache import Watch
from dispatch_operator.kube.cluster import Cluster


class KubernetesBackend:
    def __init__(self, cluster: Cluster, wake: Wake, naming: PodNaming, other_kinds: Mapping[Watch, Unwanted]) -> None:
        """`other_kinds` are those, besides pods, of which a deleted job may leave orphans."""
        self._cluster = cluster
        self._finder = PodFinder(cluster, wake, naming)
        self._logs = PodLogs(cluster, naming.place_of)
        self._orphans = Orphans(cluster, wake, {**other_kinds, POD_WATCH: self._finder.is_unfinished_pod_of})

    async def lift(self, job: JobRef, target: Object) -> None:
        await PodControl(self._cluster, target).lift()

    async def delete(self, job: JobRef, target: Object) -> None:
        await PodControl(self._cluster, target).delete()

    async def stop(self, job: JobRef, target: Object) -> None:
        await self._logs.follow_attempt(job, target)
        await PodControl(self._cluster, target).stop()

    async def release(self, job: JobRef, target: Object) -> None:
        await PodControl(self._cluster, target).release()

    async def output(self, job: JobRef, target: Object) -> str:
        return await PodControl(self._cluster, target).output()

    async def first_output(self, job: JobRef, target: Object) -> str:
        return await PodControl(self._cluster, target).first_output()

    async def tails(self, job: JobRef, target: Object, run: int, size: int = TAIL_BYTES) -> Sequence[Tail]:
        return await self._logs.tails(target, size)

    async def progress(self, job: JobRef, target: Object, run: int, size: int) -> Reported:
        return await self._logs.progress(target, size)

    async def delete_orphans(self, job: JobRef) -> None:
        await self._orphans.delete(job)

    def retaining(self, key: JobKey) -> Sequence[JobRef]:
        return list({*self._finder.retaining(key), *self._orphans.jobs(key)})
