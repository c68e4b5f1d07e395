"""The soak's own measure of lost time, on journals whose answer is known."""

from datetime import UTC, datetime

import pytest

from soak.lost_time import Tick, by_journal
from soak.verdict import Case, entries

TICKS = [Tick(1, 0, 10), Tick(1, 1, 12), Tick(1, 0, 20, 5), Tick(1, 0, 30, 10), Tick(1, 0, 34), Tick(1, 1, 37)]


def at(second):
    return datetime.fromtimestamp(second, UTC).isoformat()


@pytest.mark.parametrize(
    ("resumed", "ticks", "loss", "lost"),
    [
        ("2 0 b resumed 5:1 10:1", TICKS, {}, 7),
        ("2 0 b resumed 5:1", TICKS, {}, 17),
        ("2 0 b resumed", TICKS, {}, 25),
        ("", TICKS, {}, 7),
        ("", TICKS, {"cause": "node-lost", "stoppedAt": at(33)}, 3),
        ("", TICKS, {"stoppedAt": at(33)}, 7),
        ("", [tick for tick in TICKS if tick.rank == 0], {}, 0),
    ],
)
def test_lost_time_runs_from_the_checkpoint_that_was_kept_to_the_last_tick(resumed, ticks, loss, lost):
    status = {"executions": [{"id": "a", "epoch": 1, "cause": "preempted"} | loss], "outcome": {"at": at(99)}}

    assert by_journal(Case({"nodes": 2}, entries(resumed), [status], [], ticks=ticks)) == lost
