"""What the operator reaches outside the cluster's API, from a pod with a user as OpenShift would choose it."""

import json

import pytest

from dispatch_sandbox.folder import Folder
from dispatch_sandbox.namespaces import network
from dispatch_sandbox.slurm.configuration import LOGIN
from harness import image
from harness.chart import SLURM_SECRETS, Release
from harness.waiting import until
from slurm.fixtures import site  # noqa: F401

# It waits for the image to be built.
pytestmark = pytest.mark.timeout(600)

# No image has a name or a home for it.
ANY_USER = {"runAsUser": 1000770000, "runAsGroup": 0, "fsGroup": 1000770000}
PAGER = """
import http.server

class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        print(self.rfile.read(int(self.headers["Content-Length"])).decode(), flush=True)
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass

http.server.HTTPServer(("", 8000), Handler).serve_forever()
"""


def start_pager(space):
    """A pod that prints each notice. Gives its apprise URL."""
    container = {"name": "pager", "image": "python:sandbox", "command": ["python3", "-c", PAGER]}
    container["readinessProbe"] = {"tcpSocket": {"port": 8000}, "periodSeconds": 1}
    space.kube.call("POST", f"{space.core}/pods", {"metadata": {"name": "pager"}, "spec": {"containers": [container]}})
    space.kube.kubectl("wait", "-n", space.name, "--for=condition=Ready", "--timeout=3m", "pod/pager")
    return f"json://{space.kube.get(f'{space.core}/pods/pager')['status']['podIP']}:8000"


@pytest.fixture
def node_with_slurm(site):  # noqa: F811
    """The sandbox's Slurm is linked only to the host. This links it to the pods of one node too."""
    inventory, address = Folder(site.sandbox.dir).load(), network.node_address(1)
    login, node, slurm = inventory.slurm.processes[LOGIN], inventory.processes["node-1"], inventory.slurm.address
    network._ip(
        login,
        f"link add pods type veth peer name slurm netns {node.pid}",
        f"address add {slurm} peer {address} dev pods",
        "link set pods up",
        f"route add {network.pod_subnet(1)} via {address} dev pods",
    )
    network._ip(node, f"address add {address} peer {slurm} dev slurm", "link set slurm up")
    yield "node-1"
    network.remove_link(login, "pods")


@pytest.fixture
def release(own_space, node_with_slurm):
    values = {"namespaces": [own_space.name], "replicas": 1, "crds": {"install": False}}
    values["nodeSelector"] = {"kubernetes.io/hostname": node_with_slurm}
    with image.published() as published:
        release = Release(own_space.kube, image=published, **values)
        yield release
        print(release.logs()[-20_000:])
        release.remove()


def test_under_any_user_it_runs_a_job_on_slurm_and_delivers_its_failure(own_space, site, release):  # noqa: F811
    kube, secret = own_space.kube, {"metadata": {"name": "on-call"}, "stringData": {"urls": start_pager(own_space)}}
    kube.call("POST", f"/api/v1/namespaces/{release.namespace}/secrets", secret)
    release.install(podSecurityContext=ANY_USER, backendSecrets=SLURM_SECRETS, deliverySecret="on-call")

    job = site.backend(own_space).run("echo last words; exit 3")

    assert "last words" in job.ends("non-zero-exit")["executions"][0]["detail"]
    job.until(lambda status: "deliveredAt" in status["escalations"][0], "the delivery")
    notice = until(lambda: kube.kubectl("logs", "-n", own_space.name, "pager").stdout, "the notice")
    assert json.loads(notice)["title"] == f"{own_space.name}/{job.name}: failed:non-zero-exit"
    user = kube.kubectl("exec", "-n", release.namespace, "deployment/dispatch-operator", "--", "id").stdout
    assert user.startswith("uid=1000770000 ")
