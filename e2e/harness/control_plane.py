"""A real etcd and API server on loopback, with no node. Unlike the sandbox's, this etcd can be saved and restored."""

import shutil
import subprocess

from dispatch_sandbox import control_plane, programs
from dispatch_sandbox.cluster import Cluster
from dispatch_sandbox.commands import run
from dispatch_sandbox.folder import Folder, Inventory
from dispatch_sandbox.namespaces.provider import CONDA_PACKAGES
from harness.waiting import until


class ControlPlane:
    """It has the `kubeconfig`, `kubectl` and `audit_log` that the harness needs of a sandbox."""

    def __init__(self, path):
        folder, inventory = Folder(path), Inventory(provider="processes", nodes=[])
        self.kubeconfig, self.kubectl, self.audit_log = folder.kubeconfig, folder.kubectl, folder.audit_log
        self._folder, self._cluster, self._processes = folder.state, Cluster(folder), []
        self._log = folder.logs / "control-plane.log"
        self._bin = programs.from_conda_forge("kubernetes", *CONDA_PACKAGES) / "bin"
        folder.claim(inventory)
        self.kubectl.symlink_to(self._bin / "kubectl")
        client_port, peer_port, port = control_plane.free_ports(3)
        self._etcd, peer = f"http://127.0.0.1:{client_port}", f"http://127.0.0.1:{peer_port}"
        server = f"https://127.0.0.1:{port}"
        control_plane.write_files(folder, inventory, self._bin / "openssl", outside=server, inside=server)
        self._flags = control_plane.flags(inventory.default_timings, self._etcd, peer)
        # With no controller manager, no namespace gets its default ServiceAccount.
        self._flags["kube-apiserver"] += [
            *control_plane.on_loopback(port),
            "--disable-admission-plugins=ServiceAccount",
        ]

    def start(self):
        for program in ("etcd", "kube-apiserver"):
            self._spawn(program, *self._flags[program])
        until(self._cluster.answers, "the API server", show=self._log.read_text)
        self._cluster.apply_crds()
        until(self._cluster.crds_established, "the CRDs")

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
        member = (flag for flag in self._flags["etcd"] if flag.startswith(("--data-dir", "--initial-")))
        run(tool, "snapshot", "restore", "snapshot", *member, cwd=self._folder)
        self.start()

    def _spawn(self, program, *flags):
        with self._log.open("ab") as log:
            process = subprocess.Popen([self._bin / program, *flags], cwd=self._folder, stdout=log, stderr=log)
        self._processes.append(process)
