"""The one interface to a sandbox, for the command line and for tests.

All state is in the folder, so any process can pick up a sandbox that another started.
"""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from dispatch_sandbox import pytorch, upstream
from dispatch_sandbox.cluster import Cluster
from dispatch_sandbox.commands import SandboxError, Unsupported, wait_until
from dispatch_sandbox.folder import EXPORTED_TO_SLURM, Folder, Inventory, ProviderName
from dispatch_sandbox.kind import Kind
from dispatch_sandbox.namespaces import torch_image
from dispatch_sandbox.namespaces.provider import Namespaces
from dispatch_sandbox.processes.provider import Processes
from dispatch_sandbox.provider import Provider
from dispatch_sandbox.s3.store import S3Store
from dispatch_sandbox.slurm.configuration import NODES as SLURM_NODES
from dispatch_sandbox.slurm.site import SlurmSite
from dispatch_sandbox.upstream.controllers import Project

MAX_NODES = 32
PROVIDERS: dict[ProviderName, type[Provider]] = {"kind": Kind, "namespaces": Namespaces, "processes": Processes}
ROOT_NEEDED = "root on Debian or Ubuntu, with DISPATCH_SANDBOX_PROVIDER=namespaces"
CONTAINERS_NEEDED = "a Docker engine, or root on Debian or Ubuntu"
PROCESSES_NOTICE = (
    "The control plane is real, but no node has a kubelet: pods run as your own processes, with this machine's\n"
    "programs. Images are ignored, and nothing is isolated. A pod with a memory limit or a probe is refused."
)

log = logging.getLogger(__name__)


def choose_provider() -> ProviderName:
    """The first provider that can run here, or the one that DISPATCH_SANDBOX_PROVIDER names."""
    wanted = os.environ.get("DISPATCH_SANDBOX_PROVIDER")
    if wanted and wanted not in PROVIDERS:
        raise SandboxError(f"DISPATCH_SANDBOX_PROVIDER is {wanted!r}; choose from {', '.join(PROVIDERS)}")
    reasons = []
    for name, provider in PROVIDERS.items():
        if wanted and name != wanted:
            continue
        if (reason := provider.unmet_requirement()) is None:
            return name
        reasons.append(f"\n  {name}: {reason}")
    raise SandboxError("no provider can start a cluster here." + "".join(reasons))


def next_provider(failed: ProviderName) -> str:
    """What to tell someone whose cluster did not start."""
    names = list(PROVIDERS)
    for name in names[names.index(failed) + 1 :]:
        if PROVIDERS[name].unmet_requirement() is None:
            return f"The next one that can run here is {name}: export DISPATCH_SANDBOX_PROVIDER={name}, and try again."
    return "No later one can run here."


def require_namespaces(provider: ProviderName, option: str) -> None:
    if provider != "namespaces":
        raise Unsupported(f"{option} does not work with the provider {provider}; it needs {ROOT_NEEDED}", ROOT_NEEDED)


def require_containers(provider: ProviderName, option: str) -> None:
    if provider == "processes":
        message = f"{option} does not work with the provider {provider}; it needs {CONTAINERS_NEEDED}"
        raise Unsupported(message, CONTAINERS_NEEDED)


def require_root(option: str) -> None:
    if reason := Namespaces.unmet_requirement():
        raise Unsupported(f"{option} {reason}", ROOT_NEEDED)


class Sandbox:
    def __init__(self, dir: str | os.PathLike[str] = ".sandbox") -> None:
        self._folder = Folder(Path(dir).resolve())
        self._cluster = Cluster(self._folder)
        self.dir = self._folder.path
        self.kubeconfig = self._folder.kubeconfig
        self.kubectl = self._folder.kubectl
        self.shared = self._folder.shared
        self.logs = self._folder.logs
        self.audit_log = self._folder.audit_log
        self.slurm_programs = self._folder.slurm / "bin"
        self.slurm_home = self._folder.slurm / "home"
        self.s3_file = self._folder.s3_file
        # These two are paths as Slurm jobs see them.
        self.slurm_torch = EXPORTED_TO_SLURM / self._folder.torch.name / "bin"
        self.slurm_s3_file = EXPORTED_TO_SLURM / self.s3_file.name

    @property
    def running(self) -> bool:
        inventory = self._folder.load()
        return inventory is not None and inventory.ready and self._provider(inventory).alive()

    @property
    def nodes(self) -> list[str]:
        inventory = self._folder.load()
        return inventory.nodes if inventory else []

    @property
    def provider(self) -> ProviderName:
        """That of the running cluster, or else the one that `up` would use."""
        return self._running_inventory().provider if self.running else choose_provider()

    @property
    def s3_environment(self) -> dict[str, str]:
        """The variables with which pods, Slurm jobs and the host reach the S3 store."""
        store = S3Store(self._folder, self._running_inventory())
        if not store.alive():
            raise SandboxError(f"the sandbox in {self.dir} has no S3 store; add one with `dispatch-sandbox up --s3`")
        return store.environment()

    def up(self, nodes: int = 2, *, default_timings: bool = False) -> bool:
        """Starts the cluster. If it already runs as asked, only applies the CRDs again and returns False."""
        if not 1 <= nodes <= MAX_NODES:
            raise SandboxError(f"a sandbox has 1 to {MAX_NODES} nodes, not {nodes}")
        if self.dir.exists() and not self.dir.is_dir():
            raise SandboxError(f"{self.dir} is not a folder")
        self.dir.mkdir(parents=True, exist_ok=True)
        with self._folder.locked():
            inventory = self._folder.load()
            if inventory and self.running:
                self._refresh(inventory, nodes, default_timings)
                return False
            if inventory:
                log.info("Removing what is left of an earlier sandbox")
                self._remove()
            names = [f"node-{number}" for number in range(1, nodes + 1)]
            self._start(Inventory(provider=choose_provider(), nodes=names, default_timings=default_timings))
            return True

    def add_slurm(self) -> bool:
        """Starts Slurm beside the running cluster, and registers it. Returns False if it was running already."""
        with self._locked_inventory() as inventory:
            site = SlurmSite(self._folder, inventory)
            if not (was_alive := site.alive()):
                require_root("--slurm")
                site.start()
            S3Store(self._folder, inventory).link_machines()
            # A backend that is there may have been opened to more namespaces since.
            if not (was_alive and self._cluster.kubectl("get", "dispatchbackend/slurm", "--ignore-not-found")):
                site.register(self._cluster)
            return not was_alive

    def add_torch(self) -> bool:
        """Gives every node the image `torch:sandbox`, and Slurm `slurm_torch`. Returns False if they had them."""
        inventory = self._running_inventory()
        require_namespaces(inventory.provider, "--torch")
        if inventory.torch:
            return False
        # The first build takes minutes, so it does not hold the folder's lock.
        environment = pytorch.environment()
        with self._locked_inventory() as inventory:
            if inventory.torch:
                return False
            torch_image.install(self._folder, inventory, environment)
            inventory.torch = True
            self._folder.save(inventory)
            return True

    def add_s3(self) -> bool:
        """Starts the S3 store, and writes the Secret `default/sandbox-s3`. Returns False if it was running already."""
        with self._locked_inventory() as inventory:
            require_namespaces(inventory.provider, "--s3")
            store = S3Store(self._folder, inventory)
            if not (was_alive := store.alive()):
                store.start()
            store.link_machines()
            store.register(self._cluster)
            return not was_alive

    def add_kubeflow(self) -> None:
        """Runs Kubeflow Trainer, JobSet and the Training Operator. Add it before Kueue, which looks for their kinds."""
        self._add_upstream("kubeflow")

    def add_kueue(self) -> None:
        """Runs Kueue, which manages the namespaces that have the label `upstream.KUEUE_LABEL`."""
        self._add_upstream("kueue")

    def down(self) -> bool:
        """Removes the cluster, in whatever state it is. Returns False if there was none."""
        if not self.dir.is_dir():
            return False
        with self._folder.locked():
            return self._remove()

    def partition(self, node: str) -> None:
        """Cuts the node off at once. Its processes go on, and still reach `/mnt/shared`."""
        self._set_connected(node, False)

    def heal(self, node: str) -> None:
        """Reconnects the node at once. It turns Ready again at its next heartbeat."""
        self._set_connected(node, True)

    def reboot(self, node: str) -> None:
        """Cuts the node's power and starts it again. It returns before the kubelet is back."""
        with self._locked_inventory() as inventory:
            if node not in inventory.nodes:
                raise SandboxError(f"there is no node {node!r}; the nodes are {', '.join(inventory.nodes)}")
            self._provider(inventory).reboot(node)
            S3Store(self._folder, inventory).link_machines()

    def restart_api_server(self) -> None:
        """Kills the API server, and returns when a new one answers."""
        with self._locked_inventory() as inventory:
            self._provider(inventory).restart_api_server()
        wait_until(self._cluster.answers, "the API server", timeout=180, every=0.25)

    def _add_upstream(self, project: Project) -> None:
        inventory = self._running_inventory()
        require_containers(inventory.provider, f"--{project}")
        upstream.install(self._folder, inventory, self._cluster, project)

    def _provider(self, inventory: Inventory) -> Provider:
        return PROVIDERS[inventory.provider](self._folder, inventory)

    def _start(self, inventory: Inventory) -> None:
        provider = self._provider(inventory)

        def wait_for(what: str, condition: Callable[[], bool]) -> None:
            wait_until(lambda: condition() or not provider.alive(), what, timeout=180, every=0.25)
            if not provider.alive():
                raise SandboxError(f"the cluster stopped while waiting for {what}")

        self._folder.claim(inventory)
        try:
            provider.start()
            wait_for("the API server", self._cluster.answers)
            self._cluster.apply_crds()
            wait_for("the CRDs", self._cluster.crds_established)
            wait_for("the nodes", lambda: self._cluster.can_run_pods(inventory.nodes))
        except (SandboxError, OSError) as error:
            lines = [str(error), f"Logs stay in {self.logs} until the next `up` or `down`."]
            try:
                provider.stop()
            except (SandboxError, OSError) as second:
                lines.append(f"It could not be stopped either, so use another --dir until `down` works: {second}")
            lines.append(f"The provider {inventory.provider} did not start. {next_provider(inventory.provider)}")
            raise SandboxError("\n".join(lines)) from error
        except BaseException:
            self._remove()
            raise
        inventory.ready = True
        self._folder.save(inventory)

    def _refresh(self, inventory: Inventory, nodes: int, default_timings: bool) -> None:
        if (len(inventory.nodes), inventory.default_timings) != (nodes, default_timings):
            options = f"--nodes {len(inventory.nodes)}" + " --default-timings" * inventory.default_timings
            raise SandboxError(f"a sandbox already runs in {self.dir} with {options}; take it down first")
        self._cluster.apply_crds()
        wait_until(self._cluster.crds_established, "the CRDs", every=0.25)

    def _remove(self) -> bool:
        inventory = self._folder.load()
        if inventory is None:
            return False
        S3Store(self._folder, inventory).stop()
        SlurmSite(self._folder, inventory).stop()
        self._provider(inventory).stop()
        self._folder.clear()
        return True

    def _running_inventory(self) -> Inventory:
        inventory = self._folder.load()
        if inventory is None or not self.running:
            raise SandboxError(f"no sandbox runs in {self.dir}; start one with `dispatch-sandbox up`")
        return inventory

    @contextmanager
    def _locked_inventory(self) -> Iterator[Inventory]:
        # Checked before the lock too, because a folder that does not exist cannot be locked.
        self._running_inventory()
        with self._folder.locked():
            yield self._running_inventory()

    def _set_connected(self, node: str, connected: bool) -> None:
        inventory = self._running_inventory()
        slurm = SlurmSite(self._folder, inventory)
        nodes = [*inventory.nodes, *(SLURM_NODES if slurm.alive() else ())]
        if node not in nodes:
            raise SandboxError(f"there is no node {node!r}; the nodes are {', '.join(nodes)}")
        (slurm if node in SLURM_NODES else self._provider(inventory)).set_connected(node, connected)
