"""Starts the control plane and the agents on loopback, and saves each in the inventory before it runs."""

import os
import signal
import subprocess
import sys
from pathlib import Path

from dispatch_sandbox import control_plane, programs
from dispatch_sandbox.cluster import Cluster
from dispatch_sandbox.commands import SandboxError, succeeds, wait_until
from dispatch_sandbox.folder import Folder, Inventory
from dispatch_sandbox.namespaces import machines
from dispatch_sandbox.processes import KEEPER

API_SERVER = "kube-apiserver"
CONDA_PACKAGES = (
    *(f"kubernetes-{part}={programs.KUBERNETES}" for part in ("server", "client")),
    *("etcd>=3.4.16", "openssl>=3"),
)


class Processes:
    def __init__(self, folder: Folder, inventory: Inventory) -> None:
        self._folder = folder
        self._inventory = inventory

    @staticmethod
    def unmet_requirement() -> str | None:
        return None if sys.platform == "linux" else "needs Linux"

    def start(self) -> None:
        folder, inventory = self._folder, self._inventory
        tools = programs.from_conda_forge("control-plane", *CONDA_PACKAGES) / "bin"
        folder.kubectl.symlink_to(tools / "kubectl")
        etcd, etcd_peer, api = control_plane.free_ports(3)
        server = _url(api)
        control_plane.write_files(folder, inventory, tools / "openssl", outside=server, inside=server)
        flags = control_plane.flags(inventory.default_timings, _url(etcd), _url(etcd_peer))
        # Every user of this machine reaches loopback, and whoever can write a pod runs commands as us.
        for side in ("--", "--peer-"):
            files = ("cert-file=tls.crt", "key-file=tls.key", "trusted-ca-file=tls.crt")
            flags["etcd"] += [side + flag for flag in (*files, "client-cert-auth")]
        flags[API_SERVER] += [
            *("--etcd-cafile=tls.crt", "--etcd-certfile=tls.crt", "--etcd-keyfile=tls.key"),
            "--service-cluster-ip-range=10.96.0.0/16",
            *("--anonymous-auth=false", "--kubelet-certificate-authority=tls.crt"),
            *control_plane.on_loopback(api),
        ]
        agent = [sys.executable, "-P", "-m", "dispatch_sandbox.processes.agent"]
        inventory.commands = {name: [str(tools / name), *words] for name, words in flags.items()}
        inventory.commands |= {node: [*agent, node] for node in inventory.nodes}
        for name in inventory.commands:
            self._start(name)
            if name == API_SERVER:
                wait_until(self._api_server_answers, "the API server", timeout=180, every=0.25)

    def stop(self) -> None:
        for name in reversed(self._inventory.processes):
            self._kill(name)
        # Only root could remove the files of a folder that a pod has made read-only.
        mend = ("-exec", "chmod", "u+rwx", "{}", ";")
        for node in self._inventory.nodes:
            succeeds("find", self._folder.state / node, "-type", "d", "!", "-perm", "-700", *mend, timeout=120)

    def alive(self) -> bool:
        processes = self._inventory.processes.values()
        return bool(processes) and all(map(machines.alive, processes))

    def restart_api_server(self) -> None:
        self._kill(API_SERVER)
        self._start(API_SERVER)

    def set_connected(self, node: str, connected: bool) -> None:
        if connected:
            self._folder.cut_off_mark(node).unlink(missing_ok=True)
        else:
            self._folder.cut_off_mark(node).touch()

    def reboot(self, node: str) -> None:
        self._kill(node)
        self.set_connected(node, True)
        self._start(node)

    def _start(self, name: str) -> None:
        state = self._folder.state
        # etcd would take settings from these.
        environment = {key: value for key, value in os.environ.items() if not key.startswith("ETCD_")}
        # A pod finds `python` even on a machine that has only `python3`.
        environment["PATH"] = os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)])
        with (self._folder.logs / f"{name}.log").open("ab") as log:
            keeper = subprocess.Popen(
                [*KEEPER, state, *self._inventory.commands[name]],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                cwd=state,
                env=environment,
                start_new_session=True,
            )
        assert keeper.stdin is not None
        with keeper.stdin as go:
            self._inventory.processes[name] = machines.adopt(keeper)
            self._folder.save(self._inventory)
            go.write(b"go\n")

    def _kill(self, name: str) -> None:
        machines.kill(self._inventory.processes[name], signal.SIGHUP)

    def _api_server_answers(self) -> bool:
        for name, process in self._inventory.processes.items():
            if not machines.alive(process):
                raise SandboxError(f"{name} stopped as it started")
        return Cluster(self._folder).answers()


def _url(port: int) -> str:
    return f"https://127.0.0.1:{port}"
