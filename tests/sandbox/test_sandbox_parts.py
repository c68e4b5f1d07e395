"""The providers' parts that can be checked without root or Docker."""

import errno
import http.client
import os
import signal
import subprocess
import sys
import threading
from unittest.mock import Mock

import pytest
import yaml

from dispatch_sandbox import pytorch
from dispatch_sandbox.folder import Folder, Inventory, ProcessId
from dispatch_sandbox.kind import Kind
from dispatch_sandbox.namespaces import machines
from dispatch_sandbox.namespaces.registry import Registry


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_process_that_reuses_a_recorded_pid_is_spared():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as newcomer:
        machines.kill(ProcessId(pid=newcomer.pid, started="an earlier time"))

        assert newcomer.communicate(b"still here")[0] == b"still here"


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/v2/library/busybox/manifests/latest?ns=docker.io", 200),
        ("/v2/library/busybox/blobs/sha256:abc", 200),
        ("/v2/library/busybox/manifests/missing", 404),
        ("/v2/library/busybox/blobs/../private", 404),
    ],
)
def test_the_registry_serves_its_store_and_nothing_else(tmp_path, path, status):
    files = {"tags/library/busybox:latest": "sha256:abc", "blobs/sha256:abc": "{}", "private": ""}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    with Registry([tmp_path / "empty", tmp_path], "127.0.0.1", 0) as registry:
        threading.Thread(target=registry.handle_request).start()
        client = http.client.HTTPConnection(*registry.server_address, timeout=10)
        client.request("GET", path)
        response = client.getresponse()

        assert (response.status, response.read() == b"{}") == (status, status == 200)
        client.close()


def test_kinds_workers_have_the_sandboxs_names_and_shared_folder(tmp_path):
    config = Kind(Folder(tmp_path), Inventory(provider="kind", nodes=["node-1", "node-2"])).config()

    workers = [node for node in config["nodes"] if node["role"] == "worker"]
    patches = [yaml.safe_load(worker["kubeadmConfigPatches"][0]) for worker in workers]
    assert [patch["nodeRegistration"]["name"] for patch in patches] == ["node-1", "node-2"]
    shared = {"hostPath": str(tmp_path / "shared"), "containerPath": "/mnt/shared"}
    assert all(shared in worker["extraMounts"] for worker in workers)


@pytest.mark.parametrize(
    "header",
    [
        "#!{python}",
        "#!/bin/sh\n'''exec' \"{python}\" \"$0\" \"$@\" #'''",
        "#!/bin/sh\n'''exec' \"{python}\" \"$0\" \"$@\"\n' '''",
    ],
    ids=["plain", "conda's launcher", "pip's launcher"],
)
def test_a_script_of_the_torch_environment_runs_after_a_move(tmp_path, header):
    built = tmp_path / "built" / "bin"
    built.mkdir(parents=True)
    (built / "python").symlink_to(sys.executable)
    (built / "tool").write_text(header.format(python=built / "python") + "\nimport sys\nprint(sys.argv[1:])\n")

    pytorch.make_scripts_relocatable(built.parent)
    moved = built.parent.rename(tmp_path / "moved away")

    assert subprocess.check_output([moved / "bin" / "tool", "a b"], text=True) == "['a b']\n"


@pytest.mark.parametrize("lacking", ["Python", "kernel"])
def test_a_process_is_killed_where_there_are_no_pid_descriptors(monkeypatch, lacking):
    if lacking == "Python":
        monkeypatch.delattr(os, "pidfd_open", raising=False)
    else:
        monkeypatch.setattr(os, "pidfd_open", Mock(side_effect=OSError(errno.ENOSYS, "no")), raising=False)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        machines.kill(machines.adopt(child))

        assert child.returncode == -signal.SIGKILL
