"""Noticing that the API server has gone back in time, and following it there."""

import pytest

from dispatch_operator.kube.api import Api, ApiError
from dispatch_operator.kube.cache import Watch
from dispatch_operator.kube.cluster import Cluster
from dispatch_operator.kube.outages import Outages
from dispatch_operator.kube.resources import PODS

WATCH = Watch(PODS)


def pod(name, version):
    return {"metadata": {"namespace": "ns", "name": name, "uid": name, "resourceVersion": str(version)}}


class Server(Api):
    def __init__(self, *pods, version):
        self.pods, self.version = {one["metadata"]["name"]: one for one in pods}, version

    async def get(self, path):
        return self.pods.get(path.rpartition("/")[2])

    async def pages(self, *_, **__):
        yield {"metadata": {"resourceVersion": str(self.version)}, "items": list(self.pods.values())}

    async def current_version(self, *_):
        return self.version


WAYS_TO_NOTICE = {
    "a read": lambda cluster: cluster.read(WATCH, "ns", "a"),
    "a listing": lambda cluster: cluster.fill(WATCH),
    "the resync": lambda cluster: cluster.repair(WATCH),
    "the periodic check": lambda cluster: cluster.check_for_rewind(WATCH),
}


@pytest.mark.parametrize("look", WAYS_TO_NOTICE.values(), ids=WAYS_TO_NOTICE)
@pytest.mark.parametrize(("version", "rewound"), [(9, True), (10, False), (11, False)])
async def test_only_a_version_below_one_that_was_seen_is_a_rewind(look, version, rewound):
    cluster = Cluster(Server(pod("a", version), version=version))
    cluster.cache(WATCH).put(pod("a", 10))

    await look(cluster)

    assert cluster.rewound.is_set() == rewound


async def test_a_rewind_is_noticed_even_if_none_of_our_objects_had_changed():
    cluster = Cluster(Server(version=500))
    await cluster.check_for_rewind(WATCH)
    cluster.api.version = 100

    await cluster.check_for_rewind(WATCH)

    assert cluster.rewound.is_set()


@pytest.mark.parametrize(("status", "outage"), [(403, False), (404, False), (0, True), (503, True)])
async def test_a_server_that_keeps_refusing_the_check_is_in_no_outage(status, outage):
    async def refuse(*_):
        raise ApiError(status, "no")

    cluster, now = Cluster(Server(version=1)), [0]
    cluster.outages = Outages(lambda: now[0])
    await cluster.check_for_rewind(WATCH)
    cluster.api.current_version = refuse

    for now[0] in range(10, 100, 10):
        with pytest.raises(ApiError):
            await cluster.check_for_rewind(WATCH)

    assert (cluster.outages.last_ended_at is not None) == outage


async def test_listing_again_takes_older_states_brings_back_the_deleted_and_drops_what_is_gone():
    cluster = Cluster(Server(pod("changed", 1), pod("deleted", 2), version=2))
    cache = cluster.cache(WATCH)
    cache.put(pod("changed", 10))
    cache.drop(pod("deleted", 11))
    cache.put(pod("new", 12))

    cache.forget_versions()
    await cluster.fill(WATCH)
    cache.drop_unconfirmed()

    assert cache.all() == [pod("changed", 1), pod("deleted", 2)]
    await cluster.check_for_rewind(WATCH)
    assert not cluster.rewound.is_set()


@pytest.mark.parametrize(("deleted_at", "rewound"), [(11, True), (2, False)])
async def test_an_object_that_is_back_after_its_deletion_is_a_rewind_whatever_the_servers_version(deleted_at, rewound):
    cluster = Cluster(Server(pod("a", 2), version=1_000_000))
    cluster.cache(WATCH).drop(pod("a", deleted_at))

    await cluster.repair(WATCH)

    assert cluster.rewound.is_set() == rewound
