"""Which line of a pod's log is its last sign of life."""

import asyncio
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from dispatch_adapters.kubernetes.pod.activity import last_output_at
from dispatch_adapters.kubernetes.pod.signals import FoundPod
from dispatch_operator.core.hangs import LINE_BREAK
from dispatch_operator.core.port import Object
from dispatch_operator.kube.api import ApiError


def at(second):
    return datetime(2030, 1, 1, 0, 0, second, tzinfo=UTC)


POD = FoundPod({"metadata": {"namespace": "ns", "name": "pod"}}, Object("ns/pod", "uid", started_at=at(0)), False)


@pytest.mark.parametrize(
    ("texts", "second"),
    [
        ([], 0),
        ([LINE_BREAK] * 40, 0),
        (["step\n", "\n"], 2),
        (["step\n", f"\r 7%\r 8%{LINE_BREAK}", *[LINE_BREAK] * 20], 2),
        (["step\n", LINE_BREAK.replace("\n", "\r\n")], 1),
        ([LINE_BREAK, "unfinished"], 2),
    ],
)
async def test_our_own_line_breaks_are_no_sign_of_life(texts, second):
    lines = [f"2030-01-01T00:00:{number:02}.000000000Z {text}" for number, text in enumerate(texts, 1)]

    async def send(*request):
        return "".join(lines[-int(request[-1]["tailLines"]) :]).encode()

    assert await last_output_at(SimpleNamespace(send=send), POD) == at(second)


@pytest.mark.parametrize("answer", [ApiError(500, "no route"), b"unable to retrieve container logs"])
async def test_a_log_that_cannot_be_read_says_nothing(answer):
    async def send(*_):
        if isinstance(answer, ApiError):
            raise answer
        return answer

    assert await last_output_at(SimpleNamespace(send=send), POD) is None


async def test_a_kubelet_that_never_answers_says_nothing_within_the_limit():
    async def send(*_):
        await asyncio.Event().wait()

    assert await last_output_at(SimpleNamespace(send=send), POD, 0.01) is None
