"""Listing and then watching: a kind that the cluster gains, loses or will not list, and when a watch counts as open."""

import asyncio

import pytest

from dispatch_operator.kube import feeds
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
        super().__init__()
        self.failure, self.items, self.events = failure, [], asyncio.Queue()

    async def pages(self, *_, **__):
        if self.failure is not None:
            raise ApiError(self.failure, "no")
        yield {"metadata": {"resourceVersion": "9"}, "items": self.items}

    async def changes(self, *_, **__):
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
    monkeypatch.setattr(feeds, "_PAUSE_SECONDS", 0.001)
    monkeypatch.setattr(feeds, "_LONGEST_PAUSE_SECONDS", 0.001)
    server = Server(404)
    cluster, changed = Cluster(server), asyncio.Event()
    cache = cluster.cache(WIDGETS)
    cache.listen(lambda _old, _new: changed.set())
    follower = asyncio.create_task(feeds.Feed(cluster, WIDGETS, None).run())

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


async def test_a_listing_drops_only_what_it_could_have_held():
    cluster = Cluster(Server())
    cache, elsewhere = cluster.cache(WIDGETS), widget("elsewhere", 1)
    elsewhere["metadata"]["namespace"] = "other"
    for document in (widget("deleted", 9), widget("made meanwhile", 10), elsewhere):
        cache.put(document)

    await cluster.list_into_cache(WIDGETS, "ns")

    assert cache.all() == [widget("made meanwhile", 10), elsewhere]


async def test_a_kind_is_lacking_until_every_namespace_lists_it():
    cluster = Cluster(Server(403), ["a", "b"])
    await cluster.fill(WIDGETS)
    cluster.api.failure, lacks = None, []

    for namespace in "ab":
        await cluster.list_into_cache(WIDGETS, namespace)
        lacks.append(cluster.cache(WIDGETS).lack)

    assert lacks == ["forbidden", None]


async def test_an_object_that_cannot_be_taken_in_hides_no_other(caplog):
    cluster, watch = Cluster(Server()), Watch(WIDGETS.resource, trim=lambda one: one | {"size": one["size"]})
    cluster.api.items = [widget("bad", 1), widget("good", 2) | {"size": 1}]

    await cluster.fill(watch)

    assert cluster.cache(watch).all() == cluster.api.items[1:]
    assert "ns/bad" in caplog.text


@pytest.mark.parametrize(
    ("open_for", "closed_for", "good"),
    [(60, 2, [True, True]), (60, 30, [True, False]), (0.1, 1, [False, False])],
    ids=["reconnects", "long gaps", "breaks at once"],
)
def test_only_a_short_gap_in_a_watch_that_worked_is_passed_over(open_for, closed_for, good):
    now, seen = [0], []
    health = feeds.Health(lambda: now[0])

    for _ in range(20):
        for change, seconds in ((health.opened, open_for), (health.closed, closed_for)):
            change()
            now[0] += seconds
            seen.append(health.good)

    assert seen == good * 20
