"""Following a pod's output through reads that break, repeat, stall and lose their start."""

import asyncio

import pytest

from cli.plugin import NOON, job, lines, plan, stored, stream
from dispatch_operator.api.names import RANK_LABEL
from dispatch_operator.cli.commands.watch import show_progress
from dispatch_operator.client import following
from dispatch_operator.client.errors import NotFoundError
from dispatch_operator.client.following import Listener, follow_output
from dispatch_operator.client.log_cursor import LogCursor
from dispatch_operator.kube.api import ApiError

[PLANNED] = lines(plan(stream(job())))
STALL = object()


def log(*entries):
    return b"".join(b"2030-01-01T12:00:%02d.000000000Z %s" % entry for entry in entries)


def read(cursor, data):
    cursor.rewind()
    return b"".join(line for byte in data for line in cursor.feed(bytes([byte])))


def test_wherever_a_read_breaks_the_next_gives_just_the_rest():
    whole = log((1, b"a\n"), (3, b"b\n"), (3, b"b\n"), (2, b"late\n"), (3, b"c\n"), (4, b"\xff\n"), (5, b"end"))
    for first in range(len(whole) + 1):
        cursor = LogCursor(pytest.fail)

        got = read(cursor, whole[:first]) + read(cursor, whole[: first // 2]) + read(cursor, whole)

        assert got + cursor.last_line() == b"a\nb\nb\nlate\nc\n\xff\nend"


def test_a_rotated_log_is_continued_and_a_gap_is_told():
    gaps = []
    cursor = LogCursor(lambda: gaps.append(True))
    read(cursor, log((1, b"a\n"), (2, b"b\n")))

    assert (read(cursor, log((2, b"b\n"), (3, b"c\n"))), gaps) == (b"c\n", [])
    assert (read(cursor, log((9, b"z\n")) + b"unable to retrieve container logs\n"), gaps) == (b"z\n", [True])


@pytest.mark.parametrize(
    ("kept", "new"), [(b"a\nb\n", b""), (b"b\n", b""), (b"", b""), (b"a\nb\nb\n", b"b\n"), (b"\nb\nc", b"c")]
)
def test_of_the_kept_end_only_what_is_new_is_given(kept, new):
    cursor = LogCursor(pytest.fail)
    read(cursor, log((1, b"a\n"), (2, b"b\n")))

    assert cursor.beyond(kept) == new


def state(*causes, result=None, **more):
    executions = [
        {"id": f"e{n}", "epoch": n, "submission": n, "attempt": 1, "startedAt": NOON}
        | ({"cause": cause, "endedAt": "2020-01-01T00:00:00Z"} if cause else {})
        for n, cause in enumerate(causes, 1)
    ]
    status = PLANNED | {"observedGeneration": 1, "executions": executions} | more
    if result:
        status["outcome"] = {"result": result, "cause": causes[-1], "detail": "", "at": NOON}
        status["conditions"] = [{"type": "Settled", "status": "True", "reason": "X", "lastTransitionTime": NOON}]
    return stored(status, {"generation": 1})


class Server:
    """Each list is used up in order, and its last entry is repeated."""

    def __init__(self, states, **reads):
        self.states, self.reads = states, reads

    async def get(self, path):
        if "configmaps" in path:
            return None
        if isinstance(answer := self.states.pop(0) if self.states[1:] else self.states[0], Exception):
            raise answer
        return answer and answer.document

    async def list(self, _resource, namespace, selector):
        if (name := "e" + selector.partition("submission=")[2][0]) in self.reads:
            metadata = {"name": name, "namespace": namespace, "uid": name, "labels": {RANK_LABEL: "0"}}
            yield {"metadata": metadata, "spec": {"nodeName": "node-1"}}

    async def chunks(self, path, _query, _lasts):
        reads = self.reads[path.split("/")[-2]]
        for part in reads.pop(0) if reads[1:] else reads[0]:
            if isinstance(part, Exception):
                raise part
            yield await asyncio.Future() if part is STALL else part


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    for name in ("_POLL_SECONDS", "_RETRY_SECONDS", "_STALLED_SECONDS"):
        monkeypatch.setattr(following, name, 0.01)


async def followed(server, first):
    told = []
    listener = Listener(on_end=lambda execution: told.append(execution.cause), on_warning=told.append)
    async with asyncio.timeout(30):
        async for line in follow_output(server, first, listener):
            told.append(line)
    return told


async def test_a_job_that_has_ended_before_the_first_look_gives_each_execution_once():
    ended = state("non-zero-exit", "preempted", "none", result="succeeded")
    server = Server([ended], e1=[[log((1, b"a\n"))]], e3=[[log((2, b"b\x1b[0;0;0m\n"), (3, b"c"))]])

    gone = "the output of execution e2 is gone or out of reach"
    assert await followed(server, ended) == [b"a\n", "non-zero-exit", gone, "preempted", b"b", b"c", "none"]


async def test_a_stream_that_breaks_or_ends_early_is_continued():
    whole, down = log((1, b"a\n"), (2, b"bb\n"), (3, b"c\n")), ApiError(0, "down")
    states = [down, down, *[state(None)] * 5, state("none", result="succeeded")]

    told = await followed(Server(states, e1=[[whole[:65], down], [whole[:33]], [whole]]), state(None))

    assert [line for line in told if isinstance(line, bytes)] == [b"a\n", b"bb\n", b"c\n"]
    assert told.count("down; trying again") == 1


async def test_a_stream_from_a_lost_node_is_left_for_the_next_execution():
    states = [state(None), state("node-lost", None), state("node-lost", "none", result="succeeded")]
    server = Server(states, e1=[[log((1, b"a\n")), STALL], [STALL]], e2=[[log((2, b"b\n"))]])

    assert await followed(server, state(None)) == [b"a\n", "node-lost", b"b\n", "none"]


async def test_logs_that_may_not_be_read_do_not_hide_the_end():
    server = Server([state("none", result="succeeded")], e1=[[ApiError(403, "forbidden")]])

    told = await followed(server, state(None))

    assert (told[0], told[-1]) == ("the output cannot be read: forbidden; trying again", "none")


async def test_a_job_that_is_deleted_while_it_runs_is_an_error():
    with pytest.raises(NotFoundError, match="deleted"):
        await followed(Server([None], e1=[[STALL]]), state(None))


async def test_watch_warns_of_a_result_before_its_last_line(capsys):
    await show_progress(None, state("none", result="succeeded", phase="Succeeded", resultWarning="It is too large."))

    warning, last = capsys.readouterr().out.splitlines()
    assert (warning.strip(), last.split()[0]) == ("Warning: It is too large.", "Succeeded")
