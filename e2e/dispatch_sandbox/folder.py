"""The sandbox's folder: which files in it are ours, and the inventory that tells `down` what to remove.

The folder may hold the user's own files too, so only the paths named here are ever removed.
"""

import contextlib
import fcntl
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from dispatch_sandbox.commands import SandboxError

ProviderName = Literal["kind", "namespaces", "processes"]
# Where Slurm's machines see `Folder.exported`.
EXPORTED_TO_SLURM = Path("/mnt/sandbox")


class ProcessId(BaseModel):
    """A pid, with the boot id and start time that distinguish its process from a later one with the same pid."""

    pid: int
    started: str


class MachineGroup(BaseModel):
    """A set of machines that start and end together."""

    id: str = Field(default_factory=lambda: secrets.token_hex(5))
    ready: bool = False
    processes: dict[str, ProcessId] = {}
    cgroups: list[Path] = []


class SlurmInventory(MachineGroup):
    address: str = ""


class S3Inventory(MachineGroup):
    address: str = ""
    # The machines that have a link to the store. One that was rebooted is another process, and needs a new link.
    linked: dict[str, ProcessId] = {}


class Inventory(MachineGroup):
    """All that `up` has made. Each thing is saved here first, so `down` finds it even if `up` was killed."""

    provider: ProviderName
    nodes: list[str]
    default_timings: bool = False
    slurm: SlurmInventory | None = None
    s3: S3Inventory | None = None
    torch: bool = False
    # How the provider `processes` starts each of its programs, and starts it again.
    commands: dict[str, list[str]] = {}


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.kubeconfig = path / "kubeconfig"
        self.kubectl = path / "bin" / "kubectl"
        self.shared = path / "shared"
        self.state = path / "sandbox-state"
        self.logs = self.state / "logs"
        self.slurm = self.state / "slurm"
        self.s3 = self.state / "s3"
        self.images = self.state / "images"
        self.exported = self.state / "exported"
        self.torch = self.exported / "torch"
        self.s3_file = self.exported / "s3.env"
        self.audit_log = self.logs / "audit.log"
        self._inventory_file = self.state / "record.json"
        self._draft = self.state / "record.json.new"

    def cut_off_mark(self, node: str) -> Path:
        """While this file exists, the node's agent neither sends nor hears anything."""
        return self.state / f"{node}.cut-off"

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Makes a second `up` or `down` of this folder wait for the first."""
        descriptor = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    def load(self) -> Inventory | None:
        try:
            return Inventory.model_validate_json(self._inventory_file.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return None
        except ValidationError as error:
            raise SandboxError(f"{self._inventory_file} is not a sandbox's record") from error

    def save(self, inventory: Inventory) -> None:
        self._draft.write_text(inventory.model_dump_json(indent=2))
        self._draft.replace(self._inventory_file)

    def claim(self, inventory: Inventory) -> None:
        """Creates our files. Fails if the user has something at one of our paths, since `down` would remove it."""
        taken = [path for path in (self.kubeconfig, self.kubectl) if os.path.lexists(path)]
        if self.state.exists() and set(self.state.iterdir()) - {self._draft}:
            taken.append(self.state)
        if taken:
            raise SandboxError(f"{taken[0]} exists and is not a sandbox's: move it, or choose another --dir")
        self.state.mkdir(mode=0o700, exist_ok=True)
        self.state.chmod(0o700)
        self.save(inventory)
        for path in (self.logs, self.shared, self.exported, self.kubectl.parent):
            path.mkdir(exist_ok=True)
        # Pods and Slurm jobs may run as any user, unless they are our own processes.
        self.exported.chmod(0o755)
        if not any(self.shared.iterdir()):
            self.shared.chmod(0o700 if inventory.provider == "processes" else 0o1777)

    def clear(self) -> None:
        """Removes our files, the inventory last. What jobs wrote to `shared` is the user's, and stays."""
        for path in (self.kubeconfig, self.kubectl, self._draft):
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                path.unlink()
        for path in self.state.iterdir():
            if path.is_dir():
                shutil.rmtree(path)
        shutil.rmtree(self.state)
        for path in (self.kubectl.parent, self.shared):
            with contextlib.suppress(OSError):
                path.rmdir()
