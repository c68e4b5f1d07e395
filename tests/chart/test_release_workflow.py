"""The GitHub workflow passes actionlint, and its steps that need no Docker do their work."""

import os
import shutil
import subprocess
from importlib.metadata import version

import pytest
import yaml

from dispatch_sandbox import programs
from harness import chart

WORKFLOW = chart.ROOT / ".github" / "workflows" / "release.yaml"
VERSION = version("dispatch-operator")


@pytest.fixture(scope="module")
def env():
    """actionlint checks the scripts with shellcheck if that is on PATH. GitHub's runners have yq and Helm."""
    tools = programs.from_conda_forge("workflow", "actionlint=1.7.12", "shellcheck=0.11", "go-yq=4") / "bin"
    return os.environ | {"PATH": os.pathsep.join([str(tools), str(chart.program("helm").parent), os.environ["PATH"]])}


@pytest.fixture
def step(env, tmp_path):
    """Runs a step of `publish` as GitHub would, in a copy of the files that it reads."""
    shutil.copy(chart.ROOT / "pyproject.toml", tmp_path)
    shutil.copytree(chart.CHART, tmp_path / "charts" / chart.CHART.name)
    scripts = {
        step.get("name"): step.get("run") for step in yaml.safe_load(WORKFLOW.read_text())["jobs"]["publish"]["steps"]
    }
    exported = tmp_path / "exported"
    exported.touch()

    def run(name, tag):
        github = {"GITHUB_ENV": str(exported), "GITHUB_REF_NAME": tag, "GITHUB_REPOSITORY_OWNER": "Some-Lab"}
        earlier = dict(line.split("=", 1) for line in exported.read_text().splitlines())
        command = ["bash", "-eo", "pipefail", "-c", scripts[name]]
        return subprocess.run(command, cwd=tmp_path, env=env | github | earlier, capture_output=True, text=True)

    return run


def test_actionlint_finds_nothing(env):
    linted = subprocess.run(["actionlint", WORKFLOW], env=env, capture_output=True, text=True)

    assert (linted.returncode, linted.stdout + linted.stderr) == (0, "")


def test_the_packaged_chart_runs_the_published_image(step, tmp_path):
    for name in ("Name the release", "Package the chart"):
        done = step(name, f"v{VERSION}")
        assert done.returncode == 0, done.stderr

    package = tmp_path / f"dispatch-operator-{VERSION}.tgz"
    rendered = chart.helm("template", package, "--kube-version", programs.KUBERNETES).stdout

    assert f'image: "ghcr.io/some-lab/dispatch-operator:{VERSION}"' in rendered


def test_a_tag_that_is_not_the_version_is_refused(step):
    done = step("Name the release", "v99.0.0")

    assert done.returncode == 1
    assert f"The tag is v99.0.0, but pyproject.toml has version {VERSION}" in done.stderr
