"""`kubectl dispatch run`, on pods and on Slurm."""

# ruff: noqa: F811

import json
import signal
import subprocess
from contextlib import contextmanager

from harness.jobs import AWAIT_GO, Job, resubmit, unique
from harness.proxy import UNAVAILABLE
from harness.waiting import until
from slurm.fixtures import hpc, site  # noqa: F401

FIRST = "[ $DISPATCH_EPOCH = 1000000 ]"


@contextmanager
def running(space, *arguments):
    command, pipe = ["kubectl-dispatch", "run", "-n", space.name, *map(str, arguments)], subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, env=space.kube.env, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def ended(process):
    process.wait(150)
    said = process.stderr.read()
    print(said)
    return process.returncode, process.stdout.read(), said


def base(folder, manifest):
    (path := folder / "base.json").write_text(json.dumps(manifest))
    return path


def named(space, name):
    return Job(space, until(lambda: space.kube.get(f"{space.jobs}/{name}"), "the job"))


def test_output_is_followed_across_a_recovery_and_failing_calls_to_the_jobs_own_code(space, proxy, tmp_path):
    manifest = space.manifest([], rules=[resubmit("preempted", backoff="1s")])
    script = f"""trap 'echo saved; exit 0' TERM; echo start $DISPATCH_EPOCH
if {FIRST}; then sleep 1000 & wait; fi; echo '{{"loss": 1}}' >$DISPATCH_RESULT; printf end; exit 7"""
    faults = [proxy.add("GET", path, answer=UNAVAILABLE) for path in ("/log", r"/dispatchjobs/job-")]

    with running(
        space, "--kubeconfig", proxy.kubeconfig, "-f", base(tmp_path, manifest), "--", "sh", "-c", script
    ) as run:
        assert run.stdout.readline() == "start 1000000\n"
        named(space, manifest["metadata"]["name"]).evict()
        code, output, said = ended(run)

    assert (code, output) == (7, "saved\nstart 2000000\nend")
    assert all(fault.caught for fault in faults)
    assert said.index(" is planned: ") < said.index("recovers from preempted") < said.index("ended with non-zero-exit")
    assert 'Result: {"loss": 1}' in said


def test_ctrl_c_leaves_the_job_running_and_its_name_taken(space):
    name = unique("job")
    flags = ["--name", name, "--image", "busybox", "--nodes", 2, "--", "sh", "-c", "echo $DISPATCH_RANK; sleep 1000"]

    with running(space, *flags) as run:
        assert run.stdout.readline() == "0\n"
        run.send_signal(signal.SIGINT)
        code, _, said = ended(run)
    with running(space, "--detach", *flags) as again:
        taken = ended(again)

    job = named(space, name)
    assert code == 130
    assert said.endswith(f"kubectl dispatch cancel {name} -n {space.name}\n")
    assert "gang" in job.reaches("Running")["plan"]["resolved"]
    assert taken[:2] == (1, "")
    assert "already exists" in taken[2]
    job.delete()


def test_a_hold_says_how_to_answer_and_a_closed_pipe_detaches(space, tmp_path):
    manifest = space.manifest([], nodes=2, rules=[{"causes": ["non-zero-exit"], "action": "hold", "holdFor": "1h"}])
    script = f"if {FIRST} && [ $DISPATCH_RANK = 1 ]; then echo ValueError: no >&2; exit 3; fi; {FIRST} || echo again"

    with running(space, "-f", base(tmp_path, manifest), "--", "sh", "-c", f"{script}; {AWAIT_GO}") as run:
        said = ""
        while not (line := run.stderr.readline()).startswith("To release: "):
            assert line, said
            said += line
        run.stdout.close()
        space.kube.shell(line.removeprefix("To release: "))
        assert run.wait(150) == 141
        assert "Detached from" in run.stderr.read()

    assert "ValueError: no" in said
    assert "To read the output of rank 1: " in said
    named(space, manifest["metadata"]["name"]).delete()


def test_a_job_that_is_deleted_as_it_ends_still_gives_its_code(space, tmp_path):
    manifest = space.manifest(["echo", "quick"], ttlAfterFinished="0s")

    with running(space, "-f", base(tmp_path, manifest)) as run:
        assert ended(run)[0] == 0


def test_an_uploaded_script_is_followed_across_a_recovery_on_slurm(hpc, tmp_path):
    manifest = hpc.space.manifest([], rules=[resubmit("non-zero-exit", backoff="1s")])
    del manifest["spec"]["pod"]
    (tmp_path / "train.sh").write_text(f'echo "$DISPATCH_EPOCH $1"; {FIRST} && exit 3; exit 4')
    flags = ["-f", base(tmp_path, manifest), "--backend", hpc.name, "--upload", tmp_path]

    with running(hpc.space, *flags, "--", "sh", "train.sh", "$(a) 'b'") as run:
        assert ended(run)[:2] == (4, "1000000 $(a) 'b'\n2000000 $(a) 'b'\n")
