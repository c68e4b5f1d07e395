"""A proxy on loopback between an operator and the API server, which loses, delays or forges what a test says."""

import asyncio
import json
import re
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import aiohttp
from aiohttp import web

from dispatch_sandbox.commands import Unsupported


@dataclass
class Fault:
    method: str
    path: str
    """A regular expression."""
    when: Callable = lambda body: True
    times: float = 1
    forward: bool = False
    """Whether the request reaches the server. Either way its reply is lost."""
    then: Callable = lambda: None
    """Runs before the operator hears anything."""
    answer: tuple | None = None
    """The status and body to reply with. Without it the operator waits until it times out."""
    headers: dict = field(default_factory=dict)
    caught: list = field(default_factory=list)
    """The body of each request that it caught."""


UNAVAILABLE = 503, {"kind": "Status", "message": "the server is currently unable to handle the request"}


class Proxy:
    def __init__(self, kube, kubeconfig):
        if kube.sandbox.provider == "processes":
            # It signs anyone's request, and there a pod is a command that runs as the user.
            raise Unsupported("the proxy would let other users run commands as you", "pods in containers")
        self._kube = kube
        self.kubeconfig = kubeconfig
        self.headers = kube.headers
        """The credentials that it signs each request with."""
        self.faults = []
        self.writes = []
        """The method and path of every request but a GET."""
        self.reads = []
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        port = asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        entries = {
            "clusters": [{"name": "proxy", "cluster": {"server": f"http://127.0.0.1:{port}"}}],
            "users": [{"name": "proxy", "user": {"token": "added-by-the-proxy"}}],
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy", "user": "proxy"}}],
        }
        kubeconfig.write_text(json.dumps(entries | {"current-context": "proxy"}))

    def add(self, *arguments, **options):
        self.faults.append(fault := Fault(*arguments, **options))
        return fault

    def close(self):
        asyncio.run_coroutine_threadsafe(self._stop(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self):
        settings = self._kube.settings
        context = ssl.create_default_context(cafile=settings.ssl_ca_cert)
        if settings.cert_file:
            context.load_cert_chain(settings.cert_file, settings.key_file)
        connector = aiohttp.TCPConnector(ssl=context, limit=0)
        self._upstream = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout())
        app = web.Application(client_max_size=2**23)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        return self._runner.addresses[0][1]

    async def _stop(self):
        await self._runner.cleanup()
        await self._upstream.close()

    async def _handle(self, request):
        data = await request.read()
        (self.reads if request.method == "GET" else self.writes).append((request.method, request.path))
        body = json.loads(data) if data else None
        for fault in self.faults:
            aimed = request.method == fault.method and re.search(fault.path, request.path_qs)
            if aimed and fault.times > 0 and fault.when(body):
                fault.times -= 1
                return await self._fail(fault, request, data, body)
        async with self._forward(request, data) as upstream:
            response = web.StreamResponse(status=upstream.status, headers={"Content-Type": upstream.content_type})
            with suppress(ConnectionError, aiohttp.ClientError):
                await response.prepare(request)
                async for chunk in upstream.content.iter_any():
                    await response.write(chunk)
            return response

    async def _fail(self, fault, request, data, body):
        if fault.forward:
            async with self._forward(request, data) as upstream:
                await upstream.read()
            if not upstream.ok:
                # Nothing happened, so this was not the step that the test is waiting for.
                fault.times += 1
                return web.json_response({"message": upstream.reason}, status=upstream.status)
        fault.then()
        fault.caught.append(body)
        if fault.answer is None:
            await asyncio.Future()
        return web.json_response(fault.answer[1], status=fault.answer[0], headers=fault.headers)

    def _forward(self, request, data):
        headers = {
            key: request.headers[key] for key in ("Accept", "Content-Type", "User-Agent") if key in request.headers
        }
        url = self._kube.settings.host + request.raw_path
        return self._upstream.request(request.method, url, data=data or None, headers=headers | self.headers)
