"""Assembles the namespace cluster from its parts, recording each before it takes effect."""

import contextlib
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from dispatch_sandbox import programs, settings
from dispatch_sandbox.commands import succeeds, wait_until
from dispatch_sandbox.folder import Folder, Machines, ProcessId, Record
from dispatch_sandbox.namespaces import cgroups, configuration, images, machines, network

CONTROL_PLANE = "control-plane"
CONDA_PACKAGES = (
    *(f"kubernetes-{part}={programs.KUBERNETES}" for part in ("server", "node", "client")),
    *("etcd>=3.4.16", "runc>=1.1", "cni-plugins>=1.3", "coredns>=1.8.4", "openssl>=3"),
)
DEBIAN_PACKAGES = ("containerd", "busybox", "catatonit")


class Namespaces:
    def __init__(self, folder: Folder, record: Record) -> None:
        self._folder = folder
        self._record = record

    @staticmethod
    def obstacle() -> str | None:
        if sys.platform != "linux" or not shutil.which("apt-get"):
            return "needs Debian or Ubuntu Linux"
        if os.geteuid() != 0:
            return "needs root; run it with sudo"
        if not succeeds(*machines.UNSHARE, "--cgroup", "true"):
            return "`unshare` cannot make namespaces; install util-linux, and make a container privileged"
        return cgroups.obstacle()

    def start(self) -> None:
        folder, record = self._folder, self._record
        programs.ensure_on_path("ip", "iproute2")
        kubernetes = programs.from_conda_forge("kubernetes", *CONDA_PACKAGES)
        debian = programs.from_debian("debian", *DEBIAN_PACKAGES)
        folder.kubectl.symlink_to(kubernetes / "bin" / "kubectl")
        flags = settings.controller_manager_flags(record.default_timings)
        environment = {
            "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
            "KUBERNETES_PROGRAMS": str(kubernetes),
            "DEBIAN_PROGRAMS": str(debian),
            "CONTROL_PLANE": network.CONTROL_PLANE,
            "REGISTRY_PORT": str(configuration.REGISTRY_PORT),
        }
        control_environment = environment | {
            "PYTHON": sys.executable,
            "IMAGES": str(images.store(debian)),
            "SERVICES": network.SERVICES,
            "CONTROLLER_FLAGS": " ".join(f"--{flag}={value}" for flag, value in flags.items()),
        }
        with booting(
            folder, record, record, CONTROL_PLANE, machines.SCRIPTS / "control-plane.sh", control_environment
        ) as control:
            network.wire_control_plane(control, len(record.nodes))
            api_address = network.link_to_host(control, record.id)
            configuration.write(folder, record, kubernetes / "bin" / "openssl", api_address)
        for number, name in enumerate(record.nodes, 1):
            node_environment = environment | {"ADDRESS": network.node_address(number)}
            with booting(folder, record, record, name, machines.SCRIPTS / "node.sh", node_environment) as node:
                network.wire_node(control, node, name, number, len(record.nodes))

    def stop(self) -> None:
        record = self._record
        for process in record.processes.values():
            machines.end(process)
        cgroups.remove(record.cgroups)
        if record.processes:
            wait_until(lambda: network.unlinked_from_host(record.id), "the link to the host to go")

    def alive(self) -> bool:
        processes = self._record.processes.values()
        return bool(processes) and all(machines.alive(process) for process in processes)

    def restart_api_server(self) -> None:
        request = self._folder.state / "restart-api-server"
        request.touch()
        wait_until(lambda: not request.exists(), "the API server to die")

    def connect(self, node: str, connected: bool) -> None:
        network.set_link(self._record.processes[CONTROL_PLANE], node, connected)


@contextlib.contextmanager
def booting(
    folder: Folder, record: Record, group: Machines, name: str, script: Path, environment: dict[str, str]
) -> Iterator[ProcessId]:
    """Adds a machine to `group`, which is the record or a part of it."""
    own = cgroups.paths(f"dispatch-{group.id}-{name}")
    group.cgroups += own
    folder.save(record)
    for path in own:
        cgroups.create(path)
    log = folder.logs / f"{name}.log"
    with machines.booting(script, own, environment | {"MACHINE": name}, folder.state, log) as process:
        group.processes[name] = process
        folder.save(record)
        yield process
