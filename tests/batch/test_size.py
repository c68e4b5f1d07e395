"""A batch's status stays small, however many tasks it has."""

import json

from batch.server import BATCHES
from batch.world import World, sweep


def sized_world():
    world, sizes = World(), []

    def measure(kind, old, new):
        if kind == BATCHES and "status" in new:
            sizes.append(len(json.dumps(new["status"], separators=(",", ":"))))

    world.server.watchers.append(measure)
    return world, sizes


def test_a_million_tasks_with_a_quarter_failed_stay_under_64_kib_at_every_write():
    world, sizes = sized_world()

    world.apply(sweep(1_000_000, 4000, shuffle=True, maxActiveJobs=25)).finish(failing=range(0, 1_000_000, 4))

    assert world.counts == {"succeeded": 750_000, "failed": 250_000}
    assert (world.record.failed_indexes_cut, world.alerts) == (True, ["failed:tasks"])
    assert len(sizes) > 250
    assert max(sizes) < 64 * 1024
