"""Others delete our pods too: the garbage collector, when it follows a Kubeflow parent, and people."""

import asyncio

from dispatch_operator.core.port import Object
from dispatch_operator.kube.api import Api
from dispatch_operator.kube.cache import Watch
from dispatch_operator.kube.cluster import Cluster
from dispatch_operator.kube.handle import Handle
from dispatch_operator.kube.resources import PODS

WATCH = Watch(PODS)
SPEC = {"containers": [{"name": "c", "image": "busybox"}], "schedulingGates": [{"name": "example.com/wait"}]}


async def test_a_deletion_succeeds_whichever_client_wins(kube, own_space):
    async with Api(str(kube.sandbox.kubeconfig)) as api:
        cluster = Cluster(api, [own_space.name])
        for name in (f"pod-{number}" for number in range(20)):
            pod = kube.call("POST", f"{own_space.core}/pods", {"metadata": {"name": name}, "spec": SPEC})
            cluster.cache(WATCH).put(pod)
            handle = Handle(cluster, WATCH, Object(f"{own_space.name}/{name}", pod["metadata"]["uid"]))

            await asyncio.gather(*(handle.delete() for _ in range(4)))

    assert kube.items(f"{own_space.core}/pods") == []
