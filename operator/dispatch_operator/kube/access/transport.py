"""HTTP to the API server: through its proxy, with our credentials, and once more after a 401."""

import os
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from http import HTTPStatus
from importlib.metadata import version
from typing import Self

import aiohttp
from yarl import URL

from dispatch_operator.kube.access import AccessError
from dispatch_operator.kube.access.kubeconfig import Choice
from dispatch_operator.kube.access.login import Identity, Login
from dispatch_operator.kube.access.proxies import proxy_to

_READ_BUFFER = 2**21
_USER_AGENT = f"dispatch-operator/{version('dispatch-operator')}"


class Transport:
    def __init__(self, choice: Choice) -> None:
        self._choice = choice.pinned()
        self._access = self._choice.load()
        cluster = self._access.cluster
        self.server = cluster.url
        self._server_name = cluster.tls_server_name if cluster.uses_tls and cluster.tls_server_name else None
        self._proxy = cluster.proxy_url or proxy_to(self.server, os.environ)
        self._login = Login.to(self._access)
        self._session: aiohttp.ClientSession

    @classmethod
    async def logged_in(cls, choice: Choice) -> Self:
        transport = cls(choice)
        await transport._login.identity()
        transport._session = transport._open()
        return transport

    async def close(self) -> None:
        await self._session.close()

    async def request(
        self,
        method: str,
        path: str,
        query: Mapping[str, str],
        headers: Mapping[str, str],
        data: bytes | None,
        limits: aiohttp.ClientTimeout,
    ) -> aiohttp.ClientResponse:
        """The time that a login takes does not count towards `limits`, since it may wait for a person."""
        return await self._as_user(
            lambda identity: self._session.request(
                method,
                self.server + path,
                params=query,
                headers=(*headers.items(), *identity.headers),
                data=data,
                timeout=limits,
                ssl=identity.tls,
                server_hostname=self._server_name,
            )
        )

    def new_session(self, *middlewares: aiohttp.ClientMiddlewareType) -> aiohttp.ClientSession:
        """For code that makes its own requests. To it, a login that fails is a connection that failed."""
        return self._open(*middlewares, self._sign)

    def _open(self, *middlewares: aiohttp.ClientMiddlewareType) -> aiohttp.ClientSession:
        # The proxy sees a session's own headers, so none of them may be a secret.
        headers = {"User-Agent": _USER_AGENT}
        if self._access.cluster.disable_compression:
            headers["Accept-Encoding"] = "identity"
        proxy = self._proxy
        if proxy and proxy.lower().startswith("socks"):
            from dispatch_operator.kube.access.socks import SocksConnector

            connector: aiohttp.BaseConnector = SocksConnector(proxy)
            proxy = None
        else:
            # Each watch keeps a connection, so with a limit enough of them would starve every request.
            connector = aiohttp.TCPConnector(limit=0)
        return aiohttp.ClientSession(
            connector=connector,
            proxy=proxy,
            headers=headers,
            cookie_jar=aiohttp.DummyCookieJar(),
            read_bufsize=_READ_BUFFER,
            middlewares=middlewares,
        )

    async def _sign(self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        server, url = URL(self.server), request.url
        if (url.scheme, url.host, url.port) != (server.scheme, server.host, server.port):
            # A redirect has led elsewhere.
            return await send(request)
        unsigned = request.headers.copy()

        def signed(identity: Identity) -> Awaitable[aiohttp.ClientResponse]:
            request.headers = unsigned.copy()
            request.headers.extend(identity.headers)
            # aiohttp has no setter for the context.
            request._ssl, request.server_hostname = identity.tls, self._server_name
            return send(request)

        try:
            return await self._as_user(signed)
        except AccessError as error:
            raise aiohttp.ClientConnectionError(str(error)) from None

    async def _as_user(self, send: Callable[[Identity], Awaitable[aiohttp.ClientResponse]]) -> aiohttp.ClientResponse:
        identity = await self._login.identity()
        try:
            response = await send(identity)
            if response.status != HTTPStatus.UNAUTHORIZED:
                return response
            # A 401 means that nothing was done, so even a create can be sent again.
            response.close()
            self._reload()
            return await send(await self._login.identity(refused=identity))
        except aiohttp.ClientResponseError as error:
            # Its own text has the proxy's password.
            host = error.request_info.real_url.host
            if isinstance(error, aiohttp.ClientHttpProxyError):
                raise aiohttp.ClientConnectionError(
                    f"the proxy {host} refused: {error.status} {error.message}"
                ) from None
            raise aiohttp.ClientConnectionError(f"{host} gave no usable HTTP answer: {error.message!r}") from None

    def _reload(self) -> None:
        """Somebody may have put new credentials in the kubeconfig. Those for another server are not for us."""
        with suppress(AccessError):
            access = self._choice.load()
            if access != self._access and access.cluster.url == self.server:
                self._access, self._login = access, Login.to(access)
