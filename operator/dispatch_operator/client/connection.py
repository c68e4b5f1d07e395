"""Finds the cluster and the namespace as kubectl does, and connects to the cluster."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import cached_property
from http import HTTPStatus
from typing import Self, TypeVar

from dispatch_operator.api.names import API_VERSION
from dispatch_operator.client.errors import ClusterError, InvalidArgumentError
from dispatch_operator.kube.access.kubeconfig import Choice
from dispatch_operator.kube.api import Api, ApiError

T = TypeVar("T")

_REQUEST_SECONDS = 15


@dataclass(frozen=True)
class Connection:
    given_namespace: str | None = None
    context: str | None = None
    kubeconfig: str | None = None
    namespace_option: str = "-n"
    """How the user gives a namespace, for messages."""
    pinned_to: Choice | None = None

    @cached_property
    def namespace(self) -> str:
        name = self.given_namespace or self._choice.namespace or "default"
        if not is_namespace(name):
            raise InvalidArgumentError(f"{name!r} is not a namespace's name; correct it with {self.namespace_option}")
        return name

    def pinned(self) -> Self:
        """One that stays with this cluster if the current context, KUBECONFIG or the working directory changes."""
        return replace(self, context=self._choice.context, pinned_to=self._choice)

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
        async with Api(self._choice, None, _REQUEST_SECONDS) as api:
            try:
                await api.call("GET", f"/apis/{API_VERSION}")
            except ApiError as error:
                if error.status == HTTPStatus.NOT_FOUND:
                    raise ApiError(0, f"this cluster does not serve {API_VERSION}; install its CRDs") from None
                raise
            return await work(api)

    @cached_property
    def _choice(self) -> Choice:
        """The namespace and every request come from this one choice of context."""
        return (self.pinned_to or Choice.of(self.kubeconfig, self.context)).pinned()


def is_namespace(name: object) -> bool:
    return isinstance(name, str) and re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", name) is not None
