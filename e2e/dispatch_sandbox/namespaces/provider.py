"""Assembles the namespace cluster from its parts, and saves each in the inventory before it starts."""

import contextlib
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from dispatch_sandbox import programs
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
        kubernetes, debian = _programs()
        folder.kubectl.symlink_to(kubernetes / "bin" / "kubectl")
        environment = _environment(kubernetes, debian)
        control_environment = environment | {
            "PYTHON": sys.executable,
            "IMAGES": str(images.store(debian)),
            "GOGC": os.environ.get("GOGC", "100"),
        }
        with booting(
            folder, inventory, inventory, CONTROL_PLANE, machines.SCRIPTS / "control-plane.sh", control_environment
        ) as control:
            network.wire_control_plane(control, len(inventory.nodes))
            api_address = network.link_to_host(control, inventory.id)
            configuration.write(folder, inventory, kubernetes / "bin" / "openssl", api_address)
        for name in inventory.nodes:
            self._boot_node(name, environment)

    def stop(self) -> None:
        shut_down(self._inventory, "the link to the host")

    def alive(self) -> bool:
        processes = self._inventory.processes.values()
        return bool(processes) and all(machines.alive(process) for process in processes)

    def restart_api_server(self) -> None:
        request = self._folder.state / "restart-api-server"
        request.touch()
        wait_until(lambda: not request.exists(), "the API server to die")

    def set_connected(self, node: str, connected: bool) -> None:
        network.set_link(self._inventory.processes[CONTROL_PLANE], node, connected)

    def reboot(self, node: str) -> None:
        inventory, environment = self._inventory, _environment(*_programs())
        machines.kill(inventory.processes[node])
        cgroups.remove(_cgroups_of(inventory, node))
        network.remove_link(inventory.processes[CONTROL_PLANE], node)
        self._boot_node(node, environment)

    def _boot_node(self, name: str, environment: dict[str, str]) -> None:
        inventory = self._inventory
        number = inventory.nodes.index(name) + 1
        environment = environment | {"ADDRESS": network.node_address(number)}
        with booting(self._folder, inventory, inventory, name, machines.SCRIPTS / "node.sh", environment) as node:
            network.wire_node(inventory.processes[CONTROL_PLANE], node, name, number, len(inventory.nodes))


def debian_programs() -> Path:
    return programs.from_debian("debian", *DEBIAN_PACKAGES)


def _programs() -> tuple[Path, Path]:
    """The folders with Kubernetes' programs and with Debian's."""
    return programs.from_conda_forge("kubernetes", *CONDA_PACKAGES), debian_programs()


def _environment(kubernetes: Path, debian: Path) -> dict[str, str]:
    return {
        "KUBERNETES_PROGRAMS": str(kubernetes),
        "DEBIAN_PROGRAMS": str(debian),
        "CONTROL_PLANE": network.CONTROL_PLANE,
        "REGISTRY_PORT": str(configuration.REGISTRY_PORT),
    }


def _cgroups_of(group: MachineGroup, machine: str) -> list[Path]:
    """A machine that is rebooted keeps its paths, whichever cgroup the caller is in."""
    name = f"dispatch-{group.id}-{machine}"
    return [path for path in group.cgroups if path.stem == name] or cgroups.paths(name)


def shut_down(group: MachineGroup, link: str) -> None:
    """Ends the group's machines. `link` is what an error calls their link to the host."""
    for process in group.processes.values():
        machines.kill(process)
    cgroups.remove(group.cgroups)
    if group.processes:
        wait_until(lambda: network.remove_host_link(group.id), f"{link} to go")


@contextlib.contextmanager
def booting(
    folder: Folder, inventory: Inventory, group: MachineGroup, name: str, script: Path, environment: dict[str, str]
) -> Iterator[ProcessId]:
    """Adds a machine to `group`, which is the inventory itself or its `slurm` or `s3` part."""
    own = _cgroups_of(group, name)
    group.cgroups += [path for path in own if path not in group.cgroups]
    folder.save(inventory)
    log = folder.logs / f"{name}.log"
    with machines.booting(script, own, environment | {"MACHINE": name}, folder.state, log) as process:
        group.processes[name] = process
        folder.save(inventory)
        yield process
