"""The submit protocol against a real API server: refusals, lost replies, and operators that die."""

import json
import re
from functools import partial

import pytest

from dispatch_operator.api.names import JOB_LABEL
from harness.account import Account
from harness.jobs import AWAIT_GO, attempt_states, causes, resubmit, sh, unique
from harness.operator import Operator
from harness.policy import denying
from harness.prometheus import free_address, is_idle
from harness.proxy import UNAVAILABLE
from harness.waiting import until

QUICK = {"firstWait": "1s", "factor": 1}
PATIENT = QUICK | {"maxRetries": 100}
ONCE = [(1_000_000, 0)]


def test_s1_a_full_quota_is_waited_out_visibly(own_space, operator):
    own_space.set_quota(0)
    operator.start()
    job = own_space.run(sh("true"), submit=PATIENT)

    # Each retry's message lasts a second, so any after the first will do.
    status = job.until(lambda status: re.search(r"Retry (?!1 )\d+ of 100 is due at", status["message"]), "a retry")

    assert status["phase"] == "Submitting"
    assert "exceeded quota" in status["message"]
    assert "exceeded quota" in job.events(reason="AttemptRefused")[0]["message"]
    own_space.set_quota(1)
    job.ends("none")
    assert job.runs() == ONCE


def test_s2_when_the_quota_admits_two_of_three_ranks_none_runs_or_keeps_quota(own_space, operator):
    own_space.set_quota(2)
    operator.start()
    job = own_space.run(sh("true"), nodes=3, submit={"firstWait": "1h"})

    status = job.until(lambda status: status["submissions"][0]["attempts"][0].get("cleared"), "the discard")

    assert attempt_states(status) == ["Discarded"]
    quota = f"{own_space.core}/resourcequotas/quota"
    until(lambda: own_space.kube.get(quota)["status"]["used"] == {"pods": "0"}, "the quota to be free")
    # The record comes first, and the quota stops counting a deleted pod that our finalizer still keeps.
    until(lambda: not job.pods(), "the pods to be released")
    assert job.runs() == []


def test_s3_a_policy_that_forbids_the_pod_fails_the_job_at_once_in_its_words(space):
    name = unique("forbid")
    probe = {
        "metadata": {"name": name, "labels": {JOB_LABEL: name}},
        "spec": {"containers": [{"name": "c", "image": "i"}]},
    }
    dry_run = partial(space.kube.request, "POST", f"{space.core}/pods", probe, dryRun="All")

    with denying(space.kube, "CREATE", "pods", {JOB_LABEL: name}, dry_run):
        job = space.run(sh("true"), name, rules=[resubmit("launch-failed")])

        assert attempt_states(job.ends("launch-failed")) == ["Refused"]
    assert "not on my cluster" in job.escalation("refused:1")["detail"]


def test_s4_a_create_that_times_out_but_happened_is_found_and_runs_once(own_space, operator, proxy):
    timed_out = proxy.add("POST", "/pods", forward=True)
    operator.start("--request-timeout", "3")

    job = own_space.run(sh("true"))

    assert attempt_states(job.ends("none")) == ["Chosen"]
    assert (len(timed_out.caught), job.runs()) == (1, ONCE)


def status_write(test):
    return "PUT", "/status", lambda body: test(body["status"])


STEPS = {
    "intent": status_write(lambda status: "submissions" in status),
    "create": ("POST", "/pods", lambda body: True),
    "choice": status_write(lambda status: "executions" in status),
    "open": ("PATCH", "/pods/", lambda body: isinstance(body, list)),
    "opening seen": status_write(lambda status: status["phase"] in ("Queued", "Running")),
    "loss": status_write(lambda status: "budgets" in status),
    "release": ("PATCH", "/pods/", lambda body: isinstance(body, dict)),
    "outcome": status_write(lambda status: "outcome" in status),
}


@pytest.mark.parametrize("step", STEPS)
def test_s5_an_operator_killed_after_any_step_runs_each_execution_once(own_space, operator, proxy, step):
    killing = proxy.add(*STEPS[step], forward=True, then=operator.kill)
    operator.start()
    fails_once = sh("[ $DISPATCH_EPOCH = 2000000 ]")
    job = own_space.run(fails_once, submit=QUICK, unresolvedAge="2s", rules=[resubmit("non-zero-exit", budget=5)])
    until(lambda: killing.caught, f"the kill after the {step}")
    assert operator.process.returncode == -9

    operator.start()

    status = job.ends("none")
    assert job.runs() == [(1_000_000, 0), (2_000_000, 0)]
    assert status["budgets"] == [{"rule": 0, "spent": 1}]
    until(lambda: not any(pod["metadata"].get("finalizers") for pod in job.pods()), "the pods to be released")


def test_s6_what_happened_to_pods_while_the_operator_was_down_is_read_rightly(own_space, operator):
    operator.start()
    finished, failed = (own_space.run(sh(f"{AWAIT_GO}; exit {code}")) for code in (0, 7))
    grace = {"terminationGracePeriodSeconds": 20}
    deleted, evicted = (own_space.run(sh(f"trap 'exit 0' TERM; {AWAIT_GO}"), pod_spec=grace) for _ in range(2))
    jobs = [finished, failed, deleted, evicted]
    for job in jobs:
        job.has_run(1)
    operator.kill()

    def ended(job):
        until(lambda: job.pods()[0]["status"]["phase"] in ("Succeeded", "Failed"), "the pod to end")

    for job in (finished, failed):
        job.go()
        ended(job)
    for job in (finished, failed, deleted):
        own_space.kube.call("DELETE", job.pod_path())
    evicted.evict()
    until(lambda: all(p["metadata"]["deletionGracePeriodSeconds"] == 0 for p in own_space.pods()), "the kubelet")
    operator.start()

    assert [causes(job.settles()) for job in jobs] == [["none"], ["non-zero-exit"], ["unknown"], ["preempted"]]
    assert [job.runs() for job in jobs] == [ONCE] * 4
    until(lambda: not own_space.pods(), "the pods to go")


def test_s7_a_job_made_again_under_its_name_does_not_take_the_old_ones_pod(space):
    kept = {"metadata": {"finalizers": ["example.com/keep"]}}
    old = space.run(sh("exit 1"), pod=kept)
    old.ends("non-zero-exit")
    old.delete()

    new = space.run(sh("true"), old.name)

    status = new.ends("none")
    assert "escalations" not in status
    assert len(space.pods(f"{JOB_LABEL}={old.name}")) == 2
    assert len(set((space.shared / f"{old.name}.runs").read_text().splitlines())) == 2


@pytest.mark.parametrize("name", ["a" * 253, "x" * 31 + ".with.dots." + "y" * 11 + "-z" * 20, "9-lives"])
def test_s8_any_valid_name_runs(space, name):
    job = space.run(["sh", "-c", 'echo "$DISPATCH_JOB"; exit $DISPATCH_RANK'], name, nodes=2)

    job.escalation("failed:non-zero-exit")

    assert job.log(rank=1) == f"{name}\n"


def test_s9_nothing_is_concluded_from_queries_that_fail_or_come_back_empty(own_space, operator, proxy):
    operator.start()
    job = own_space.run(sh(AWAIT_GO), rules=[resubmit("unknown", "node-lost")])
    job.reaches("Running")
    empty = 200, {"items": [], "metadata": {"resourceVersion": "1"}}
    faults = [
        proxy.add("GET", r"/(pods|nodes)(\?(?!.*watch)|$)", times=float("inf"), answer=empty),
        proxy.add("GET", r"/pods(/|\?.*watch)", times=float("inf"), answer=UNAVAILABLE),
    ]
    operator.restart()
    assert job.says("unable to handle")["phase"] == "Running"

    # Now the pod can be read, and its node still cannot be listed.
    faults[1].times = 0
    job.says("is running")
    faults[0].times = 0
    job.go()

    assert (causes(job.ends("none")), job.runs()) == (["none"], ONCE)


@pytest.mark.parametrize("flags", [[], ["--server-side"]])
def test_s10_applying_a_finished_job_again_changes_nothing(space, flags):
    manifest = space.manifest(sh("true"), resources={"cpu": 0.01})
    job = space.apply(manifest, *flags)
    job.ends("none")
    before = space.kube.get(job.path)

    space.apply(manifest, *flags)

    assert space.kube.kubectl("diff", "-f", "-", *flags, stdin=json.dumps(manifest)).stdout == ""
    assert (space.kube.get(job.path), job.runs()) == (before, ONCE)


def test_s11_a_namespace_with_running_jobs_can_be_deleted(own_space, operator):
    # The chart's default. A Role in the namespace itself would be deleted before the pods are.
    operator.account = Account(own_space.kube, "default", owner=own_space.name, namespaces=[])
    operator.start()
    for nodes in (1, 2):
        own_space.run(sh(AWAIT_GO), nodes=nodes, rules=[resubmit("unknown", budget=9)]).has_run(nodes)

    own_space.kube.call("DELETE", own_space.core)

    until(lambda: own_space.kube.get(own_space.core) is None, "the namespace to go")
    assert own_space.pods() == []


def test_a_job_deleted_while_the_operator_is_down_leaves_nothing(own_space, operator):
    operator.start()
    job = own_space.run(sh(AWAIT_GO), nodes=2)
    job.has_run(2)
    operator.kill()
    job.delete()
    until(lambda: all("deletionTimestamp" in pod["metadata"] for pod in job.pods()), "the garbage collector")

    operator.start()

    until(lambda: not job.pods(), "the pods to go")
    until(lambda: not own_space.kube.items(f"{own_space.core}/services"), "the Service to go")


def test_s12_an_operator_that_dies_after_two_of_three_ranks_runs_all_three(own_space, operator, proxy):
    second = proxy.add(
        "POST", "/pods", lambda pod: pod["metadata"]["name"][-1] == "1", forward=True, then=operator.kill
    )
    operator.start()
    job = own_space.run(sh("true"), nodes=3, submit=QUICK)
    until(lambda: second.caught, "the kill")
    assert len(job.pods()) == 2

    operator.start()

    assert attempt_states(job.ends("none")) == ["Discarded", "Chosen"]
    assert job.runs() == [(1_000_000, rank) for rank in range(3)]


def test_s13_a_create_that_lands_after_the_job_has_finished_is_never_opened(own_space, operator, proxy):
    stalled = proxy.add("POST", "/pods", answer=UNAVAILABLE)
    operator.start()
    job = own_space.run(sh("true"), submit=QUICK, unresolvedAge="2s")
    assert attempt_states(job.ends("none")) == ["PresumedAbsent", "Chosen"]

    late = own_space.kube.call("POST", f"{own_space.core}/pods", stalled.caught[0])

    until(lambda: own_space.kube.get(f"{own_space.core}/pods/{late['metadata']['name']}") is None, "its removal")
    assert (job.ends("none").get("escalations"), job.runs()) == (None, ONCE)


def test_two_operators_at_once_run_each_job_once(own_space, operator, tmp_path):
    rival = Operator(own_space.kube, own_space.name, tmp_path / "rival.log").start()
    try:
        operator.start()
        jobs = [own_space.run(sh("true"), nodes=2, submit={"firstWait": "5s"}, unresolvedAge="2s") for _ in range(4)]
        for job in jobs:
            job.ends("none")
    finally:
        rival.kill()

    assert [job.runs() for job in jobs] == [[(1_000_000, 0), (1_000_000, 1)]] * 4


def test_many_ranks_are_recorded_by_digest_and_each_runs_once(space):
    job = space.run(sh(AWAIT_GO), nodes=10)
    job.has_run(10)
    (attempt,) = job.status["submissions"][0]["attempts"]
    job.go()

    job.ends("none")

    assert (len(attempt["digest"]), "objects" in attempt) == (60, False)
    assert job.runs() == [(1_000_000, rank) for rank in range(10)]


def test_a_job_costs_four_writes_up_to_its_opening_and_an_idle_operator_none(own_space, operator, proxy):
    operator.start()
    job = own_space.run(sh("true"))
    job.ends("none")
    (pod,) = until(lambda: [p for p in job.pods() if "finalizers" not in p["metadata"]], "the release")

    status, pods = ("PUT", f"{job.path}/status"), f"{own_space.core}/pods"
    assert proxy.writes[:4] == [status, ("POST", pods), status, ("PATCH", f"{pods}/{pod['metadata']['name']}")]

    own_space.run(sh(AWAIT_GO)).reaches("Running")
    own_space.run([]).reaches("Refused")
    own_space.run(["false"]).escalation("failed:non-zero-exit")
    until(lambda: sum("finalizers" in pod["metadata"] for pod in own_space.pods()) == 1, "the releases")
    operator.kill()
    proxy.writes.clear()
    operator.start("--listen", address := free_address())
    until(lambda: is_idle(address), "every job to be looked at")
    assert [write for write in proxy.writes if "/dispatchbackends/" not in write[1]] == []
