"""Keeps each container's output, and serves it to the API server as a kubelet does, for `kubectl logs`."""

import asyncio
import re
import ssl
from collections import deque
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from aiohttp import web


def _stamp(time: datetime) -> bytes:
    return time.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%f000Z ").encode()


_STAMP_LENGTH = len(_stamp(datetime.now(UTC)))


class Log:
    """A file in which each line starts with its time."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._growing = False

    async def record(self, output: asyncio.StreamReader) -> None:
        self._growing, at_start, time = True, True, datetime.now(UTC)
        with self.path.open("ab") as file:
            while chunk := await output.read(65536):
                for part in re.findall(rb"[^\n]*\n|[^\n]+", chunk):
                    # The operator tells lines apart by their times.
                    time = max(datetime.now(UTC), time + timedelta(microseconds=1))
                    file.write(_stamp(time) + part if at_start else part)
                    at_start = part.endswith(b"\n")
                file.flush()
        self._growing = False

    async def read(self, query: Mapping[str, str]) -> AsyncIterator[bytes]:
        since, skip = b"", 0 if query.get("timestamps") == "true" else _STAMP_LENGTH
        if "sinceTime" in query:
            since = _stamp(datetime.fromisoformat(query["sinceTime"]))
        if "sinceSeconds" in query:
            since = _stamp(datetime.now(UTC) - timedelta(seconds=int(query["sinceSeconds"])))
        with self.path.open("rb") as file:
            lines = deque(file, int(query["tailLines"]) if "tailLines" in query else None)
            file.seek(max(0, file.tell() - 1))
            at_start = file.read(1) in (b"", b"\n")
            yield b"".join(line[skip:] for line in lines if line >= since)
            while query.get("follow") == "true":
                if part := file.readline():
                    yield part[skip:] if at_start else part
                    at_start = part.endswith(b"\n")
                elif self._growing:
                    await asyncio.sleep(0.05)
                else:
                    return


async def serve(state: Path, find: Callable[[str, str, str], Log | None], is_cut_off: Callable[[], bool]) -> int:
    """Gives the port. Only a client that has the API server's certificate is answered."""

    async def send_log(request: web.Request) -> web.StreamResponse:
        if is_cut_off():
            raise web.HTTPServiceUnavailable(text="the node is cut off")
        log = find(*(request.match_info[part] for part in ("namespace", "pod", "container")))
        if log is None or not log.path.exists():
            raise web.HTTPBadRequest(text="the container has no log: it has not started, or its pod was deleted")
        response, room = web.StreamResponse(), int(request.query.get("limitBytes", 2**62))
        with suppress(ConnectionError):
            await response.prepare(request)
            async for chunk in log.read(request.query):
                if is_cut_off():
                    break
                await response.write(chunk[:room])
                if (room := room - len(chunk)) <= 0:
                    break
        return response

    async def refuse(request: web.Request) -> web.Response:
        raise web.HTTPBadRequest(text="a node of the provider processes serves only logs")

    application = web.Application()
    application.router.add_get("/containerLogs/{namespace}/{pod}/{container}", send_log)
    application.router.add_route("*", "/{other:.*}", refuse)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=state / "tls.crt")
    context.load_cert_chain(state / "tls.crt", state / "tls.key")
    context.verify_mode = ssl.CERT_REQUIRED
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
    return int(runner.addresses[0][1])
