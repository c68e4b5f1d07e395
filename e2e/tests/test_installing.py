"""What users get: the built package, and the examples."""

import subprocess
import sys
import venv
from pathlib import Path

import pytest
import yaml

from harness.jobs import sh
from harness.operator import Operator

CHECKOUT = Path(__file__).parents[2]


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "-q", *arguments], check=True)


def wheel(folder):
    pip("wheel", "--no-deps", "--wheel-dir", folder, CHECKOUT)
    return next(folder.glob("*.whl"))


def repository(_folder):
    return f"git+{CHECKOUT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, repository])
def test_an_installed_package_runs_a_job(own_space, tmp_path, source):
    venv.create(tmp_path / "venv")
    programs = tmp_path / "venv" / "bin"
    pip("--python", programs / "python", "install", "--no-compile", source(tmp_path))
    for program in ("kubectl-dispatch", "dispatch-sandbox"):
        subprocess.run([programs / program, "--help"], check=True, cwd=tmp_path, capture_output=True)

    operator = Operator(own_space.kube, own_space.name, tmp_path / "log", program=programs / "dispatch-operator")
    try:
        operator.start()
        job = own_space.run(sh('"$DISPATCH_HELPERS/dispatch-checkpoint" resume'), checkpoint={"volume": "shared"})
        job.ends("none")
    finally:
        operator.kill()
    assert job.runs() == [(1_000_000, 0)]


@pytest.mark.parametrize("name", ["hello", "policy"])
def test_an_example_succeeds(space, name):
    manifest = yaml.safe_load((CHECKOUT / "examples" / f"{name}.yaml").read_text())

    assert space.apply(manifest).ends("none")["phase"] == "Succeeded"


def test_the_sweep_example_succeeds(space):
    space.kube.kubectl("apply", "-n", space.name, "-f", CHECKOUT / "examples" / "sweep.yaml")

    space.kube.kubectl("wait", "-n", space.name, "dbatch/sweep", "--for=condition=Complete", "--timeout=90s")

    assert space.kube.kubectl("get", "-n", space.name, "dbatch/sweep", "-o=jsonpath={..tasks.succeeded}").stdout == "12"
