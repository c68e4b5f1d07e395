"""The example adapter, installed as a package of its own, is found by name and passes the conformance suite."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from dispatch_operator.conformance import Conformance

EXAMPLE = Path(__file__).parents[2] / "examples" / "adapter"
PLAN = [Path(sys.executable).with_name("kubectl-dispatch"), "plan", "--offline", "-ojson", "-f", EXAMPLE / "job.yaml"]


def run(command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=240, check=False, **options)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy, because a build leaves files beside its source."""
    return shutil.copytree(EXAMPLE, tmp_path_factory.mktemp("source") / "adapter")


@pytest.fixture(scope="module")
def installed(source, tmp_path_factory):
    """The environment of a process that has the package."""
    target = tmp_path_factory.mktemp("site-packages")
    done = run([sys.executable, "-m", "pip", "install", "--no-deps", "--target", target, source])
    assert done.returncode == 0, done.stdout + done.stderr
    return os.environ | {"PYTHONPATH": str(target), "PYTEST_ADDOPTS": ""}


def test_the_adapter_is_unknown_until_it_is_installed():
    done = run(PLAN)
    assert done.returncode == 1, done.stderr
    assert "local" in json.loads(done.stdout)["refusal"]["message"]


def test_the_installed_adapter_is_found_by_name(installed):
    done = run(PLAN, env=installed)
    assert done.returncode == 0, done.stdout + done.stderr
    plan = json.loads(done.stdout)["plan"]
    assert plan["resolved"]["backend"]["adapter"] == "local"
    assert "Every rank runs on the operator's machine, as the operator's user." in plan["summary"]


def test_the_installed_adapter_passes_the_whole_conformance_suite(source, installed, tmp_path):
    report = tmp_path / "report.xml"
    pytest_there = [sys.executable, "-P", "-m", "pytest", f"--junitxml={report}", f"--basetemp={tmp_path / 'runs'}"]
    done = run([*pytest_there, "tests"], cwd=source, env=installed)
    assert done.returncode == 0, done.stdout + done.stderr
    cases = ElementTree.parse(report).iter("testcase")
    passed = {case.get("name").partition("[")[0] for case in cases if case.find("skipped") is None}
    # It has neither of the optional protocols that these two test.
    optional = ("test_tails_", "test_progress_")
    assert passed == {name for name in dir(Conformance) if name.startswith("test_") and not name.startswith(optional)}
