"""The parts of `logs`, `watch` and `plan` for batches that need no cluster."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from typer.testing import CliRunner

from dispatch_operator.cli.main import app
from dispatch_operator.client.output import task_lines
from dispatch_operator.client.progress import Progress, TimeEstimator

ONE_AT_A_TIME = (
    "--- task 17 started\nother\n--- task 17 succeeded\n--- task 7 started\n[7] own\nend--- task 7 succeeded\nx\n"
)
IN_A_WAVE = "[7] --- task 7 started\n[17] --- task 7 started\n[7] [7] own\n[17] other\n[7] end--- task 7 succeeded\n"


@pytest.mark.parametrize("log", [ONE_AT_A_TIME, IN_A_WAVE])
async def test_a_task_gets_its_own_lines_and_no_others(log):
    async def lines():
        for line in log.encode().splitlines(keepends=True):
            yield line

    ends = []
    assert b"".join([line async for line in task_lines(lines(), 7, ends.append)]) == b"[7] own\nend"
    assert ends == ["task 7 succeeded"]


def test_the_time_left_comes_from_the_batchs_life_and_then_from_what_was_watched():
    start, estimator = datetime(2030, 1, 1, tzinfo=UTC), TimeEstimator()

    assert estimator.time_left(Progress(0, 0, 100), start, start) is None
    estimator = TimeEstimator()
    assert estimator.time_left(Progress(20, 0, 100), start, start + timedelta(seconds=100)) == timedelta(seconds=400)
    assert estimator.time_left(Progress(60, 0, 100), start, start + timedelta(seconds=110)) == timedelta(seconds=10)


def test_a_batch_is_planned_offline():
    example = Path(__file__).parents[2] / "examples" / "sweep.yaml"

    result = CliRunner().invoke(app, ["plan", "--offline", "-o", "json", "-f", str(example)])

    plan = json.loads(result.stdout)["plan"]
    assert (plan["tasks"], plan["groups"], plan["wave"], len(plan["preview"])) == (12, 3, 2, 3)
