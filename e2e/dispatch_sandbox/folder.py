"""The sandbox's folder: which files in it are ours, and the record that `down` works from.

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

ProviderName = Literal["kind", "namespaces"]


class ProcessId(BaseModel):
    """A pid, and the boot and start time that tell its process from a later one with that number."""

    pid: int
    started: str


class Machines(BaseModel):
    """A set of machines that start and end together."""

    id: str = Field(default_factory=lambda: secrets.token_hex(5))
    ready: bool = False
    processes: dict[str, ProcessId] = {}
    cgroups: list[Path] = []


class SlurmRecord(Machines):
    address: str = ""


class Record(Machines):
    """Saved before each thing that it names takes effect, so a killed `up` leaves nothing unrecorded."""

    provider: ProviderName
    nodes: list[str]
    default_timings: bool = False
    slurm: SlurmRecord | None = None


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.kubeconfig = path / "kubeconfig"
        self.kubectl = path / "bin" / "kubectl"
        self.shared = path / "shared"
        self.state = path / "sandbox-state"
        self.logs = self.state / "logs"
        self.slurm = self.state / "slurm"
        self.audit_log = self.logs / "audit.log"
        self._record = self.state / "record.json"
        self._draft = self.state / "record.json.new"

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Makes a second `up` or `down` of this folder wait for the first."""
        descriptor = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    def load(self) -> Record | None:
        try:
            return Record.model_validate_json(self._record.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return None
        except ValidationError as error:
            raise SandboxError(f"{self._record} is not a sandbox's record") from error

    def save(self, record: Record) -> None:
        self._draft.write_text(record.model_dump_json(indent=2))
        self._draft.replace(self._record)

    def claim(self, record: Record) -> None:
        """Takes our paths, unless that would overwrite something that `down` would later remove."""
        taken = [path for path in (self.kubeconfig, self.kubectl) if os.path.lexists(path)]
        if self.state.exists() and set(self.state.iterdir()) - {self._draft}:
            taken.append(self.state)
        if taken:
            raise SandboxError(f"{taken[0]} exists and is not a sandbox's: move it, or choose another --dir")
        self.state.mkdir(mode=0o700, exist_ok=True)
        self.save(record)
        for path in (self.logs, self.shared, self.kubectl.parent):
            path.mkdir(exist_ok=True)
        # Pods may run as any user.
        if not any(self.shared.iterdir()):
            self.shared.chmod(0o1777)

    def clear(self) -> None:
        """Removes our files, the record last. What jobs wrote to `shared` is the user's, and stays."""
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
