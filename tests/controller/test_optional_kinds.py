"""A kind that the cluster gains, loses, or will not list."""

import asyncio

import pytest

from dispatch_operator.kube import optional_kinds
from dispatch_operator.kube.api import Api, ApiError
from dispatch_operator.kube.cache import Watch
from dispatch_operator.kube.cluster import Cluster
from dispatch_operator.kube.resources import Resource

WIDGETS = Watch(Resource("example.com", "v1", "widgets"), optional=True)


def widget(name, version):
    return {"metadata": {"namespace": "ns", "name": name, "uid": name, "resourceVersion": str(version)}}


class Server(Api):
    """Lists `items`, unless it has a status to fail with. Its watch gives what is put in `events`."""

    def __init__(self, failure=None):
        self.failure, self.items, self.events = failure, [], asyncio.Queue()

    async def pages(self, *_, **__):
        if self.failure is not None:
            raise ApiError(self.failure, "no")
        yield {"metadata": {"resourceVersion": "1"}, "items": self.items}

    async def changes(self, *_):
        while isinstance(event := await self.events.get(), dict):
            yield event
        raise event


@pytest.mark.parametrize(("status", "lack"), [(404, "absent"), (403, "forbidden"), (500, "failing")])
async def test_only_an_optional_kind_may_be_lacking(status, lack):
    cluster = Cluster(Server(status))

    await cluster.fill(WIDGETS)

    assert cluster.cache(WIDGETS).lack == lack
    with pytest.raises(ApiError):
        await cluster.fill(Watch(WIDGETS.resource))


async def test_a_kind_is_followed_as_it_comes_changes_unseen_and_goes(monkeypatch):
    monkeypatch.setattr(optional_kinds, "_PAUSE_SECONDS", 0)
    monkeypatch.setattr(optional_kinds, "_LACKING_PAUSE_SECONDS", 0)
    server = Server(404)
    cluster, changed = Cluster(server), asyncio.Event()
    cache = cluster.cache(WIDGETS)
    cache.listen(lambda _old, _new: changed.set())
    follower = asyncio.create_task(optional_kinds.follow(cluster, WIDGETS))

    async def shows(lack, names):
        while (cache.lack, [one["metadata"]["name"] for one in cache.all()]) != (lack, names):
            await asyncio.wait_for(changed.wait(), 5)
            changed.clear()

    await shows("absent", [])
    server.failure, server.items = None, [widget("a", 1)]
    await shows(None, ["a"])
    server.events.put_nowait({"type": "ADDED", "object": widget("b", 2)})
    await shows(None, ["a", "b"])
    server.items = [widget("b", 2)]
    server.events.put_nowait(ApiError(410, "too old"))
    await shows(None, ["b"])
    server.failure = 404
    server.events.put_nowait(ApiError(404, "gone"))
    await shows("absent", [])

    assert follower.cancel()
