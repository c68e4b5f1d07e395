"""The plugin's commands that show a job or a batch, and those that answer a batch."""

import json
import os
import pty
import subprocess
from collections import Counter
from contextlib import suppress

from dispatch_operator.api.names import UID_LABEL
from harness.batches import Batch, sweep
from harness.jobs import AWAIT_GO, resubmit, sh
from harness.waiting import until


def dispatch(space, *arguments, check=True):
    return space.kube.kubectl("dispatch", *arguments, "-n", space.name, check=check)


def on_a_terminal(space, *arguments):
    screen, terminal = pty.openpty()
    command, shown = ["kubectl-dispatch", *arguments, "-n", space.name], b""
    with subprocess.Popen(command, stdout=terminal, env=space.kube.env | {"TERM": "xterm", "COLUMNS": "120"}):
        os.close(terminal)
        with suppress(OSError):
            while chunk := os.read(screen, 4096):
                shown += chunk
    os.close(screen)
    return shown.decode()


def test_status_and_logs_tell_of_every_execution(space):
    script = r'printf "  epoch $DISPATCH_EPOCH \033[31mred\n"; [ $DISPATCH_EPOCH = 2000000 ]'
    job = space.run(sh(script), rules=[resubmit("non-zero-exit")])
    first, second = (execution["id"] for execution in job.ends("none")["executions"])

    events = [
        event["what"] for event in json.loads(dispatch(space, "status", job.name, "-o", "json").stdout)["timeline"]
    ]

    assert events[:3] == ["Created", "Attempt 1/1: Chosen", f"Execution {first} opened, with epoch 1000000"]
    assert events[4].startswith(f"Execution {first} ended with non-zero-exit on node-")
    assert events[-2:] == [f"Execution {second} succeeded", f"Succeeded: Execution {second} succeeded."]
    assert "Rule 0 has spent 1 of its budget of 1" in dispatch(space, "status", job.name).stdout
    assert f"{space.name} dj/{job.name} " in space.kube.kubectl("dispatch", "status", "-A", check=False).stdout
    assert dispatch(space, "logs", job.name).stdout == "  epoch 2000000 \x1b[31mred\n"
    assert on_a_terminal(space, "logs", job.name, "--previous") == "  epoch 1000000 red\r\n"


def test_logs_follow_a_rank_from_before_it_starts_and_watch_exits_with_the_result(space):
    job = space.run(sh(f"echo rank $DISPATCH_RANK; {AWAIT_GO}; echo done"), nodes=2)
    command = ["kubectl-dispatch", "logs", job.name, "-f", "--rank", "1", "-n", space.name]

    with subprocess.Popen(command, stdout=subprocess.PIPE, env=space.kube.env, text=True) as following:
        assert following.stdout.readline() == "rank 1\n"
        job.go()
        assert following.stdout.read() == "done\n"

    assert dispatch(space, "watch", job.name).stdout.splitlines()[-1].startswith("Succeeded")


def test_the_log_of_a_stopped_pod_is_kept_and_without_that_the_record_has_its_end(space):
    job = space.run(sh("echo working; sleep 1000"), timeLimit="3s")
    job.ends("time-limit")
    until(lambda: not job.pods(), "the pod to go")

    assert dispatch(space, "logs", job.name).stdout == "working\n"
    space.kube.kubectl("delete", "configmaps", "-n", space.name, "-l", f"{UID_LABEL}={job.uid}")
    failed = dispatch(space, "logs", job.name, check=False)

    assert (failed.returncode, failed.stderr.splitlines()[-1]) == (1, "working")


def test_a_batch_is_watched_read_by_task_and_retried(space):
    script = 'echo "out $DISPATCH_TASK_INDEX"; [ $DISPATCH_TASK_INDEX != 4 ] || [ -e "/mnt/shared/$BATCH.go" ]'
    batch = Batch(space, sweep=sweep(6, script), groupSize=3, parallelDegree=3)

    piped = dispatch(space, "watch", batch.name, check=False)

    assert piped.returncode == 1
    assert piped.stdout.splitlines()[-1].startswith("Failed      [6/6 tasks, 1 failed]")
    assert "Failed tasks: 4\n" in dispatch(space, "status", f"dbatch/{batch.name}").stdout
    task = dispatch(space, "logs", batch.name, "--task", "4")
    assert (task.stdout, task.stderr) == ("out 4\n", "task 4 failed with code 1\n")
    assert f"kubectl dispatch retry-failed dbatch/{batch.name}" in dispatch(space, "escalations").stdout

    batch.go()
    dispatch(space, "retry-failed", batch.name)

    bar = on_a_terminal(space, "watch", batch.name)
    assert "━" in bar
    assert "6/6 tasks, 0 failed" in bar
    assert batch.runs() == Counter(range(6)) + Counter([4])
    assert "submitting is not stopped" in dispatch(space, "resume", batch.name, check=False).stderr


def test_one_release_frees_every_held_job_of_a_batch(space):
    rule = {"causes": ["time-limit"], "action": "hold", "holdFor": "1h"}
    batch = Batch(
        space, {"timeLimit": "4s", "rules": [rule]}, sweep=sweep(2, "[ $DISPATCH_EPOCH = 2000000 ] || sleep 1000")
    )
    batch.until(lambda status: status["phase"] == "Held", "both to be held")

    dispatch(space, "release", batch.name)

    assert [escalation["id"] for escalation in batch.ends("none")["escalations"]] == ["jobs:held"]


def test_kubectl_completes_the_plugins_commands_and_flags(kube):
    def offered(*words):
        return kube.kubectl("__complete", "dispatch", *words).stdout.split()

    assert offered("re") == ["results", "report", "release", "resume", "retry-failed", "rerun", ":4"]
    assert offered("logs", "--ta") == ["--task", ":4"]
    assert offered("plan", "-o", "j") == ["json", ":4"]
    assert offered("plan", "-f", "") == [":0"]
