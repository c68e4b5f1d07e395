"""Runs the tests against one mutant, stage by stage, until one fails. Each stage gets a forked process."""

import gc
import logging
import multiprocessing
import os
import resource
import shutil
import signal
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from mutation.mutants import ROOT

EARLY_SEEDS = 150
EARLY_SIMULATOR = f"the simulator's first {EARLY_SEEDS} seeds"
# Limits are in seconds of CPU, so a busy machine does not make a slow test look like a hang.
_CPU_FOR_A_SEED = 10
_CPU_FOR_A_TEST = 90
_MAX_MEMORY = 4 * 1024**3
# These are left out, as a fault that is planted by editing a line fails whenever a mutant has changed that line.
_PLANTED = "planted"
_SLOW_TESTS = "a_thousand_groups or a_million_tasks_with or test_junk or test_storm"


class _CpuLimit:
    def pytest_runtest_setup(self):
        signal.setitimer(signal.ITIMER_VIRTUAL, _CPU_FOR_A_TEST)


def _pytest(*folders, slow=False):
    selection = f"not {_PLANTED} and {'' if slow else 'not'} ({_SLOW_TESTS})"
    options = ["-x", "-q", "--tb=no", "--assert=plain", "--timeout=0", "-p", "no:cacheprovider", "-k", selection]
    return pytest.main([*options, *folders], plugins=[_CpuLimit()])


def _simulate(part):
    # Imported only here, in the forked process, so that it runs the mutant.
    from simulation.campaign import CI_SEEDS, run_seeds

    logging.disable(logging.WARNING)
    for seed in CI_SEEDS[part]:
        signal.setitimer(signal.ITIMER_VIRTUAL, _CPU_FOR_A_SEED)
        if run_seeds([seed]).failures:
            return 1
    return 0


_STAGES = {
    EARLY_SIMULATOR: partial(_simulate, slice(EARLY_SEEDS)),
    "the simulator's other seeds": partial(_simulate, slice(EARLY_SEEDS, None)),
    "tests/core": partial(_pytest, "tests/core"),
    "tests/planner": partial(_pytest, "tests/planner"),
    "tests/batch": partial(_pytest, "tests/batch"),
    "tests/diagnosis": partial(_pytest, "tests/diagnosis"),
    "the task script's tests": partial(_pytest, "tests/runner/test_task_script.py"),
    "the batch storm and the slow tests": partial(_pytest, "tests/planner", "tests/batch", slow=True),
}
_EARLY, _LATE, _CORE, _PLANNER, _BATCH, _DIAGNOSIS, _SCRIPT, _SLOW = _STAGES
# By folder of core: the quick stages, and the others that run its code.
_ORDER = {
    "job": ((_EARLY, _CORE), (_BATCH, _LATE, _SLOW)),
    "batch": ((_BATCH,), (_SCRIPT, _SLOW)),
    "diagnosis": ((_DIAGNOSIS, _CORE), (_BATCH, _EARLY, _LATE)),
    "plan": ((_PLANNER, _CORE), (_BATCH, _EARLY, _LATE, _SLOW)),
    "": ((_CORE, _BATCH), (_PLANNER, _EARLY, _LATE, _SLOW)),
}


def first_failure(mutant, *, thorough):
    """The stage that failed, or None; whether it hung; and the mutant's lines. With no mutant, tests the real code."""
    with TemporaryDirectory() as folder:
        shutil.copytree(ROOT / "operator", Path(folder, "operator"))
        lines = mutant.apply(Path(folder)) if mutant else []
        quick, others = (
            _ORDER[mutant.folder]
            if mutant
            else ((_EARLY, _CORE, _PLANNER, _BATCH, _DIAGNOSIS), (_LATE, _SCRIPT, _SLOW))
        )
        for stage in (*quick, *others) if thorough else quick:
            process = multiprocessing.get_context("fork").Process(target=_run, args=(stage, folder))
            process.start()
            process.join()
            if process.exitcode:
                return stage, process.exitcode == -signal.SIGVTALRM, lines
        return None, False, lines


def _run(stage, folder):
    assert "dispatch_operator" not in sys.modules, "the real code would be tested in place of the mutant"
    sys.path.insert(0, f"{folder}/operator")
    os.chdir(ROOT)
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    resource.setrlimit(resource.RLIMIT_AS, (_MAX_MEMORY, _MAX_MEMORY))
    signal.setitimer(signal.ITIMER_VIRTUAL, _CPU_FOR_A_TEST)
    gc.freeze()
    gc.set_threshold(50_000)
    sys.exit(int(_STAGES[stage]()))
