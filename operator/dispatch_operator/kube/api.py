"""JSON requests to the API server, with every way of failing turned into one exception."""

import asyncio
import copy
import json
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Mapping
from contextlib import aclosing, asynccontextmanager, closing, contextmanager
from functools import lru_cache
from http import HTTPStatus
from typing import TYPE_CHECKING, Self

from aiolimiter import AsyncLimiter

from dispatch_operator.core.port import BackendError
from dispatch_operator.kube.access import AccessError
from dispatch_operator.kube.access.kubeconfig import Choice
from dispatch_operator.kube.parsing import ListParser, parse
from dispatch_operator.kube.resources import Document, Resource

if TYPE_CHECKING:
    from aiohttp import ClientMiddlewareType, ClientResponse, ClientSession, ClientTimeout

    from dispatch_operator.kube.access.transport import Transport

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
    """aiohttp is imported on first use: it is slow to import, and offline commands do without."""

    def __init__(
        self, kubeconfig: Choice | str | None = None, context: str | None = None, timeout: float = 30, rate: int = 0
    ) -> None:
        """`rate` is the most requests in a second; 0 is no limit."""
        self._limiter = AsyncLimiter(rate, 1) if rate else None
        self._choice = kubeconfig if isinstance(kubeconfig, Choice) else Choice.of(kubeconfig, context)
        self._timeout = timeout
        self._transport: Transport

    async def __aenter__(self) -> Self:
        from dispatch_operator.kube.access.transport import Transport

        with _as_api_error():
            self._transport = await Transport.logged_in(self._choice)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._transport.close()

    @property
    def server(self) -> str:
        return self._transport.server

    def new_session(self, *middlewares: "ClientMiddlewareType") -> "ClientSession":
        """One that reaches `server` as we do, with no limit on its rate. The caller closes it."""
        return self._transport.new_session(*middlewares)

    def unlimited(self) -> Self:
        """The same connections, for the few requests that must not wait behind the rest."""
        clone = copy.copy(self)
        clone._limiter = None
        return clone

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
        self,
        resource: Resource,
        namespace: str | None,
        selector: str,
        since: str,
        *,
        seconds: int = _WATCH_SECONDS,
        opened: Callable[[], None] | None = None,
    ) -> AsyncIterator[Document]:
        """The events of one watch, until the server ends it. `opened` is called once the server has accepted it."""
        query = {"watch": "true", "labelSelector": selector, "resourceVersion": since}
        query |= {"allowWatchBookmarks": "true", "timeoutSeconds": str(seconds)}
        rest = b""
        async for chunk in self._read(resource.path(namespace), {}, query, pauses=seconds, opened=opened):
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
            with closing(response):
                yield response.content.iter_any()

    async def send(
        self, method: str, path: str, body: object, headers: Mapping[str, str], query: Mapping[str, str]
    ) -> bytes:
        with _as_api_error():
            response = await self._accepted(method, path, body, headers, query)
            return await response.read()

    async def _read(
        self,
        path: str,
        headers: Mapping[str, str],
        query: Mapping[str, str],
        *,
        pauses: int,
        opened: Callable[[], None] | None = None,
    ) -> AsyncGenerator[bytes]:
        """Only the server's silences count towards the timeout, which `pauses` extends, and not our own work."""
        with _as_api_error():
            response = await self._accepted("GET", path, None, headers, query, pauses)
            with closing(response):
                if opened:
                    opened()
                while chunk := await response.content.readany():
                    yield chunk

    async def _accepted(
        self,
        method: str,
        path: str,
        body: object,
        headers: Mapping[str, str],
        query: Mapping[str, str],
        pauses: int | None = None,
    ) -> "ClientResponse":
        """The response to a request that succeeded, with its body still to be read."""
        limits = _limits(self._timeout, pauses)
        query = {key: value for key, value in query.items() if value}
        sent = None if body is None else json.dumps(body).encode()
        headers = {"Content-Type": _JSON, **headers}
        seconds_left = _MAX_THROTTLED_SECONDS
        while True:
            if self._limiter:
                await self._limiter.acquire()
            response = await self._transport.request(method, path, query, headers, sent, limits)
            if response.status < HTTPStatus.MULTIPLE_CHOICES:
                return response
            data = await response.read()
            # A 429 means that nothing was done, so even a create can be sent again.
            wait = response.headers.get("Retry-After", "") if response.status == HTTPStatus.TOO_MANY_REQUESTS else ""
            if not wait.isdecimal() or (seconds_left := seconds_left - max(1, int(wait))) < 0:
                raise ApiError(response.status, _error_message(response.status, data))
            await asyncio.sleep(max(1, int(wait)))


@lru_cache
def _limits(timeout: float, pauses: int | None) -> "ClientTimeout":
    from aiohttp import ClientTimeout

    return ClientTimeout(timeout) if pauses is None else ClientTimeout(connect=timeout, sock_read=timeout + pauses)


@contextmanager
def _as_api_error() -> Iterator[None]:
    import aiohttp

    try:
        yield
    except AccessError as error:
        raise ApiError(0, str(error)) from None
    except (aiohttp.ClientError, TimeoutError) as error:
        raise ApiError(0, f"the API server did not answer ({str(error) or 'timed out'})") from error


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
