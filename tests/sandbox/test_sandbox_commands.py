"""What the sandbox says and spares when it is misused. No cluster is started."""

import os
import re
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
from typer.testing import CliRunner, Result

from dispatch_sandbox import Sandbox, SandboxError
from dispatch_sandbox.cli import app
from dispatch_sandbox.folder import Folder, Inventory
from dispatch_sandbox.sandbox import PROVIDERS, choose_provider


@pytest.fixture(autouse=True)
def programs(tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch) -> Path:
    """The only folder on PATH, so that no test finds the machine's own Docker."""
    folder = tmp_path_factory.mktemp("programs")
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.delenv("DISPATCH_SANDBOX_PROVIDER", raising=False)
    return folder


def install(programs: Path, name: str, script: str = "") -> None:
    (programs / name).write_text(f"#!/bin/sh\n{script}\n")
    (programs / name).chmod(0o755)


def command(dir: Path, *args: str) -> Result:
    return CliRunner().invoke(app, [*args, "--dir", str(dir)], catch_exceptions=False)


def pretend_running(dir: Path, programs: Path) -> None:
    install(programs, "docker", "echo control-plane worker worker2")
    Folder(dir).claim(Inventory(provider="kind", nodes=["node-1", "node-2"], ready=True))


@pytest.fixture
def plain_user(programs, monkeypatch):
    install(programs, "docker", "exit 1")
    install(programs, "apt-get")
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.setattr(os, "geteuid", lambda: 1000)


def test_with_no_provider_up_says_what_each_one_needs(tmp_path, plain_user, monkeypatch):
    monkeypatch.setattr("sys.platform", "darwin")

    result = command(tmp_path, "up")

    assert result.exit_code == 1
    assert "install and start Docker" in result.stderr
    assert "namespaces: needs Debian or Ubuntu" in result.stderr
    assert "processes: needs Linux" in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_a_user_with_neither_root_nor_docker_gets_plain_processes(plain_user):
    assert choose_provider() == "processes"


@pytest.mark.parametrize("option", ["--slurm", "--torch", "--s3", "--kubeflow", "--kueue"])
def test_what_plain_processes_lack_is_refused_by_name_before_anything_starts(tmp_path, plain_user, option):
    assert re.match(f"error: {option} .*needs .*root", command(tmp_path, "up", option).stderr)
    assert list(tmp_path.iterdir()) == []


def test_the_training_demo_is_refused_by_name_before_anything_starts(monkeypatch):
    monkeypatch.setenv("DISPATCH_SANDBOX_PROVIDER", "processes")
    demo = Path(__file__).parents[2] / "e2e/demo_training.py"

    done = subprocess.run([sys.executable, demo], capture_output=True, text=True)

    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith(
        "error: `make demo-training` does not work with the provider processes; it needs root"
    )


@pytest.mark.parametrize("error", [SandboxError("no room"), PermissionError("no room")])
@pytest.mark.parametrize(
    ("can_run", "advice"),
    [
        (["kind", "namespaces", "processes"], "export DISPATCH_SANDBOX_PROVIDER=namespaces,"),
        (["kind", "processes"], "export DISPATCH_SANDBOX_PROVIDER=processes,"),
        (["namespaces", "processes"], "export DISPATCH_SANDBOX_PROVIDER=processes,"),
        (["processes"], "No later one can run here."),
    ],
)
def test_a_provider_that_fails_to_start_names_the_next_that_can_run(tmp_path, monkeypatch, error, can_run, advice):
    for name, provider in PROVIDERS.items():
        monkeypatch.setattr(provider, "unmet_requirement", Mock(return_value=None if name in can_run else "no"))
        monkeypatch.setattr(provider, "start", Mock(side_effect=error))

    # With no docker on PATH, kind cannot even clean up.
    said = command(tmp_path, "up").stderr.splitlines()

    assert said[0] == "error: no room"
    assert said[-1].startswith(f"The provider {can_run[0]} did not start.")
    assert advice in said[-1]


def test_kind_is_chosen_where_docker_answers(programs):
    install(programs, "docker")

    assert choose_provider() == "kind"


@pytest.mark.parametrize(
    ("wanted", "message"), [("namespaces", "needs Debian"), ("minikube", "choose from kind, namespaces")]
)
def test_a_named_provider_is_the_only_one_tried(tmp_path, programs, monkeypatch, wanted, message):
    install(programs, "docker")
    monkeypatch.setenv("DISPATCH_SANDBOX_PROVIDER", wanted)

    assert message in command(tmp_path, "up").stderr


@pytest.mark.parametrize("name", ["kubeconfig", "bin/kubectl", "sandbox-state/notes"])
def test_neither_up_nor_down_touches_a_users_file_at_one_of_our_paths(tmp_path, programs, name):
    install(programs, "docker")
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")

    assert "is not a sandbox's" in command(tmp_path, "up").stderr
    assert "There is no sandbox" in command(tmp_path, "down").stdout
    assert (tmp_path / name).read_text() == "mine"


def test_down_of_a_missing_folder_succeeds_and_makes_nothing(tmp_path):
    assert command(tmp_path / "missing", "down").exit_code == 0
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["up", "--nodes", "0"], "1 to 32 nodes"),
        (["partition", "node-1"], "no sandbox runs"),
        (["heal", "node-1"], "no sandbox runs"),
    ],
)
def test_a_mistake_is_explained(tmp_path, args, message):
    result = command(tmp_path, *args)

    assert (result.exit_code, message in result.stderr) == (1, True)


def test_an_unknown_node_is_answered_with_the_known_ones(tmp_path, programs):
    pretend_running(tmp_path, programs)

    assert "the nodes are node-1, node-2" in command(tmp_path, "partition", "node-3").stderr


def test_up_with_other_options_leaves_a_running_sandbox_alone(tmp_path, programs):
    pretend_running(tmp_path, programs)

    assert "with --nodes 2; take it down first" in command(tmp_path, "up", "--nodes", "3").stderr
    assert Sandbox(tmp_path).running


@pytest.mark.parametrize("option", ["--torch", "--s3"])
def test_an_option_that_kind_lacks_is_refused_before_anything_starts(tmp_path, programs, option):
    install(programs, "docker")

    assert f"{option} does not work with the provider kind" in command(tmp_path, "up", option).stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("add", [Sandbox.add_torch, Sandbox.add_s3])
def test_a_running_kind_cluster_refuses_torch_and_s3(tmp_path, programs, add):
    pretend_running(tmp_path, programs)

    with pytest.raises(SandboxError, match="does not work with the provider kind"):
        add(Sandbox(tmp_path))


def test_asking_for_the_variables_of_a_missing_store_says_how_to_add_one(tmp_path, programs):
    pretend_running(tmp_path, programs)

    with pytest.raises(SandboxError, match="up --s3"):
        _ = Sandbox(tmp_path).s3_environment
