"""Groups, waves and GPU numbers, against those that the dpdispatcher package makes."""

import contextlib
import importlib
import os
import random
import re
import subprocess

import pytest

from dispatch_operator.api.batch import BatchSpec
from dispatch_operator.core.batch import grouping, script
from dispatch_operator.runner import task_script

# Notes its GPU and how many tasks were over when it began. Then it stays until all of its wave have done so, which
# fails if the wave is too narrow. Its arguments are the tasks of its wave.
WITNESS = """
echo "${CUDA_VISIBLE_DEVICES:--} $(cat report)" > "seen-$DISPATCH_TASK_INDEX"
left=2000
for peer; do until [ -s "seen-$peer" ]; do [ $((left -= 1)) -gt 0 ] || exit 1; sleep 0.01; done; done
"""


@pytest.fixture(scope="module")
def dp(tmp_path_factory):
    # It starts a log file in the folder where it is imported, and seeds the global generator.
    with contextlib.chdir(tmp_path_factory.mktemp("dpdispatcher")):
        package = importlib.import_module("dpdispatcher")
    state = random.getstate()
    yield package
    random.setstate(state)


def their_jobs(dp, count, size, degree=1, gpus=0):
    strategy = {"if_cuda_multi_devices": bool(gpus)}
    resources = dp.Resources(1, 1, gpus, "queue", size, para_deg=degree, strategy=strategy)
    tasks = [dp.Task(f"task {index}", ".") for index in range(count)]
    submission = dp.Submission(".", resources=resources, task_list=tasks)
    submission.generate_jobs()
    return submission.belonging_jobs


def their_groups(dp, count, size):
    return [[int(task.command.split()[1]) for task in job.job_task_list] for job in their_jobs(dp, count, size)]


def their_waves(dp, job):
    """Each wave's tasks with their GPUs, read from the script that it writes."""
    machine = dp.Machine(batch_type="Shell", context_type="LazyLocalContext", local_root=".")
    task = re.compile(r"(?:CUDA_VISIBLE_DEVICES=(\d+);)? \( task (\d+) \)")
    waves = (task.findall(text) for text in machine.gen_script_command(job).split("wait \n"))
    return [{int(index): gpu or "-" for gpu, index in wave} for wave in waves if wave]


def sweep(count, **fields):
    return BatchSpec.model_validate({"sweep": {"command": ["true"], "count": count}} | fields)


def our_groups(spec):
    groups = grouping.group(spec)
    return [list(groups[group]) for group in range(len(groups))]


def test_ten_tasks_come_in_the_order_that_dpdispatcher_is_known_for():
    assert our_groups(sweep(10, groupSize=0)) == [[7, 3, 2, 8, 5, 6, 9, 4, 0, 1]]


@pytest.mark.parametrize("count", [1, 2, 3, 10, 11, 64, 257])
def test_groups_equal_those_of_dpdispatcher(dp, count):
    for size in {0, 1, 2, 3, 5, 16, count - 1, count, count + 1}:
        assert our_groups(sweep(count, groupSize=size)) == their_groups(dp, count, size), size


@pytest.mark.parametrize("seed", [0, 1, 7, -3, 2**31, 2**63 - 1])
def test_groups_equal_those_that_dpdispatcher_would_make_with_another_seed(dp, monkeypatch, seed):
    reseed = random.seed
    monkeypatch.setattr(random, "seed", lambda _its_own: reseed(seed))

    for count, size in [(5, 2), (33, 4), (100, 0), (1000, 300)]:
        assert our_groups(sweep(count, groupSize=size, seed=seed)) == their_groups(dp, count, size)


@pytest.mark.parametrize(("chunks", "sizes"), [(1, [10]), (3, [4, 3, 3]), (4, [3, 3, 2, 2]), (99, [1] * 10)])
def test_chunks_slice_the_same_order_into_near_equal_parts(dp, chunks, sizes):
    groups = our_groups(sweep(10, chunks=chunks))

    assert list(map(len, groups)) == sizes
    assert [[task for group in groups for task in group]] == their_groups(dp, 10, 0)


@pytest.mark.parametrize("gpus", [0, 1, 2, 3])
@pytest.mark.parametrize(("count", "size", "degree"), [(4, 0, 1), (11, 7, 2), (13, 0, 3), (3, 2, 5)])
def test_the_task_script_runs_the_waves_and_gives_the_gpus_of_dpdispatcher(dp, tmp_path, count, size, degree, gpus):
    jobs = [their_waves(dp, job) for job in their_jobs(dp, count, size, degree, gpus)]
    peers = {task: list(map(str, wave)) for waves in jobs for wave in waves for task in wave}
    tasks = [{"command": ["sh", "-c", WITNESS, "witness", *peers[task]]} for task in range(count)]
    spec = BatchSpec.model_validate(
        {"tasks": tasks, "groupSize": size, "parallelDegree": degree, "gpuRoundRobin": bool(gpus)}
    )
    env = {"PATH": os.environ["PATH"], "DISPATCH_REPORT": "report", "DISPATCH_ATTEMPT": "a"}

    for group, waves in zip(our_groups(spec), jobs, strict=True):
        (tmp_path / "report").write_text("")
        command = ["sh", "-c", task_script(), "tasks", script.listing(spec, gpus, group)]
        subprocess.run(command, cwd=tmp_path, env=env, check=True, capture_output=True)

        ours = {}
        for task in group:
            gpu, report = (tmp_path / f"seen-{task}").read_text().split()
            ours.setdefault(report.count("S"), {})[task] = gpu
        assert list(ours.values()) == waves
        assert list(ours) == [sum(map(len, waves[:wave])) for wave in range(len(waves))]
        assert (tmp_path / "report").read_text() == "S" * len(group)
