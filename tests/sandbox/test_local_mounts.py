"""On plain processes a mount's path is replaced inside scripts, so it must stay one word."""

import subprocess

import pytest

from dispatch_sandbox.processes import spec


@pytest.mark.parametrize("name", ["Data 2", "Data;x", "Data*"])
def test_a_script_touches_only_its_volume_whatever_that_is_called(tmp_path, monkeypatch, name):
    root = tmp_path / "My Projects"
    for folder in ("state", "Data/tmp", f"{name}/tmp"):
        (root / folder).mkdir(parents=True)
    monkeypatch.chdir(root / "state")
    container = {
        "name": "main",
        "command": ["sh", "-c", "cd /data && rm -rf /data/tmp"],
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
        "terminationMessagePath": "/dev/termination-log",
    }
    pod = {"metadata": {"name": "p"}, "spec": {}}

    command = spec.command(pod, container, {"data": root / name}, root / "state" / "node-1" / "uid")
    subprocess.run(command.words, cwd=command.cwd, check=True)

    assert (root / "Data" / "tmp").exists()
    assert not (root / name / "tmp").exists()
