"""Only what is still open is delivered: by the real notifier, to a target that the test holds up."""

import asyncio
import base64

import pytest

from batch.processes import Process
from batch.world import started
from core.story import Story
from dispatch_operator.controller import notifier
from dispatch_operator.core.effects import Deliver
from dispatch_operator.core.port import JobRef
from dispatch_operator.kube.cache import Cache, Watch
from dispatch_operator.kube.resources import JOBS

REF = JobRef("team", "train", "uid")
NOON = "2030-01-01T12:00:00Z"
ESCALATED, HELD = {"escalations": [{"id": "key"}]}, {"hold": {"instance": "key"}}
HOLD = {"causes": ["preempted"], "action": "hold", "holdFor": "1h"}


@pytest.mark.parametrize(("acked", "sent"), [(False, ["failed:preempted"]), (True, [])])
def test_switching_delivery_on_sends_an_old_escalation_only_if_it_is_still_open(monkeypatch, acked, sent):
    with monkeypatch.context() as off:
        off.setattr(Story, "send", lambda *_: None)
        story = Story().lose("preempted")
        if acked:
            story.answer("ack", "failed:preempted")

    assert story.wait("2160h").look().deliveries == sent


def test_a_hold_is_still_open_after_its_escalation_was_acknowledged(monkeypatch):
    with monkeypatch.context() as off:
        off.setattr(Story, "send", lambda *_: None)
        story = Story(HOLD).lose("preempted").wait("2h")
        story.answer("ack", story.escalations[0])

    assert story.look().deliveries == [story.record.hold.instance]


def test_a_batch_sends_nothing_that_was_overtaken_or_acknowledged(monkeypatch):
    with monkeypatch.context() as off:
        off.setattr(Process, "send", lambda *_: None)
        world = started(2).end("b-0", cause="preempted").answer("ack", "jobs:failed:preempted")
        world.finish(failing=[1]).answer("retry-failed").finish(failing=[1])

    assert [e.id for e in world.record.escalations] == ["jobs:failed:preempted", "failed:tasks", "failed:tasks/2"]
    assert world.restart().alerts == ["failed:tasks/2"]


def job(version, status, uid="uid"):
    metadata = {"namespace": "team", "name": "train", "uid": uid, "resourceVersion": str(version)}
    return {"metadata": metadata, "status": status}


class SlowSecret:
    def __init__(self):
        self.readable = asyncio.Event()

    async def call(self, *_):
        await self.readable.wait()
        return {"data": {"urls": base64.b64encode(b"target")}}


CHANGES = {
    "nothing": (ESCALATED, job(2, ESCALATED), 1),
    "nothing, for a hold": (HELD, job(2, HELD), 1),
    "acknowledged": (ESCALATED, job(2, {"escalations": [{"id": "key", "ackedAt": NOON}]}), 0),
    "overtaken": (ESCALATED, job(2, {"escalations": [{"id": "key", "overtakenAt": NOON}]}), 0),
    "released": (HELD, job(2, {}), 0),
    "deleted": (ESCALATED, None, 0),
    "made again": (ESCALATED, job(2, ESCALATED, uid="other"), 0),
}


@pytest.mark.parametrize(("status", "then", "due"), CHANGES.values(), ids=CHANGES)
@pytest.mark.parametrize("asked_first", [True, False])
async def test_a_notice_that_closes_before_the_target_took_it_is_neither_sent_nor_counted(
    monkeypatch, status, then, due, asked_first
):
    sent, secret, cache = [], SlowSecret(), Cache(Watch(JOBS))
    monkeypatch.setattr(notifier, "_notify", lambda *notice: sent.append(notice) or True)
    sender = notifier.AppriseNotifier(secret, cache, ("ops", "pager"), lambda _key: None)
    cache.put(job(1, status))

    if asked_first:
        sender.send(REF, Deliver("key", "help"))
        await asyncio.sleep(0)
    cache.put(then) if then else cache.drop(job(2, status))
    sender.send(REF, Deliver("key", "help"))

    assert sender.backlog == due
    secret.readable.set()
    await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)
    assert (len(sent), len(sender.delivered(REF)), sender.backlog) == (due, due, 0)
