"""Watches that break, are refused or go through a proxy: the operator misses nothing, and /readyz tells the truth."""

import json
import socket
import socketserver
import threading
from contextlib import suppress
from urllib.parse import urlsplit

import pytest
import requests
import yaml

from dispatch_operator.api.names import API_VERSION
from harness.jobs import sh, unique
from harness.operator import Operator
from harness.prometheus import free_address, is_idle, scrape
from harness.waiting import until
from harness.watch_proxy import WatchProxy, error_event, refusal

BACKENDS = f"/apis/{API_VERSION}/dispatchbackends"
REQUIRED = {"dispatchjobs", "dispatchbatches", "dispatchbackends", "pods", "nodes"}


@pytest.fixture
def proxy(kube, tmp_path):
    proxy = WatchProxy(kube, tmp_path / "kubeconfig")
    yield proxy
    proxy.close()


@pytest.fixture
def add_backend(own_space):
    names = []

    def add(name, **settings):
        names.append(name)
        spec = {"adapter": "memory", "namespaces": [own_space.name], "settings": settings}
        body = {"apiVersion": API_VERSION, "kind": "DispatchBackend", "metadata": {"name": name}, "spec": spec}
        own_space.kube.call("POST", BACKENDS, body)

    yield add
    for name in names:
        own_space.kube.request("DELETE", f"{BACKENDS}/{name}")


def plan_on(space, backend):
    manifest = space.manifest(["true"], backend=backend, planOnly=True)
    del manifest["spec"]["pod"]
    return space.create(manifest)


def probe(address, name="readyz"):
    return requests.get(f"http://{address}/{name}", timeout=30)


def for_every_kind(counter, at_least=1):
    return all(counter[kind] >= at_least for kind in REQUIRED)


@pytest.mark.parametrize(
    ("failure", "times", "listings"),
    [
        pytest.param(refusal(401), 1, 1, id="one 401"),
        pytest.param(refusal(401), 2, 1, id="a 401 after a new login too"),
        pytest.param(refusal(403), 1, 1, id="403"),
        pytest.param(refusal(503), 1, 1, id="503"),
        pytest.param(error_event(500), 1, 1, id="ERROR 500"),
        pytest.param(error_event(500), 3, 2, id="ERROR 500 again and again"),
        pytest.param(error_event(410), 1, 2, id="ERROR 410"),
    ],
)
def test_c7_nothing_is_missed_when_the_watches_fail(own_space, operator, proxy, add_backend, failure, times, listings):
    going, coming, address = unique("going"), unique("coming"), free_address()
    add_backend(going)
    operator.start("--listen", address)
    losing, gaining = plan_on(own_space, going), plan_on(own_space, coming)
    deleted = own_space.run(["true"], planOnly=True)
    for job, phase in ((losing, "Planned"), (gaining, "Refused"), (deleted, "Planned")):
        job.reaches(phase)
    until(lambda: probe(address).ok, "the watches")
    assert {proxy.listings[kind] for kind in REQUIRED} == {1}
    proxy.hold()
    until(lambda: for_every_kind(proxy.held), "the watches to be cut")
    own_space.kube.call("DELETE", f"{BACKENDS}/{going}")
    own_space.kube.call("DELETE", deleted.path)
    add_backend(coming)
    new = own_space.run(sh("true"))

    proxy.resume(failure, times)

    new.ends("none")
    losing.reaches("Refused")
    gaining.reaches("Planned")
    until(lambda: scrape(address).get(("dispatch_jobs", "Planned")) == 1, "the deleted job to be forgotten")
    until(lambda: for_every_kind(proxy.forwarded, 2), "every watch to be open again")
    assert (proxy.listings["dispatchjobs"], proxy.listings["pods"]) == (listings, listings)
    assert all(proxy.versions), "a watch without a version lists everything once more"
    operator.process.terminate()
    assert operator.process.wait(60) == 0


def test_c6_ready_means_watching_and_a_reconnect_does_not_count(operator, proxy):
    address = free_address()
    proxy.hold()
    operator.start("--listen", address)
    until(lambda: for_every_kind(proxy.held), "it to ask for its watches")
    unready = probe(address)
    assert unready.status_code == 503
    assert all(kind in unready.text for kind in REQUIRED)

    proxy.resume()
    until(lambda: probe(address).ok, "it to be ready")
    proxy.cut()

    def reconnected():
        assert probe(address).ok
        return for_every_kind(proxy.forwarded, 2)

    until(reconnected, "the watches to be open again")
    proxy.resume(error_event(500), float("inf"))
    proxy.cut()
    until(lambda: all(kind in probe(address).text for kind in REQUIRED), "it to miss every watch")
    assert (probe(address).status_code, probe(address, "healthz").status_code) == (503, 200)
    proxy.resume()
    until(lambda: probe(address).ok, "it to be ready again")


def test_c6_watches_go_through_the_kubeconfigs_proxy_with_its_server_name(own_space, add_backend, tmp_path):
    real = urlsplit(own_space.kube.settings.host)

    def copy(source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    class Tunnel(socketserver.StreamRequestHandler):
        """Leads to the API server, whatever it is asked for."""

        def handle(self):
            while self.rfile.readline().strip():
                pass
            with socket.create_connection((real.hostname, real.port)) as server:
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                threading.Thread(target=copy, args=(server, self.request), daemon=True).start()
                copy(self.request, server)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as tunnel:
        threading.Thread(target=tunnel.serve_forever, daemon=True).start()
        config, port = yaml.safe_load(own_space.kube.sandbox.kubeconfig.read_text()), tunnel.server_address[1]
        # Nothing listens at this address, and the certificate does not name it.
        route = {"server": f"https://127.0.0.9:{port}", "proxy-url": f"http://127.0.0.1:{port}"}
        config["clusters"][0]["cluster"] |= route | {"tls-server-name": real.hostname}
        (tmp_path / "tunnelled").write_text(json.dumps(config))
        operator = Operator(own_space.kube, own_space.name, tmp_path / "log", tmp_path / "tunnelled")
        try:
            operator.start("--listen", address := free_address())
            until(lambda: probe(address).ok, "it to be ready", show=operator.log.read_text)
            add_backend(name := unique("backend"))

            plan_on(own_space, name).reaches("Planned")
            own_space.run(sh("true")).ends("none")
        finally:
            operator.kill()
            tunnel.shutdown()


def test_a_backend_that_is_too_deep_for_kopf_hides_no_other(own_space, operator, proxy, add_backend):
    operator.start()
    until(lambda: proxy.forwarded["dispatchbackends"], "the watch")
    add_backend(deep := unique("deep"))
    patch = '{"spec":{"settings":' + '{"a":' * 2000 + "1" + "}" * 2002
    own_space.kube.kubectl("patch", "dispatchbackend", deep, "--type=merge", "-p", patch)
    add_backend(name := unique("backend"))

    plan_on(own_space, name).reaches("Planned")
    plan_on(own_space, deep).says("nested deeper")


def test_settled_jobs_get_their_turn_after_a_restart(own_space, operator, proxy):
    operator.start()
    jobs = [own_space.run(["true"], cancel=True) for _ in range(60)]
    for job in jobs:
        job.settles()
    operator.kill()
    for job in jobs:
        own_space.kube.call("PATCH", job.path, {"spec": {"ttlAfterFinished": "1s"}})

    operator.start("--listen", address := free_address())

    until(lambda: not own_space.kube.items(own_space.jobs), "every job to expire")
    until(lambda: is_idle(address), "the queues to be empty")


def test_a_new_job_runs_while_the_stored_ones_are_still_being_listed(own_space, operator, proxy):
    operator.start()
    first, stored, deleted, last = (own_space.run(sh("true"), name=name) for name in "abcd")
    for job in (first, stored, deleted, last):
        job.ends("none")
    operator.kill()
    for job in (first, last):
        own_space.kube.call("PATCH", job.path, {"spec": {"ttlAfterFinished": "1s"}})
    proxy.pages_held = True
    operator.start("--listen", address := free_address())
    dependent = own_space.run(sh("true"), after=[stored.name])
    own_space.kube.call("DELETE", deleted.path)

    new = own_space.run(sh("true"), ttlAfterFinished="1h")

    new.reaches("Succeeded")
    assert (probe(address).text, ("dispatch_jobs", "Succeeded") in scrape(address)) == ("still listing\n", False)
    assert "phase" not in dependent.status
    assert own_space.kube.get(first.path), "it was on the first page, but one that needs it might be on the next"
    proxy.pages_held = False
    dependent.ends("none")
    until(lambda: not (own_space.kube.get(first.path) or own_space.kube.get(last.path)), "the old ones to expire")
    until(lambda: scrape(address)["dispatch_jobs", "Succeeded"] == 3, "the deleted job to stay deleted")
    assert new.runs() == [(1_000_000, 0)]


@pytest.mark.parametrize(("status", "words"), [(404, "no dispatchjobs; apply the CRDs"), (403, "the test refuses it")])
def test_a_refusal_of_the_first_listing_ends_the_operator_with_the_reason(operator, proxy, status, words):
    proxy.add("GET", "/dispatchjobs", times=float("inf"), answer=refusal(status))

    operator.start()

    assert operator.process.wait(60) == 1
    assert words in operator.log.read_text()
