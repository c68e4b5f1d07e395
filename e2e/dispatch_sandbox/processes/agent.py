"""`python -m dispatch_sandbox.processes.agent NODE`, in the state folder, stands in for that node's kubelet."""

import asyncio
import logging
import os
import sys
from datetime import UTC, datetime
from pathlib import Path

from dispatch_sandbox import settings
from dispatch_sandbox.folder import Folder
from dispatch_sandbox.processes import logs
from dispatch_sandbox.processes.api import APPLY, Api, Document
from dispatch_sandbox.processes.pod import Pod, now

STOCK_LEASE_SECONDS = 40


class Agent:
    def __init__(self, folder: Folder, node: str) -> None:
        self._folder, self._node = folder, node
        self._api = Api(folder, node)
        self._pods: dict[str, Pod] = {}

    async def run(self) -> None:
        port = await logs.serve(self._folder.state, self._find_log, self._api.is_cut_off)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_node_ready(port))
            async for listed in self._api.follow(f"/api/v1/pods?fieldSelector=spec.nodeName={self._node}"):
                documents = {document["metadata"]["uid"]: document for document in listed}
                for uid in self._pods.keys() - documents.keys():
                    self._pods.pop(uid).update(None)
                for uid, document in documents.items():
                    if uid not in self._pods:
                        self._pods[uid] = Pod(self._api, self._folder, document)
                        tasks.create_task(self._pods[uid].run())
                    elif document is not self._pods[uid].document:
                        self._pods[uid].update(document)

    def _find_log(self, namespace: str, name: str, container: str) -> logs.Log | None:
        return next((pod.logs.get(container) for pod in self._pods.values() if pod.name == (namespace, name)), None)

    async def _keep_node_ready(self, port: int) -> None:
        inventory = self._folder.load()
        assert inventory is not None
        kubelet = settings.kubelet(inventory.default_timings)
        seconds = kubelet.get("nodeLeaseDurationSeconds", STOCK_LEASE_SECONDS)
        path, reported = f"/api/v1/nodes/{self._node}", False
        while True:
            labels = {"kubernetes.io/hostname": self._node, "kubernetes.io/os": "linux"}
            node = await self._api.call("GET", path) or await self._api.call(
                "POST", "/api/v1/nodes", {"metadata": {"name": self._node, "labels": labels}}
            )
            await self._renew_lease(seconds)
            conditions = (node or {}).get("status", {}).get("conditions", ())
            if not (reported and any((c["type"], c["status"]) == ("Ready", "True") for c in conditions)):
                status = _node_status(port, kubelet["maxPods"])
                reported = bool(await self._api.call("PATCH", f"{path}/status", {"status": status}))
            await asyncio.sleep(seconds / 4)

    async def _renew_lease(self, seconds: int) -> None:
        await self._api.connected()
        renewed = datetime.now(UTC).isoformat(timespec="microseconds")
        lease = {
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": self._node},
            "spec": {"holderIdentity": self._node, "leaseDurationSeconds": seconds, "renewTime": renewed},
        }
        path = f"/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{self._node}"
        await self._api.call("PATCH", f"{path}?fieldManager=agent&force=true", lease, APPLY)


def _node_status(port: int, max_pods: int) -> Document:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    room = {"cpu": str(os.cpu_count()), "memory": str(memory), "pods": str(max_pods)}
    since = {"lastHeartbeatTime": now(), "lastTransitionTime": now(), "reason": "AgentReady"}
    since["message"] = "pods run as local processes: images are ignored, and nothing is isolated"
    healthy = {"Ready": "True", "MemoryPressure": "False", "DiskPressure": "False", "PIDPressure": "False"}
    return {
        "capacity": room,
        "allocatable": room,
        "conditions": [{"type": name, "status": status} | since for name, status in healthy.items()],
        "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
    }


async def main(node: str) -> None:
    await Agent(Folder(Path.cwd().parent), node).run()


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s")
    asyncio.run(main(sys.argv[1]))
