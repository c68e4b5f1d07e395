"""Each execution's output comes from the backend that ran it."""

import asyncio
from types import SimpleNamespace

import pytest

from cli.plugin import stored
from core.story import Story, rule
from dispatch_operator.client import following, output, rank_output
from dispatch_operator.client.errors import NotFoundError, UnreadableRecordError
from dispatch_operator.client.following import Listener, follow_output
from dispatch_operator.client.output import OutputQuery, job_output, task_output
from dispatch_operator.core.port import BackendError
from dispatch_operator.kube.api import ApiError

FALLBACKS = [{"name": "campus", "backend": "slurm"}, {"name": "cloud", "backend": "burst"}]


class World:
    """A job that goes from pods to two Slurm clusters, and the API server and logs that a client sees of it."""

    def __init__(self):
        outside = {"slurm": {"outside": True}, "burst": {"outside": True}}
        moving = rule("preempted", "resubmit", budget=5, fallBack=True)
        story = Story(moving, others=outside, fallbacks=FALLBACKS, nodes=2)
        self.states = [story.start().status, story.end("preempted").start().status]
        self.states += [story.end("preempted").start().status, story.end("none", 0).end("none", 0, rank=1).status]
        self.ids = [execution.id for execution in story.record.executions]
        self.pods = [entry.state for entry in story.first.entries.values()]
        self.down, self.denials, self.text = set(), 0, "{backend} {rank}\n"

    def at(self, step):
        """The job as it is then. Each later look at it is one step further on."""
        del self.states[:step]
        return self._job(self.states[0])

    def _job(self, status):
        return stored(status, {"uid": "uid-of-train", "generation": 1}, fallbacks=FALLBACKS)

    async def get(self, path):
        return None if "configmaps" in path else self.at(len(self.states) > 1).document

    async def list(self, _resource, _namespace, selector):
        for pod in self.pods if "submission=1" in selector else ():
            labels = {"dispatch-operator.dev/rank": str(pod.rank)}
            yield {"metadata": {"name": f"p{pod.rank}", "uid": pod.uid, "labels": labels}, "spec": {"nodeName": "n"}}

    async def chunks(self, path, query, _lasts=0):
        if self.denials:
            self.denials -= 1
            raise ApiError(403, "forbidden")
        for line in self.text.format(backend="pods", rank=path.split("/")[-2][1]).encode().splitlines(keepends=True):
            yield b"2030-01-01T12:00:00Z " + line if "timestamps" in query else line

    def connect(self, _api, address):
        async def read_output(_job, _execution, rank, offset):
            if address.name in self.down:
                raise BackendError(f"{address.name} is down")
            return self.text.format(backend=address.name, rank=rank).encode()[offset:]

        return SimpleNamespace(read_output=read_output)


@pytest.fixture
def world(monkeypatch):
    world = World()
    for module in (following, rank_output):
        monkeypatch.setattr(module, "connect_for_output", world.connect)
        monkeypatch.setattr(module, "_POLL_SECONDS", 0.001)
    monkeypatch.setattr(following, "_RETRY_SECONDS", 0.001)
    return world


async def text(lines):
    async with asyncio.timeout(30):
        return b"".join([line async for line in lines]).decode()


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        (OutputQuery(), "burst 0\n"),
        (OutputQuery(previous=True, rank=1), "slurm 1\n"),
        (OutputQuery("1", rank=1), "pods 1\n"),
    ],
)
async def test_an_execution_is_read_where_it_ran(world, query, expected):
    assert await text(job_output(world, world.at(3), query)) == expected


async def test_following_goes_on_from_the_latest_execution_across_each_move(world):
    notes = []

    got = await text(job_output(world, world.at(1), OutputQuery(rank=1, follow=True), notes.append))

    assert got == "slurm 1\nburst 1\n"
    assert notes == [f"execution {world.ids[1]} ended with preempted", "Moved to fallback cloud, on backend burst"]


async def test_following_one_execution_ends_with_it(world):
    assert await text(job_output(world, world.at(1), OutputQuery("2", follow=True))) == "slurm 0\n"


async def test_following_a_rank_that_the_job_lacks_is_an_error(world):
    with pytest.raises(NotFoundError, match="no rank 2"):
        await text(job_output(world, world.at(0), OutputQuery(rank=2, follow=True)))


async def test_following_output_that_may_not_be_read_is_an_error_while_the_job_runs(world):
    del world.states[1:]
    world.denials = float("inf")

    with pytest.raises(ApiError, match="forbidden"):
        await text(job_output(world, world.at(0), OutputQuery(follow=True)))


async def test_following_outlasts_a_short_denial(world):
    world.denials = 2

    assert await text(job_output(world, world.at(0), OutputQuery(follow=True))) == "pods 0\nslurm 0\nburst 0\n"


async def test_a_backend_that_was_left_and_is_down_does_not_hide_the_next(world):
    world.down, warnings = {"slurm"}, []

    assert await text(follow_output(world, world.at(0), Listener(on_warning=warnings.append))) == "pods 0\nburst 0\n"
    assert warnings[-1] == f"the rest of the output of execution {world.ids[1]} is out of reach"


async def test_a_task_that_a_move_cuts_short_is_followed_without_the_next_executions_other_lines(world, monkeypatch):
    world.text, document = "setup\n--- task 7 started\n{backend}\n", world.at(1).document
    child = SimpleNamespace(tasks=[7], pass_number=0, array=False)
    monkeypatch.setattr(output.ChildJob, "from_document", lambda _: child)
    batch = SimpleNamespace(jobs=lambda _api: asyncio.sleep(0, [document]))

    lines = task_output(world, batch, "7", OutputQuery(follow=True), on_end=pytest.fail, on_gone=pytest.fail)

    assert await text(lines) == "slurm\nburst\n"


@pytest.mark.parametrize("damage", [{"submission": "two"}, {"fallback": "unplanned"}])
async def test_no_backend_is_guessed_if_the_moves_cannot_be_read(world, damage):
    world.states[1]["moves"][0] |= damage

    with pytest.raises(UnreadableRecordError, match=r"status\.moves"):
        await text(job_output(world, world.at(1), OutputQuery()))


@pytest.mark.parametrize(("step", "shown", "held"), [(0, "pods 0\n", 1), (1, "pods 1\n", 0)], ids=["later", "already"])
async def test_following_tells_of_a_hold_and_one_in_force_shows_the_rank_at_fault(world, step, shown, held):
    story = Story(rule("preempted", "hold", holdFor="1h"), fallbacks=FALLBACKS, nodes=2)
    world.states = [story.start().status, story.end("preempted", rank=1).status]
    world.pods, notes = [entry.state for entry in story.first.entries.values()], []

    def cancel_once_held(note):
        notes.append(note)
        if "held" in note:
            world.states.append(story.edit(cancel=True).status)

    assert await text(job_output(world, world.at(step), OutputQuery(follow=True), cancel_once_held)) == shown
    assert notes.count("it is held (hold-1000000) until a person answers") == held
