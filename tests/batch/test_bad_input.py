"""What is refused, in what words, and that nothing comes of it."""

import pytest

from batch.world import started
from dispatch_operator.core.batch.script import MAX_LISTING_BYTES


def sweeping(**fields):
    return {"sweep": {"command": ["work"], **fields}}


def listed(count, **fields):
    return {"sweep": None, "tasks": [{"command": ["work"], **fields}] * count}


def gpus(count, nodes=1):
    return {"gpuRoundRobin": True, "template": {"nodes": nodes, "resources": {"gpus": count}}}


def by_hand(count, **fields):
    return listed(count, group="a", **fields) | {"groupSize": None}


BAD = {
    "negative size": ({"groupSize": -1}, "spec.groupSize: must be greater than or equal to 0"),
    "fractional size": ({"groupSize": 2.5}, "spec.groupSize: must be a whole number"),
    "size as a boolean": ({"groupSize": True}, "spec.groupSize: must be a whole number"),
    "no chunks": ({"groupSize": None, "chunks": 0}, "spec.chunks: must be greater than or equal to 1"),
    "size and chunks": ({"chunks": 2}, "spec.chunks: goes instead of groupSize"),
    "size and groups by hand": (listed(2, group="a"), "groups given by hand go instead of groupSize"),
    "round robin, no GPU named": ({"gpuRoundRobin": True}, "spec.gpuRoundRobin: needs at least 1 GPU"),
    "round robin, zero GPUs": (gpus(0), "spec.gpuRoundRobin: needs at least 1 GPU"),
    "round robin, two nodes": (gpus(4, nodes=2), "spec.gpuRoundRobin: is limited to jobs of one node"),
    "array in waves": ({"asArray": True, "parallelDegree": 2}, "spec.asArray: runs each task by itself"),
    "no tasks": (listed(0), "exactly one of tasks and sweep, with at least one task"),
    "tasks and sweep": ({"tasks": [{"command": ["work"]}]}, "exactly one of tasks and sweep"),
    "sweep of nothing": (sweeping(), "spec.sweep: give exactly one of count and matrix"),
    "zero count": (sweeping(count=0), "spec.sweep.count: must be greater than or equal to 1"),
    "empty matrix": (sweeping(matrix={}), "spec.sweep.matrix: must not be empty"),
    "empty axis": (sweeping(matrix={"A": [1], "B": []}), "spec.sweep.matrix.B: must not be empty"),
    "count too large": (sweeping(count=1_000_001), "spec.sweep.count: must be less than or equal to 1000000"),
    "matrix too large": (
        sweeping(matrix={"A": list(range(1001)), "B": list(range(1000))}),
        "makes 1,001,000 tasks, past the limit of 1,000,000",
    ),
    "matrix beyond any memory": (sweeping(matrix={f"V{i}": [0, 1] for i in range(64)}), "past the limit of 1,000,000"),
    "too many tasks": (listed(10_001), "10000"),
    "tasks too long": (listed(600, env={"A": "x" * 2000}), "past the limit of 1 MiB"),
    "group too large": (sweeping(count=4001) | {"groupSize": 0}, "4,001 tasks, past the limit of 4,000"),
    "chunk too large": (sweeping(count=8001) | {"groupSize": None, "chunks": 2}, "past the limit of 4,000"),
    "array too large": (sweeping(count=1025) | {"groupSize": 0, "asArray": True}, "past the limit of 1,024"),
    "reports too large": (sweeping(count=2049) | {"groupSize": 0, "template": {"nodes": 8}}, "the limit of 2,048"),
    "group too long": (listed(70, env={"A": "x" * 2000}) | {"groupSize": 0}, "past the limit of 120 KiB"),
    "group too long once quoted": (listed(20, env={"A": "'" * 2000}) | {"groupSize": 0}, "the limit of 120 KiB"),
    "matrix too long": (sweeping(matrix={"A": ["é" * 1000] * 70}) | {"groupSize": 0}, "past the limit of 120 KiB"),
    "group by hand too large": (by_hand(4001), "spec.tasks: a job would have 4,001 tasks"),
    "group by hand too long": (by_hand(70, env={"A": "x" * 2000}), "120 KiB; put fewer tasks in each group"),
    "one task too long": (
        listed(1, env=dict.fromkeys("ABCDEFGH", "x" * 16_000)),
        "120 KiB; shorten the command and its values",
    ),
    "only past the end": ({"only": "2-6"}, "spec.only: there is no task 6; the indexes go from 0 to 5"),
    "only past the end in its last range": ({"only": "0,6"}, "spec.only: there is no task 6"),
    "only falling": ({"only": "3-1"}, "spec.only: '3-1' is not an index or a rising range"),
    "tolerate past all": ({"tolerate": "101%"}, "a percentage up to 100"),
    "no active jobs": ({"maxActiveJobs": 0}, "spec.maxActiveJobs: must be greater than or equal to 1"),
    "a variable of ours": (listed(1, env={"_d_wave": "9"}), "spec.tasks[0].env._d_wave: names starting"),
    "a fault in the template": ({"template": {"backend": "nope"}}, "spec.template.backend: there is no"),
}


@pytest.mark.parametrize(("fields", "words"), BAD.values(), ids=BAD)
def test_bad_input_is_refused_at_once_with_its_limit_named_and_nothing_created(fields, words):
    world = started(6, **fields)

    assert world.record.phase == "Refused"
    assert words in world.record.message
    assert world.created == []


def test_a_refused_batch_runs_once_it_is_mended():
    world = started(4, -2).edit(groupSize=2).finish()

    assert (world.record.phase, world.record.refusal, world.counts) == ("Succeeded", None, {"succeeded": 4})


def test_the_longest_group_that_is_accepted_fits_in_one_argument():
    def wide(length):
        return started(0, 0, **sweeping(matrix={"A": ["'é" * length] * 10, "B": list(range(10))}))

    length = next(length for length in range(176, 0, -1) if wide(length).record.phase != "Refused")

    assert length < 176
    listing = wide(length).jobs["b-0"]["spec"]["command"][-1]
    assert 0.99 * MAX_LISTING_BYTES < len(listing.encode()) <= MAX_LISTING_BYTES
