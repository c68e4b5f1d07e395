"""When the operator writes the output that it has read."""

import itertools
from datetime import timedelta

from core.story import Story, rule
from dispatch_operator.controller.job import output_keeper
from dispatch_operator.controller.job.store import JOB_WATCH
from dispatch_operator.kube.api import Api
from dispatch_operator.kube.cluster import Cluster


class Server(Api):
    def __init__(self):
        self.written = []

    async def call(self, _method, _path, body):
        self.written.append(body)

    async def get(self, _):
        return None


async def test_output_is_written_at_once_although_the_clock_moves_between_any_two_looks_at_it(monkeypatch):
    story = Story().start().end("non-zero-exit", 3)
    ticks = itertools.count()
    monkeypatch.setattr(output_keeper, "now", lambda: story.now + timedelta(milliseconds=next(ticks)))
    cluster = Cluster(Server())
    keeper = output_keeper.OutputKeeper(cluster, story, wake=lambda _: None, announce=None)
    metadata = {"namespace": "team", "name": "train", "uid": "uid-of-train", "resourceVersion": "1"}
    cluster.cache(JOB_WATCH).put({"metadata": metadata, "spec": {}, "status": story.status})

    await keeper.keep(("team", "train"))

    assert [list(body["data"]) for body in cluster.api.written] == [[f"{story.record.executions[0].id}.0"]]


async def test_each_backend_gives_the_output_of_its_own_executions_and_one_that_is_down_holds_up_no_other(monkeypatch):
    moving = rule("non-zero-exit", "resubmit", budget=1, fallBack=True)
    story = Story(moving, others={"other": {"outside": False}}, fallbacks=[{"name": "next", "backend": "other"}])
    story.lose("non-zero-exit", 3).lose("non-zero-exit", 4)
    first, second = (f"{execution.id}.0" for execution in story.record.executions)
    monkeypatch.setattr(output_keeper, "now", lambda: story.now)
    cluster = Cluster(Server())
    keeper = output_keeper.OutputKeeper(cluster, story, wake=lambda _: None, announce=None)
    metadata = {"namespace": "team", "name": "train", "uid": "uid-of-train", "resourceVersion": "1"}
    cluster.cache(JOB_WATCH).put({"metadata": metadata, "spec": {}, "status": story.status})

    story.first.failing.add("find")
    story.now = await keeper.keep(("team", "train"))
    assert [list(body["data"]) for body in cluster.api.written] == [[second]]

    story.first.failing.clear()
    assert await keeper.keep(("team", "train")) is None
    assert [list(body["data"]) for body in cluster.api.written] == [[second], [first]]
