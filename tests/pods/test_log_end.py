from datetime import UTC, datetime

import pytest

from dispatch_adapters.kubernetes.pod.log_end import LogEnd, joined
from dispatch_operator.core.hangs import LINE_BREAK


def at(second):
    return datetime(2026, 1, 1, 0, 0, second, tzinfo=UTC)


def line(second, text):
    return f"2026-01-01T00:00:{second:02}.000000000Z {text}".encode()


def read(*lines, size=100, chunk=7):
    end, log = LogEnd(size), b"".join(lines)
    for start in range(0, len(log), chunk):
        end.feed(log[start : start + chunk])
    return end


@pytest.mark.parametrize("chunk", [1, 7, 4096])
def test_of_a_huge_line_the_end_is_kept_with_its_time(chunk):
    tail = read(line(1, "early\n"), line(2, "x" * 20_000 + "end\n"), line(3, "last\n"), chunk=chunk).tail(0)

    assert tail.text == "x" * 91 + "end\nlast\n"
    assert (tail.line_times, tail.written_at) == ([at(2), at(3)], at(3))


def test_line_breaks_are_no_output_however_many_follow():
    tail = read(line(1, "50%" + LINE_BREAK), *[line(9, LINE_BREAK)] * 500).tail(0)

    assert (tail.text, tail.written_at) == ("50%" + LINE_BREAK, at(1))


def test_a_rank_that_never_wrote_has_no_time():
    tail = read(line(9, LINE_BREAK)).tail(0)

    assert (tail.text, tail.written_at) == ("", None)


def test_the_kubelets_own_error_is_not_the_ranks_output():
    end = read(line(1, "mine\n"), b"unable to retrieve container logs for containerd://1")

    assert (end.broken(), end.tail(0).text) == (True, "mine\n")


def test_overlapping_reads_are_joined_without_repeats():
    before = read(line(1, "a\n"), line(2, "b\n"), line(3, "unfin"))
    after = read(line(2, "b\n"), line(3, "unfinished\n"), line(4, "stack\n"))

    assert joined([after, before], 100).tail(0).text == "a\nb\nunfinished\nstack\n"
