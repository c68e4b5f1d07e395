"""Which cluster and namespace a command means, and how it fails to reach them."""

import asyncio
import os
import re
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from functools import cached_property
from http import HTTPStatus
from pathlib import Path
from typing import TypeVar

import yaml

from dispatch_operator.api.names import API_VERSION
from dispatch_operator.cli.terminal import FAILED, UNREADABLE, CommandError
from dispatch_operator.kube.api import Api, ApiError

T = TypeVar("T")

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_REQUEST_SECONDS = 15


@dataclass(frozen=True)
class Connection:
    given_namespace: str | None = None
    context: str | None = None
    kubeconfig: str | None = None

    @cached_property
    def namespace(self) -> str:
        name = self.given_namespace or self._context_namespace() or "default"
        if not is_namespace(name):
            raise CommandError(f"{name!r} is not a namespace's name; correct it with -n", UNREADABLE)
        return name

    def flags(self, namespace: str) -> list[str]:
        """What a printed command needs, to reach the same place."""
        given = {"-n": namespace, "--context": self.context, "--kubeconfig": self.kubeconfig}
        return [word for flag, value in given.items() if value for word in (flag, value)]

    def run(self, work: Callable[[Api], Awaitable[T]], code: int = FAILED) -> T:
        """`code` is the exit code if the cluster cannot be used."""
        try:
            return asyncio.run(self._connected(work))
        except ApiError as error:
            raise CommandError(str(error), code) from None

    async def _connected(self, work: Callable[[Api], Awaitable[T]]) -> T:
        async with AsyncExitStack() as stack:
            try:
                api = await stack.enter_async_context(Api(self.kubeconfig, self.context, _REQUEST_SECONDS))
                await api.call("GET", f"/apis/{API_VERSION}")
            except ApiError as error:
                if error.status == HTTPStatus.NOT_FOUND:
                    raise ApiError(0, f"this cluster does not serve {API_VERSION}; install its CRDs") from None
                raise
            # A damaged kubeconfig or certificate makes the client library raise almost anything.
            except Exception as error:
                raise ApiError(0, f"the kubeconfig cannot be used ({type(error).__name__}: {error})") from None
            return await work(api)

    def _context_namespace(self) -> str | None:
        """Read without the client library, which is slow to import. Of several files, the first to say wins."""
        paths = self.kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
        current, namespaces = self.context, dict[str, str | None]()
        for path in paths.split(os.pathsep):
            # Connecting reports a broken file, and an offline command does without it.
            with suppress(OSError, yaml.YAMLError, AttributeError, KeyError, TypeError):
                config = yaml.load(Path(path).expanduser().read_bytes(), yaml.BaseLoader)
                current = current or config.get("current-context")
                for entry in config["contexts"]:
                    namespaces.setdefault(entry["name"], entry["context"].get("namespace"))
        if not namespaces:
            with suppress(OSError):
                return _OWN_NAMESPACE.read_text().strip()
        return namespaces.get(str(current))


def is_namespace(name: object) -> bool:
    return isinstance(name, str) and re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", name) is not None
