"""Starts and ends Slurm's machines, and offers them to the cluster as the DispatchBackend `slurm`."""

import os
import shutil
import socket
from pathlib import Path

from dispatch_sandbox import programs
from dispatch_sandbox.cluster import Cluster
from dispatch_sandbox.commands import SandboxError, run, undone_on_failure, wait_until
from dispatch_sandbox.folder import Folder, Inventory, SlurmInventory
from dispatch_sandbox.namespaces import machines, network
from dispatch_sandbox.namespaces.provider import booting, shut_down
from dispatch_sandbox.slurm import configuration
from dispatch_sandbox.slurm.configuration import ADDRESSES, LOGIN, NODES

PACKAGES = ("slurmctld", "slurmd", "slurm-client", "slurm-wlm-basic-plugins", "munge", "openssh-server")
SECRET = {"namespace": "kube-system", "name": "sandbox-slurm"}


class SlurmSite:
    def __init__(self, folder: Folder, inventory: Inventory) -> None:
        self._folder = folder
        self._inventory = inventory

    def alive(self) -> bool:
        slurm = self._inventory.slurm
        return slurm is not None and slurm.ready and all(map(machines.alive, slurm.processes.values()))

    def start(self) -> None:
        self.stop()
        slurm = self._inventory.slurm = SlurmInventory()
        with undone_on_failure(self.stop, f"Slurm's logs are in {self._folder.logs}."):
            self._boot(slurm)
            wait_until(lambda: self._answers(slurm), "Slurm's nodes and its login machine", every=0.25)
        slurm.ready = True
        self._folder.save(self._inventory)

    def stop(self) -> None:
        if (slurm := self._inventory.slurm) is None:
            return
        shut_down(slurm, "Slurm's link to the host")
        shutil.rmtree(self._folder.slurm, ignore_errors=True)
        self._inventory.slurm = None
        self._folder.save(self._inventory)

    def set_connected(self, node: str, connected: bool) -> None:
        assert self._inventory.slurm is not None
        network.set_link(self._inventory.slurm.processes[LOGIN], node, connected)

    def register(self, cluster: Cluster) -> None:
        assert self._inventory.slurm is not None
        keys = {name: (self._folder.slurm / name).read_text() for name in ("ssh-privatekey", "known_hosts")}
        settings = {
            "ssh": {"host": self._inventory.slurm.address, "user": configuration.USER, "secret": SECRET},
            "directory": f"{configuration.HOME}/jobs",
            "pollPeriod": "1s",
            "site": {"gpus": False}
            | dict.fromkeys(("requeue", "arrays", "checkpoints", "outputFollow", "outputRetained"), True),
        }
        cluster.apply(
            {"apiVersion": "v1", "kind": "Secret", "metadata": SECRET, "stringData": keys},
            {
                "apiVersion": "dispatch-operator.dev/v1alpha1",
                "kind": "DispatchBackend",
                "metadata": {"name": "slurm"},
                "spec": {"adapter": "slurm", "namespaces": ["default"], "settings": settings},
            },
        )

    def _boot(self, slurm: SlurmInventory) -> None:
        folder, inventory = self._folder, self._inventory
        programs.ensure_on_path("ip", "iproute2")
        environment = {"DEBIAN_PROGRAMS": str(programs.from_debian_with_libraries("slurm", *PACKAGES))}
        script = Path(__file__).with_name("machine.sh")
        with booting(folder, inventory, slurm, LOGIN, script, environment) as login:
            network.wire_bridge(login, ADDRESSES[LOGIN])
            slurm.address = network.link_to_host(login, slurm.id)
            (folder.slurm / "home").mkdir(parents=True)
            os.chown(folder.slurm / "home", configuration.UID, configuration.UID)
            configuration.write(folder.slurm, slurm.address)
            configuration.write_clients(folder.slurm / "bin", login)
        for name in NODES:
            with booting(folder, inventory, slurm, name, script, environment) as node:
                network.join_bridge(login, node, name, ADDRESSES[name])

    def _answers(self, slurm: SlurmInventory) -> bool:
        if not all(map(machines.alive, slurm.processes.values())):
            raise SandboxError("one of Slurm's machines stopped as it started")
        try:
            socket.create_connection((slurm.address, 22), timeout=5).close()
            states = run(self._folder.slurm / "bin" / "sinfo", "--noheader", "--Node", "--partition=main", "-o%t")
        except (OSError, SandboxError):
            return False
        return states.split() == ["idle"] * len(NODES)
