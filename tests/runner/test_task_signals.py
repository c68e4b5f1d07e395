"""Signals that come while a task starts. Each test adds a line to the script that sends one at an exact point."""

# ruff: noqa: F811

import re
import signal

import pytest

from runner.test_task_script import AWAIT_GO, degree, group  # noqa: F401

TO_ITSELF = "read -r own _ </proc/self/stat; kill -{} $own"
# A new shell is held up until the other has the signal, and for one more program's time, in which that could send it.
HEARD = "until [ -e heard ]; do sleep 0.01; done; env true"
TO_THE_SCRIPT = f"kill -{{}} $$; {HEARD}"
TO_THE_RUN = f"kill -{{}} $_d_self; {HEARD}"
# Until it has reset its parent's traps, a new shell drops their signals.
WHILE_DEAF = f"trap '' USR1 HUP; {TO_THE_RUN}; trap - USR1 HUP"
AWAIT_TASK = "until [ -e waiting ]; do sleep 0.01; done"

FORKS_A_RUN = '_d_children="$_d_children $!"'
FORKS_A_TASK = "_d_children=$!"
# The text before which the signal is sent, how, and the size of the wave.
WINDOWS = {
    "before the script forks": ("if [ $_d_wave = 1 ]; then _d_run", TO_ITSELF, 1),
    "after the script forks": (FORKS_A_RUN, TO_ITSELF, 1),
    "after the script forks a pipeline": (FORKS_A_RUN, TO_ITSELF, 2),
    "before a run has traps": ("_d_group=${_d_setsid:+-}", TO_THE_SCRIPT, 1),
    "before a run in a pipeline has traps": ("_d_group=${_d_setsid:+-}", TO_THE_SCRIPT, 2),
    "before the labeller has traps": ("_d_trap_signals\nuntil read", TO_THE_SCRIPT, 2),
    "before the labeller knows the pid": ("until read -r _d_line", TO_ITSELF, 2),
    "before a run forks": ('_d_exec "$@" 2>&1 &', TO_ITSELF, 1),
    "after a run forks": (FORKS_A_TASK, TO_ITSELF, 1),
    "before the task's shell has dropped its traps": ("case ${DISPATCH_WARNING-} in 2 | 3) ;;", WHILE_DEAF, 1),
}
# It succeeds if its signal is lost.
SLEEPS = {"command": ["sleep", "30"]}


def insert_once(group, place, line):
    """Makes the script run `line` the first time that it comes to `place`."""
    assert group.script.count(place) == 1
    group.script = group.script.replace(place, f"[ -e sent ] || {{ : >sent; {line}; }}\n{place}")
    group.script = group.script.replace("_d_forward() {", "_d_forward() { : >heard")


def warned_by(number):
    return {"DISPATCH_WARNING": str(number.value), "DISPATCH_UNFINISHED": "unfinished"}


@pytest.mark.parametrize("window", WINDOWS)
def test_a_user_signal_reaches_the_task_that_is_starting_and_no_later_one(group, window):
    place, send, wave = WINDOWS[window]
    insert_once(group, place, send.format("USR1"))

    group.start([SLEEPS, *["false"] * (wave - 1), "true"], parallelDegree=wave, env={"DISPATCH_REPORTED": ".S"[:wave]})

    assert group.finish() == "F" + "S" * wave
    assert f"task 0 failed with code {128 + signal.SIGUSR1}" in group.output


@pytest.mark.parametrize("window", WINDOWS)
def test_slurms_warning_interrupts_the_task_that_is_starting(group, window):
    place, send, wave = WINDOWS[window]
    insert_once(group, place, "echo time-limit >unfinished; " + send.format("USR1"))

    assert group.start([SLEEPS], parallelDegree=wave, env=warned_by(signal.SIGUSR1)).finish(code=None) == "."
    assert "task 0 was interrupted" in group.output


@pytest.mark.parametrize("window", WINDOWS)
def test_a_signal_to_stop_interrupts_the_task_that_is_starting(group, window):
    place, send, wave = WINDOWS[window]
    insert_once(group, place, send.format("HUP"))

    assert group.start([SLEEPS], parallelDegree=wave).finish(code=None) == "."
    assert "task 0 was interrupted" in group.output


def test_a_warning_by_int_waits_until_the_task_no_longer_ignores_it(group):
    insert_once(group, "exec ${_d_setsid", "echo time-limit >unfinished; " + TO_THE_RUN.format("URG"))

    assert group.start([SLEEPS], env=warned_by(signal.SIGINT)).finish(code=None) == "."


@pytest.mark.parametrize("place", [FORKS_A_RUN, FORKS_A_TASK], ids=["script", "run"])
@pytest.mark.parametrize("name", ["USR2", "HUP", "TERM"])
def test_a_task_that_runs_before_its_pid_is_known_gets_the_signal_itself_and_once(group, place, name):
    insert_once(group, place, f"{AWAIT_TASK}; {TO_ITSELF.format(name)}")
    # Two signals in quick succession can merge into one, so this counts what is sent.
    group.script = f'kill() {{ [ $1 = -0 ] || echo $1 >>kills; command kill "$@"; }}\n{group.script}'

    group.start([f"trap 'echo >saved; exit' {name}; : >waiting; {AWAIT_GO}"]).finish(code=None)

    assert (group.folder / "saved").exists()
    # Ours, and one by each shell from there down to the task.
    assert group.lines("kills") == [f"-{name}"] * (3 if place == FORKS_A_RUN else 2)


def test_the_running_tasks_of_a_wave_get_a_signal_that_comes_while_another_starts(group):
    insert_once(group, FORKS_A_RUN, f'if [ "$1" = 0 ]; then rm sent; else {AWAIT_TASK}; kill -USR1 $$; fi')

    group.start([f"trap 'touch go' USR1; : >waiting; {AWAIT_GO}", SLEEPS], parallelDegree=2)

    assert group.finish() == "SF"


def test_a_signal_between_two_tries_reaches_the_second(group):
    insert_once(group, 'echo "--- task $1 $_d_words"', TO_ITSELF.format("USR1"))

    group.start(["[ ! -e sent ] || exec sleep 100; false"], taskRetries=1).finish()

    assert re.findall("failed with code (.*)", group.output) == ["1", str(128 + signal.SIGUSR1)]


def test_a_task_whose_shell_dies_before_it_has_traps_has_not_run(group, degree):
    insert_once(group, "_d_group=${_d_setsid:+-}", TO_ITSELF.format("USR1"))

    assert group.start(["true"], **degree).finish() == "."


@pytest.mark.parametrize("env", [{}, warned_by(signal.SIGINT)], ids=["plain", "int"])
def test_a_task_has_the_files_that_the_setup_opened_and_none_of_the_scripts(group, env):
    group.script = f"exec 9>opened\n{group.script}"

    group.start(["echo mine >&9 && ! ls -l /proc/$$/fd | grep /stat"], env=env)

    assert (group.finish(), group.lines("opened")) == ("S", ["mine"])


@pytest.mark.parametrize(("code", "report"), [(126, "F"), (127, ".")])
def test_after_a_warning_the_code_of_a_status_that_bash_dropped_is_no_failure(group, code, report):
    group.start([f"echo time-limit >unfinished; exit {code}"], env=warned_by(signal.SIGUSR1))

    assert group.finish(code=None) == report
