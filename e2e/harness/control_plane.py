"""A real etcd and API server on loopback, with no node. Unlike the sandbox's, this etcd can be saved and restored."""

import json
import shutil
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

from dispatch_sandbox import programs, settings
from dispatch_sandbox.commands import run, succeeds
from dispatch_sandbox.namespaces.provider import CONDA_PACKAGES
from harness.waiting import until

CRDS = Path(__file__).parents[2] / "crds"


def _free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


class ControlPlane:
    """It has the `kubeconfig`, `kubectl` and `audit_log` that the harness needs of a sandbox."""

    def __init__(self, folder):
        self._folder, self._processes = folder, []
        self._bin = programs.from_conda_forge("kubernetes", *CONDA_PACKAGES) / "bin"
        self.kubeconfig, self.kubectl = folder / "kubeconfig", self._bin / "kubectl"
        self.audit_log = folder / "audit.log"
        (folder / "audit.json").write_text(json.dumps(settings.AUDIT_POLICY))
        client_port, peer_port, self._port = _free_ports(3)
        self._etcd, peer = f"http://127.0.0.1:{client_port}", f"http://127.0.0.1:{peer_port}"
        self._member = ["--data-dir=etcd", f"--initial-cluster=default={peer}", f"--initial-advertise-peer-urls={peer}"]
        self._listen = [f"--listen-peer-urls={peer}", f"--listen-client-urls={self._etcd}"]
        certificate = ("-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1", "-out", "tls.crt")
        run(self._bin / "openssl", "req", "-x509", "-noenc", "-keyout", "tls.key", *certificate, cwd=folder)
        (folder / "tokens.csv").write_text("secret,admin,admin,system:masters\n")
        server = {"server": f"https://127.0.0.1:{self._port}", "certificate-authority": str(folder / "tls.crt")}
        entries = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": "secret"}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        }
        self.kubeconfig.write_text(json.dumps(entries | {"current-context": "test"}))

    def start(self):
        self._spawn("etcd", *self._member, *self._listen, f"--advertise-client-urls={self._etcd}", "--unsafe-no-fsync")
        self._spawn(
            *("kube-apiserver", f"--etcd-servers={self._etcd}", f"--secure-port={self._port}"),
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
            *("--tls-cert-file=tls.crt", "--tls-private-key-file=tls.key", "--token-auth-file=tokens.csv"),
            *("--service-account-key-file=tls.crt", "--service-account-signing-key-file=tls.key"),
            *("--service-account-issuer=test", "--disable-admission-plugins=ServiceAccount"),
            *("--authorization-mode=RBAC", "--audit-policy-file=audit.json", f"--audit-log-path={self.audit_log}"),
        )
        kubectl = self.kubectl, f"--kubeconfig={self.kubeconfig}"
        until(lambda: succeeds(*kubectl, "get", "--raw", "/readyz"), "the API server", show=self._log.read_text)
        run(*kubectl, "apply", "--server-side", "-f", CRDS)
        run(*kubectl, "wait", "--for=condition=Established", "--timeout=90s", "-f", CRDS)

    def stop(self):
        while self._processes:
            self._processes[-1].kill()
            self._processes.pop().wait()

    def save(self):
        run(self._bin / "etcdctl", f"--endpoints={self._etcd}", "snapshot", "save", "snapshot", cwd=self._folder)

    def restore(self):
        self.stop()
        shutil.rmtree(self._folder / "etcd")
        # etcd 3.5 moved this command to etcdutl.
        tool = next(path for name in ("etcdutl", "etcdctl") if (path := self._bin / name).exists())
        run(tool, "snapshot", "restore", "snapshot", *self._member, cwd=self._folder)
        self.start()

    @property
    def _log(self):
        return self._folder / "control-plane.log"

    def _spawn(self, program, *flags):
        with self._log.open("ab") as log:
            process = subprocess.Popen([self._bin / program, *flags], cwd=self._folder, stdout=log, stderr=log)
        self._processes.append(process)
