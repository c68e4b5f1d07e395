"""What the plan says of a job on Kubeflow, for each thing that a cluster or a runtime may have or lack."""

import copy
from pathlib import Path

import pytest
import yaml

from dispatch_adapters.kubeflow.kinds import PYTORCH_JOB, RUNTIME_WATCHES, TRAIN_JOB
from dispatch_adapters.kubernetes.kueue.workloads import KUEUE_PRESENCE
from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.plan import Address, Plan
from dispatch_operator.backends import Connections, site_for
from dispatch_operator.core.plan.planner import plan
from dispatch_operator.core.port import JobRef, Request
from dispatch_operator.kube.cluster import Cluster

SHIPPED = yaml.safe_load((Path(__file__).parents[2] / "runtimes" / "dispatch-torch.yaml").read_text())
JOB = "template.spec.replicatedJobs.0.template.spec"
POD = f"{JOB}.template.spec"
PYTORCH = {"kubeflow": {"kind": "PyTorchJob"}}


def with_runtime(changes=(), *, cluster=None, namespace=None, version=1):
    """A cluster with our runtime, changed at these dotted paths. None removes a field."""
    cluster, runtime = cluster or Cluster(api=None), copy.deepcopy(SHIPPED)
    for path, value in dict(changes).items():
        *way, last = (int(key) if key.isdigit() else key for key in path.split("."))
        inner = runtime["spec"]
        for key in way:
            inner = inner[key]
        if value is None:
            del inner[last]
        else:
            inner[last] = value
    runtime["metadata"] |= {"uid": "u", "resourceVersion": str(version)} | (
        {"namespace": namespace} if namespace else {}
    )
    cluster.cache(RUNTIME_WATCHES["TrainingRuntime" if namespace else "ClusterTrainingRuntime"]).put(runtime)
    return cluster


def spec_of(**fields):
    return JobSpec.model_validate({"backend": "kubeflow", "image": "busybox", "command": ["true"]} | fields)


def planned(cluster, **fields):
    spec = spec_of(**fields)
    return plan(spec, site_for(spec.backend, "team", {}, cluster))


def refused(cluster, **fields):
    refusal = planned(cluster, **fields)
    assert (refusal.kind, refusal.step) == ("Unsupported", 3), refusal
    return refusal.message


def main(**fields):
    return {"pod": {"spec": {"containers": [{"name": "main", **fields}]}}}


def test_our_runtime_keeps_identity_whole_and_is_named_in_the_summary():
    made = planned(with_runtime(), nodes=2, report=True)

    assert made.identity_weakened is None
    assert "Each attempt is one TrainJob on ClusterTrainingRuntime dispatch-torch." in made.summary


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({f"{POD}.restartPolicy": None}, "restartPolicy: OnFailure"),
        ({f"{JOB}.backoffLimit": None}, "backoffLimit: 6"),
        ({f"{JOB}.backoffLimitPerIndex": 2}, "backoffLimitPerIndex: 2"),
        ({"template.spec.failurePolicy.maxRestarts": 3}, "maxRestarts: 3"),
        ({f"{POD}.containers.0.restartPolicy": "OnFailure"}, "a policy of its own"),
    ],
)
def test_a_runtime_that_reruns_a_rank_weakens_identity_and_the_plan_says_why(changes, why):
    assert why in planned(with_runtime(changes)).identity_weakened


def test_a_runtime_in_the_jobs_namespace_outranks_the_clusters_and_one_elsewhere_does_not():
    reruns = {f"{JOB}.backoffLimit": 1}
    cluster = with_runtime(reruns, cluster=with_runtime(), namespace="others")
    assert planned(cluster).identity_weakened is None

    assert " TrainingRuntime" in planned(with_runtime(reruns, cluster=cluster, namespace="team")).identity_weakened


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"mlPolicy": None}, "no mlPolicy"),
        ({"mlPolicy": {"mpi": {}}}, "through mpi"),
        ({"template.spec.replicatedJobs": [{"name": "fetch"}, {"name": "node"}]}, "[fetch, node]"),
        ({"template.spec.replicatedJobs.0.template.metadata": None}, "lacks the label"),
        ({f"{POD}.containers.0.name": "trainer"}, "no container named node"),
        ({f"{POD}.containers.0.args": ["--fast"]}, "has args"),
        ({f"{JOB}.completionMode": "NonIndexed"}, "not Indexed"),
        ({"template.spec.network": {"subdomain": "one"}}, "host names"),
        ({f"{POD}.containers.0.terminationMessagePolicy": "FallbackToLogsOnError"}, "carries the report"),
    ],
)
def test_a_runtime_that_a_job_cannot_be_followed_on_is_refused(changes, words):
    assert words in refused(with_runtime(changes), nodes=2, report=True)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"kubeflow": {"runtime": "dispatch-torhc"}}, "dispatch-torch"),
        ({"priority": "high"}, "spec.priority: a TrainJob has a priority only in a queue"),
        ({"array": True, "nodes": 2}, "Array"),
        ({"pod": {"spec": {"hostNetwork": True}}}, "spec.pod.spec.hostNetwork"),
        ({"pod": {"spec": {"containers": [{"name": "side", "image": "i"}]}}}, "cannot add a container"),
        (main(envFrom=[{"secretRef": {"name": "s"}}]), "containers[main].envFrom"),
        (main(volumeMounts=[{"name": "v", "mountPath": path} for path in ("/a", "/b")]), "mount v only once"),
        ({"env": {"PET_MASTER_PORT": "1"}}, "spec.env.PET_MASTER_PORT"),
        ({"env": {"PET_NPROC_PER_NODE": "auto"}}, "whole number"),
        ({"command": ["echo"] * 129}, "spec.command: a TrainJob takes 128"),
        ({"kubeflow": {"kind": "PyTorchJob", "runtime": "r"}}, "a PyTorchJob has no runtime"),
        (PYTORCH | {"env": {"PET_NNODES": "1:4"}}, "spec.env.PET_NNODES"),
        (PYTORCH | main(env=[{"name": "PET_NPROC_PER_NODE", "value": "2"}]), "only from spec.env"),
        (PYTORCH | {"pod": {"spec": {"containers": [{"name": "pytorch", "image": "i"}]}}}, "name it main"),
    ],
)
def test_what_the_kind_cannot_say_is_refused_by_its_field(fields, words):
    assert words in refused(with_runtime(), **fields)


@pytest.mark.parametrize(
    ("watch", "lack", "fields", "words"),
    [
        (TRAIN_JOB.presence, "absent", {}, "or set spec.kubeflow.kind: PyTorchJob"),
        (PYTORCH_JOB.presence, "absent", PYTORCH, "Training Operator 1.9 is not installed"),
        (RUNTIME_WATCHES["TrainingRuntime"], "forbidden", {}, "may not list trainingruntimes"),
        (KUEUE_PRESENCE, "failing", {"queue": "q"}, "fails to list workloads"),
        (KUEUE_PRESENCE, "absent", {"queue": "q"}, "Kueue is not installed"),
        (KUEUE_PRESENCE, "absent", {"queue": "q", "backend": "pods"}, "Kueue is not installed"),
    ],
)
def test_what_the_cluster_lacks_is_refused_until_it_has_it(watch, lack, fields, words):
    cluster = with_runtime()
    cluster.cache(watch).note_lack(lack)
    assert words in refused(cluster, **fields)

    cluster.cache(watch).note_lack(None)

    assert isinstance(planned(cluster, **fields), Plan)


def test_in_a_queue_a_trainjob_has_its_runtimes_grace_period_which_must_be_long_enough():
    fields = {"queue": "q", "pod": {"spec": {"terminationGracePeriodSeconds": 60}}}
    patient = with_runtime({f"{POD}.terminationGracePeriodSeconds": 90})

    assert "spec.pod.spec.terminationGracePeriodSeconds" in refused(with_runtime(), **fields)
    assert "90 seconds to stop, not the 60" in planned(patient, **fields).summary[-1]


@pytest.mark.parametrize(("policy", "warned"), [("ClusterFirst", True), ("ClusterFirstWithHostNet", False)])
def test_a_runtime_on_the_hosts_network_is_warned_of_unless_it_uses_the_clusters_dns(policy, warned):
    made = planned(with_runtime({f"{POD}.hostNetwork": True, f"{POD}.dnsPolicy": policy}), nodes=2)

    assert any("DISPATCH_LEADER may not resolve" in line for line in made.summary) is warned


def test_a_cluster_without_our_runtime_is_told_where_it_is():
    assert "runtimes/dispatch-torch.yaml" in refused(Cluster(api=None))


def test_an_offline_plan_says_what_it_assumes_and_trusts_only_our_runtime():
    ours, other = planned(None, queue="q"), planned(None, kubeflow={"runtime": "torch-distributed"})

    assert [line.startswith("No cluster was asked") for line in ours.summary[-2:]] == [True, True]
    assert ours.identity_weakened is None
    assert "was not read" in other.identity_weakened


@pytest.mark.parametrize("changes", [{f"{POD}.restartPolicy": "OnFailure"}, {"mlPolicy": None}])
async def test_nothing_is_created_on_a_runtime_that_has_changed_for_the_worse_since_the_plan(changes):
    cluster = with_runtime()
    request = Request(JobRef("team", "job", "uid"), spec_of(), planned(cluster).resolved, 2, 1, 2_000_000)
    with_runtime(changes, cluster=cluster, version=2)

    reply = await Connections(cluster, lambda key: None).connect(Address(name="k", adapter="kubeflow")).create(request)

    assert (reply.result, reply.detail.startswith("since the job was planned")) == ("fatal", True)
