"""Stands in for Kueue's pod webhook, since a scheduling gate can be added only as a pod is created."""

import base64
import json
import socket
import ssl
import subprocess
from urllib.parse import urlsplit

from aiohttp import web

from standin.installing import SERVED_BY
from standin.queued import FINALIZER, GATE
from standin.world import KUEUE

CONFIGURATIONS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"


class Webhook:
    """It listens only on the link between the host and the sandbox."""

    def __init__(self, kube, folder):
        with socket.socket(type=socket.SOCK_DGRAM) as probe:
            probe.connect((urlsplit(kube.settings.host).hostname, 443))
            self._socket = socket.create_server((address := probe.getsockname()[0], 0))
        self._url = f"https://{address}:{self._socket.getsockname()[1]}/"
        self._certificate, self._key = folder / "webhook.crt", folder / "webhook.key"
        request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=stand-in -addext"
        files = ["-out", self._certificate, "-keyout", self._key]
        subprocess.run([*request.split(), f"subjectAltName=IP:{address}", *files], check=True, capture_output=True)

    async def start(self):
        application, context = web.Application(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        application.router.add_post("/", _add_gate)
        context.load_cert_chain(self._certificate, self._key)
        runner = web.AppRunner(application, shutdown_timeout=0.1)
        await runner.setup()
        await web.SockSite(runner, self._socket, ssl_context=context).start()
        return runner

    def configuration(self, name):
        webhook = {
            "name": "pods.stand-in.dispatch-operator.dev",
            "clientConfig": {"url": self._url, "caBundle": base64.b64encode(self._certificate.read_bytes()).decode()},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
            "namespaceSelector": {"matchLabels": {SERVED_BY: name}},
            "objectSelector": {"matchExpressions": [{"key": f"{KUEUE}/queue-name", "operator": "Exists"}]},
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
        }
        return {"metadata": {"name": name}, "webhooks": [webhook]}


async def _add_gate(request):
    review = await request.json()
    asked = review.pop("request")
    metadata, spec = asked["object"]["metadata"], asked["object"]["spec"]
    values = {
        "/metadata/labels": metadata["labels"] | {f"{KUEUE}/managed": "true"},
        "/metadata/finalizers": [*metadata.get("finalizers", ()), FINALIZER],
        "/spec/schedulingGates": [*spec.get("schedulingGates", ()), {"name": GATE}],
    }
    patch = json.dumps([{"op": "add", "path": path, "value": value} for path, value in values.items()])
    answer = {"allowed": True, "patchType": "JSONPatch", "patch": base64.b64encode(patch.encode()).decode()}
    return web.json_response(review | {"response": answer | {"uid": asked["uid"]}})
