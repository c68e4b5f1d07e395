"""The provider for machines with a Docker engine: kind, shaped to look like the namespace cluster."""

import json
import os
from pathlib import Path
from typing import Any

import yaml

from dispatch_sandbox import programs, settings
from dispatch_sandbox.cluster import Cluster
from dispatch_sandbox.commands import run, succeeds
from dispatch_sandbox.folder import Folder, Inventory

# The image names that every sandbox offers, and the public image that is pulled for each.
IMAGES = {"busybox:latest": "busybox:1.37", "python:sandbox": "python:3.12-alpine"}
# The mangle table sees forwarded pod traffic as well as the node's own.
DROP_RULES = (("PREROUTING", "-i", "eth0", "-j", "DROP"), ("POSTROUTING", "-o", "eth0", "-j", "DROP"))


class Kind:
    def __init__(self, folder: Folder, inventory: Inventory) -> None:
        self._folder = folder
        self._inventory = inventory
        self._name = f"dispatch-{inventory.id}"

    @staticmethod
    def unmet_requirement() -> str | None:
        return None if succeeds("docker", "info") else "no Docker engine answers; install and start Docker"

    def start(self) -> None:
        folder = self._folder
        tools = programs.from_conda_forge("kind", "kubernetes-kind=0.31.0", f"kubernetes-client={programs.KUBERNETES}")
        folder.kubectl.symlink_to(tools / "bin" / "kubectl")
        (folder.state / "audit.yaml").write_text(yaml.safe_dump(settings.AUDIT_POLICY))
        # If the API server created the log, only root could read it. It keeps the owner of one that exists.
        folder.audit_log.touch()
        run(
            *(tools / "bin" / "kind", "create", "cluster", "--name", self._name, "--config=-"),
            f"--image=kindest/node:v{programs.KUBERNETES}",
            f"--kubeconfig={folder.kubeconfig}",
            stdin=yaml.safe_dump(self.config()),
            timeout=1200,
        )
        self._switch_to_token()
        for node in self._inventory.nodes:
            for name, source in IMAGES.items():
                inside = ("docker", "exec", self.container(node))
                run(*inside, "crictl", "pull", source, timeout=600)
                tags = (f"docker.io/library/{image}" for image in (source, name))
                run(*inside, "ctr", "--namespace=k8s.io", "images", "tag", "--force", *tags)

    def stop(self) -> None:
        if containers := self._containers("--all"):
            # Pods write as root, and the user could not remove what they left.
            owner = f"{os.getuid()}:{os.getgid()}"
            for node in self._inventory.nodes:
                succeeds("docker", "exec", self.container(node), "chown", "-Rh", owner, "/mnt/shared")
            run("docker", "rm", "--force", "--volumes", *containers)

    def alive(self) -> bool:
        return len(self._containers()) > len(self._inventory.nodes)

    def restart_api_server(self) -> None:
        crictl = ("docker", "exec", f"{self._name}-control-plane", "crictl")
        run(*crictl, "stop", "--timeout=0", run(*crictl, "ps", "--quiet", "--name=kube-apiserver").strip())

    def set_connected(self, node: str, connected: bool) -> None:
        iptables = ("docker", "exec", self.container(node), "iptables", "--wait", "--table", "mangle")
        for rule in DROP_RULES:
            if succeeds(*iptables, "--check", *rule) == connected:
                run(*iptables, "--delete" if connected else "--insert", *rule)

    def reboot(self, node: str) -> None:
        run("docker", "restart", "-t", "0", self.container(node))

    def config(self) -> dict[str, Any]:
        folder, inventory = self._folder, self._inventory
        # kind writes kubeadm's v1beta3 for this Kubernetes, in which extra arguments are a map.
        audit = {
            "extraArgs": {
                "audit-policy-file": "/audit/policy.yaml",
                "audit-log-path": "/audit/logs/audit.log",
                "audit-log-maxsize": "100000",
            },
            "extraVolumes": [{"name": "audit", "hostPath": "/audit", "mountPath": "/audit"}],
        }
        timings = {"extraArgs": settings.controller_manager_flags(inventory.default_timings)}
        cluster = {"kind": "ClusterConfiguration", "apiServer": audit, "controllerManager": timings}
        audit_mounts = [
            _mount(folder.state / "audit.yaml", "/audit/policy.yaml"),
            _mount(folder.logs, "/audit/logs"),
        ]
        workers = [
            {
                "role": "worker",
                "extraMounts": [_mount(folder.shared, "/mnt/shared")],
                "kubeadmConfigPatches": [json.dumps({"kind": "JoinConfiguration", "nodeRegistration": {"name": node}})],
            }
            for node in inventory.nodes
        ]
        return {
            "apiVersion": "kind.x-k8s.io/v1alpha4",
            "kind": "Cluster",
            "kubeadmConfigPatches": [
                json.dumps(cluster),
                json.dumps(settings.kubelet(inventory.default_timings)),
            ],
            "nodes": [{"role": "control-plane", "extraMounts": audit_mounts}, *workers],
        }

    def _switch_to_token(self) -> None:
        kubectl = Cluster(self._folder).kubectl
        account = "sandbox-admin"
        kubectl("create", "serviceaccount", account, "--namespace=kube-system")
        grant = ("--clusterrole=cluster-admin", f"--serviceaccount=kube-system:{account}")
        kubectl("create", "clusterrolebinding", account, *grant)
        token = kubectl("create", "token", account, "--namespace=kube-system", "--duration=8760h").strip()
        path = self._folder.kubeconfig
        cluster = yaml.safe_load(path.read_text())["clusters"][0]["cluster"]
        settings.write_kubeconfig(path, cluster["server"], cluster["certificate-authority-data"], token)

    def container(self, node: str) -> str:
        number = self._inventory.nodes.index(node) + 1
        return f"{self._name}-worker{number if number > 1 else ''}"

    def _containers(self, *options: str) -> list[str]:
        label = f"--filter=label=io.x-k8s.kind.cluster={self._name}"
        return run("docker", "ps", "--quiet", label, *options).split()


def _mount(source: Path, target: str) -> dict[str, str]:
    return {"hostPath": str(source), "containerPath": target}
