"""Batches on real pods."""

import json
from collections import Counter

from dispatch_operator.api.names import TASKS_ANNOTATION
from dispatch_operator.api.ranges import Ranges
from harness.batches import Batch, sweep
from harness.jobs import causes, holds, resubmit, unique
from harness.text import AWKWARD
from harness.waiting import until

AWAIT_GO = 'until [ -e "/mnt/shared/$BATCH.go" ]; do sleep 0.1; done'


def counts(status):
    return {name: count for name, count in status["tasks"].items() if count}


def test_2000_tasks_finish_through_a_preemption_and_an_operator_kill(own_space, operator, one_slot):
    slot, priority = one_slot
    script = f"[ $DISPATCH_TASK_INDEX != 650 ] || {AWAIT_GO}; [ $((DISPATCH_TASK_INDEX % 700)) -gt 1 ]"
    template = {"resources": slot, "rules": [resubmit("preempted")], "pod_spec": {"terminationGracePeriodSeconds": 20}}
    # The kill can leave the resubmission unresolved, and its job unsettled for that long.
    template |= {"unresolvedAge": "15s"}
    operator.start()
    batch = Batch(own_space, template, sweep=sweep(2000, script), groupSize=500, shuffle=False, maxActiveJobs=2)
    until(lambda: 650 in batch.runs(), "the task that waits")
    urgent = own_space.run(["true"], resources=slot, priority=priority)
    reports = batch.job(1).until(lambda status: "S" in status.get("reports", [""])[0], "its report")["reports"]
    assert reports == ["S" * 150 + "." * 350]

    operator.restart()
    batch.go()

    status = batch.settles(timeout=180)
    assert batch.runs() == Counter(range(2000)) + Counter([650])
    assert causes(batch.job(1).status) == ["preempted", "none"]
    assert (status["phase"], status["failedIndexes"]) == ("Failed", "0-1,700-701,1400-1401")
    assert counts(status) == {"total": 2000, "succeeded": 1994, "failed": 6}
    assert [escalation["id"] for escalation in status["escalations"]] == ["failed:tasks"]
    urgent.ends("none")


def test_groups_are_planned_first_and_deleting_a_finished_job_reruns_nothing(space):
    batch = Batch(space, sweep=sweep(10), groupSize=5, planOnly=True)
    plan = batch.reaches("Planned")["plan"]
    assert [group["tasks"] for group in plan["preview"]] == [[7, 3, 2, 8, 5], [6, 9, 4, 0, 1]]
    assert batch.jobs() == {}
    batch.patch(planOnly=None)
    batch.ends("none")
    assert space.kube.get(batch.job(0).path)["metadata"]["annotations"][TASKS_ANNOTATION] == "7 3 2 8 5"

    batch.job(0).delete()
    batch.answer("ack", "a-pass-over-the-batch")

    until(lambda: list(batch.jobs()) == [f"{batch.name}-1"], "the job to go")
    assert (batch.status["phase"], batch.runs()) == ("Succeeded", Counter(range(10)))
    assert "under a new name" in space.kube.request("PATCH", batch.path, {"spec": {"groupSize": 2}}).text


def test_t1_a_tasks_text_arrives_byte_for_byte(space):
    program = "import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ)]))"
    env = {f"V{index}": text for index, text in enumerate(AWKWARD)}
    batch = Batch(
        space, {"image": "python:sandbox"}, tasks=[{"command": ["python3", "-c", program, *AWKWARD], "env": env}]
    )
    batch.ends("none")

    arguments, environment = json.loads(batch.job(0).log().splitlines()[1])

    assert arguments == AWKWARD
    assert environment.items() >= env.items()


def test_only_and_retry_failed_run_each_task_no_more_than_they_must(space):
    fails_first = '[ $((DISPATCH_TASK_INDEX % 4)) != 3 ] || [ -e "/mnt/shared/$BATCH.go" ]'
    batch = Batch(space, sweep=sweep(8, fails_first), groupSize=4, parallelDegree=2, only="1,4-5")
    assert counts(batch.ends("none")) == {"total": 8, "succeeded": 3, "unsubmitted": 5}

    batch.patch(only=None)
    escalation = batch.escalation("failed:tasks")
    assert list(Ranges.parse(batch.status["failedIndexes"])) == [3, 7]
    batch.go()
    batch.follow(escalation["detail"])

    status = batch.until(lambda status: holds(status, "Complete"), "the retry")
    assert batch.runs() == Counter(range(8)) + Counter([3, 7])
    assert (counts(status), holds(status, "Escalated")) == ({"total": 8, "succeeded": 8}, False)


def test_as_an_array_each_task_is_a_pod_and_a_failing_one_stops_no_other(space):
    batch = Batch(space, sweep=sweep(3, "[ $DISPATCH_TASK_INDEX != 1 ]"), groupSize=0, asArray=True, tolerate=1)

    status = batch.ends("none")

    assert (status["failedIndexes"], batch.runs()) == ("1", Counter(range(3)))
    assert len(batch.job(0).pods()) == 3


def test_a_fatal_refusal_stops_submitting_until_a_resume(space):
    priority, classes = unique("late"), "/apis/scheduling.k8s.io/v1/priorityclasses"
    batch = Batch(space, {"priority": priority}, sweep=sweep(2))
    escalation = batch.escalation("refused:0")
    status = batch.status
    assert (list(batch.jobs()), counts(status)) == ([f"{batch.name}-0"], {"total": 2, "unsubmitted": 2})
    assert priority in status["submitLog"][0]["detail"]

    space.kube.call("POST", classes, {"metadata": {"name": priority}, "value": 0})
    batch.follow(escalation["detail"])

    batch.ends("none")
    assert batch.runs() == Counter(range(2))
    space.kube.call("DELETE", f"{classes}/{priority}")


def test_jobs_that_fail_alike_raise_one_escalation(space):
    batch = Batch(space, {"timeLimit": "1s"}, sweep=sweep(3, "sleep 1000"), tolerate="100%")

    status = batch.ends("none")

    assert [escalation["id"] for escalation in status["escalations"]] == ["jobs:failed:time-limit"]
    assert [job.events(type="Warning") for job in batch.jobs().values()] == [[]] * 3
    batch.follow(batch.escalation("jobs:failed:time-limit")["detail"])
    until(lambda: not any(holds(job.status, "Escalated") for job in batch.jobs().values()), "the ack to reach them")


def test_cancelling_stops_the_jobs_and_deleting_removes_them(space):
    cancelled, deleted = (Batch(space, sweep=sweep(3, AWAIT_GO), maxActiveJobs=2) for _ in range(2))
    until(lambda: len(cancelled.runs()) == len(deleted.runs()) == 2, "two jobs of each")

    cancelled.patch(cancel=True)
    deleted.delete()

    assert counts(cancelled.ends("cancelled")) == {"total": 3, "cancelled": 2, "unsubmitted": 1}
    until(lambda: not deleted.jobs(), "the jobs to go")


def test_a_bad_batch_is_refused_with_the_limit_named_and_creates_nothing(space):
    refusals = {
        "groupSize: must be greater than or equal to 0": {"sweep": sweep(2), "groupSize": -1},
        "past the limit of 4,000": {"sweep": sweep(5000), "groupSize": 0},
        "1000000": {"sweep": sweep(1_000_001)},
        "needs at least 1 GPU": {"sweep": sweep(2), "gpuRoundRobin": True},
    }
    for words, spec in refusals.items():
        batch = Batch(space, **spec)
        assert words in batch.reaches("Refused")["message"].replace("1,000,000", "1000000")
        assert batch.jobs() == {}
