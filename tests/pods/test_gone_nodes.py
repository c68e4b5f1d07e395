"""A node that the cache lacks is called gone only once the API server has been asked."""

from types import SimpleNamespace

import pytest

from dispatch_adapters.kubernetes.pod.finder import PodFinder, PodNaming
from dispatch_adapters.kubernetes.pod.watches import NODE_WATCH, POD_WATCH
from dispatch_operator.api.names import JOB_LABEL
from dispatch_operator.core.port import JobRef, Search
from dispatch_operator.kube.cluster import Cluster

AT = "2030-01-01T00:00:00Z"


@pytest.mark.parametrize("exists", [True, False])
async def test_the_node_of_a_pod_that_was_first_seen_ended(exists):
    ended = {"terminated": {"exitCode": 75, "reason": "Error", "startedAt": AT, "finishedAt": AT}}
    pod = {
        "metadata": {"namespace": "ns", "name": "p", "uid": "p", "resourceVersion": "1", "labels": {JOB_LABEL: "job"}},
        "spec": {"nodeName": "new"},
        "status": {"phase": "Failed", "startTime": AT, "containerStatuses": [{"name": "main", "state": ended}]},
    }
    node = {"metadata": {"name": "new", "uid": "n", "resourceVersion": "2", "creationTimestamp": AT}}

    async def get(path):
        return node if exists and path == NODE_WATCH.resource.path("", "new") else None

    async def listing(resource, *_, **__):
        if resource == POD_WATCH.resource:
            yield pod

    cluster, search = Cluster(SimpleNamespace(get=get, list=listing)), Search(fresh=True)
    finder = PodFinder(cluster, lambda key: None, PodNaming(lambda job, pod: (1, 1, 0), lambda job, entry: entry.name))

    pods, _ = await finder.find(JobRef("ns", "job", "uid"), search)

    assert [found.object.nodes for found in pods] == [("new",)]
    assert finder.nodes.news(search, pods).gone == (set() if exists else {"new"})
