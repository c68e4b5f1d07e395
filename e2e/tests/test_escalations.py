"""Each escalation is provoked, appears once across an operator restart, and is answered.

`cleanup-deadline` needs a dead node, and is in test_node_loss.py.
"""

import http.server
import json
import threading

import pytest

from dispatch_operator.api.names import JOB_LABEL
from harness.jobs import AWAIT_GO, attempt_states, holds, sh
from harness.proxy import UNAVAILABLE
from harness.waiting import until

ADMISSION_GATES = "kueue.x-k8s.io/admission-gated-by"
HOLD = {"causes": ["non-zero-exit"], "action": "hold"}


def answered(job):
    return job.until(lambda status: not holds(status, "Escalated"), "the escalation to close")


def test_failed(own_space, operator):
    operator.start()
    job = own_space.run(sh("exit 1"), rules=[{"causes": ["non-zero-exit"], "action": "escalate"}])

    job.follow(job.escalates_once("failed:non-zero-exit", operator)["detail"])

    assert "ackedAt" in answered(job)["escalations"][0]


def test_refused(own_space, operator):
    operator.start()
    job = own_space.run(sh("true"), priority="no-such-class")
    escalation = job.escalates_once("refused:1", operator)
    assert "no-such-class" in escalation["detail"]

    job.follow(escalation["detail"])

    assert answered(job)["outcome"]["cause"] == "launch-failed"


def test_give_up(own_space, operator):
    operator.start()
    job = own_space.run(sh(AWAIT_GO))
    job.reaches("Running")
    job.answer("give-up", note="wrong data set")

    job.follow(job.escalates_once("give-up", operator)["detail"])

    status = answered(job)
    assert (status["phase"], status["outcome"]["detail"]) == ("Failed", "A person gave up: wrong data set")
    job.settles()


def test_overdue(own_space, operator):
    operator.start()
    job = own_space.run(sh("[ $DISPATCH_EPOCH = 2000000 ]"), rules=[HOLD | {"holdFor": "1s"}])
    escalation = job.escalates_once(f"overdue:{job.reaches('Held')['hold']['instance']}", operator)
    assert job.status["phase"] == "Held"

    job.follow(escalation["detail"])

    assert not holds(job.ends("none"), "Escalated")


def test_foreign(own_space, operator):
    operator.start()
    container = {"name": "main", "image": "busybox", "command": ["sleep", "1000"]}
    stranger = {
        "metadata": {"name": "stranger", "labels": {JOB_LABEL: "mine"}},
        "spec": {"containers": [container], "schedulingGates": [{"name": "dispatch-operator.dev/gate"}]},
    }
    before = own_space.kube.call("POST", f"{own_space.core}/pods", stranger)
    job = own_space.run(sh("true"), "mine")
    escalation = job.escalates_once(f"foreign:{own_space.name}/stranger", operator)
    assert not holds(job.reaches("Succeeded"), "Settled")

    job.follow(escalation["detail"])

    assert not holds(job.ends("none"), "Escalated")
    assert own_space.kube.get(f"{own_space.core}/pods/stranger") == before


def test_admin_held(own_space, operator):
    operator.start()
    job = own_space.run(sh("true"), nodes=2, pod={"metadata": {"annotations": {ADMISSION_GATES: "example.com/budget"}}})
    job.says("is held by example.com/budget")
    names = [pod["metadata"]["name"] for pod in job.pods()]
    lifted = {"metadata": {"annotations": {ADMISSION_GATES: "dispatch-operator.dev/gate"}}}
    job.escalation(f"admin-held:{own_space.name}/{names[0]}")
    own_space.kube.call("PATCH", job.pod_path(0), lifted)
    assert "example.com/budget" in job.escalates_once(f"admin-held:{own_space.name}/{names[1]}", operator)["detail"]
    assert all(pod["spec"]["schedulingGates"] for pod in job.pods())

    own_space.kube.call("PATCH", job.pod_path(1), lifted)

    assert not holds(job.ends("none"), "Escalated")


def test_all_unknown(own_space, operator, proxy):
    proxy.add("POST", "/pods", times=2, answer=UNAVAILABLE)
    operator.start()
    job = own_space.run(sh("true"), submit={"maxRetries": 1, "firstWait": "1s"}, unresolvedAge="2s")
    escalation = job.escalates_once("all-unknown:1", operator)
    assert (job.status["phase"], attempt_states(job.status)) == ("Submitting", ["PresumedAbsent"] * 2)

    job.follow(escalation["detail"])

    assert not holds(job.ends("launch-failed"), "Escalated")


def test_unmatched(own_space, operator, proxy):
    proxy.add("POST", "/pods", answer=UNAVAILABLE)
    operator.start()
    job = own_space.run(sh("true"), submit={"firstWait": "1s"}, unresolvedAge="2s", policy={"unmatched": "manual"})
    # Before the restart, which could otherwise leave the second attempt unmatched too.
    job.reaches("Succeeded")
    escalation = job.escalates_once("unmatched:1/1", operator)
    assert not holds(job.status, "Settled")

    job.follow(escalation["detail"])

    assert attempt_states(job.ends("none")) == ["Abandoned", "Chosen"]


@pytest.fixture
def pager():
    """Takes notifications on loopback, once it is `up`."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            (server.taken if server.up else server.refused).append(body)
            self.send_response(200 if server.up else 503)
            self.end_headers()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.up, server.taken, server.refused = False, [], []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_delivery_is_retried_until_it_succeeds_and_never_blocks_a_job(own_space, operator, pager):
    urls = f"# on call\r\njson://127.0.0.1:{pager.server_port}/s3cret\r\n"
    own_space.kube.call(
        "POST", f"{own_space.core}/secrets", {"metadata": {"name": "pager"}, "stringData": {"urls": urls}}
    )
    flags = "--delivery-secret", f"{own_space.name}/pager"
    operator.start(*flags)
    failed, held = own_space.run(["false"]), own_space.run(["false"], rules=[HOLD | {"holdFor": "1h"}])
    assert "deliveredAt" not in failed.ends("non-zero-exit")["escalations"][0]
    held.reaches("Held")
    until(lambda: pager.refused, "a first try")
    operator.restart(*flags)

    pager.up = True

    status = failed.until(lambda status: "deliveredAt" in status["escalations"][0], "the delivery")
    hold = held.until(lambda status: "deliveredAt" in status.get("hold", {}), "the hold's delivery")["hold"]
    assert {note["title"]: note["message"] for note in pager.taken} == {
        f"{own_space.name}/{failed.name}: failed:non-zero-exit": status["escalations"][0]["detail"],
        f"{own_space.name}/{held.name}: {hold['instance']}": hold["detail"],
    }
    assert len(pager.taken) == 2
    assert "s3cret" not in operator.log.read_text()


def test_delivery_that_is_switched_on_later_sends_only_what_is_still_open(own_space, operator, pager):
    secret = {"metadata": {"name": "pager"}, "stringData": {"urls": f"json://127.0.0.1:{pager.server_port}"}}
    own_space.kube.call("POST", f"{own_space.core}/secrets", secret)
    operator.start()
    acknowledged, still_open = own_space.run(["false"]), own_space.run(["false"])
    acknowledged.follow(acknowledged.escalation("failed:non-zero-exit")["detail"])
    answered(acknowledged)
    still_open.escalation("failed:non-zero-exit")
    pager.up = True

    operator.restart("--delivery-secret", f"{own_space.name}/pager")

    assert acknowledged.answer("ack", "no-such-escalation")["result"] == "ignored"
    still_open.until(lambda status: "deliveredAt" in status["escalations"][0], "the delivery")
    assert [note["title"] for note in pager.taken] == [f"{own_space.name}/{still_open.name}: failed:non-zero-exit"]
