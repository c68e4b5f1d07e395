"""An agent's requests to the API server. While its node is cut off, nothing is sent and nothing is heard."""

import asyncio
import json
import logging
import ssl
from collections.abc import AsyncIterator
from typing import Any

import aiohttp
import yaml

from dispatch_sandbox.folder import Folder

Document = dict[str, Any]
MERGE, APPLY = "application/strategic-merge-patch+json", "application/apply-patch+yaml"

log = logging.getLogger(__name__)


class Api:
    def __init__(self, folder: Folder, node: str) -> None:
        config = yaml.safe_load((folder.state / f"{node}.kubeconfig").read_text())
        self.is_cut_off = folder.cut_off_mark(node).exists
        self._session = aiohttp.ClientSession(
            config["clusters"][0]["cluster"]["server"],
            headers={"Authorization": f"Bearer {config['users'][0]['user']['token']}"},
            connector=aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=folder.state / "tls.crt")),
            # A watch gives a whole pod as one line.
            read_bufsize=4 * 1024 * 1024,
        )

    async def call(self, method: str, path: str, body: Document | None = None, kind: str = MERGE) -> Document | None:
        """Tries until the server has answered. None if it refuses."""
        headers = {"Content-Type": kind if method == "PATCH" else "application/json"}
        # A node may read a pod's ConfigMap only once the authorizer has heard of that pod, which can take a moment.
        tries_if_forbidden = 20
        while True:
            await self.connected()
            try:
                async with self._session.request(method, path, json=body, headers=headers) as response:
                    if response.ok:
                        return dict(await response.json())
                    log.warning("%s %s: %s", method, path, await response.text())
                    tries_if_forbidden -= response.status == 403
                    if not tries_if_forbidden or (response.status < 500 and response.status not in (403, 429)):
                        return None
            except (aiohttp.ClientError, TimeoutError) as error:
                log.warning("%s %s: %r", method, path, error)
            await asyncio.sleep(0.5)

    async def follow(self, path: str) -> AsyncIterator[list[Document]]:
        """All objects of a listing, again after each change. `path` has a query."""
        while True:
            if listing := await self.call("GET", path):
                known = {item["metadata"]["uid"]: item for item in listing["items"]}
                yield list(known.values())
                async for change, item in self._watch(path, listing["metadata"]["resourceVersion"]):
                    known[item["metadata"]["uid"]] = item
                    if change == "DELETED":
                        del known[item["metadata"]["uid"]]
                    yield list(known.values())
            await asyncio.sleep(0.5)

    async def connected(self) -> None:
        while self.is_cut_off():  # noqa: ASYNC110
            await asyncio.sleep(0.1)

    async def _watch(self, path: str, version: str) -> AsyncIterator[tuple[str, Document]]:
        try:
            async with self._session.get(f"{path}&watch=1&resourceVersion={version}", raise_for_status=True) as watch:
                async for line in watch.content:
                    event = json.loads(line)
                    if event["type"] == "ERROR" or self.is_cut_off():
                        return
                    yield event["type"], event["object"]
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            log.warning("the watch ended: %r", error)
