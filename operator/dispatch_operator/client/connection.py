"""Finds the cluster and the namespace as kubectl does, and connects to the cluster."""

import asyncio
import os
import re
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from http import HTTPStatus
from pathlib import Path
from typing import Self, TypeVar

import yaml

from dispatch_operator.api.names import API_VERSION
from dispatch_operator.client.errors import ClusterError, InvalidArgumentError
from dispatch_operator.kube.api import Api, ApiError

T = TypeVar("T")

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_REQUEST_SECONDS = 15


@dataclass(frozen=True)
class Connection:
    given_namespace: str | None = None
    context: str | None = None
    kubeconfig: str | None = None
    namespace_option: str = "-n"
    """How the user gives a namespace, for messages."""

    @cached_property
    def namespace(self) -> str:
        name = self.given_namespace or self._context_namespace() or "default"
        if not is_namespace(name):
            raise InvalidArgumentError(f"{name!r} is not a namespace's name; correct it with {self.namespace_option}")
        return name

    def pinned(self) -> Self:
        """One that stays with this cluster if the current context, KUBECONFIG or the working directory changes."""
        paths = self.kubeconfig or os.environ.get("KUBECONFIG") or ""
        absolute = os.pathsep.join(str(Path(path).expanduser().absolute()) for path in paths.split(os.pathsep) if path)
        return replace(self, context=self._contexts()[0] or None, kubeconfig=absolute or None)

    def run(self, work: Callable[[Api], Awaitable[T]]) -> T:
        """`call` in this thread, which must have no running event loop."""
        return asyncio.run(self.call(work))

    async def call(self, work: Callable[[Api], Awaitable[T]]) -> T:
        """Connects, and does `work`. A request that fails is raised as a ClusterError."""
        try:
            return await self.connected(work)
        except ApiError as error:
            raise ClusterError(str(error)) from None

    async def connected(self, work: Callable[[Api], Awaitable[T]]) -> T:
        async with AsyncExitStack() as stack:
            try:
                api = await stack.enter_async_context(Api(self.kubeconfig, self.context, _REQUEST_SECONDS))
                await api.call("GET", f"/apis/{API_VERSION}")
            except ApiError as error:
                if error.status == HTTPStatus.NOT_FOUND:
                    raise ApiError(0, f"this cluster does not serve {API_VERSION}; install its CRDs") from None
                raise
            # A damaged kubeconfig or certificate makes the Kubernetes library raise almost anything.
            except Exception as error:
                raise ApiError(0, f"the kubeconfig cannot be used ({type(error).__name__}: {error})") from None
            return await work(api)

    def _context_namespace(self) -> str | None:
        current, namespaces = self._contexts()
        if not namespaces:
            with suppress(OSError):
                return _OWN_NAMESPACE.read_text().strip()
        return namespaces.get(str(current))

    def _contexts(self) -> tuple[str | None, dict[str, str | None]]:
        """The context to use, and the namespace of each.

        Read without the Kubernetes library, which is slow to import. If files disagree, the first one wins.
        """
        paths = self.kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
        current, namespaces = self.context, dict[str, str | None]()
        for path in paths.split(os.pathsep):
            # A broken file is reported on connecting. An offline command must work in spite of it.
            with suppress(OSError, yaml.YAMLError, AttributeError, KeyError, TypeError):
                config = yaml.load(Path(path).expanduser().read_bytes(), yaml.BaseLoader)
                current = current or config.get("current-context")
                for entry in config["contexts"]:
                    namespaces.setdefault(entry["name"], entry["context"].get("namespace"))
        return current, namespaces


def is_namespace(name: object) -> bool:
    return isinstance(name, str) and re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", name) is not None
