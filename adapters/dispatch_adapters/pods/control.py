"""What is done to one pod. Every change carries the pod's UID, so a namesake is never touched."""

from datetime import datetime
from http import HTTPStatus

from dispatch_adapters.pods.signals import MAIN, STOP_DEADLINE, PodSignals, other_holders
from dispatch_adapters.pods.watches import ADMISSION_GATES, POD_WATCH
from dispatch_operator.api.names import FINALIZER, GATE
from dispatch_operator.core.port import Object
from dispatch_operator.kube.api import JSON_PATCH, STRATEGIC_PATCH, ApiError
from dispatch_operator.kube.cluster import Cluster
from dispatch_operator.kube.resources import PODS, Document

_OUTPUT_LINES = 20
_OUTPUT_BYTES = 512 * 1024


class PodControl:
    def __init__(self, cluster: Cluster, main: str = MAIN) -> None:
        self._cluster = cluster
        self._main = main

    async def open(self, target: Object) -> None:
        pod = await self._current(target)
        gates = [gate["name"] for gate in pod["spec"].get("schedulingGates", ())] if pod else []
        if pod is None or GATE not in gates or other_holders(pod):
            return
        gate = f"/spec/schedulingGates/{gates.index(GATE)}"
        patch = [
            {"op": "test", "path": "/metadata/uid", "value": target.uid},
            {"op": "test", "path": f"{gate}/name", "value": GATE},
            {"op": "remove", "path": gate},
        ]
        if entries := pod["metadata"].get("annotations", {}).get(ADMISSION_GATES):
            entry = f"/metadata/annotations/{ADMISSION_GATES.replace('/', '~1')}"
            patch += [{"op": "test", "path": entry, "value": entries}, {"op": "remove", "path": entry}]
        await self._change(target, "PATCH", patch, JSON_PATCH)

    async def stop(self, target: Object) -> None:
        pod = await self._current(target)
        if pod and target.unreachable_since is None and PodSignals(pod, None, self._main).main_ended:
            # Only sidecars are left. A deadline ends them and keeps the pod, with main's log.
            deadline = {"metadata": {"uid": target.uid}, "spec": {"activeDeadlineSeconds": STOP_DEADLINE}}
            await self._change(target, "PATCH", deadline, STRATEGIC_PATCH)
        elif pod:
            await self._change(target, "DELETE", {"preconditions": {"uid": target.uid}}, "application/json")

    async def release(self, target: Object) -> None:
        patch = {"metadata": {"uid": target.uid, "$deleteFromPrimitiveList/finalizers": [FINALIZER]}}
        await self._change(target, "PATCH", patch, STRATEGIC_PATCH)

    async def output(self, target: Object) -> str:
        if (pod := await self._current(target)) is None:
            return ""
        try:
            return await self._log(target, tailLines=str(_OUTPUT_LINES), limitBytes=str(_OUTPUT_BYTES))
        except ApiError:
            return PodSignals(pod, None, self._main).last_words

    async def last_line_at(self, target: Object) -> datetime | None:
        """Its start if it has written nothing, and None if its log cannot be read."""
        try:
            line = await self._log(target, tailLines="1", limitBytes="64", timestamps="true")
            return datetime.fromisoformat(line.split(" ")[0]) if line else target.started_at
        except (ApiError, ValueError):
            return None

    async def _log(self, target: Object, **query: str) -> str:
        path = f"{PODS.path(*target.name.split('/'))}/log"
        data = await self._cluster.api.send("GET", path, None, {}, query | {"container": self._main})
        return data.decode(errors="replace")

    async def _current(self, target: Object) -> Document | None:
        namespace, name = target.name.split("/")
        pod = self._cluster.cache(POD_WATCH).get(namespace, name)
        pod = pod or await self._cluster.api.get(PODS.path(namespace, name))
        return pod if pod and pod["metadata"]["uid"] == target.uid else None

    async def _change(self, target: Object, method: str, body: object, content_type: str) -> None:
        namespace, name = target.name.split("/")
        try:
            pod = await self._cluster.api.call(method, PODS.path(namespace, name), body, content_type=content_type)
        except ApiError as error:
            if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT, HTTPStatus.UNPROCESSABLE_ENTITY):
                raise
            # A precondition may have failed. If the pod has changed or gone, the next pass knows better.
            before = self._cluster.cache(POD_WATCH).get(namespace, name)
            after = await self._cluster.read(POD_WATCH, namespace, name)
            if after and after is before and after["metadata"]["uid"] == target.uid:
                raise
        else:
            self._cluster.cache(POD_WATCH).put(pod)
