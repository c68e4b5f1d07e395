"""Starts and ends Slurm's machines, and offers them to the cluster as the DispatchBackend `slurm`."""

import json
import os
import shutil
import socket
from pathlib import Path
from typing import Any

from dispatch_sandbox import programs
from dispatch_sandbox.cluster import Cluster
from dispatch_sandbox.commands import SandboxError, run, wait_until
from dispatch_sandbox.folder import Folder, Record, SlurmRecord
from dispatch_sandbox.namespaces import cgroups, machines, network
from dispatch_sandbox.namespaces.provider import Namespaces, booting
from dispatch_sandbox.slurm import configuration
from dispatch_sandbox.slurm.configuration import ADDRESSES, LOGIN, NODES

PACKAGES = ("slurmctld", "slurmd", "slurm-client", "slurm-wlm-basic-plugins", "munge", "openssh-server")
SECRET = {"namespace": "kube-system", "name": "sandbox-slurm"}


class SlurmSite:
    def __init__(self, folder: Folder, record: Record) -> None:
        self._folder = folder
        self._record = record

    @staticmethod
    def check_machine() -> None:
        if obstacle := Namespaces.obstacle():
            raise SandboxError(f"--slurm {obstacle}")

    def alive(self) -> bool:
        own = self._record.slurm
        return own is not None and own.ready and all(map(machines.alive, own.processes.values()))

    def start(self) -> None:
        self.stop()
        own = self._record.slurm = SlurmRecord()
        try:
            self._boot(own)
            wait_until(lambda: self._answers(own), "Slurm's nodes and its login machine", every=0.25)
        except BaseException as error:
            self.stop()
            if isinstance(error, SandboxError):
                raise SandboxError(f"{error}\nSlurm's logs are in {self._folder.logs}.") from error
            raise
        own.ready = True
        self._folder.save(self._record)

    def stop(self) -> None:
        if (own := self._record.slurm) is None:
            return
        for process in own.processes.values():
            machines.end(process)
        cgroups.remove(own.cgroups)
        if own.processes:
            wait_until(lambda: network.unlinked_from_host(own.id), "Slurm's link to the host to go")
        shutil.rmtree(self._folder.slurm, ignore_errors=True)
        self._record.slurm = None
        self._folder.save(self._record)

    def connect(self, node: str, connected: bool) -> None:
        assert self._record.slurm is not None
        network.set_link(self._record.slurm.processes[LOGIN], node, connected)

    def register(self, cluster: Cluster) -> None:
        assert self._record.slurm is not None
        keys = {name: (self._folder.slurm / name).read_text() for name in ("ssh-privatekey", "known_hosts")}
        settings = {
            "ssh": {"host": self._record.slurm.address, "user": configuration.USER, "secret": SECRET},
            "directory": f"{configuration.HOME}/jobs",
            "pollPeriod": "1s",
            "site": {"gpus": False}
            | dict.fromkeys(("requeue", "arrays", "checkpoints", "outputFollow", "outputRetained"), True),
        }
        items: list[dict[str, Any]] = [
            {"apiVersion": "v1", "kind": "Secret", "metadata": SECRET, "stringData": keys},
            {
                "apiVersion": "dispatch-operator.dev/v1alpha1",
                "kind": "DispatchBackend",
                "metadata": {"name": "slurm"},
                "spec": {"adapter": "slurm", "namespaces": ["default"], "settings": settings},
            },
        ]
        manifest = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
        cluster.kubectl("apply", "--server-side", "--force-conflicts", "--filename=-", stdin=manifest)

    def _boot(self, own: SlurmRecord) -> None:
        folder, record = self._folder, self._record
        programs.ensure_on_path("ip", "iproute2")
        environment = {"PATH": configuration.PATH, "DEBIAN_PROGRAMS": str(programs.with_libraries("slurm", *PACKAGES))}
        script = Path(__file__).with_name("machine.sh")
        with booting(folder, record, own, LOGIN, script, environment) as login:
            network.wire_bridge(login, ADDRESSES[LOGIN])
            own.address = network.link_to_host(login, own.id)
            (folder.slurm / "home").mkdir(parents=True)
            os.chown(folder.slurm / "home", configuration.UID, configuration.UID)
            configuration.write(folder.slurm, own.address)
            configuration.write_clients(folder.slurm / "bin", login)
        for name in NODES:
            with booting(folder, record, own, name, script, environment) as node:
                network.join_bridge(login, node, name, ADDRESSES[name])

    def _answers(self, own: SlurmRecord) -> bool:
        if not all(map(machines.alive, own.processes.values())):
            raise SandboxError("one of Slurm's machines stopped as it started")
        try:
            socket.create_connection((own.address, 22), timeout=5).close()
            states = run(self._folder.slurm / "bin" / "sinfo", "--noheader", "--Node", "--partition=main", "-o%t")
        except (OSError, SandboxError):
            return False
        return states.split() == ["idle"] * len(NODES)
