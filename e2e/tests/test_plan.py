"""The plan, refusals, and what the CRD itself enforces."""

import json

import pytest

from dispatch_operator.api.names import API_VERSION, FINALIZER
from harness.jobs import AWAIT_GO, causes, holds, resubmit, sh, unique
from harness.waiting import until


def first_event(kube, path, since, wanted):
    with kube.request("GET", path, stream=True, watch="true", resourceVersion=since) as events:
        documents = (json.loads(line)["object"] for line in events.iter_lines())
        return next(document for document in documents if wanted(document))


def test_describe_shows_who_recovers_from_what_and_what_nobody_covers(space):
    job = space.run(sh("true"), planOnly=True, rules=[resubmit("preempted", "node-lost", budget=3)])
    job.reaches("Planned")

    described = space.kube.kubectl("describe", "dj", job.name, "-n", space.name).stdout

    assert "0 resubmit [preempted node-lost] enforced by the supervisor" in described
    assert (
        "No rule covers [out-of-memory time-limit non-zero-exit launch-failed no-capacity requeued unknown]"
        in described
    )
    assert job.pods() == []
    job.patch(planOnly=None)
    job.ends("none")


def test_the_plan_is_stored_before_the_first_pod_exists_and_the_pod_is_born_gated(space):
    since = space.kube.call("GET", space.jobs)["metadata"]["resourceVersion"]
    job = space.run(sh("true"))

    planned = first_event(
        space.kube, space.jobs, since, lambda j: j["metadata"]["uid"] == job.uid and "plan" in j["status"]
    )
    pod = first_event(space.kube, f"{space.core}/pods", since, lambda p: p["metadata"]["name"].startswith(job.name))

    # Both kinds are in one etcd, whose revisions order them.
    assert int(planned["metadata"]["resourceVersion"]) < int(pod["metadata"]["resourceVersion"])
    assert pod["spec"]["schedulingGates"] == [{"name": "dispatch-operator.dev/gate"}]
    assert pod["metadata"]["annotations"]["kueue.x-k8s.io/admission-gated-by"] == "dispatch-operator.dev/gate"


@pytest.mark.parametrize(
    ("fields", "refusal", "words"),
    [
        ({"resources": {"memory": "512m"}}, "Invalid", "512m means thousandths of a byte; did you mean 512Mi?"),
        ({"timeLimt": "1h"}, "Invalid", "did you mean timeLimit?"),
        ({"resources": {"cpu": {"two": 2}}}, "Invalid", "spec.resources.cpu"),
        ({"timeLimit": 60}, "Invalid", "spec.timeLimit: 60 has no unit"),
        ({"nodes": 0}, "Invalid", "spec.nodes"),
        ({"pod_spec": {"nodeSelecter": {}}}, "Invalid", "did you mean nodeSelector?"),
        ({"rules": [{"causes": ["preempted"], "action": "requeue", "budget": 1}]}, "Unsupported", "cannot requeue"),
        ({"rules": [resubmit("preempted")], "policy": {"supervisor": False}}, "Rejected", "nobody would enforce"),
    ],
)  # fmt: skip
def test_a_malformed_job_is_refused_in_its_status_and_creates_nothing(space, fields, refusal, words):
    job = space.run(sh("true"), **fields)

    status = job.reaches("Refused")

    assert status["refusal"]["class"] == refusal
    assert words in status["refusal"]["message"]
    assert holds(status, "Stalled")
    assert not holds(status, "Planned")
    assert job.pods() == []


def test_a_refused_job_runs_once_it_is_mended(space):
    job = space.run(sh("true"), resources={"memory": "64m"})
    job.reaches("Refused")

    job.patch(resources={"memory": "64Mi"})

    assert "refusal" not in job.ends("none")


def test_t2_t4_what_the_schema_refuses_is_refused_by_name(space):
    def complaint(**fields):
        return space.kube.request("POST", space.jobs, space.manifest(["true"], **fields)).json()["message"]

    assert "spec.env.EPOCHS" in complaint(env={"EPOCHS": 10})
    assert '"preempted"' in complaint(rules=[resubmit("preemted")])


@pytest.mark.parametrize(("cpu", "requested"), [(1, "1"), (0.05, "50m"), ("50m", "50m")])
def test_t2_cpu_is_taken_as_meant(space, cpu, requested):
    job = space.run(["true"], resources={"cpu": cpu})

    job.ends("none")

    assert job.pods()[0]["spec"]["containers"][0]["resources"] == {"requests": {"cpu": requested}}


def test_an_unreadable_record_is_refused_and_kept_while_other_jobs_go_on(own_space, operator):
    space = own_space
    operator.start()
    job = space.run(sh("true"))
    record = job.ends("none")
    unreadable = [{"op": "add", "path": "/status/plan/resolved/resources", "value": {"cpu": "lots"}}]
    space.kube.call("PATCH", f"{job.path}/status", unreadable)

    status = job.until(lambda status: status["phase"] == "Refused", "Refused")

    assert "status.plan.resolved.resources.cpu" in status["refusal"]["message"]
    assert status["executions"] == record["executions"]
    space.run(sh("true")).ends("none")
    assert job.runs() == [(1_000_000, 0)]


def test_a_job_nested_thousands_of_levels_deep_is_refused_and_stops_no_other(own_space, operator, tmp_path):
    manifest = json.dumps(own_space.manifest(sh("true"), "deep", pod_spec={"affinity": "HERE"}))
    (tmp_path / "deep").write_text(manifest.replace('"HERE"', '{"a":' * 3000 + "1" + "}" * 3000))
    own_space.kube.kubectl("create", "--raw", own_space.jobs, "-f", tmp_path / "deep")

    def message():
        return own_space.kube.kubectl("get", "dj/deep", "-n", own_space.name, "-o=jsonpath={.status.message}").stdout

    try:
        operator.start()
        own_space.run(sh("true")).ends("none")
        assert "nested deeper than the limit" in until(message, "the refusal")
    finally:
        own_space.kube.request("DELETE", f"{own_space.jobs}/deep")


def test_a_submitted_spec_is_frozen_but_for_cancel(space):
    job = space.run(sh(AWAIT_GO), resources={"cpu": 0.01})
    job.reaches("Running")

    edits = [{"image": "other"}, {"resources": {"cpu": 0.02}}, {"timeLimit": "1h"}, {"pod": None}, {"cancle": True}]
    for edit in edits:
        refused = space.kube.request("PATCH", job.path, {"spec": edit})
        assert refused.status_code == 422, edit
        assert "kubectl dispatch rerun" in refused.text
        assert ("can be set" if "cancle" in edit else f"spec.{next(iter(edit))} cannot change") in refused.text
    job.patch(cancel=True)

    status = job.ends("cancelled")
    assert (status["phase"], causes(status)) == ("Cancelled", ["cancelled"])
    until(lambda: not job.pods(), "the pod to go")
    assert holds(status, "Failed")
    job.patch(cancel=None)
    assert job.until(lambda status: status["observedGeneration"] == 3, "the revert")["phase"] == "Cancelled"


def test_every_field_can_be_explained(kube):
    assert "first that fails" in " ".join(kube.kubectl("explain", "dj.spec.setup").stdout.split())
    assert "Empty means none" in " ".join(kube.kubectl("explain", "dispatchbackend.spec.namespaces").stdout.split())


@pytest.fixture
def backend(kube):
    """Makes a DispatchBackend under a name that is known beforehand."""
    name, path = unique("backend"), f"/apis/{API_VERSION}/dispatchbackends"

    def make(**spec):
        document = {"apiVersion": API_VERSION, "kind": "DispatchBackend", "metadata": {"name": name}, "spec": spec}
        kube.call("POST", path, document)

    make.name, make.path = name, f"{path}/{name}"
    yield make
    kube.request("DELETE", make.path)


def outside_job(space, backend, **fields):
    manifest = space.manifest(["true"], backend=backend.name, **fields)
    del manifest["spec"]["pod"]
    return space.create(manifest)


def test_a_job_is_planned_again_as_its_backend_appears_and_is_opened_to_it(space, backend):
    job = outside_job(space, backend, rules=[resubmit("preempted")])
    job.says("there is no DispatchBackend")
    backend(adapter="memory", settings={"endings": ["preempted", "none"]}, defaults={"timeLimit": "1h"})
    job.says("is not open to the namespace")

    space.kube.call("PATCH", backend.path, {"spec": {"namespaces": [space.name]}})

    status = job.ends("none")
    assert causes(status) == ["preempted", "none"]
    assert status["plan"]["resolved"]["timeLimit"] == "1h"
    shown = until(lambda: (s := space.kube.get(backend.path)["status"]).get("capabilities") and s, "its status")
    assert shown["capabilities"]["GatedSubmit"] == "Yes"
    assert holds(shown, "Ready")


def test_a_job_on_an_outside_scheduler_keeps_its_address_and_its_finalizer_until_it_is_settled(space, backend):
    backend(adapter="memory", namespaces=[space.name])
    job = outside_job(space, backend)
    job.reaches("Queued")
    assert space.kube.get(job.path)["metadata"]["finalizers"] == [FINALIZER]

    space.kube.call("PATCH", backend.path, {"spec": {"adapter": "pods"}})
    assert job.answer("ack", "nothing")["result"] == "ignored"
    assert job.status["plan"]["resolved"]["backend"]["adapter"] == "memory"
    job.delete()

    until(lambda: space.kube.get(job.path) is None, "the job to go")
    assert job.pods() == []
