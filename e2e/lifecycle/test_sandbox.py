"""The sandbox's promises, checked on real clusters that these tests bring up and down themselves."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest
import yaml

from dispatch_sandbox import Sandbox
from dispatch_sandbox.commands import run, wait_until

COMMAND = Path(sys.executable).with_name("dispatch-sandbox")
# Writable, but moved by the kernel itself.
COUNTERS = {"ns_last_pid", "perf_event_max_sample_rate", "tcp_fastopen_key"}


def kubectl(sandbox: Sandbox, *args: str, stdin: str = "") -> str:
    return run(sandbox.kubectl, f"--kubeconfig={sandbox.kubeconfig}", *args, stdin=stdin).strip()


def start_pod(sandbox: Sandbox, name: str, node: str, script: str, image: str = "busybox") -> None:
    container = {
        "name": "main",
        "image": image,
        "command": ["sh", "-c", script],
        "volumeMounts": [{"name": "shared", "mountPath": "/shared"}],
    }
    spec = {
        "nodeName": node,
        "hostname": name,
        "subdomain": "ranks",
        "containers": [container],
        "volumes": [{"name": "shared", "hostPath": {"path": "/mnt/shared"}}],
    }
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": "ranks"}}}
    kubectl(sandbox, "create", "--filename=-", stdin=json.dumps(pod | {"spec": spec}))
    kubectl(sandbox, "wait", "--for=condition=Ready", f"pod/{name}", "--timeout=60s")


def host_settings() -> dict[str, str]:
    found = {}
    if shutil.which("iptables-save"):
        # Only the rules: the other lines hold times and packet counts.
        found["iptables"] = str([line for line in run("iptables-save").splitlines() if line.startswith("-")])
    for folder, _, names in os.walk("/proc/sys"):
        for path in (Path(folder, name) for name in names if name not in COUNTERS):
            with contextlib.suppress(OSError):
                if path.stat().st_mode & 0o200:
                    found[str(path)] = path.read_text()
    return found


def host_resources() -> set[str]:
    """Everything that a sandbox makes outside its folder. A process shows as its namespaces."""
    found = {f"link {path.name}" for path in Path("/sys/class/net").iterdir()}
    found |= {f"route {line}" for line in Path("/proc/net/route").read_text().splitlines()}
    found |= {f"mount {line}" for line in Path("/proc/self/mounts").read_text().splitlines()}
    cgroups = (folder for folder, _, _ in os.walk("/sys/fs/cgroup"))
    found |= {f"cgroup {folder}" for folder in cgroups if "dispatch-" in folder or "kubepods" in folder}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            found |= {str((process / "ns" / kind).readlink()) for kind in ("net", "pid", "mnt")}
    return found


@pytest.fixture
def sandbox(tmp_path: Path) -> Iterator[Sandbox]:
    # Longer than a socket's path may be, and awkward for a shell.
    sandbox = Sandbox(tmp_path / ("a long, 'odd' $name " * 6).strip())
    yield sandbox
    sandbox.down()


def test_down_leaves_the_host_and_the_users_files_as_they_were(sandbox: Sandbox) -> None:
    (sandbox.dir / "bin").mkdir(parents=True)
    (sandbox.dir / "bin" / "mine").write_text("kept")
    settings, resources = host_settings(), host_resources()

    sandbox.up(nodes=1)
    start_pod(sandbox, "writer", "node-1", "echo kept > /shared/result; sleep 600")
    wait_until((sandbox.shared / "result").exists, "the pod's result")
    assert host_resources() > resources
    assert settings.items() - host_settings().items() == set()
    sandbox.down()

    assert host_resources() - resources == set()
    assert host_settings() == settings
    left = {str(path.relative_to(sandbox.dir)) for path in sandbox.dir.rglob("*")}
    assert left == {"bin", "bin/mine", "shared", "shared/result"}


def test_slurm_changes_nothing_on_the_host_and_goes_with_the_sandbox(sandbox: Sandbox) -> None:
    settings, resources, users = host_settings(), host_resources(), Path("/etc/passwd").read_text()

    run(COMMAND, "up", "--nodes=1", "--slurm", "--dir", sandbox.dir, timeout=280)
    assert not sandbox.add_slurm()
    assert kubectl(sandbox, "get", "dispatchbackend/slurm", "-o=jsonpath={.spec.namespaces[*]}") == "default"
    run(sandbox.slurm_programs / "sbatch", "--nodes=2", "--chdir=/mnt/home", "--output=log", "--wrap=srun sleep 600")
    wait_until((sandbox.slurm_home / "log").exists, "the Slurm job to start")
    sandbox.down()

    assert host_resources() - resources == set()
    assert (host_settings(), Path("/etc/passwd").read_text()) == (settings, users)
    assert list(sandbox.dir.iterdir()) == []


def test_the_s3_store_outlasts_a_reboot_and_goes_with_the_sandbox(sandbox: Sandbox) -> None:
    settings, resources = host_settings(), host_resources()

    run(COMMAND, "up", "--nodes=1", "--s3", "--dir", sandbox.dir, timeout=280)
    assert not sandbox.add_s3()
    sandbox.reboot("node-1")
    start_pod(sandbox, "client", "node-1", "sleep 600")
    health = f"{sandbox.s3_environment['AWS_ENDPOINT_URL']}/minio/health/live"
    kubectl(sandbox, "exec", "client", "--", "wget", "-qO-", health)
    sandbox.down()

    assert host_resources() - resources == set()
    assert host_settings() == settings
    assert list(sandbox.dir.iterdir()) == []


@pytest.mark.parametrize("reached", ["control-plane.log", "node-1.log", "node-1.kubelet.log", "s3.minio.log"])
def test_down_cleans_up_after_an_up_that_was_killed(sandbox: Sandbox, reached: str) -> None:
    resources = host_resources()
    with subprocess.Popen([COMMAND, "up", "--s3", "--dir", sandbox.dir]) as up:
        try:
            wait_until((sandbox.logs / reached).exists, reached, timeout=240, every=0.002)
        finally:
            up.kill()
    assert host_resources() > resources
    # The store starts last, when the cluster already runs.
    assert sandbox.running == (reached == "s3.minio.log")

    run(COMMAND, "down", "--dir", sandbox.dir)

    assert host_resources() - resources == set()
    assert list(sandbox.dir.iterdir()) == []


def test_a_node_comes_back_from_a_reboot_when_containerd_is_slow_to_recover(sandbox: Sandbox) -> None:
    sandbox.up(nodes=1)
    start_pod(sandbox, "before", "node-1", "sleep 600")
    # containerd reads each old container's status as it starts. A pipe in the file's place holds it there.
    (status,) = sandbox.logs.parent.glob("node-1/lib/containerd/*.cri/containers/*/status")
    saved = status.read_bytes()
    status.unlink()
    os.mkfifo(status)

    sandbox.reboot("node-1")
    log = sandbox.logs / "node-1.kubelet.log"
    wait_until(lambda: log.read_text().count("server is not initialized yet") > 1, "the kubelet's second try")
    status.write_bytes(saved)

    start_pod(sandbox, "after", "node-1", "echo back; sleep 600")
    assert kubectl(sandbox, "logs", "after") == "back"


class TestARunningCluster:
    @pytest.fixture(scope="class")
    @staticmethod
    def cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Sandbox]:
        sandbox = Sandbox(tmp_path_factory.mktemp("sandbox"))
        try:
            sandbox.up()
            yield sandbox
        finally:
            sandbox.down()

    def test_a_second_up_keeps_the_cluster_and_its_crds(self, cluster: Sandbox) -> None:
        kubeconfig = cluster.kubeconfig.read_text()

        assert "already up" in run(COMMAND, "up", "--dir", cluster.dir)

        assert cluster.kubeconfig.read_text() == kubeconfig
        assert "token" in yaml.safe_load(kubeconfig)["users"][0]["user"]
        assert "dispatchjobs.dispatch-operator.dev" in kubectl(cluster, "get", "crds")

    def test_a_pod_reaches_one_on_another_node_by_name(self, cluster: Sandbox) -> None:
        kubectl(cluster, "create", "service", "clusterip", "ranks", "--clusterip=None")
        start_pod(cluster, "rank-0", "node-1", "while true; do echo hello | nc -l -p 80; done")
        start_pod(cluster, "rank-1", "node-2", "sleep 600", image="python:sandbox")
        name = "rank-0.ranks.default.svc.cluster.local"
        python = f"import socket; print(socket.create_connection(('{name}', 80)).recv(5).decode())"

        for client in (f"nc {name} 80", f'python3 -c "{python}"'):
            retrying = f"for try in $(seq 50); do {client} && break; sleep 0.1; done"
            assert kubectl(cluster, "exec", "rank-1", "--", "sh", "-c", retrying) == "hello"

    def test_the_audit_log_has_writes_with_their_user_agent_and_no_reads(self, cluster: Sandbox) -> None:
        kubectl(cluster, "create", "configmap", "audited")
        kubectl(cluster, "get", "configmap", "audited")

        lines = [line for line in cluster.audit_log.read_text().splitlines() if '"audited"' in line]
        events = [json.loads(line) for line in lines]
        assert [(e["verb"], e["userAgent"].split("/")[0]) for e in events] == [("create", "kubectl")]

    def test_a_partitioned_node_is_lost_while_its_processes_go_on(self, cluster: Sandbox) -> None:
        ticks = cluster.shared / "ticks"
        start_pod(cluster, "ticker", "node-2", "echo on; while sleep 0.1; do echo >> /shared/ticks; done")

        cluster.partition("node-2")
        kubectl(cluster, "wait", "--for=condition=Ready=Unknown", "node/node-2", "--timeout=30s")
        when_lost = ticks.stat().st_size
        wait_until(lambda: ticks.stat().st_size > when_lost, "a tick from the lost node", timeout=10)
        cluster.heal("node-2")

        kubectl(cluster, "wait", "--for=condition=Ready", "node/node-2", "--timeout=60s")
        assert kubectl(cluster, "get", "pod/ticker", "-o=jsonpath={..restartCount}") == "0"
        assert kubectl(cluster, "logs", "ticker") == "on"
