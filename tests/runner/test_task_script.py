"""The task script, under each shell that is present, with real processes."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

from dispatch_operator.api.batch import BatchSpec
from dispatch_operator.core.batch import grouping, script
from dispatch_operator.core.diagnosis.tasks import last_runs
from dispatch_operator.core.port import Tail
from dispatch_operator.runner import task_script
from harness.text import AWKWARD
from harness.waiting import until
from runner.checkpoint_rig import SHELLS

AWAIT_GO = "until [ -e go ]; do sleep 0.05; done"


class Group:
    def __init__(self, shell, folder):
        self.shell, self.folder, self.script, self.process = shell, folder, task_script(), None

    def start(self, tasks=None, *, gpus=None, env=(), own=None, **fields):
        listed = [{"command": ["sh", "-c", task]} if isinstance(task, str) else task for task in tasks or ()]
        spec = BatchSpec.model_validate({"tasks": listed} | fields)
        listing = script.listing(spec, gpus, own or range(grouping.task_count(spec)))
        (self.folder / "report").write_text("")
        given = {"PATH": os.environ["PATH"], "DISPATCH_REPORT": str(self.folder / "report"), "DISPATCH_ATTEMPT": "a"}
        command = [*self.shell, "-c", self.script, "tasks", listing]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "errors": "replace"}
        self.process = subprocess.Popen(command, cwd=self.folder, env=given | dict(env), **options)
        return self

    def sees(self, words):
        assert any(words in line for line in self.process.stdout)

    def finish(self, code=0):
        self.output = self.process.stdout.read()
        assert code in (self.process.wait(), None), self.output
        return (self.folder / "report").read_text(errors="replace")

    def processes(self):
        """Those that work in the folder, whoever their parent is by now."""
        found = subprocess.run("find /proc/[0-9]*/cwd -maxdepth 0 -printf '%h %l\\n'", shell=True, capture_output=True)
        rows = (line.split(" ", 1) for line in found.stdout.decode(errors="replace").splitlines())
        return [int(path.removeprefix("/proc/")) for path, folder in rows if folder == str(self.folder)]

    def signal_all(self, number):
        for pid in self.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def lines(self, name):
        return (self.folder / name).read_text().splitlines()


@pytest.fixture(params=[*SHELLS.values(), [shutil.which("bash"), "--posix"]], ids=[*SHELLS, "bash"])
def group(request, tmp_path):
    group = Group(request.param, tmp_path)
    yield group
    with group.process:
        if group.process.poll() is None:
            group.signal_all(signal.SIGKILL)


@pytest.fixture(params=[1, 3])
def degree(request):
    return {"parallelDegree": request.param}


def test_a_task_that_fails_stops_no_other_and_is_reported(group, degree):
    tasks = [
        "true",
        "exit 3",
        {"command": ["no-such-program"]},
        "kill -9 $$",
        {"command": ["true"], "workingDir": "no"},
    ]

    assert group.start([*tasks, "true"], **degree).finish() == "SFFKFS"
    assert "--- task 1 failed with code 3" in group.output


def test_t1_arguments_env_and_folder_arrive_byte_for_byte(group, degree):
    program = "import json, os, sys; json.dump([sys.argv[1:], dict(os.environ)], open('seen', 'w'))"
    env, folder = {f"V{i}": text for i, text in enumerate(AWKWARD)}, "-it's $(a) *"
    (group.folder / folder).mkdir()

    group.start([{"command": [sys.executable, "-c", program, *AWKWARD], "env": env, "workingDir": folder}], **degree)

    assert group.finish() == "S"
    arguments, environment = json.loads((group.folder / folder / "seen").read_text())
    assert arguments == AWKWARD
    assert environment.items() >= (env | {"DISPATCH_TASK_INDEX": "0"}).items()
    assert not (group.folder / "x").exists()


def test_a_sweep_gives_each_task_its_values_and_its_folder(group):
    for index in range(4):
        (group.folder / f"run-{index}").mkdir()
    command = ["sh", "-c", 'echo "$A $B $1 ${PWD##*/}" >> ../seen', "sh", "it's"]

    group.start(sweep={"command": command, "matrix": {"B": [1, 2], "A": ["x", 0.5]}, "workingDir": "run-{index}"})

    assert group.finish() == "SSSS"
    assert group.lines("seen") == ["x 1 it's run-0", "x 2 it's run-1", "0.5 1 it's run-2", "0.5 2 it's run-3"]


@pytest.mark.parametrize(
    ("reported", "rerun", "report"),
    [("SFK.", ["2", "3", "4"], "SFSSS"), ("SSS SF.S", ["2", "3", "4"], "SFSSS"), ("SS -", list("01234"), "SSSSS")],
)
def test_a_recovered_group_runs_only_what_not_every_rank_has_finished(group, degree, reported, rerun, report):
    group.start(["echo $DISPATCH_TASK_INDEX >> ran"] * 5, env={"DISPATCH_REPORTED": reported}, **degree)

    assert (group.finish(), sorted(group.lines("ran"))) == (report, rerun)


@pytest.mark.parametrize(("reported", "ran"), [("S - -", True), ("- S -", False)])
def test_an_array_element_runs_only_its_own_task(group, reported, ran):
    group.start(
        ["echo ran $DISPATCH_TASK_INDEX"] * 3, asArray=True, env={"DISPATCH_RANK": "1", "DISPATCH_REPORTED": reported}
    )

    assert group.finish() == "S"
    assert [line for line in group.output.splitlines() if line.startswith("ran")] == ["ran 1"] * ran


def test_a_wave_runs_together_and_the_next_waits_for_all_of_it(group):
    group.start([f"{AWAIT_GO}; sleep 0.2; touch slow", "touch go", "test -e slow"], parallelDegree=2)

    assert group.finish() == "SSS"


def test_the_output_of_a_wave_is_labelled_line_by_line(group):
    group.start(
        [f"printf 'one '; {AWAIT_GO}; printf 'line\\n  %%s \\\\ end'", "echo other >&2; touch go"], parallelDegree=2
    )
    group.finish()

    lines = group.output.splitlines()

    assert [line for line in lines if line.startswith("[0]")][1:] == [
        "[0] one line",
        "[0]   %s \\ end--- task 0 succeeded",
    ]
    assert "[1] other" in lines


@pytest.mark.parametrize(
    ("visible", "given"), [({}, "0 0 1 1 0"), ({"CUDA_VISIBLE_DEVICES": "5,GPU-b"}, "5 5 GPU-b GPU-b 5")]
)
def test_gpus_go_round(group, visible, given):
    task = "echo $DISPATCH_TASK_INDEX $CUDA_VISIBLE_DEVICES >> gpus"

    group.start([task] * 5, gpus=2, gpuRoundRobin=True, parallelDegree=2, env=visible).finish()

    assert [line.split()[1] for line in sorted(group.lines("gpus"))] == given.split()


def test_a_task_is_retried_until_it_succeeds_or_its_retries_are_spent(group, degree):
    group.start(["echo >> a; test $(wc -l < a) = 2", "echo >> b; false"], taskRetries=2, **degree)

    assert (group.finish(), len(group.lines("a")), len(group.lines("b"))) == ("SF", 2, 3)


def test_a_task_past_its_time_limit_has_failed_even_if_it_exits_0(group, degree):
    group.start(["trap 'exit 0' TERM; sleep 1000 & wait", "true"], taskTimeLimit="1s", **degree)

    assert group.finish() == "FS"
    assert "--- task 0 failed at its time limit" in group.output


def test_quick_tasks_leave_no_timer_behind_to_signal_a_later_process(group):
    group.start(["true"] * 200, taskTimeLimit="1h")

    assert group.finish() == "S" * 200
    assert len(group.output.splitlines()) == 600
    until(lambda: not group.processes(), "no timer", timeout=15)


def test_time_for_which_the_job_is_suspended_does_not_count_towards_a_tasks_limit(group):
    group.start([f"echo waiting; {AWAIT_GO}; sleep 1"], taskTimeLimit="6s").sees("waiting")
    past = time.monotonic() + 6

    def suspended_for_long():
        group.signal_all(signal.SIGSTOP)
        return time.monotonic() > past

    until(suspended_for_long, "the limit to pass")
    (group.folder / "go").touch()
    group.signal_all(signal.SIGCONT)

    assert group.finish() == "S"


@pytest.mark.parametrize("warning", [signal.SIGINT, signal.SIGALRM, signal.SIGUSR1, signal.SIGXCPU])
def test_a_task_that_exits_0_on_slurms_warning_has_not_finished(group, degree, warning):
    unfinished = group.folder / "unfinished"
    env = {"DISPATCH_WARNING": str(warning.value), "DISPATCH_UNFINISHED": str(unfinished)}
    saving = f"trap 'echo saved; exit 0' {warning.value}; echo waiting; {AWAIT_GO}"
    group.start(["true", "true", saving, "touch late"], env=env, **degree).sees("waiting")
    until(lambda: group.lines("report")[0].startswith("SS"), "the first tasks to be reported")

    unfinished.write_text("time-limit\n")
    group.process.send_signal(warning)

    assert group.finish(143) == "SS.."
    assert "saved" in group.output


def test_term_reaches_the_task_and_what_it_started_and_only_finished_tasks_count(group, degree):
    # The child speaks, as a shell that has only just forked can lose a signal.
    saving = "trap 'echo saved; exit 0' TERM; { echo waiting; exec sleep 1000; } & wait"
    group.start(["true", saving, "false", "touch late"], env={"DISPATCH_REPORTED": "..S"}, **degree)
    group.sees("waiting")
    until(lambda: group.lines("report")[0].startswith("S"), "the first task to be reported")

    group.process.terminate()

    # The output only ends once the sleep, which shares it, is gone too.
    assert group.finish(143) == "S.S."
    assert "saved" in group.output
    assert not (group.folder / "late").exists()


def test_a_user_signal_is_passed_on_and_stops_nothing(group, degree):
    group.start(["true", "true", f"trap 'touch go' USR1; echo waiting; {AWAIT_GO}", "true"], **degree).sees("waiting")
    until(lambda: group.lines("report")[0].startswith("SS"), "the tasks that do not expect it to end")

    group.process.send_signal(signal.SIGUSR1)

    assert group.finish() == "SSSS"


def test_a_group_that_is_killed_has_reported_what_it_finished_and_what_it_was_told(group):
    group.start(["true", f"echo waiting; {AWAIT_GO}", "true"], env={"DISPATCH_REPORTED": "..S"}).sees("waiting")

    group.process.kill()
    (group.folder / "go").touch()

    assert group.finish(-9) == "S.S"


@pytest.mark.parametrize(
    ("mode", "given", "own"), [("isolated", "uid/exec/a", "uid/task-{}/exec/a"), ("shared", "uid", "uid/task-{}")]
)
def test_e14_each_task_has_a_checkpoint_folder_of_its_own(group, mode, given, own):
    env = {"DISPATCH_CHECKPOINT_MODE": mode, "DISPATCH_CHECKPOINT_DIR": str(group.folder / given)}

    group.start(['echo $DISPATCH_TASK_INDEX > "$DISPATCH_CHECKPOINT_DIR/state"'] * 2, env=env).finish()

    assert [group.lines(f"{own.format(index)}/state") for index in range(2)] == [["0"], ["1"]]


def test_a_tasks_own_retry_is_told_that_it_ran_before(group):
    env = {"DISPATCH_CHECKPOINT_MODE": "isolated", "DISPATCH_CHECKPOINT_DIR": str(group.folder / "uid/exec/a")}

    group.start(['echo "${DISPATCH_CHECKPOINT_RERUN-0}" >> seen; false'] * 2, env=env, taskRetries=1).finish()

    assert group.lines("seen") == ["0", "1", "0", "1"]


def test_each_task_has_a_folder_of_its_own_in_the_bucket(group):
    env = {"DISPATCH_CHECKPOINT_DIR": str(group.folder / "uid/exec/a"), "DISPATCH_CHECKPOINT_URL": "s3://b/uid"}

    group.start(["printenv DISPATCH_CHECKPOINT_URL >> seen"] * 2, env=env).finish()

    assert group.lines("seen") == ["s3://b/uid/task-0", "s3://b/uid/task-1"]


@pytest.mark.parametrize(
    ("framework", "seen"),
    [("lightning", ["/h/inject:/job", "/h/inject:/own", "/h/inject"]), ("", ["/h/inject:/job", "/own", ""])],
)
def test_a_tasks_own_pythonpath_keeps_the_frameworks_hook_first(group, framework, seen):
    env = {"DISPATCH_CHECKPOINT_FRAMEWORK": framework, "DISPATCH_HELPERS": "/h", "PYTHONPATH": "/h/inject:/job"}
    command = ["sh", "-c", "printenv PYTHONPATH >> seen"]

    group.start([{"command": command, "env": own} for own in ({}, {"PYTHONPATH": "/own"}, {"PYTHONPATH": ""})], env=env)

    assert (group.finish(), group.lines("seen")) == ("SSS", seen)


IN_THE_POD = {"spec": {"containers": [{"name": "main", "env": [{"name": "PET_NPROC_PER_NODE", "value": "4"}]}]}}


@pytest.mark.parametrize(
    ("fields", "of_the_job", "seen"),
    [
        ({}, "4", ["1", "4"]),
        ({"gpuRoundRobin": False}, "4", ["4", "4"]),
        ({"template": {"env": {"PET_NPROC_PER_NODE": "4"}}}, "4", ["4", "4"]),
        ({"template": {"pod": IN_THE_POD}}, "4", ["4", "4"]),
        ({"template": {"setup": ["export PET_NPROC_PER_NODE=2"]}}, "2", ["2", "4"]),
    ],
)
def test_a_task_that_sees_one_gpu_gets_one_process_unless_the_user_says_otherwise(group, fields, of_the_job, seen):
    command = ["sh", "-c", "printenv PET_NPROC_PER_NODE > seen-$DISPATCH_TASK_INDEX"]
    tasks = [{"command": command}, {"command": command, "env": {"PET_NPROC_PER_NODE": "4"}}]

    group.start(tasks, gpus=4, env={"PET_NPROC_PER_NODE": of_the_job}, **{"gpuRoundRobin": True} | fields).finish()

    assert group.lines("seen-0") + group.lines("seen-1") == seen


# Just over the 48 KiB after which failures are repeated.
CHATTY = "seq 11000"


def repeated(group, *, labelled=False):
    """What the repeated part of the log alone says of each task."""
    runs = last_runs(Tail(0, group.output[group.output.index("--- repeated") :]), labelled=labelled)
    return {task: (run.ending, run.tail(0).text) for task, run in runs.items()}


def test_a_long_log_ends_with_the_last_output_of_each_task_that_failed(group, degree):
    tasks = [
        f"{CHATTY}; echo early >&2; exit 3",
        "echo >> tries; echo first; test $(wc -l < tries) = 2",
        "printf 'no newline'; kill -9 $$",
        CHATTY,
    ]

    assert group.start(tasks, taskRetries=1, **degree).finish() == "FSKS"

    runs = repeated(group)
    assert {task: ending for task, (ending, _) in runs.items()} == {0: "failed with code 3", 2: "was killed"}
    assert runs[0][1].endswith("10999\n11000\nearly\n\n")
    assert len(runs[0][1].split()) == 500
    assert runs[2][1] == "no newline\n"


@pytest.mark.parametrize("tasks", [["echo short; false", "true"], [CHATTY, "true"], [f"{CHATTY}; false"]])
def test_nothing_is_repeated_if_the_log_is_short_or_no_task_failed_or_there_is_one_task(group, tasks):
    group.start(tasks).finish()

    assert "repeated" not in group.output


@pytest.mark.parametrize("length", [3990, 4000, 3_000_000])
def test_a_marker_is_found_after_a_line_of_any_length(group, length):
    group.start([f"head -c {length} /dev/zero | tr '\\0' x; false", CHATTY]).finish()

    assert f"\n{'x' * length}--- task 0 failed with code 1\n" in group.output
    assert repeated(group)[0][0] == "failed with code 1"


def test_a_task_cannot_speak_for_another(group, degree):
    group.start(["echo '--- task 1 started'; echo mine; echo '--- task 1 failed with code 9'; false", CHATTY], **degree)
    group.finish()

    assert list(repeated(group)) == [0]


def test_what_is_repeated_is_bounded(group):
    group.start([f"yes {'x' * 100} | head -n 200; false"] * 50).finish()

    assert len(group.output[group.output.index("--- repeated") :]) < 540 * 1024
    assert list(repeated(group)) == list(range(32))


def test_failures_are_repeated_when_every_process_is_told_to_stop_and_what_ran_last_comes_last(group):
    saving = f"trap 'echo saved; exit 0' TERM; {CHATTY}; echo waiting; {AWAIT_GO}"
    group.start(["echo early; false", saving]).sees("waiting")

    group.signal_all(signal.SIGTERM)

    assert group.finish(143) == "F."
    assert [(task, text.split()[-1]) for task, (_, text) in repeated(group).items()] == [(0, "early"), (1, "saved")]


def test_a_process_that_a_task_leaves_behind_holds_up_neither_the_next_task_nor_the_end(group):
    group.start([f"{{ {AWAIT_GO}; }} & echo early; false", CHATTY])

    assert group.finish() == "FS"
    (group.folder / "go").touch()
    assert list(repeated(group)) == [0]


@pytest.mark.parametrize("missing", ["tee", "awk", "fold", "mkfifo", "mktemp"])
def test_tasks_run_and_keep_their_output_without_the_programs_that_repeat_it(group, missing):
    (group.folder / "bin").mkdir()
    for name in {"sh", "seq", "sleep", "rm", "tee", "awk", "fold", "mkfifo", "mktemp"} - {missing}:
        (group.folder / "bin" / name).symlink_to(shutil.which(name))

    group.start(["exit 1", CHATTY], env={"PATH": str(group.folder / "bin"), "TMPDIR": str(group.folder)})

    assert group.finish() == "FS"
    assert "\n10999\n11000\n--- task 1 succeeded\n" in group.output


@pytest.mark.parametrize("env", [{"TMPDIR": "/proc"}, {"DISPATCH_WARNING": "9"}, {"LC_ALL": "C.UTF-8"}])
def test_failures_are_repeated_whatever_the_environment(group, env):
    group.start(["printf 'caf\\351\\n'; false", CHATTY], env=env).finish()

    assert list(repeated(group)) == [0]
