"""JSON requests to the API server, with every way of failing turned into one exception."""

import asyncio
import copy
import json
import os
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping
from contextlib import aclosing, asynccontextmanager, closing, contextmanager
from http import HTTPStatus
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from aiolimiter import AsyncLimiter

from dispatch_operator.core.port import BackendError
from dispatch_operator.kube.parsing import ListParser, parse
from dispatch_operator.kube.resources import Document, Resource

if TYPE_CHECKING:
    from kubernetes.aio.client import ApiClient, Configuration

JSON_PATCH = "application/json-patch+json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
_JSON = "application/json"
_METADATA_LIST = f"{_JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_PAGE = 500
_WATCH_SECONDS = 300
_A_YEAR = 365 * 86400
_MAX_THROTTLED_SECONDS = 60
_NOT_JSON = "the API server's answer is not JSON"
# etcd's limit, gRPC's on either side of the connection to it, and the API server's words for all three.
_TOO_LARGE = ("etcdserver: request is too large", "message larger than max", "Request entity too large")
# The library keeps certificates in temporary files, and shares each between threads before it has written it.
_LOADING = threading.Lock()


class ApiError(BackendError):
    """`status` is 0 if no answer came."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def too_large(self) -> bool:
        """Whether the request was refused for its size, so that nothing was stored and a repeat would not help."""
        if self.status == HTTPStatus.INTERNAL_SERVER_ERROR:
            # A webhook's error may quote these words about a request of its own.
            return any(sign in str(self) for sign in _TOO_LARGE) and "failed calling webhook" not in str(self)
        return self.status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE


class Api:
    """The client library is imported on first use: it takes seconds, and offline commands do without."""

    def __init__(
        self, kubeconfig: str | None = None, context: str | None = None, timeout: float = 30, rate: int = 0
    ) -> None:
        """`rate` is the most requests in a second; 0 is no limit."""
        self._limiter = AsyncLimiter(rate, 1) if rate else None
        self._kubeconfig = kubeconfig or os.environ.get("KUBECONFIG") or _default_kubeconfig()
        self._context = context
        self._timeout = timeout
        self._client: ApiClient

    async def __aenter__(self) -> Self:
        # Its modules import each other, so two threads that start at once could each see them half made.
        async with _alone():
            import kubernetes.aio.config  # noqa: F401
            from kubernetes.aio.client import ApiClient, Configuration

        configuration = await self._load(Configuration())
        # Each watch keeps a connection, so with a limit enough of them would starve every request.
        configuration.connection_pool_maxsize = 0
        # aiohttp would read the environment for a proxy on every request, in a thread.
        configuration.client_session_kwargs = {"trust_env": False}
        configuration.proxy = configuration.proxy or _proxy_to(configuration.host)
        self._client = ApiClient(configuration)
        self._client.user_agent = f"dispatch-operator/{version('dispatch-operator')}"
        return self

    async def __aexit__(self, *_: object) -> None:
        await cast(Any, self._client).close()

    def unlimited(self) -> Self:
        """The same connections, for the few requests that must not wait behind the rest."""
        clone = copy.copy(self)
        clone._limiter = None
        return clone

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
        async for page in self.pages(resource, namespace, selector, metadata_only=metadata_only):
            for document in page.get("items") or ():
                yield document

    async def pages(
        self,
        resource: Resource,
        namespace: str | None,
        selector: str = "",
        *,
        metadata_only: bool = False,
        fields: str = "",
    ) -> AsyncIterator[Document]:
        """The list in parts, as it arrives, so that only the largest object has to fit in memory.

        A part has either `items`, or the `metadata` of the page that has just ended.
        """
        headers = {"Accept": _METADATA_LIST if metadata_only else _JSON}
        query = {"limit": str(_PAGE), "labelSelector": selector, "fieldSelector": fields}
        while True:
            parser = ListParser()
            try:
                async with aclosing(self._read(resource.path(namespace), headers, query, pauses=0)) as chunks:
                    async for chunk in chunks:
                        for document in parser.feed(chunk):
                            yield {"items": [document]}
                for document in parser.feed(b""):
                    yield {"items": [document]}
                metadata = parser.metadata()
            except ValueError:
                raise ApiError(0, _NOT_JSON) from None
            yield {"metadata": metadata}
            query["continue"] = metadata.get("continue", "")
            if not query["continue"]:
                return

    async def current_version(self, resource: Resource, namespace: str | None) -> int:
        """The resourceVersion that a listing would have now."""
        page = _parsed(
            await self.send("GET", resource.path(namespace), None, {"Accept": _METADATA_LIST}, {"limit": "1"})
        )
        return int(page["metadata"]["resourceVersion"])

    async def changes(
        self, resource: Resource, namespace: str | None, selector: str, since: str
    ) -> AsyncIterator[Document]:
        """The events of one watch, until the server ends it."""
        query = {"watch": "true", "labelSelector": selector, "resourceVersion": since}
        query |= {"allowWatchBookmarks": "true", "timeoutSeconds": str(_WATCH_SECONDS)}
        rest = b""
        async for chunk in self.chunks(resource.path(namespace), query, _WATCH_SECONDS):
            *lines, rest = (rest + chunk).split(b"\n")
            for event in map(_parsed, lines):
                if event["type"] == "ERROR":
                    raise ApiError(event["object"].get("code", 0), event["object"].get("message", ""))
                yield event

    def chunks(self, path: str, query: Mapping[str, str], lasts: int = _A_YEAR) -> AsyncIterator[bytes]:
        """An answer as it arrives."""
        return self._read(path, {}, query, pauses=lasts)

    @asynccontextmanager
    async def stream(self, path: str, query: Mapping[str, str]) -> AsyncIterator[AsyncIterator[bytes]]:
        """Like `chunks`, for a caller that must know when the server has accepted the request, or may leave early."""
        with _as_api_error():
            response = await self._accepted("GET", path, None, {}, query, _A_YEAR)
            with closing(response.response) as stream:
                yield stream.content.iter_any()

    async def send(
        self, method: str, path: str, body: object, headers: Mapping[str, str], query: Mapping[str, str]
    ) -> bytes:
        with _as_api_error():
            response = await self._accepted(method, path, body, headers, query)
            return cast(bytes, await response.read())

    async def _read(
        self, path: str, headers: Mapping[str, str], query: Mapping[str, str], *, pauses: int
    ) -> AsyncGenerator[bytes]:
        """Only the server's silences count towards the timeout, which `pauses` extends, and not our own work."""
        with _as_api_error():
            response = await self._accepted("GET", path, None, headers, query, pauses)
            with closing(response.response) as stream:
                while chunk := await stream.content.readany():
                    yield chunk

    async def _accepted(
        self,
        method: str,
        path: str,
        body: object,
        headers: Mapping[str, str],
        query: Mapping[str, str],
        pauses: int | None = None,
    ) -> Any:
        """The response to a request that succeeded, with its body still to be read."""
        seconds_left, logged_in_again = _MAX_THROTTLED_SECONDS, False
        while True:
            response = await self._start(method, path, body, headers, query, pauses)
            if response.status < HTTPStatus.MULTIPLE_CHOICES:
                return response
            data = await response.read()
            # A 429 means that nothing was done, so even a create can be sent again.
            wait = response.headers.get("Retry-After", "") if response.status == HTTPStatus.TOO_MANY_REQUESTS else ""
            if response.status == HTTPStatus.UNAUTHORIZED and not logged_in_again:
                logged_in_again = True
                await self.log_in()
            elif wait.isdecimal() and (seconds_left := seconds_left - max(1, int(wait))) >= 0:
                await asyncio.sleep(max(1, int(wait)))
            else:
                raise ApiError(response.status, _error_message(response.status, data))

    async def _start(
        self,
        method: str,
        path: str,
        body: object,
        headers: Mapping[str, str],
        query: Mapping[str, str],
        pauses: int | None,
    ) -> Any:
        from aiohttp import ClientTimeout

        if self._limiter:
            await self._limiter.acquire()
        client = cast(Any, self._client)
        _, url, signed, _, _ = await client.param_serialize(
            method,
            path,
            query_params=[(key, value) for key, value in query.items() if value],
            header_params=dict(headers),
            auth_settings=["BearerToken"],
        )
        timeout = ClientTimeout(self._timeout)
        if pauses is not None:
            timeout = ClientTimeout(connect=self._timeout, sock_read=self._timeout + pauses)
        return await client.call_api(method, url, signed, body, _request_timeout=timeout)

    async def _load(self, configuration: "Configuration") -> "Configuration":
        import kubernetes.aio.config

        config = cast(Any, kubernetes.aio.config)
        try:
            if self._kubeconfig:
                async with _alone():
                    await config.load_kube_config(self._kubeconfig, self._context, configuration, persist_config=False)
            else:
                config.load_incluster_config(configuration)
        except config.ConfigException as error:
            raise ApiError(0, f"no cluster is configured ({error}); set KUBECONFIG") from error
        return configuration


@asynccontextmanager
async def _alone() -> AsyncIterator[None]:
    # It must not block, as the holder may be a task of this same thread.
    while not _LOADING.acquire(blocking=False):  # noqa: ASYNC110
        await asyncio.sleep(0.005)
    try:
        yield
    finally:
        _LOADING.release()


@contextmanager
def _as_api_error() -> Iterator[None]:
    import aiohttp

    try:
        yield
    except (aiohttp.ClientError, TimeoutError) as error:
        raise ApiError(0, f"the API server did not answer ({str(error) or 'timed out'})") from error


def _proxy_to(server: str) -> str | None:
    url = urlsplit(server)
    return None if proxy_bypass(url.netloc) else getproxies().get(url.scheme)


def _default_kubeconfig() -> str | None:
    path = Path.home() / ".kube" / "config"
    return str(path) if path.exists() else None


def _parsed(data: bytes) -> Document:
    try:
        return parse(data)
    except ValueError:
        raise ApiError(0, _NOT_JSON) from None


def _error_message(status: int, data: bytes) -> str:
    try:
        return str(json.loads(data)["message"])
    except (ValueError, KeyError, TypeError):
        return f"HTTP {status} {data[:200].decode(errors='replace')}".strip()
