"""Opens, stops, releases and deletes one pod, and reads its log.

Every change carries the pod's UID, so another pod with the same name is never touched.
"""

from collections.abc import Sequence
from datetime import UTC, datetime

from dispatch_adapters.kubernetes.conditions import time_of
from dispatch_adapters.kubernetes.kueue.metadata import other_admission_gates, remove_admission_gate
from dispatch_adapters.kubernetes.metadata import BARRIER, BARRIER_CLOSED, DEADLINE_SECONDS
from dispatch_adapters.kubernetes.pod import termination_message
from dispatch_adapters.kubernetes.pod.state import STOP_DEADLINE, PodState, scheduling_gates
from dispatch_adapters.kubernetes.pod.watches import POD_WATCH
from dispatch_operator.api.names import FINALIZER, GATE
from dispatch_operator.core.hangs import LINE_BREAK
from dispatch_operator.core.port import FIRST_OUTPUT_BYTES, Object
from dispatch_operator.core.progress import without_markers
from dispatch_operator.kube.api import ApiError
from dispatch_operator.kube.cluster import Cluster
from dispatch_operator.kube.handle import Handle
from dispatch_operator.kube.resources import Document

_OUTPUT_LINES = 20
_LINES_WITH_BREAKS = 100
_OUTPUT_BYTES = 512 * 1024


class PodControl:
    def __init__(self, cluster: Cluster, target: Object) -> None:
        self._api = cluster.api
        self._target = target
        self._pod = Handle(cluster, POD_WATCH, target)

    async def open(self, edits: Sequence[Document] = ()) -> None:
        """Removes our gates, and applies the JSON patch `edits` in the same write."""
        pod = await self._pod.current()
        gates = scheduling_gates(pod) if pod else []
        if pod is None or GATE not in gates or other_admission_gates(pod) or "deletionTimestamp" in pod["metadata"]:
            return
        gate = f"/spec/schedulingGates/{gates.index(GATE)}"
        remove_scheduling_gate = [{"op": "test", "path": f"{gate}/name", "value": GATE}, {"op": "remove", "path": gate}]
        await self._pod.edit([*remove_scheduling_gate, *remove_admission_gate(pod), *edits])

    async def lift(self) -> None:
        """Lifts the barrier of a gang, and starts the kubelet's own deadline in the same write."""
        pod = await self._pod.current()
        if pod is None or (annotations := pod["metadata"].get("annotations", {})).get(BARRIER) != BARRIER_CLOSED:
            return
        now = datetime.now(UTC).replace(microsecond=0)
        patch: Document = {"metadata": {"annotations": {BARRIER: now.isoformat()}}}
        seconds = annotations.get(DEADLINE_SECONDS, "")
        if seconds.isdecimal() and "activeDeadlineSeconds" not in pod["spec"]:
            waited = now - min(now, time_of(pod.get("status", {}).get("startTime")) or now)
            patch["spec"] = {"activeDeadlineSeconds": int(seconds) + int(waited.total_seconds())}
        await self._pod.merge(patch)

    async def delete(self) -> None:
        await self._pod.delete()

    async def stop(self) -> None:
        pod = await self._pod.current()
        if pod and self._target.unreachable_since is None and PodState(pod).main_ended:
            # Only sidecars still run. A deadline ends them without deleting the pod, so main's log is kept.
            await self._pod.merge({"spec": {"activeDeadlineSeconds": STOP_DEADLINE}})
        elif pod:
            await self._pod.delete()

    async def release(self) -> None:
        await self._pod.merge({"metadata": {"$deleteFromPrimitiveList/finalizers": [FINALIZER]}})

    async def output(self) -> str:
        if (pod := await self._pod.current()) is None:
            return ""
        try:
            text = await self._log(pod, tailLines=str(_OUTPUT_LINES), limitBytes=str(_OUTPUT_BYTES))
            if LINE_BREAK in text:
                text = await self._log(pod, tailLines=str(_LINES_WITH_BREAKS), limitBytes=str(_OUTPUT_BYTES))
            return text.replace(LINE_BREAK, "")
        except ApiError:
            return termination_message.output(PodState(pod))

    async def first_output(self) -> str:
        pod = await self._pod.current()
        return await self._log(pod, limitBytes=str(FIRST_OUTPUT_BYTES)) if pod else ""

    async def _log(self, pod: Document, **query: str) -> str:
        query["container"] = PodState(pod).main
        output = await self._api.send("GET", f"{self._pod.path}/log", None, {}, query)
        return without_markers(output).decode(errors="replace")
