"""Progress is found in a pod's log at a bounded cost, and is no part of its output."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from dispatch_adapters.kubernetes.pod.markers import Markers
from dispatch_operator.core.diagnosis.errors import find_error
from pods.test_log_end import at, line, read

MARKER = "dispatch-progress: step=7,10,1700000000 published=5,1700000000\n"
NOISE = line(1, "x" * 68 + "\n")


def scanned(lines, size, chunk=65536):
    markers, sent = Markers(), []

    @asynccontextmanager
    async def stream(count, **query):
        log = b"".join(lines[-count:])[: int(query["limitBytes"])]
        sent.append(len(log))

        async def chunks():
            for start in range(0, len(log), chunk):
                yield log[start : start + chunk]

        yield chunks()

    asyncio.run(markers.read(stream, size))
    return markers.reported, sum(sent)


@pytest.mark.parametrize("chunk", [1, 50, 4096])
def test_the_last_marker_counts_wherever_the_stream_is_cut(chunk):
    reported, _ = scanned([line(1, MARKER.replace("=7", "=9")), line(2, f"\r 70%|##{MARKER}")], 4096, chunk)

    assert (reported.step, reported.total, reported.published) == (7, 10, 5)


@pytest.mark.parametrize(("after", "found", "most"), [(10, 5, 10_000), (9000, 5, 1_300_000), (90_000, None, 1_300_000)])
def test_it_goes_back_only_as_far_as_it_must_and_may(after, found, most):
    reported, sent = scanned([*[NOISE] * 50_000, line(1, MARKER), *[NOISE] * after], 1_000_000)

    assert reported.published == found
    assert sent < most


def test_a_read_that_fails_on_its_way_back_hides_nothing_from_the_next():
    markers, lines, queries = Markers(), [line(1, MARKER), *[line(9, "Traceback\n")] * 200], []

    @asynccontextmanager
    async def stream(count, **query):
        queries.append(query)
        if len(queries) == 2:
            raise TimeoutError

        async def chunks():
            yield b"".join(lines["sinceTime" in query :][-count:])

        yield chunks()

    with pytest.raises(TimeoutError):
        asyncio.run(markers.read(stream, 1_000_000))
    asyncio.run(markers.read(stream, 1_000_000))
    assert markers.reported.published == 5

    asyncio.run(markers.read(stream, 1_000_000))
    assert "sinceTime" in queries[-1]


def test_markers_after_a_traceback_do_not_make_it_look_survived():
    error = ["Traceback (most recent call last):\n", '  File "t.py", line 1, in f\n', f"ValueError: b{MARKER}", "ad\n"]
    tail = read(*(line(1, text) for text in error), *[line(1, MARKER)] * 300, size=1000).tail(0)

    assert "dispatch-progress" not in tail.text
    assert find_error(tail, [], at(1)).error.endswith("ValueError: bad")
