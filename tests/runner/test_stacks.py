"""Real Pythons, started by the shell lines that a job with hangTimeout gets."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.reading import read
from dispatch_operator.core import hangs, identity
from dispatch_operator.runner import stack_printer
from dispatch_sandbox import pytorch

HEADER = "Stack (most recent call first):"
START = """\
import asyncio, ctypes, multiprocessing, os, signal, subprocess, sys, time
def ready(): os.write(1, b"ready\\n")
def stuck(): ready(); os.read(0, 1)
"""


@pytest.fixture
def start(tmp_path):
    (tmp_path / "stacks").mkdir()
    (tmp_path / "stacks/sitecustomize.py").write_text(stack_printer())
    started = []

    def start(script, command=(sys.executable,), setup=(), prelude=()):
        (tmp_path / "train.py").write_text(START + script)
        fields = {"command": [*map(str, command), "train.py"], "setup": list(setup), "hangTimeout": "1m"}
        argv = identity.argv(read(JobSpec, fields, "spec"), [*prelude, hangs.print_stacks(f"{tmp_path}/stacks")])
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        started.append(subprocess.Popen(argv, cwd=tmp_path, text=True, start_new_session=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process, suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def term_when_blocked(process):
    assert process.stdout.readline() == "ready\n"
    while process.poll() is None and state_of(process) != "S":
        pass
    process.terminate()


def state_of(process):
    return Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[0]


def end_of(process):
    return process.wait(60), process.stderr.read()


@pytest.mark.parametrize(
    ("script", "code"),
    [
        ("stuck()", -15),
        ("def stuck(): ready(); ctypes.PyDLL(None).sleep(1000)\nstuck()", -15),
        ("signal.signal(15, lambda *_: sys.exit(7)); stuck()", 7),
        ("signal.signal(15, signal.signal(15, print)); stuck()", -15),
        (
            "def end(*_): signal.signal(15, signal.SIG_DFL); os.kill(os.getpid(), 15)\nsignal.signal(15, end); stuck()",
            -15,
        ),
        (
            "def stuck(): loop.call_soon(ready); loop.run_forever()\n"
            "loop = asyncio.new_event_loop(); loop.add_signal_handler(15, os._exit, 8); stuck()",
            8,
        ),
    ],
    ids=["no handler", "holding the GIL", "own handler", "handler put back", "raised again", "asyncio"],
)
def test_a_stopped_python_prints_its_stack_and_ends_as_it_would_have(start, script, code):
    process = start(script)

    term_when_blocked(process)

    ended, errors = end_of(process)
    assert ended == code
    assert errors.startswith(HEADER)
    assert re.search(r'train.py", line \d+ in stuck', errors)


def test_a_second_term_interrupts_a_system_call_too(start):
    process = start("codes = [3, 0]\nsignal.signal(15, lambda *_: os._exit(3) if codes.pop() else ready()); stuck()")

    term_when_blocked(process)
    term_when_blocked(process)

    assert end_of(process)[0] == 3


def test_the_script_sees_its_own_handlers_and_passes_on_an_ignored_term(start):
    script = """
assert signal.getsignal(15) is signal.SIG_DFL
assert signal.signal(15, print) is signal.SIG_DFL and signal.getsignal(15) is print
try: signal.signal(15, "nonsense")
except TypeError: pass
assert signal.signal(15, signal.SIG_IGN) is print
sys.exit(subprocess.call(["sh", "-c", "kill $$; exit 4"]))"""

    assert end_of(start(script)) == (4, "")


def test_the_helpers_that_a_healthy_job_ends_print_nothing(start):
    script = """
def child(started): started.set(); time.sleep(1000)
if __name__ == "__main__":
    for method in ("fork", "spawn"):
        context = multiprocessing.get_context(method)
        started = context.Event(); process = context.Process(target=child, args=[started])
        process.start(); started.wait(); process.terminate(); process.join()
        assert process.exitcode == -15"""

    assert end_of(start(script)) == (0, "")


def test_the_jobs_own_sitecustomize_and_path_still_work(start, tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/sitecustomize.py").write_text(
        "import signal, sys; signal.signal(15, lambda *_: sys.exit(CODE)); CODE = 5"
    )
    process = start("import sitecustomize; sitecustomize.CODE += 1; stuck()", setup=["export PYTHONPATH=$PWD/own"])

    term_when_blocked(process)

    ended, errors = end_of(process)
    assert (ended, errors.count(HEADER)) == (6, 1)


def test_torchruns_workers_print_whole_stacks_from_inside_a_collective(start):
    script = """
import torch, torch.distributed as dist
def load_batch(): stuck()
def step(): ready(); dist.all_reduce(torch.ones(1))
dist.init_process_group("gloo")
if dist.get_rank() == 1: time.sleep(1); load_batch()
step()"""
    torchrun = [
        pytorch.environment() / "bin/python",
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--nproc-per-node=3",
    ]
    process = start(script, torchrun)
    assert [process.stdout.readline() for _ in range(2)] == ["ready\n"] * 2

    term_when_blocked(process)

    errors = process.stderr.read()
    stacks = re.findall(rf'{re.escape(HEADER)}\n((?:  File "[^"]+", line \d+ in \S+\n)+)', errors)
    workers = sorted(re.findall(r'train.py", line \d+ in (\S+)', stack) for stack in stacks if "train.py" in stack)
    assert workers == [["step", "<module>"], ["step", "<module>"], ["stuck", "load_batch", "<module>"]], errors
    assert process.wait(60) == 1


def test_line_breaks_come_on_both_streams_and_end_with_the_command(start):
    process = start(
        "os.write(2, b'\\r7%'); os.read(0, 1); sys.exit(3)", setup=["wait"], prelude=[hangs.break_lines("1s")]
    )

    assert process.stdout.readline() == hangs.LINE_BREAK
    process.stdin.close()

    ended, errors = end_of(process)
    assert hangs.LINE_BREAK in errors
    assert (ended, errors.replace(hangs.LINE_BREAK, "").strip()) == (3, "7%")


@pytest.mark.parametrize(("setup", "waits"), [([], False), (["export SLURM_JOB_ID=7"], True)])
def test_on_slurm_torchrun_lets_its_workers_print_before_it_passes_term_on(start, setup, waits):
    script = """\
from torch.distributed.elastic.multiprocessing.api import _terminate_process_handler
signal.signal(15, _terminate_process_handler)
time.sleep = lambda _: os.write(2, b"waited")
stuck()"""
    process = start(script, [pytorch.environment() / "bin/python"], setup)
    term_when_blocked(process)

    before, raised, _ = end_of(process)[1].partition("SignalException")
    assert (bool(raised), "waited" in before) == (True, waits)
