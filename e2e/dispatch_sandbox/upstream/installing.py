"""Starts a project's controllers on the cluster's first node, and waits until they are ready."""

import fcntl
import shutil
import time
from functools import partial
from pathlib import Path

from dispatch_sandbox.cluster import Cluster
from dispatch_sandbox.commands import run, wait_until
from dispatch_sandbox.folder import Folder, Inventory
from dispatch_sandbox.kind import Kind
from dispatch_sandbox.upstream import manifests
from dispatch_sandbox.upstream.controllers import CONTROLLERS, Controller, Project, program

LABEL = "sandbox.dispatch-operator.dev/controller"


def install(folder: Folder, inventory: Inventory, cluster: Cluster, name: Project) -> None:
    """Safe to repeat, and to call from several processes at once. The first call on a machine compiles for minutes."""
    built = {controller: program(controller) for controller in CONTROLLERS[name]}
    with (folder.state / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for controller, path in built.items():
            if not cluster.kubectl("get", "deployments", "--all-namespaces", _selector(controller), "--output=name"):
                _start(cluster, controller, inventory.nodes[0], _copy_to_node(folder, inventory, controller, path))
        for controller in built:
            what = f"{controller.name} to be ready; see `kubectl get pods --all-namespaces {_selector(controller)}`"
            wait_until(partial(_is_ready, cluster, controller), what, timeout=240, every=1)
        if name == "kueue":
            cluster.kubectl("label", "--overwrite", "namespace", "default", f"{manifests.KUEUE_LABEL}=true")


def _copy_to_node(folder: Folder, inventory: Inventory, controller: Controller, path: Path) -> str:
    """Returns the program's path as the first node sees it."""
    if inventory.provider == "kind":
        target = f"/opt/{controller.name}"
        run("docker", "cp", path, f"{Kind(folder, inventory).container(inventory.nodes[0])}:{target}")
        return target
    (folder.state / "upstream").mkdir(exist_ok=True)
    shutil.copy(path, folder.state / "upstream" / controller.name)
    return f"/run/state/upstream/{controller.name}"


def _start(cluster: Cluster, controller: Controller, node: str, path: str) -> None:
    *others, deployment = manifests.for_sandbox(controller, cluster, node, path)
    for metadata in (deployment["metadata"], deployment["spec"]["template"]["metadata"]):
        metadata["labels"][LABEL] = controller.name
    # The Deployment goes alone, so that it exists only if everything else does.
    cluster.apply(*others)
    cluster.apply(deployment)


def _is_ready(cluster: Cluster, controller: Controller) -> bool:
    pods = ("pods", "--all-namespaces", _selector(controller))
    if "True" in cluster.kubectl("get", *pods, '--output=jsonpath={..conditions[?(@.type=="Ready")].status}'):
        return True
    # A controller writes its webhook's certificate to a Secret, and waits for the file. The kubelet would take
    # up to 90 s to notice, unless the pod changes.
    cluster.kubectl("annotate", "--overwrite", *pods, f"{LABEL}-checked={time.time()}")
    return False


def _selector(controller: Controller) -> str:
    return f"--selector={LABEL}={controller.name}"
