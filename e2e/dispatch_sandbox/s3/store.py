"""Starts and ends the store's machine, links the other machines to it, and publishes its variables.

The store has one address, that of its link to the host. Each machine has a link of its own to that address, so one
set of variables works everywhere, and a node that is cut off from its cluster still reaches the store.
"""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from dispatch_sandbox import programs
from dispatch_sandbox.cluster import Cluster
from dispatch_sandbox.commands import SandboxError, undone_on_failure, wait_until
from dispatch_sandbox.folder import Folder, Inventory, ProcessId, S3Inventory
from dispatch_sandbox.namespaces import machines, network
from dispatch_sandbox.namespaces.provider import booting, shut_down
from dispatch_sandbox.slurm.configuration import ADDRESSES as SLURM_ADDRESSES

MINIO = "2025.01.20.14.49.07"
MACHINE = "s3"
PORT = 9000
BUCKET = "checkpoints"
SECRET = {"namespace": "default", "name": "sandbox-s3"}


def minio_program() -> Path:
    return programs.from_conda_forge("minio", f"minio-server={MINIO}") / "bin" / "minio"


class S3Store:
    def __init__(self, folder: Folder, inventory: Inventory) -> None:
        self._folder = folder
        self._inventory = inventory

    def alive(self) -> bool:
        s3 = self._inventory.s3
        return s3 is not None and s3.ready and machines.alive(s3.processes[MACHINE])

    def environment(self) -> dict[str, str]:
        lines = self._folder.s3_file.read_text().splitlines()
        return dict(line.removeprefix("export ").split("=", 1) for line in lines)

    def start(self) -> None:
        self.stop()
        s3 = self._inventory.s3 = S3Inventory()
        with undone_on_failure(self.stop, f"The S3 store's logs are in {self._folder.logs}."):
            self._boot(s3)
            wait_until(lambda: self._answers(s3), "the S3 store", every=0.1)
        s3.ready = True
        self._folder.save(self._inventory)

    def stop(self) -> None:
        if (s3 := self._inventory.s3) is None:
            return
        shut_down(s3, "the S3 store's link to the host")
        shutil.rmtree(self._folder.s3, ignore_errors=True)
        self._folder.s3_file.unlink(missing_ok=True)
        self._inventory.s3 = None
        self._folder.save(self._inventory)

    def link_machines(self) -> None:
        """Links each machine that has started since the last call. Does nothing if there is no store."""
        s3 = self._inventory.s3
        if s3 is None or not self.alive():
            return
        for name, process, address, pods in self._clients():
            if s3.linked.get(name) != process and machines.alive(process):
                network.link_to_store(s3.processes[MACHINE], s3.address, process, name, address, pods)
                s3.linked[name] = process
                self._folder.save(self._inventory)

    def register(self, cluster: Cluster) -> None:
        cluster.apply({"apiVersion": "v1", "kind": "Secret", "metadata": SECRET, "stringData": self.environment()})

    def _clients(self) -> Iterator[tuple[str, ProcessId, str, str | None]]:
        """Each machine's name, process and address, and the subnet of its pods."""
        inventory = self._inventory
        for number, name in enumerate(inventory.nodes, 1):
            yield name, inventory.processes[name], network.node_address(number), network.pod_subnet(number)
        if inventory.slurm:
            for name, process in inventory.slurm.processes.items():
                yield name, process, SLURM_ADDRESSES[name], None

    def _boot(self, s3: S3Inventory) -> None:
        folder, script = self._folder, Path(__file__).with_name("machine.sh")
        environment = {"MINIO": str(minio_program())}
        with booting(folder, self._inventory, s3, MACHINE, script, environment) as machine:
            network.wire_store(machine)
            s3.address = network.link_to_host(machine, s3.id)
            # MinIO takes a folder that it finds at its first start as a bucket.
            (folder.s3 / "data" / BUCKET).mkdir(parents=True)
            variables = _new_variables(s3.address)
            folder.s3_file.write_text("".join(f"export {name}={value}\n" for name, value in variables.items()))
            # For Slurm's user. The state folder keeps the host's other users out.
            folder.s3_file.chmod(0o644)

    def _answers(self, s3: S3Inventory) -> bool:
        if not machines.alive(s3.processes[MACHINE]):
            raise SandboxError("the S3 store stopped as it started")
        try:
            with closing(HTTPConnection(s3.address, PORT, timeout=10)) as connection:
                connection.request("GET", "/minio/health/cluster")
                return connection.getresponse().status == HTTPStatus.OK
        except (OSError, HTTPException):
            return False


def _new_variables(address: str) -> dict[str, str]:
    """No value needs quotes in a shell."""
    return {
        "AWS_ACCESS_KEY_ID": secrets.token_hex(10),
        "AWS_SECRET_ACCESS_KEY": secrets.token_hex(20),
        "AWS_ENDPOINT_URL": f"http://{address}:{PORT}",
        "AWS_REGION": "us-east-1",
        # boto3 reads the region from this one.
        "AWS_DEFAULT_REGION": "us-east-1",
        # Without this, obstore refuses an endpoint that has no TLS.
        "AWS_ALLOW_HTTP": "true",
    }
