"""Gives the nodes the image `torch:sandbox` without unpacking gigabytes on each.

The image in the registry holds a placeholder. Once a node has pulled it, the environment is hard-linked into the
unpacked layer, so all nodes share one copy on disk and in memory. A container that writes to a file gets its own copy.
"""

import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from dispatch_sandbox.commands import SandboxError, run, succeeds
from dispatch_sandbox.folder import Folder, Inventory
from dispatch_sandbox.namespaces import images
from dispatch_sandbox.namespaces.provider import debian_programs

LAYERS = "lib/containerd/io.containerd.snapshotter.v1.overlayfs/snapshots/*/fs"


def install(folder: Folder, inventory: Inventory, environment: Path) -> None:
    """Can be run again after it failed or was cut short."""
    shutil.rmtree(folder.torch, ignore_errors=True)
    if not succeeds("cp", "--archive", "--link", "--no-target-directory", environment, folder.torch, timeout=600):
        # The cache is on another file system.
        shutil.rmtree(folder.torch, ignore_errors=True)
        run("cp", "--archive", environment, folder.torch, timeout=1800)
    images.add_torch_placeholder(folder.images, debian_programs())
    with ThreadPoolExecutor() as pool:
        list(pool.map(partial(_install_on_node, folder, inventory), inventory.nodes))


def _install_on_node(folder: Folder, inventory: Inventory, node: str) -> None:
    enter = ("nsenter", f"--target={inventory.processes[node].pid}", "--mount", "--net")
    ctr = ("/run/debian-programs/usr/bin/ctr", "--connect-timeout=1m", "--namespace=k8s.io")
    try:
        run(*enter, *ctr, "images", "pull", "--hosts-dir=/run/state/registries", f"docker.io/{images.TORCH}")
    except SandboxError as error:
        raise SandboxError(f"{node} cannot pull torch:sandbox; if it is cut off, heal it first. {error}") from error
    markers = list((folder.state / node).glob(f"{LAYERS}/{images.TORCH_MARKER}"))
    if not markers:
        raise SandboxError(f"cannot find where {node} unpacked torch:sandbox")
    for marker in markers:
        run("cp", "--archive", "--link", "--force", "--no-target-directory", folder.torch, marker.parent, timeout=600)
