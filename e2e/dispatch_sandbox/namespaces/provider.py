"""Assembles the namespace cluster from its parts, and saves each in the inventory before it starts."""

import contextlib
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from dispatch_sandbox import programs, settings
from dispatch_sandbox.commands import succeeds, wait_until
from dispatch_sandbox.folder import Folder, Inventory, MachineGroup, ProcessId
from dispatch_sandbox.namespaces import cgroups, configuration, images, machines, network

CONTROL_PLANE = "control-plane"
CONDA_PACKAGES = (
    *(f"kubernetes-{part}={programs.KUBERNETES}" for part in ("server", "node", "client")),
    *("etcd>=3.4.16", "runc>=1.1", "cni-plugins>=1.3", "coredns>=1.8.4", "openssl>=3"),
)
DEBIAN_PACKAGES = ("containerd", "busybox", "catatonit")


class Namespaces:
    def __init__(self, folder: Folder, inventory: Inventory) -> None:
        self._folder = folder
        self._inventory = inventory

    @staticmethod
    def unmet_requirement() -> str | None:
        if sys.platform != "linux" or not shutil.which("apt-get"):
            return "needs Debian or Ubuntu Linux"
        if os.geteuid() != 0:
            return "needs root; run it with sudo"
        if not succeeds(*machines.UNSHARE, "--cgroup", "true"):
            return "`unshare` cannot make namespaces; install util-linux, and make a container privileged"
        return cgroups.unmet_requirement()

    def start(self) -> None:
        folder, inventory = self._folder, self._inventory
        programs.ensure_on_path("ip", "iproute2")
        kubernetes = programs.from_conda_forge("kubernetes", *CONDA_PACKAGES)
        debian = programs.from_debian("debian", *DEBIAN_PACKAGES)
        folder.kubectl.symlink_to(kubernetes / "bin" / "kubectl")
        flags = settings.controller_manager_flags(inventory.default_timings)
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
            folder, inventory, inventory, CONTROL_PLANE, machines.SCRIPTS / "control-plane.sh", control_environment
        ) as control:
            network.wire_control_plane(control, len(inventory.nodes))
            api_address = network.link_to_host(control, inventory.id)
            configuration.write(folder, inventory, kubernetes / "bin" / "openssl", api_address)
        for number, name in enumerate(inventory.nodes, 1):
            node_environment = environment | {"ADDRESS": network.node_address(number)}
            with booting(folder, inventory, inventory, name, machines.SCRIPTS / "node.sh", node_environment) as node:
                network.wire_node(control, node, name, number, len(inventory.nodes))

    def stop(self) -> None:
        inventory = self._inventory
        for process in inventory.processes.values():
            machines.kill(process)
        cgroups.remove(inventory.cgroups)
        if inventory.processes:
            wait_until(lambda: network.remove_host_link(inventory.id), "the link to the host to go")

    def alive(self) -> bool:
        processes = self._inventory.processes.values()
        return bool(processes) and all(machines.alive(process) for process in processes)

    def restart_api_server(self) -> None:
        request = self._folder.state / "restart-api-server"
        request.touch()
        wait_until(lambda: not request.exists(), "the API server to die")

    def set_connected(self, node: str, connected: bool) -> None:
        network.set_link(self._inventory.processes[CONTROL_PLANE], node, connected)


@contextlib.contextmanager
def booting(
    folder: Folder, inventory: Inventory, group: MachineGroup, name: str, script: Path, environment: dict[str, str]
) -> Iterator[ProcessId]:
    """Adds a machine to `group`, which is the inventory itself or its `slurm` part."""
    own = cgroups.paths(f"dispatch-{group.id}-{name}")
    group.cgroups += own
    folder.save(inventory)
    for path in own:
        cgroups.create(path)
    log = folder.logs / f"{name}.log"
    with machines.booting(script, own, environment | {"MACHINE": name}, folder.state, log) as process:
        group.processes[name] = process
        folder.save(inventory)
        yield process
