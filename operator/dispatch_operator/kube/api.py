"""JSON requests to the API server, with every way of failing turned into one exception."""

import json
import os
from collections.abc import AsyncIterator, Mapping
from http import HTTPStatus
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

from dispatch_operator.core.port import BackendError
from dispatch_operator.kube.resources import Document, Resource

if TYPE_CHECKING:
    from kubernetes.aio.client import ApiClient, Configuration

JSON_PATCH = "application/json-patch+json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
_JSON = "application/json"
_METADATA_LIST = f"{_JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_PAGE = 500


class ApiError(BackendError):
    """`status` is 0 if no answer came."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Api:
    """The client library is imported on first use: it takes seconds, and offline commands do without."""

    def __init__(self, kubeconfig: str | None = None, context: str | None = None, timeout: float = 30) -> None:
        self._kubeconfig = kubeconfig or os.environ.get("KUBECONFIG") or _default_kubeconfig()
        self._context = context
        self._timeout = timeout
        self._client: ApiClient

    async def __aenter__(self) -> Self:
        from kubernetes.aio.client import ApiClient, Configuration

        self._client = ApiClient(await self._load(Configuration()))
        self._client.user_agent = f"dispatch-operator/{version('dispatch-operator')}"
        return self

    async def __aexit__(self, *_: object) -> None:
        await cast(Any, self._client).close()

    async def log_in(self) -> "Configuration":
        """Reads the credentials again, as tokens expire."""
        return await self._load(self._client.configuration)

    async def call(
        self, method: str, path: str, body: object = None, *, content_type: str = _JSON, **query: str
    ) -> Document:
        return _parsed(await self.send(method, path, body, {"Content-Type": content_type}, query))

    async def get(self, path: str) -> Document | None:
        try:
            return await self.call("GET", path)
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise

    async def list(
        self, resource: Resource, namespace: str | None, selector: str = "", *, metadata_only: bool = False
    ) -> AsyncIterator[Document]:
        headers = {"Accept": _METADATA_LIST if metadata_only else _JSON}
        query = {"limit": str(_PAGE), "labelSelector": selector}
        while True:
            page = _parsed(await self.send("GET", resource.path(namespace), None, headers, query))
            for document in page.get("items") or ():
                yield document
            query["continue"] = page["metadata"].get("continue", "")
            if not query["continue"]:
                return

    async def send(
        self, method: str, path: str, body: object, headers: Mapping[str, str], query: Mapping[str, str]
    ) -> bytes:
        status, data = await self._exchange(method, path, body, headers, query)
        if status == HTTPStatus.UNAUTHORIZED:
            await self.log_in()
            status, data = await self._exchange(method, path, body, headers, query)
        if status >= HTTPStatus.MULTIPLE_CHOICES:
            raise ApiError(status, _complaint(status, data))
        return data

    async def _exchange(
        self, method: str, path: str, body: object, headers: Mapping[str, str], query: Mapping[str, str]
    ) -> tuple[int, bytes]:
        import aiohttp

        client = cast(Any, self._client)
        _, url, signed, _, _ = await client.param_serialize(
            method,
            path,
            query_params=[(key, value) for key, value in query.items() if value],
            header_params=dict(headers),
            auth_settings=["BearerToken"],
        )
        try:
            response = await client.call_api(method, url, signed, body, _request_timeout=self._timeout)
            return response.status, await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise ApiError(0, f"the API server did not answer ({str(error) or 'timed out'})") from error

    async def _load(self, configuration: "Configuration") -> "Configuration":
        import kubernetes.aio.config

        config = cast(Any, kubernetes.aio.config)
        try:
            if self._kubeconfig:
                await config.load_kube_config(self._kubeconfig, self._context, configuration, persist_config=False)
            else:
                config.load_incluster_config(configuration)
        except config.ConfigException as error:
            raise ApiError(0, f"no cluster is configured ({error}); set KUBECONFIG") from error
        return configuration


def _default_kubeconfig() -> str | None:
    path = Path.home() / ".kube" / "config"
    return str(path) if path.exists() else None


def _parsed(data: bytes) -> Document:
    try:
        return cast(Document, json.loads(data))
    except ValueError:
        raise ApiError(0, "the API server's answer is not JSON") from None


def _complaint(status: int, data: bytes) -> str:
    try:
        return str(json.loads(data)["message"])
    except (ValueError, KeyError, TypeError):
        return f"HTTP {status} {data[:200].decode(errors='replace')}".strip()
