"""Connections through a SOCKS5 proxy, such as `ssh -D`. aiohttp has none, and aiohttp-socks drops tls-server-name."""

import asyncio
from typing import Any
from urllib.parse import unquote, urlsplit

import aiohttp
from aiohttp.client_proto import ResponseHandler
from python_socks import ProxyConnectionError, ProxyError, ProxyTimeoutError, ProxyType
from python_socks.async_.asyncio import Proxy


class SocksConnector(aiohttp.BaseConnector):
    def __init__(self, proxy: str) -> None:
        super().__init__(limit=0)
        self._url = urlsplit(proxy)

    async def _create_connection(self, req: aiohttp.ClientRequest, traces: Any, timeout: Any) -> ResponseHandler:  # noqa: ASYNC109
        url, loop = self._url, asyncio.get_running_loop()
        login = unquote(url.username or ""), unquote(url.password or "")
        # As with kubectl, it is the proxy that looks the server's name up.
        proxy = Proxy(ProxyType.SOCKS5, url.hostname or "", url.port or 1080, *login, rdns=True)
        try:
            tunnel = await proxy.connect(req.host, req.port or 0)
        except (ProxyConnectionError, ProxyError, ProxyTimeoutError) as error:
            raise aiohttp.ClientConnectionError(f"the SOCKS proxy {url.hostname} failed: {error}") from None
        tls: dict[str, Any] = (
            {"ssl": req.ssl, "server_hostname": req.server_hostname or req.host} if req.is_ssl() else {}
        )
        return (await loop.create_connection(lambda: ResponseHandler(loop), sock=tunnel, **tls))[1]
