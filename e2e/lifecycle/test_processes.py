"""The promises of the provider `processes`, on real clusters that these tests bring up and down themselves."""

import contextlib
import json
import shutil
import socket
import ssl
import subprocess
from pathlib import Path

import pytest
import requests

from dispatch_sandbox import Sandbox
from dispatch_sandbox.commands import run
from dispatch_sandbox.folder import Folder
from harness.jobs import unique
from harness.kube import BIN, Kube
from harness.waiting import until

EXAMPLES = Path(__file__).parents[2] / "examples"
PODS = "/api/v1/namespaces/default/pods"
# It leaves its session, its parent and its environment behind.
RUNAWAY = "(setsid env -i sleep 600 >/dev/null 2>&1 &)"


@pytest.fixture(scope="module", autouse=True)
def provider():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DISPATCH_SANDBOX_PROVIDER", "processes")
        # Neither may reach etcd or a pod.
        patch.setenv("ETCD_DATA_DIR", "elsewhere")
        patch.setenv("USERS_SECRET", "secret")
        yield


def processes_in(folder):
    """The /proc folder of each process whose working folder is, or was, under this one."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            found += [process] * str((process / "cwd").readlink()).startswith(str(folder))
    return found


def listening(folder):
    sockets = set()
    for process in processes_in(folder):
        for descriptor in process.glob("fd/*"):
            with contextlib.suppress(OSError):
                sockets.add(descriptor.readlink().name)
    rows = [line.split() for name in ("tcp", "tcp6") for line in Path("/proc/net", name).read_text().splitlines()[1:]]
    return [row[1].split(":") for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets]


class Pod:
    def __init__(self, kube, script, main=None, **spec):
        self.kube, self.name = kube, unique("pod")
        self.path = f"{PODS}/{self.name}"
        container = {"name": "main", "image": "ignored", "command": ["sh", "-c", script]}
        container["volumeMounts"] = [{"name": "shared", "mountPath": "/data"}]
        volumes = [{"name": "shared", "hostPath": {"path": "/mnt/shared"}}]
        spec = {"restartPolicy": "Never", "containers": [container | (main or {})], "volumes": volumes} | spec
        # The finalizer keeps the last status of a deleted pod.
        kube.call("POST", PODS, {"metadata": {"name": self.name, "finalizers": ["example.com/keep"]}, "spec": spec})

    def log(self, *flags):
        return self.kube.kubectl("logs", self.name, *flags, check=False).stdout

    def says(self, words):
        until(lambda: words in self.log(), f"{words!r} in the log")
        return self

    def ends(self):
        until(lambda: self.kube.get(self.path)["status"]["phase"] in ("Succeeded", "Failed"), "the pod's end")
        return self.kube.get(self.path)["status"]

    def exit(self):
        return self.ends()["containerStatuses"][0]["state"]["terminated"]


class TestARunningCluster:
    @pytest.fixture(scope="class")
    @staticmethod
    def kube(tmp_path_factory):
        sandbox = Sandbox(tmp_path_factory.mktemp("sandbox") / "an 'odd' $name")
        try:
            assert "Images are ignored" in run(BIN / "dispatch-sandbox", "up", "--dir", sandbox.dir, timeout=280)
            yield Kube(sandbox)
        finally:
            sandbox.down()

    def test_the_first_example_succeeds_under_the_real_operator(self, kube):
        with subprocess.Popen(["dispatch-operator", "run"], env=kube.env) as operator:
            try:
                kube.kubectl("apply", "-f", EXAMPLES / "hello.yaml")
                kube.kubectl("wait", "dj/hello", "--for=jsonpath={.status.phase}=Succeeded", "--timeout=90s")
                assert kube.kubectl("dispatch", "logs", "hello").stdout == "hello\n"
            finally:
                operator.terminate()

    def test_every_port_is_on_loopback_and_answers_nobody_without_credentials(self, kube):
        state, ports = kube.sandbox.logs.parent, listening(kube.sandbox.dir)
        api_port = int(kube.settings.host.rpartition(":")[2])
        # Two of etcd's, the API server's, and one for each node.
        assert [address for address, _ in ports] == ["0100007F"] * 5
        assert [path.stat().st_mode & 0o077 for path in (state, kube.sandbox.kubeconfig)] == [0, 0]

        def answer(port, *, with_certificate):
            context = ssl.create_default_context(cafile=state / "tls.crt")
            if with_certificate:
                context.load_cert_chain(state / "tls.crt", state / "tls.key")
            with (
                contextlib.suppress(ssl.SSLError, ConnectionError),
                context.wrap_socket(
                    socket.create_connection(("127.0.0.1", port), 30), server_hostname="localhost"
                ) as s,
            ):
                s.sendall(b"GET /version HTTP/1.1\r\nHost: localhost\r\n\r\n")
                return s.recv(5)
            return b""

        for port in {int(port, 16) for _, port in ports} - {api_port}:
            assert (answer(port, with_certificate=False), answer(port, with_certificate=True)) == (b"", b"HTTP/")
        with requests.Session() as anonymous:
            anonymous.trust_env = False
            assert anonymous.get(f"{kube.settings.host}/version", verify=str(state / "tls.crt")).status_code == 401

    def test_a_pod_gets_its_variables_and_volumes_and_leaves_its_code_its_message_and_no_process(self, kube):
        env = [{"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]
        env += [{"name": "FILE", "value": "/data/$(POD)"}, {"name": "TEXT", "value": "$$(POD) /database a/data"}]
        script = f'{RUNAWAY}; echo "$TEXT$USERS_SECRET" >"$FILE"; seq 2; printf why >/dev/termination-log; exit 7'

        pod = Pod(kube, script, {"env": env})

        assert pod.exit().items() >= {"exitCode": 7, "reason": "Error", "message": "why"}.items()
        assert (kube.sandbox.shared / pod.name).read_text() == "$(POD) /database a/data\n"
        assert (pod.log(), pod.log("--tail=1"), pod.log("--limit-bytes=1")) == ("1\n2\n", "2\n", "1")
        assert [p for p in processes_in(kube.sandbox.dir) if (p / "comm").read_text() == "sleep\n"] == []

    def test_a_deleted_pod_gets_term_and_is_killed_after_its_grace_period(self, kube):
        loop = "echo ready; while :; do sleep 0.1; done"
        polite = Pod(kube, f"trap 'echo saved; exit 3' TERM; {loop}", terminationGracePeriodSeconds=600).says("ready")
        stubborn = Pod(kube, f"trap '' TERM; {loop}", terminationGracePeriodSeconds=1).says("ready")
        with kube.request("GET", f"{polite.path}/log", stream=True, follow="true") as followed:
            for pod in (polite, stubborn):
                kube.call("DELETE", pod.path)

            assert followed.text == "ready\nsaved\n"
        assert (polite.exit()["exitCode"], stubborn.exit()["exitCode"]) == (3, 137)

    def test_a_deadline_ends_a_pod(self, kube):
        assert Pod(kube, "sleep 600", activeDeadlineSeconds=1).ends()["reason"] == "DeadlineExceeded"

    @pytest.mark.parametrize(
        ("main", "spec", "named"),
        [
            ({"resources": {"limits": {"memory": "1Gi"}}}, {}, "containers[main].resources.limits.memory"),
            ({"livenessProbe": {"exec": {"command": ["true"]}}}, {}, "containers[main].livenessProbe"),
            ({"command": []}, {}, "the entrypoint of the image"),
            ({"command": ["no-such-program"]}, {}, "no-such-program: executable file not found"),
            ({}, {"restartPolicy": "OnFailure"}, "restartPolicy: OnFailure"),
            ({}, {"volumes": [{"name": "shared", "secret": {"secretName": "s"}}]}, "volumes[shared].secret"),
            ({}, {"volumes": [{"name": "shared", "configMap": {"name": "gone"}}]}, "there is no ConfigMap gone"),
        ],
    )
    def test_a_pod_that_cannot_be_run_fails_and_says_why(self, kube, main, spec, named):
        status = Pod(kube, "echo ran >/data/ran", main, **spec).ends()

        assert (status["phase"], named in json.dumps(status)) == ("Failed", True), status
        assert not (kube.sandbox.shared / "ran").exists()

    def test_a_cut_off_node_is_lost_and_hears_of_no_deletion_while_its_processes_go_on(self, kube):
        ticks = kube.sandbox.shared / "ticks"
        pod = Pod(kube, "while echo >>/data/ticks; do echo on; sleep 0.1; done", nodeName="node-2").says("on")

        kube.sandbox.partition("node-2")
        kube.call("DELETE", pod.path)
        kube.await_node("node-2", ready=False)
        when_lost = ticks.stat().st_size
        until(lambda: ticks.stat().st_size > when_lost, "a tick from the lost node")
        assert pod.log() == ""
        kube.sandbox.heal("node-2")

        assert pod.exit()["exitCode"] == 143
        kube.await_node("node-2", ready=True)

    def test_a_reboot_runs_no_pod_twice_and_nodes_outlast_the_api_server(self, kube):
        before = Pod(kube, "echo started; sleep 600", nodeName="node-1").says("started")

        kube.sandbox.reboot("node-1")
        kube.sandbox.restart_api_server()

        assert (before.exit()["reason"], before.log()) == ("Unknown", "started\n")
        assert Pod(kube, "true", nodeName="node-2").ends()["phase"] == "Succeeded"


@pytest.fixture
def sandbox(tmp_path):
    sandbox = Sandbox(tmp_path / "sandbox")
    yield sandbox
    sandbox.down()


def test_down_ends_every_process_of_its_own_and_no_other(sandbox):
    sandbox.up(nodes=1)
    Pod(Kube(sandbox), f"{RUNAWAY}; mkdir -p locked/in; chmod 0 locked; trap '' TERM HUP; echo on; sleep 600").says(
        "on"
    )

    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, cwd=sandbox.logs) as bystander:
        run(BIN / "dispatch-sandbox", "down", "--dir", sandbox.dir)

        assert processes_in(sandbox.dir) == [Path(f"/proc/{bystander.pid}")]
    assert list(sandbox.dir.iterdir()) == []


@pytest.mark.parametrize("reached", ["kube-apiserver.log", "node-2.log"])
def test_down_cleans_up_after_an_up_that_was_killed(sandbox, reached):
    with subprocess.Popen([BIN / "dispatch-sandbox", "up", "--dir", sandbox.dir]) as up:
        try:
            until((sandbox.logs / reached).exists, reached, 240)
        finally:
            up.kill()
    assert processes_in(sandbox.dir)
    assert not Folder(sandbox.dir).load().ready

    run(BIN / "dispatch-sandbox", "down", "--dir", sandbox.dir)

    assert processes_in(sandbox.dir) == []
    assert list(sandbox.dir.iterdir()) == []


def test_a_cluster_whose_folder_is_deleted_stops_by_itself(sandbox):
    sandbox.up(nodes=1)
    assert processes_in(sandbox.dir)

    shutil.rmtree(sandbox.dir, ignore_errors=True)

    until(lambda: not processes_in(sandbox.dir), "its processes to end")
