"""A read-only image registry over the stores that `images.py` builds.

Importing images into each node would not do: `kubectl run --image=busybox` defaults to pulling always.
It runs as a script in the control plane's namespace, and needs only the standard library.
"""

import re
import shutil
import sys
from collections.abc import Sequence
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

REQUEST = re.compile(r"/v2/((?:\w[\w.-]*/)*\w[\w.-]*)/(manifests|blobs)/(\w[\w.:-]*)(?:\?.*)?")
MEDIA_TYPES = {"manifests": "application/vnd.oci.image.manifest.v1+json", "blobs": "application/octet-stream"}


class Pull(BaseHTTPRequestHandler):
    def __init__(self, stores: Sequence[Path], *args: Any) -> None:
        self._stores = stores
        super().__init__(*args)

    def do_GET(self) -> None:
        request = REQUEST.fullmatch(self.path)
        blob = self._blob(request[1], request[3]) if request else None
        if request is None or blob is None:
            self.send_error(HTTPStatus.NOT_FOUND)
            return
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", MEDIA_TYPES[request[2]])
        self.send_header("Content-Length", str(blob.stat().st_size))
        self.send_header("Docker-Content-Digest", blob.name)
        self.end_headers()
        if self.command == "GET":
            with blob.open("rb") as content:
                shutil.copyfileobj(content, self.wfile)

    do_HEAD = do_GET

    def _blob(self, repository: str, reference: str) -> Path | None:
        for store in self._stores:
            tag = store / "tags" / f"{repository}:{reference}"
            blob = store / "blobs" / (tag.read_text() if tag.is_file() else reference)
            if blob.is_file():
                return blob
        return None


class Registry(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, stores: Sequence[Path], address: str, port: int) -> None:
        super().__init__((address, port), partial(Pull, stores))

    def server_bind(self) -> None:
        # HTTPServer's version would look up the host's name, and there is no resolver to ask.
        self.socket.bind(self.server_address)
        self.server_address = self.socket.getsockname()


if __name__ == "__main__":
    Registry([Path(store) for store in sys.argv[3:]], sys.argv[1], int(sys.argv[2])).serve_forever()
