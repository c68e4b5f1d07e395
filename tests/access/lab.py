"""Servers and proxies on loopback that note what reaches them, and the three clients that must look alike to them."""

import asyncio
import base64
import re
import ssl
import subprocess
import threading
from contextlib import suppress
from dataclasses import dataclass, field

import aiohttp
import yaml
from aiohttp import web

from access.certificates import ADDRESSES, AUTHORITY, encoded, issue
from dispatch_operator.client.connection import Connection
from dispatch_operator.client.errors import ClusterError
from dispatch_operator.kube.api import Api, ApiError


@dataclass
class Seen:
    server: str = "main"
    namespace: str = "default"
    authorization: str | None = "Bearer secret"
    certificate: str | None = None
    acts_as: dict = field(default_factory=dict)
    through: str | None = None
    """The proxy, after the login that it was given."""


@dataclass
class Server:
    name: str
    url: str = ""
    accepts: object = staticmethod(lambda seen: True)
    pages: dict = field(default_factory=dict)
    """Handlers by path."""

    def entry(self, **more):
        fields = {"server": self.url, "certificate-authority-data": encoded(AUTHORITY.pem)}
        return fields | {name.replace("_", "-"): value for name, value in more.items()}


def config(cluster, user=None, name="main", **context):
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": {"token": "secret"} if user is None else user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name} | context}],
        "current-context": name,
    }


class Lab:
    def __init__(self, folder, kubectl):
        self.folder, self.kubectl, self.seen = folder, kubectl, []
        self._tunnels, self._runners, self._proxies = {}, [], []
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.main = self.server("main")

    def close(self):
        async def stop():
            for proxy in self._proxies:
                proxy.close()
            for runner in self._runners:
                await runner.cleanup()
            for task in (others := asyncio.all_tasks() - {asyncio.current_task()}):
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)

        self._run(stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def write(self, name, content):
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else yaml.safe_dump(content))
        return path

    def configure(self, user=None, server=None, **cluster):
        """Writes the default kubeconfig."""
        return self.write(".kube/config", config((server or self.main).entry(**cluster), user))

    def outcome(self, kubeconfig=None, context=None):
        """What a server saw of kubectl's request, or None if none came. Both kinds of our requests must match it."""
        theirs = self.of_kubectl(kubeconfig, context)
        assert self.ours(kubeconfig, context) == theirs
        return theirs

    def of_kubectl(self, kubeconfig=None, context=None, stdin=subprocess.DEVNULL):
        flags = [f"--{name}={value}" for name, value in (("kubeconfig", kubeconfig), ("context", context)) if value]
        self.seen.clear()
        # It needs no discovery, and its path has the namespace.
        subprocess.run([self.kubectl, "create", "token", "probe", *flags], stdin=stdin)
        return self.seen[-1] if self.seen else None

    def ours(self, kubeconfig=None, context=None):
        connection = Connection(None, context, kubeconfig and str(kubeconfig))
        path = f"/api/v1/namespaces/{connection.namespace}/pods"

        async def by_session():
            async with Api(kubeconfig and str(kubeconfig), context) as api, api.new_session() as session:
                (await session.get(api.server + path)).release()

        found = []
        for ask in (lambda: connection.run(lambda api: api.get(path)), lambda: asyncio.run(by_session())):
            self.seen.clear()
            with suppress(ClusterError, ApiError, aiohttp.ClientError):
                ask()
            found.append(self.seen[-1] if self.seen else None)
        assert found[0] == found[1]
        return found[0]

    def error(self, kubeconfig=None, context=None):
        try:
            Connection(None, context, kubeconfig and str(kubeconfig)).run(lambda api: api.get("/version"))
        except ClusterError as error:
            return str(error)
        raise AssertionError("it connected")

    def server(self, name, pair=None, *, tls=True):
        server = Server(name)

        async def answer(request):
            if request.path in server.pages:
                return await server.pages[request.path](request)
            self.seen.append(seen := self._noted(name, request))
            if not server.accepts(seen):
                return web.json_response({"kind": "Status", "code": 401, "message": "Unauthorized"}, status=401)
            return web.json_response({"path": request.path, "body": (await request.read()).decode("latin-1")})

        async def start():
            self._runners.append(runner := web.ServerRunner(web.Server(answer), shutdown_timeout=0.1))
            await runner.setup()
            await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=self._tls(pair) if tls else None).start()
            return runner.addresses[0][1]

        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._run(start())}"
        return server

    def proxy(self, scheme="http", *, refuses=False, refusal=b"HTTP/1.1 403 Forbidden\r\n\r\n"):
        """Its address. Whatever host it is asked for, it connects to that port on loopback."""

        async def serve(reader, writer):
            try:
                login, port, granted = await (_socks if scheme == "socks5" else _connect)(reader, writer)
                if refuses:
                    writer.write(b"\5\2\0\1" + bytes(6) if scheme == "socks5" else refusal)
                    return
                far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
                self._tunnels[far_writer.get_extra_info("sockname")] = f"{login}@{scheme}".lstrip("@")
                writer.write(granted)
                await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))
            except asyncio.CancelledError:
                pass
            finally:
                writer.close()

        start = asyncio.start_server(serve, "127.0.0.1", 0, ssl=self._tls(None) if scheme == "https" else None)
        self._proxies.append(proxy := self._run(start))
        return f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}"

    def _noted(self, name, request):
        namespace = re.search("/namespaces/([^/]+)", request.path)
        peer = request.get_extra_info("peercert")
        names = {name.lower() for name in request.headers if name.lower().startswith("impersonate-")}
        return Seen(
            name,
            namespace[1] if namespace else "default",
            request.headers.get("Authorization"),
            peer["subject"][0][0][1] if peer else None,
            {name.removeprefix("impersonate-"): request.headers.getall(name) for name in names},
            self._tunnels.get(request.get_extra_info("peername")),
        )

    def _tls(self, pair):
        pair = pair or issue("server", AUTHORITY, hosts=ADDRESSES)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.write("server.pem", pair.pem + pair.key))
        context.load_verify_locations(cadata=AUTHORITY.pem)
        context.verify_mode = ssl.CERT_OPTIONAL
        return context

    def _run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()


async def _connect(reader, writer):
    head = (await reader.readuntil(b"\r\n\r\n")).decode()
    assert "Bearer" not in head
    login = re.search(r"(?i)Proxy-Authorization: Basic (\S+)", head)
    port = int(re.match(r"CONNECT \S+:(\d+) ", head)[1])
    return base64.b64decode(login[1]).decode() if login else "", port, b"HTTP/1.1 200 OK\r\n\r\n"


async def _socks(reader, writer):
    async def counted():
        return await reader.readexactly((await reader.readexactly(1))[0])

    await reader.readexactly(1)
    login, with_password = "", 2 in await counted()
    writer.write(b"\5\2" if with_password else b"\5\0")
    if with_password:
        await reader.readexactly(1)
        login = (await counted() + b":" + await counted()).decode()
        writer.write(b"\1\0")
    by_name = (await reader.readexactly(4))[3] == 3
    await (counted() if by_name else reader.readexactly(4))
    return login, int.from_bytes(await reader.readexactly(2)), b"\5\0\0\1" + bytes(6)


async def _copy(reader, writer):
    try:
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
    finally:
        writer.close()
