"""The helpers report steps, publishes and resumes, as real processes that write to a real pipe."""

import os
import subprocess

import pytest

from dispatch_operator.core import progress
from dispatch_operator.core.port import Reported, Resumed
from runner.bucket_rig import BucketJob, minio  # noqa: F401
from runner.checkpoint_rig import HELPERS, PYTHON, SHELLS


class Log:
    """A container's log. Each rank of each execution notes its progress in files of its own."""

    def __init__(self, folder):
        self.folder, self.path = folder, folder / "log"
        os.mkfifo(self.path)
        self.handle = os.open(self.path, os.O_RDWR | os.O_NONBLOCK)

    def env(self, rank="rank"):
        places = {"DISPATCH_PROGRESS": self.folder / rank, "DISPATCH_PROGRESS_LOG": self.path}
        return {name: str(path) for name, path in (places | {"DISPATCH_HELPERS": HELPERS}).items()}

    def lines(self):
        os.write(self.handle, b"\n")
        return [progress.parse(facts.decode()) for facts in progress.MARKER.findall(os.read(self.handle, 1 << 20))]

    def run(self, *command, **env):
        env = {"PATH": os.environ["PATH"], "PYTHONPATH": str(HELPERS)} | self.env() | env
        return subprocess.run(list(map(str, command)), env=env, capture_output=True, text=True, timeout=60)

    def python(self, code, **env):
        return self.run(PYTHON, "-Sc", f"from dispatch_progress import progress\n{code}", **env)


@pytest.fixture
def log(tmp_path):
    log = Log(tmp_path)
    yield log
    os.close(log.handle)


@pytest.fixture(params=SHELLS)
def shell(request, log):
    return lambda *words, **env: log.run(*SHELLS[request.param], HELPERS / "dispatch-progress", *words, **env)


def test_the_command_reports_each_new_step_and_prints_nothing(shell, log):
    results = [shell(*words) for words in (("0100", 1000), (100, 1000), (7,))]

    assert {(one.returncode, one.stdout, one.stderr) for one in results} == {(0, "", "")}
    assert [(one.step, one.total) for one in log.lines()] == [(100, 1000), (7, None)]


@pytest.mark.parametrize("words", [(), ("1.5",), ("-1",), ("",), (1, "x"), ("9" * 16,), (1, 2, 3)])
def test_the_command_refuses_bad_arguments(shell, log, words):
    result = shell(*words)

    assert (result.returncode, log.lines()) == (2, [])
    assert "whole number" in result.stderr or "STEP [TOTAL]" in result.stderr


@pytest.mark.parametrize("env", [{"DISPATCH_PROGRESS": ""}, {"DISPATCH_TASK_INDEX": "0"}])
def test_outside_a_job_and_in_a_task_nothing_happens(shell, log, env):
    results = [shell(1, **env), log.python("progress(1)", **env)]

    assert ({(one.returncode, one.stderr) for one in results}, log.lines()) == ({(0, "")}, [])


def test_with_nothing_to_write_to_the_line_goes_to_stderr_and_no_file_is_touched(shell, log):
    (theirs := log.folder / "lock").touch()
    env = {"DISPATCH_PROGRESS": "/nowhere/rank", "DISPATCH_PROGRESS_LOG": str(theirs)}

    for result in shell(3, **env), log.python("progress(3)", **env):
        assert (result.returncode, theirs.read_text()) == (0, "")
        assert progress.MARKER.fullmatch(result.stderr.encode())


@pytest.mark.parametrize(
    "script",
    [
        "train()",
        "train(); raise ValueError",
        "import atexit; progress(0); atexit.register(progress, 99_999)",
        "import multiprocessing as m; progress(0); progress(1); progress(99_999)\n"
        "for _ in range(4): m.get_context('fork').Process(target=train).start()",
    ],
)
def test_a_tight_loop_logs_a_few_lines_and_its_last_step(log, script):
    log.python(f"def train():\n for step in range(100_000): progress(step)\n{script}")

    lines = log.lines()
    assert (len(lines) < 20, lines[-1].step) == (True, 99_999)


def test_a_step_that_was_held_back_is_written_while_the_script_does_nothing(log):
    wait = "while 'step=2,' not in open(os.environ['DISPATCH_PROGRESS'] + '.step').read(): time.sleep(0.1)"

    assert log.python(f"import os, time\nprogress(1); progress(2)\n{wait}").returncode == 0


def test_a_log_that_nobody_drains_does_not_block_python(log):
    os.write(log.handle, b"x" * (1 << 20))

    assert log.python("progress(1)").returncode == 0


def test_a_total_that_is_not_whole_is_left_out_and_the_step_counts(log):
    assert "such a total is ignored" in log.python("progress(5, 1000 / 32)").stderr
    assert [(one.step, one.total) for one in log.lines()] == [(5, None)]


@pytest.mark.parametrize("name", SHELLS)
def test_the_command_works_with_stderr_closed_and_inherited_shell_options(log, name):
    command = [*SHELLS[name], HELPERS / "dispatch-progress", 5]
    result = log.run("sh", "-c", 'exec env SHELLOPTS=errexit:nounset "$@" 2>&-', "-", *command)

    assert (result.returncode, [one.step for one in log.lines()]) == (0, [5])


def test_python_without_stderr_writes_into_no_file_of_the_script(log):
    script = f"from dispatch_progress import progress; data = open({str(log.folder / 'data')!r}, 'w'); progress(1)"
    log.run("sh", "-c", 'exec "$@" 2>&-', "-", PYTHON, "-Sc", script, DISPATCH_PROGRESS_LOG="/nowhere")

    assert (log.folder / "data").read_text() == ""


def test_python_warns_once_of_bad_arguments_and_goes_on(log):
    result = log.python("for bad in 1.5, None, -1, float('nan'), 10**5000: progress(bad)\nprogress(2.0, 4)")

    assert result.stderr.splitlines() == [
        "dispatch-progress: step must be a whole number of up to 15 digits, not 1.5; such a step is ignored"
    ]
    assert [(one.step, one.total) for one in log.lines()] == [(2, 4)]


def test_a_resume_says_who_published_what_and_when_and_a_void_publish_says_nothing(job, log):
    first, second = log.env("first"), log.env("second")
    assert job.resume(1, **first).path is None
    assert log.lines() == []
    for step in 20, 10:
        job.publish(1, step, job.write(1, step), **first)
    assert [one.published for one in log.lines()] == [20]
    os.utime(job.folder / "pub/1-20", (1_700_000_000, 1_700_000_000))

    resumes = [job.resume(2, **second) for _ in range(2)]
    assert {(one.text, one.err) for one in resumes} == {("1-20", "")}
    assert "superseded" in job.publish(1, 30, job.write(1, 30), **first).err
    assert log.lines() == [progress.parse("resumed=1,20,1700000000")]

    job.publish(2, 25, job.write(2, 25), **second)
    assert (log.lines()[-1].resumed.step, job.resume(3).text) == (20, "2-25")


def test_a_rerun_from_zero_and_a_start_from_another_job_are_reported(job, log):
    job.resume(1, DISPATCH_CHECKPOINT_RERUN="1", **log.env())
    assert log.lines() == [Reported(resumed=Resumed())]

    job.save(1, 40)
    other = job.sibling("other", DISPATCH_CHECKPOINT_FROM=str(job.folder))
    for epoch in 1, 2:
        assert other.resume(epoch, **log.env(f"other-{epoch}")).text == "1-40"
    assert [one.resumed for one in log.lines()] == [Resumed(0, 40), Resumed(0)]


def test_in_a_bucket_a_step_is_reported_once_all_parts_are_in(minio, tmp_path, log):  # noqa: F811
    job = BucketJob(tmp_path.resolve(), minio)

    def publishes(node, step):
        assert job.call(1, node, "publish", step, job.write(1, node, step), **log.env(f"node-{node}")).code == 0
        return {one.published for one in log.lines()}

    assert [publishes(0, 1), publishes(1, 1), publishes(0, 2)] == [set(), {1}, {1}]
    job.call(2, 0, "resume", **log.env("successor"))
    ((epoch, step, at),) = [vars(one.resumed).values() for one in log.lines()]
    assert (epoch, step) == (1, 1)
    assert abs(at.timestamp() - (tmp_path / "node-1.published").stat().st_mtime) < 30
