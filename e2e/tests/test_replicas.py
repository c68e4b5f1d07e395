"""Two replicas with a Lease, and what an operator shows of itself."""

import json

import pytest
import requests

from harness.forbidden import while_starting
from harness.jobs import AWAIT_GO, resubmit, sh
from harness.operator import Operator
from harness.prometheus import free_address, scrape
from harness.proxy import UNAVAILABLE
from harness.waiting import until


def leads(operator):
    return until(lambda: "Leading as" in operator.log.read_text(), "it to lead", show=operator.log.read_text)


@pytest.fixture
def standby(own_space, tmp_path):
    standby = Operator(own_space.kube, own_space.name, tmp_path / "standby.log")
    yield standby
    standby.kill()


def test_a_standby_does_nothing_until_the_leader_dies(own_space, standby, operator, proxy):
    leader, follower, address = standby, operator, free_address()
    leads(leader.start("--lease-duration", "12s"))
    follower.start("--lease-duration", "12s", "--listen", address)
    job = own_space.run(sh(AWAIT_GO))
    job.reaches("Running")
    assert (proxy.writes, scrape(address)["dispatch_leader",]) == ([], 0)
    until(lambda: requests.get(f"http://{address}/readyz", timeout=30).ok, "the standby to be ready")

    leader.kill()
    job.go()

    job.ends("none")
    assert (job.runs(), scrape(address)["dispatch_leader",]) == ([(1_000_000, 0)], 1)


def test_a_leader_that_is_told_to_stop_exits_cleanly_and_hands_over_at_once(own_space, standby, operator):
    leads(operator.start("--lease-duration", "1h"))
    standby.start("--lease-duration", "12s")

    operator.process.terminate()

    assert operator.process.wait(60) == 0
    leads(standby)
    own_space.run(sh("true")).ends("none")


def test_metrics_and_json_logs_follow_the_jobs_and_hold_none_of_their_text(own_space, operator):
    address = free_address()
    operator.start("--listen", address, "--log-format", "json")
    job = own_space.run(sh('echo "$TOKEN"; exit 1'), env={"TOKEN": "s3cret"}, rules=[resubmit("non-zero-exit")])
    job.escalation("failed:non-zero-exit")

    values = scrape(address)

    assert values["dispatch_jobs", "Failed"] == values["dispatch_open_escalations", "failed"] == 1
    assert values["dispatch_executions_ended_total", "non-zero-exit"] == 2
    assert values["dispatch_reconcile_seconds_count", "jobs"] > 0
    assert ("dispatch_queue_depth", "jobs") in values
    lines = [json.loads(line) for line in operator.log.read_text().splitlines()]
    assert [line["object"] for line in lines if line.get("escalation") == "failed:non-zero-exit"] == [job.name]
    assert "s3cret" not in operator.log.read_text()


def test_a_job_counts_as_unreachable_for_as_long_as_its_calls_fail_even_after_an_ack(own_space, operator, proxy):
    address, fault = free_address(), proxy.add("PATCH", "/pods/", times=float("inf"), answer=UNAVAILABLE)
    operator.start("--listen", address)
    job = own_space.run(sh(AWAIT_GO), unresolvedAge="2s")
    job.escalation("unreachable:1")

    assert job.answer("ack", "unreachable:1")["result"] == "applied"

    until(lambda: ("dispatch_open_escalations", "unreachable") not in scrape(address), "the ack to count")
    assert scrape(address)["dispatch_unreachable",] == 1
    fault.times = 0
    until(lambda: ("dispatch_unreachable",) not in scrape(address), "the calls to work again")


@pytest.mark.disruptive
def test_the_operator_rides_out_a_restart_of_the_api_server(own_space, standby, nodes):
    operator = standby.start("--lease-duration", "3s")
    running = own_space.run(sh(AWAIT_GO), nodeLostAfter="5m")
    running.reaches("Running")

    running.go()
    with while_starting(nodes):
        nodes.restart_api_server()

    # A create that meets the restart's last effects is unresolved, and keeps its job from settling for that long.
    for job in (running, own_space.run(sh("true"), submit={"firstWait": "1s"}, unresolvedAge="15s")):
        job.ends("none")
        assert job.runs() == [(1_000_000, 0)]
    assert operator.process.poll() is None
