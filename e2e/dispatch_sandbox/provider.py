"""What the sandbox needs from a way of making clusters."""

from typing import Protocol

from dispatch_sandbox.folder import Folder, Record


class Provider(Protocol):
    def __init__(self, folder: Folder, record: Record) -> None: ...

    @staticmethod
    def obstacle() -> str | None:
        """What this machine lacks to run the provider, if anything."""

    def start(self) -> None:
        """Writes the kubeconfig and kubectl, and starts the cluster, which may not answer yet."""

    def stop(self) -> None:
        """Removes whatever the record names. Safe after a `start` or `stop` that was cut short."""

    def alive(self) -> bool: ...

    def restart_api_server(self) -> None:
        """Returns once it is dead. It comes back by itself."""

    def connect(self, node: str, connected: bool) -> None:
        """Cuts or restores a node's network, leaving its processes running."""
