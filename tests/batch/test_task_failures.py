"""Why a batch's tasks failed, from the logs of its jobs to what a person reads."""

import json
from dataclasses import replace

import pytest

from batch.processes import backend
from batch.scheduler import tasks_in
from batch.server import BATCHES
from batch.world import NAME, World, started, sweep
from dispatch_operator.cli.commands import status
from dispatch_operator.client.progress import parse_ranges
from dispatch_operator.client.subjects import StoredBatch
from dispatch_operator.core.hangs import LINE_BREAK
from dispatch_operator.core.job.inputs import Job
from dispatch_operator.core.job.output.task_failures import without_ended_tasks
from dispatch_operator.core.port import BackendError, Tail

RESUBMIT = {"causes": ["preempted"], "action": "resubmit", "budget": 3}


def raised(error):
    return f'Traceback (most recent call last):\n  File "train.py", line 3, in <module>\n    step()\n{error}\n'


OOM = raised("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB")
PEER = raised("RuntimeError: [../gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.2]:4242")


def run(task, output="", ending="failed with code 1"):
    return f"--- task {task} started\n{output}--- task {task} {ending}\n"


def end(world, log, report, cause="none", entry=None):
    uid = (entry or world.scheduler.running()[0]).state.uid
    world.scheduler.write(uid, log)
    world.scheduler.change(uid, reports=(report,))
    world.scheduler.finish(uid, cause, 0 if cause == "none" else None)
    return world.settle()


def finish(world, output_of):
    """Each task for which there is output fails with it."""
    while world.running:
        entry = world.scheduler.running()[0]
        tasks = tasks_in(entry.request.spec.command)
        outputs = {t: output_of(t) for t in ([tasks[entry.state.rank]] if entry.request.spec.array else tasks)}
        log = "".join(run(task, text) if text else run(task, "", "succeeded") for task, text in outputs.items())
        end(world, log, "".join("F" if text else "S" for text in outputs.values()))
    return world


def listed(world):
    return [(failure.tasks, failure.reason or failure.error) for failure in world.record.task_failures]


def count_reads(world):
    reads, tails = [], world.scheduler.tails

    async def counted(job, target, *rest):
        reads.append(target.uid)
        return await tails(job, target, *rest)

    world.scheduler.tails = counted
    return reads


@pytest.mark.parametrize("as_array", [False, True])
def test_tasks_of_all_jobs_are_grouped_by_reason_or_else_by_error(as_array):
    outputs = {1: raised("KeyError: 'row 1'"), 2: OOM, 3: OOM, 6: raised("KeyError: 'row 6'"), 7: OOM}

    world = finish(started(8, 3, asArray=as_array), outputs.get)

    assert listed(world) == [("2-3,7", "gpu-out-of-memory"), ("1,6", "KeyError: 'row 1'")]
    assert world.record.message.startswith("Task 2 and 2 more failed with gpu-out-of-memory: torch.OutOfMemoryError")
    first, hint, _, logs, retry = world.record.escalations[0].detail.splitlines()
    assert (first, hint) == (world.record.message, f"Hint: {world.record.task_failures[0].hint}")
    assert logs.endswith("kubectl dispatch logs dbatch/b -n team --task 2")
    assert "retry-failed" in retry


def test_the_batchs_signatures_come_before_the_backends_and_those_before_the_built_in_ones():
    world = World()
    site = [{"reason": "site", "contains": "out of memory"}, {"reason": "site", "contains": "NaN"}]
    world.set_backends(backend("lab", 2, signatures=site))
    own = {"signatures": [{"reason": "diverged", "contains": "NaN", "hint": "Lower it."}]}

    finish(world.apply(sweep(2, 2, template={"policy": own})), ["loss is NaN\n", OOM].__getitem__)

    assert listed(world) == [("0", "diverged"), ("1", "site")]
    assert world.record.task_failures[0].hint == "Lower it."


def test_only_a_job_with_a_failed_task_is_read_and_only_once():
    world = started(6, 2)
    reads = count_reads(world)

    finish(world, {3: OOM}.get).wait("1h")

    assert len(reads) == 1
    assert [name for name, job in world.jobs.items() if "taskReading" in job["status"]] == ["b-1"]


def test_a_log_that_cannot_be_read_holds_nothing_up(capsys):
    async def refused(*_):
        raise BackendError("no")

    world = started(2, 2)
    world.scheduler.tails = refused

    finish(world, {1: OOM}.get)

    assert (world.record.phase, world.record.is_true("Settled"), listed(world)) == ("Failed", True, [])
    assert "No error is listed for 1 of the failed tasks" in shown(world, capsys)


def test_a_task_gets_neither_the_error_of_another_nor_that_of_its_earlier_try():
    log = run(0, OOM) + run(0, "", "succeeded") + run(1, OOM) + run(1, "", "failed with code 7")

    assert listed(end(started(2, 2, taskRetries=1), log, "SF")) == [("1", "it exited with code 7")]


def test_the_lines_of_tasks_that_ran_side_by_side_are_told_apart():
    own = [run(0, OOM).splitlines(), run(1, raised("ValueError: bad")).splitlines()]
    log = "".join(f"[0] {first}\n[1] {second}\n" for first, second in zip(*own, strict=True))

    world = end(started(2, 2, parallelDegree=2), log.replace("[1] Value", f"[1] Va{LINE_BREAK}lue"), "FF")

    assert listed(world) == [("0", "gpu-out-of-memory"), ("1", "ValueError: bad")]


def test_an_error_far_from_the_end_of_the_log_is_read_where_the_script_repeats_it():
    again = "--- repeated: task 0 failed with code 1\n" + "".join(f"| {line}\n" for line in OOM.splitlines())
    log = run(0, OOM) + run(1, f"{'.' * 99}\n" * 20_000 + raised("ValueError: bad")) + again

    assert listed(end(started(2, 2), log, "FF")) == [("0", "gpu-out-of-memory"), ("1", "ValueError: bad")]


def test_a_task_past_its_time_limit_has_no_reason_whatever_it_printed():
    world = end(started(1, taskTimeLimit="1m"), run(0, PEER, "failed at its time limit"), "F")

    assert listed(world) == [("0", "it ran past its time limit")]


def test_a_failure_outlives_its_execution_unless_the_task_succeeds_in_the_next():
    world = end(started(3, 3, RESUBMIT), run(0, OOM) + run(1, OOM, "was killed"), "FK.", "preempted").wait("1h")

    end(world, run(1, "", "succeeded") + run(2, "", "succeeded"), "FSS")

    assert listed(world) == [("0", "gpu-out-of-memory")]
    assert world.jobs["b-0"]["status"]["taskFailures"][0]["tasks"] == "0"


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_on_several_nodes_the_rank_whose_error_is_its_own_is_shown(order):
    world = started(1, template={"nodes": 2})
    ranks = world.scheduler.running()

    for rank in order:
        end(world, run(0, [PEER, OOM][rank]), "F", entry=ranks[rank])

    assert [(failure.reason, failure.rank) for failure in world.record.task_failures] == [("gpu-out-of-memory", 1)]
    assert "--task 0 --rank 1" in world.record.escalations[0].detail


def test_tasks_that_a_lost_job_did_not_finish_are_told_from_those_that_failed():
    world = end(started(4, 4), run(0, OOM), "F...", "preempted")

    assert listed(world) == [
        ("1-3", "its job ended with preempted before the task had finished"),
        ("0", "gpu-out-of-memory"),
    ]


def test_the_escalation_for_lost_jobs_counts_their_reasons():
    world = started(2)
    for entry in world.scheduler.running():
        world.scheduler.write(entry.state.uid, raised("ModuleNotFoundError: No module named 'pip'"))
        world.scheduler.finish(entry.state.uid, "non-zero-exit", 1)

    detail = world.settle().record.escalation("jobs:failed:non-zero-exit").detail

    assert "(2 with missing-module)" in detail
    assert detail.count("No module named 'pip'") == 1
    assert "kubectl dispatch logs b-0 -n team" in detail


def test_only_unfinished_tasks_can_explain_the_loss_of_their_job():
    job = Job.from_document(started(2, 2).jobs["b-0"])
    tail = Tail(0, run(0, OOM) + "--- task 1 started\nloading\n")

    assert without_ended_tasks(job, tail).text == "loading\n"
    assert without_ended_tasks(replace(job, in_batch=False), tail) == tail


def test_a_retry_starts_the_list_anew():
    world = finish(started(3, 3), {0: OOM, 1: OOM}.get).answer("retry-failed")

    assert listed(finish(world, {1: raised("ValueError: bad")}.get)) == [("1", "ValueError: bad")]


def test_a_common_error_that_comes_late_overtakes_many_rare_ones():
    def output(task):
        return raised(f"ValueError: {'abcdefghijklmnop'[task // 2]}") if task < 32 else OOM

    world = finish(started(40), output)

    assert (len(listed(world)), listed(world)[0]) == (8, ("32-39", "gpu-out-of-memory"))


def test_status_stays_small_with_many_long_errors_on_scattered_tasks():
    def output(task):
        return raised(f"ValueError: {'abcdefghijk'[task % 11]} {'<' * 300}") if task % 3 == 0 else None

    world = finish(started(12_000, 4000, shuffle=True), output)

    assert world.record.task_failures[0].count > 200
    for stored in [world.status, *(job["status"] for job in world.jobs.values())]:
        assert len(json.dumps(stored, separators=(",", ":")).replace("<", "\\u003c")) < 64 * 1024


def test_the_plan_says_that_no_rule_sees_the_reason_of_a_task():
    rule = {"causes": ["non-zero-exit"], "reasons": ["gpu-fault"], "action": "resubmit", "budget": 1}

    assert started(2, 2, rule).record.plan.summary[1].endswith("and never that of a task.")


def test_the_error_of_a_task_that_had_ended_is_not_the_reason_of_its_jobs_loss():
    world = started(2, 2)
    (entry,) = world.scheduler.running()
    world.scheduler.write(entry.state.uid, f"{run(0, OOM)}--- task 1 started\n")
    world.scheduler.finish(entry.state.uid, "non-zero-exit", 1)

    assert "reason" not in world.settle().jobs["b-0"]["status"]["executions"][0]


def shown(world, capsys):
    document = world.server.objects[BATCHES][NAME]
    batch = StoredBatch(document | {"metadata": document["metadata"] | {"creationTimestamp": world.now.isoformat()}})
    status._print_details(batch, parse_ranges(world.record.failed_indexes))
    return capsys.readouterr().out


def test_status_shows_each_way_of_failing_with_its_evidence_once(capsys):
    text = shown(finish(started(4, 2), {0: OOM, 1: OOM, 3: "bye\n"}.get), capsys)

    assert "2 tasks failed with gpu-out-of-memory: 0-1\n  Task 0:\n  | " in text
    assert "1 task failed: 3\n  Task 3: it exited with code 1, after: bye\n" in text
    assert text.partition("\n")[2].count("CUDA out of memory") == 1
