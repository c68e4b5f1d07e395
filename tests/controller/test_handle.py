"""What the reply to a deletion does to the cache."""

import pytest

from dispatch_operator.core.port import Object
from dispatch_operator.kube.api import Api
from dispatch_operator.kube.cache import Watch
from dispatch_operator.kube.cluster import Cluster
from dispatch_operator.kube.handle import Handle
from dispatch_operator.kube.resources import PODS

WATCH = Watch(PODS)


def pod(**metadata):
    return {"kind": "Pod", "metadata": {"namespace": "ns", "name": "a", "uid": "u", **metadata}}


TERMINATING = pod(resourceVersion="2", deletionTimestamp="2026-01-01T00:00:30Z")


class Server(Api):
    def __init__(self, reply):
        self.reply = reply

    async def call(self, *_, **__):
        return self.reply

    async def get(self, _):
        return None


@pytest.mark.parametrize(
    ("reply", "cached"),
    [
        pytest.param(TERMINATING, TERMINATING, id="still there"),
        pytest.param({"kind": "Status", "metadata": {}, "status": "Success"}, None, id="gone"),
        pytest.param(pod(deletionTimestamp="2026-01-01T00:00:00Z"), None, id="another client's deletion won"),
    ],
)
async def test_the_cache_follows_each_reply_to_a_deletion(reply, cached):
    cluster = Cluster(Server(reply))
    cluster.cache(WATCH).put(pod(resourceVersion="1"))

    await Handle(cluster, WATCH, Object("ns/a", "u")).delete()

    assert cluster.cache(WATCH).get("ns", "a") == cached
