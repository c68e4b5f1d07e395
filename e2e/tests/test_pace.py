"""How the operator shares itself between namespaces, and how it spares the API server."""

import time

from harness.jobs import Space, attempt_states, sh
from harness.waiting import until

BUSY = 429, {"kind": "Status", "message": "too many requests"}
UNSCHEDULED = {"schedulerName": "nobody"}


def test_a_namespace_whose_creates_all_hang_does_not_hold_up_another(kube, own_space, operator, proxy):
    other = Space(kube)
    hanging = proxy.add("POST", f"{own_space.core}/pods", times=float("inf"))
    for _ in range(60):
        own_space.run(sh("true"))
    operator.start("--namespace", other.name, "--request-timeout", "600")
    until(lambda: len(hanging.caught) >= 24, "the workers to hang")

    try:
        other.run(sh("true")).ends("none")
    finally:
        operator.kill()
        other.clear()


def test_a_429_is_waited_out_for_as_long_as_it_asks_and_costs_no_attempt(own_space, operator, proxy):
    asked = []
    proxy.add("POST", "/pods", when=lambda _: asked.append(time.monotonic()))
    proxy.add("POST", "/pods", answer=BUSY, headers={"Retry-After": "2"})
    operator.start()

    status = own_space.run(sh("true")).ends("none")

    assert attempt_states(status) == ["Chosen"]
    assert asked[1] - asked[0] >= 2


def test_a_429_that_asks_for_an_hour_is_a_temporary_refusal(own_space, operator, proxy):
    proxy.add("POST", "/pods", answer=BUSY, headers={"Retry-After": "3600"})
    operator.start()

    status = own_space.run(sh("true"), submit={"firstWait": "1s"}).ends("none")

    assert attempt_states(status) == ["Refused", "Chosen"]


def test_requests_keep_to_the_rate_and_the_lease_is_not_lost_behind_them(own_space, operator, proxy):
    sent, rate = [], 10
    for method in ("PUT", "POST", "PATCH"):
        proxy.add(method, "/(dispatchjobs|pods)", when=lambda _: sent.append(time.monotonic()))
    jobs = [own_space.run(sh("true"), pod_spec=UNSCHEDULED) for _ in range(20)]

    operator.start("--api-rate", str(rate), "--lease-duration", "6s")
    for job in jobs:
        job.reaches("Queued")

    # One second's worth may come at once, and another be bunched on the way.
    assert len(sent) >= 60
    assert sent[59] - sent[0] >= 60 / rate - 2
    assert "Cannot take or renew" not in operator.log.read_text()
