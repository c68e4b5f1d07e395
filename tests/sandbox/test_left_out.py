"""What `make test` leaves out where the machine lacks something, and how it says so."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import left_out
import needs

E2E = Path(needs.__file__).parent
TESTS = [
    f"e2e/{path.parent.name}/{path.name}::{name}"
    for path in E2E.glob("*/test_*.py")
    for name in re.findall(r"def (test_\w+)", path.read_text())
]
SAMPLE = """
import pytest
from dispatch_sandbox.sandbox import require_namespaces

@pytest.fixture(scope="session")
def store():
    require_namespaces("kind", "--s3")

@pytest.mark.parametrize("number", [1, 2])
def test_with_a_store(store, number): pass
def test_that_adds_torch(): require_namespaces("kind", "--torch")
def test_that_runs(): pass
"""


def test_the_provider_namespaces_leaves_nothing_out():
    assert {needs.unmet(test, "namespaces") for test in TESTS} == {None}


def test_every_name_in_the_lists_is_that_of_a_test():
    listed = (*needs.NEED_NAMESPACES, *needs.RUN_ON_PROCESSES, *needs.NEED_CONTAINERS)
    names = [name.partition("[")[0] for name in listed]

    assert [name for name in names if not any(needs.is_listed(test, [name]) for test in TESTS)] == []


@pytest.mark.parametrize("workers", ["0", "1"])
def test_each_test_that_is_left_out_is_counted_with_what_it_needs(tmp_path, workers):
    (tmp_path / "e2e").mkdir()
    (tmp_path / "e2e/test_plan.py").write_text(SAMPLE)
    (tmp_path / "e2e/test_unlisted.py").write_text("def test_it(): raise AssertionError")
    env = {"PATH": os.defpath, "PYTHONPATH": str(E2E), "DISPATCH_SANDBOX_PROVIDER": "processes"}
    command = [sys.executable, "-m", "pytest", "-p", "left_out", "--left-out=notes", "--rootdir=.", "-n", workers]

    shown = subprocess.check_output(command, cwd=tmp_path, env=env, text=True)

    assert "1 passed, 4 skipped" in shown
    said = left_out.summary(tmp_path / "notes").splitlines()
    assert "      3 in e2e/test_plan.py" in said
    assert said[-3:] == [
        f"Tests left out: 4. {tmp_path / 'notes'} names each.",
        "      3: needs root on Debian or Ubuntu, with DISPATCH_SANDBOX_PROVIDER=namespaces",
        "      1: needs root on Debian or Ubuntu; for many, a Docker engine is enough",
    ]
