"""The end of each pod's log.

A deleted pod's log goes as soon as its container has ended, and ranks are stopped by deleting them. So the log is
followed from just before the deletion, and its end is remembered for a while.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from dataclasses import dataclass, field
from functools import partial

from dispatch_adapters.kubernetes.conditions import condition_of
from dispatch_adapters.kubernetes.metadata import FOREIGN, REPORTS, Place, job_of
from dispatch_adapters.kubernetes.pod import termination_message
from dispatch_adapters.kubernetes.pod.log_end import LogEnd, joined
from dispatch_adapters.kubernetes.pod.markers import Markers
from dispatch_adapters.kubernetes.pod.signals import PodSignals
from dispatch_adapters.kubernetes.pod.state import PodState
from dispatch_adapters.kubernetes.pod.watches import NODE_WATCH, POD_WATCH
from dispatch_operator.api.names import FINALIZER, RANK_LABEL
from dispatch_operator.api.units import MEBIBYTE
from dispatch_operator.core.batch.task_results import LOG_BYTES
from dispatch_operator.core.port import TAIL_BYTES, BackendError, JobRef, Object, Reported, Tail
from dispatch_operator.core.progress import updated
from dispatch_operator.kube.api import ApiError
from dispatch_operator.kube.cache import name_of, was_deleted
from dispatch_operator.kube.cluster import Cluster
from dispatch_operator.kube.handle import Handle
from dispatch_operator.kube.resources import JOBS, PODS, Document

# The runtime splits lines at 16 KiB, and tailLines counts the parts. So the first read is at most 4 MiB.
_FIRST_LINES = 256
_READ_SECONDS = 4
_PROGRESS_SECONDS = 3
_STOP_DELAY_SECONDS = 1.5
_JUST_READ_SECONDS = 15
_REMEMBER_SECONDS = 120
_MAX_FOLLOWED = 512
_MAX_STARTING = 16
_FLOOD_BYTES = 16 * MEBIBYTE


@dataclass
class _Followed:
    stop_by: float
    """The time on the event loop after which no stop waits for it."""
    started: asyncio.Event = field(default_factory=asyncio.Event)
    ends: list[LogEnd] = field(default_factory=list)
    """What was there before, and what the stream has brought."""
    markers: Markers = field(default_factory=Markers)
    task: asyncio.Task[None] = field(init=False)


class PodLogs:
    def __init__(self, cluster: Cluster, place_of: Callable[[JobRef, Document], Place]) -> None:
        self._cluster = cluster
        self._place_of = place_of
        self._pods, self._nodes = cluster.cache(POD_WATCH), cluster.cache(NODE_WATCH)
        self._followed: dict[str, _Followed] = {}
        self._just_read: dict[str, LogEnd] = {}
        """By UID, for running pods. A stop often follows a read, and a slow kubelet may not serve another in time."""
        self._stopping: dict[object, list[Document]] = {}
        """The pods of each attempt that has just had a stop."""
        self._markers: dict[str, Markers] = {}
        """By UID, for the pods that exist and were asked for their progress."""
        self._starting = asyncio.Semaphore(_MAX_STARTING)
        self._pods.listen(self._pod_changed)

    async def tails(self, target: Object, size: int) -> Sequence[Tail]:
        if target.rank is None:
            return []
        followed, pod = self._followed.get(target.uid), None
        with suppress(ApiError):
            pod = await Handle(self._cluster, POD_WATCH, target).current()
        read = await self._read(pod, size) if pod and not target.unreachable_since and self._readable(pod) else None
        if read and target.alive and not followed:
            self._just_read[target.uid] = read
            asyncio.get_running_loop().call_later(_JUST_READ_SECONDS, self._just_read.pop, target.uid, None)
        if followed and not read and (pod is None or PodState(pod).main_ended):
            await asyncio.wait([followed.task], timeout=1)
        if ends := [*(followed.ends if followed else ()), *filter(None, [read])]:
            return [joined(ends, size).tail(target.rank)]
        message = termination_message.output(PodState(pod)) if pod else ""
        return [Tail(target.rank, message[-size:])] if message else []

    async def progress(self, target: Object, size: int) -> Reported:
        markers, pod = self._markers.get(target.uid) or Markers(), self._pods.get(*target.name.partition("/")[::2])
        followed, before = self._followed.get(target.uid), markers.reported
        if pod and pod["metadata"]["uid"] == target.uid and self._readable(pod):
            self._markers[target.uid] = markers
            try:
                async with asyncio.timeout(_PROGRESS_SECONDS):
                    await markers.read(partial(self._stream, pod), size)
            except (ApiError, TimeoutError) as error:
                # A deleted pod's log goes as it ends. And a read that fails part of the way may have found enough.
                if not followed and markers.reported == before:
                    raise BackendError(f"cannot read the log of {target.name}: {error!r}") from error
        return updated(markers.reported, followed.markers.reported) if followed else markers.reported

    async def follow_attempt(self, job: JobRef, target: Object) -> None:
        """Call before stopping the target. All ranks are followed at once, so that their stops share one short wait."""
        attempt = job.uid, target.submission, target.attempt
        if target.rank is None or attempt not in self._stopping:
            self._stopping[attempt] = pods = [
                pod for pod in self._pods.where("job", job.key) if self._place_of(job, pod)[:2] == attempt[1:]
            ]
            asyncio.get_running_loop().call_later(_STOP_DELAY_SECONDS, self._stopping.pop, attempt, None)
            for pod in pods:
                self._follow(pod)
        uids = [pod["metadata"]["uid"] for pod in self._stopping[attempt]] if target.rank is None else [target.uid]
        for followed in filter(None, map(self._followed.get, uids)):
            with suppress(TimeoutError):
                async with asyncio.timeout_at(followed.stop_by):
                    await followed.started.wait()

    def _pod_changed(self, old: Document | None, new: Document | None) -> None:
        if old and was_deleted(old, new):
            self._markers.pop(old["metadata"]["uid"], None)
        if not new or "deletionTimestamp" not in new["metadata"]:
            return
        # A rank that had only just started may show as running, and so have a log, only after its deletion.
        if old and "deletionTimestamp" in old["metadata"] and self._readable(old):
            return
        if PodState(new).main_ended and FINALIZER not in new["metadata"].get("finalizers", ()):
            return  # Its end was recorded, and its log read, long ago.
        job = job_of(new)
        jobs = (cache for watch, cache in self._cluster.caches.items() if watch.resource == JOBS)
        # Nobody asks for the output of a job that was deleted.
        wanted = all(cache.get(job.namespace, job.name) or not cache.was_listed(job.namespace) for cache in jobs)
        if wanted and self._place_of(job, new) != FOREIGN:
            self._follow(new)

    def _readable(self, pod: Document) -> bool:
        name = pod["spec"].get("nodeName", "")
        if self._cluster.leases.is_lost(name):
            return False
        found = PodSignals(pod, node := self._nodes.get("", name)).as_object(*FOREIGN)
        # Only a pod that is alive shows as unreachable, but the log of one that has ended is on the same node.
        ready = condition_of(node or {}, "Ready").get("status", "True") == "True"
        return bool((found.started_at or found.end) and found.nodes and ready)

    def _follow(self, pod: Document) -> None:
        uid, loop = pod["metadata"]["uid"], asyncio.get_running_loop()
        if uid in self._followed or not self._readable(pod):
            return
        if len(self._followed) >= _MAX_FOLLOWED:
            if (oldest := next((one for one, other in self._followed.items() if other.task.done()), None)) is None:
                return
            del self._followed[oldest]
        self._followed[uid] = followed = _Followed(loop.time() + _STOP_DELAY_SECONDS)
        followed.ends += filter(None, [self._just_read.pop(uid, None)])
        followed.task = loop.create_task(self._follow_to_end(pod, followed))
        followed.task.add_done_callback(lambda _: loop.call_later(_REMEMBER_SECONDS, self._followed.pop, uid, None))

    async def _follow_to_end(self, pod: Document, followed: _Followed) -> None:
        with suppress(ApiError, TimeoutError):
            async with asyncio.timeout(pod["spec"].get("terminationGracePeriodSeconds", 30) + _REMEMBER_SECONDS):
                while not await self._follow_once(pod, followed):  # noqa: ASYNC110
                    await asyncio.sleep(0.5)
        followed.started.set()

    async def _follow_once(self, pod: Document, followed: _Followed) -> bool:
        """False if it has to start again: the kubelet failed, or the rank writes so much that we skip ahead."""
        # A batch's results are in its jobs' logs, and an array's elements leave theirs in their reports.
        annotations, rank = pod["metadata"].get("annotations", {}), pod["metadata"].get("labels", {}).get(RANK_LABEL)
        size = LOG_BYTES if REPORTS in annotations and rank in (None, "0") else TAIL_BYTES
        async with AsyncExitStack() as stack:
            async with self._starting, asyncio.timeout(2 * _READ_SECONDS):
                # The stream comes first: once it is open, it outlasts the removal of the log.
                chunks = await stack.enter_async_context(self._stream(pod, _FIRST_LINES, follow="true"))
                earlier, end = await self._read(pod, size), LogEnd(size)
            followed.ends = [joined([*followed.ends, *filter(None, [earlier])], size), end]
            followed.started.set()
            before = b""
            async for chunk in chunks:
                end.feed(chunk)
                before, _ = followed.markers.scan(before, chunk)
                if end.bytes_seen > _FLOOD_BYTES:
                    return False
        if earlier is None and not joined(followed.ends, 1).length():
            followed.ends = []
        return earlier is None or not end.broken()

    async def _read(self, pod: Document, size: int) -> LogEnd | None:
        """The API can cut a log only by lines, so this asks for more of them until they make up `size`."""
        best, lines, most = None, _FIRST_LINES, max(size, TAIL_BYTES)
        with suppress(ApiError, TimeoutError):
            async with asyncio.timeout(_READ_SECONDS):
                while True:
                    end = LogEnd(size)
                    async with self._stream(pod, lines) as chunks:
                        async for chunk in chunks:
                            end.feed(chunk)
                    length = end.length()
                    if end.broken() and not length:
                        break
                    best = end
                    if length >= size or end.lines_seen < lines // 2 or lines >= most:
                        break
                    lines = min(most, 64 * lines, lines * 3 * size // (2 * length + 1))
        return best

    def _stream(self, pod: Document, lines: int, **query: str) -> AbstractAsyncContextManager[AsyncIterator[bytes]]:
        query |= {"container": PodState(pod).main, "timestamps": "true", "tailLines": str(lines)}
        # The limit on our requests is for etcd's sake, and recoveries must not queue behind logs.
        return self._cluster.api.unlimited().stream(f"{PODS.path(*name_of(pod))}/log", query)
