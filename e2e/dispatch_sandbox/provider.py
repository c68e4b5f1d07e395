"""The interface of a provider, which is one way to make a cluster."""

from typing import Protocol

from dispatch_sandbox.folder import Folder, Inventory


class Provider(Protocol):
    def __init__(self, folder: Folder, inventory: Inventory) -> None: ...

    @staticmethod
    def unmet_requirement() -> str | None:
        """What this machine lacks to run the provider, if anything."""

    def start(self) -> None:
        """Writes the kubeconfig and kubectl, and starts the cluster, which may not answer yet."""

    def stop(self) -> None:
        """Removes whatever the inventory names. Safe after a `start` or `stop` that was cut short."""

    def alive(self) -> bool: ...

    def restart_api_server(self) -> None:
        """Kills the API server and returns once it has exited. A new one starts by itself."""

    def set_connected(self, node: str, connected: bool) -> None:
        """Cuts or restores a node's network, leaving its processes running."""

    def reboot(self, node: str) -> None:
        """Kills all of a node's processes at once, and starts it again with its disk as it was."""
