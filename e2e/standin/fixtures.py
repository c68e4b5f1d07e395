"""A pytest plugin that gives tests Kubeflow and Kueue, either the real ones or the stand-in.

PYTEST_DONT_REWRITE: test modules import it before pytest loads it as a plugin, which would otherwise warn.
"""

import pytest

from dispatch_operator.api.names import ATTEMPT_LABEL, RANK_LABEL, SUBMISSION_LABEL, UID_LABEL
from dispatch_operator.core.progress import MARKER
from harness.jobs import unique
from harness.waiting import until
from standin import installing
from standin.running import StandIn
from standin.world import KUEUE

QUEUES = f"/apis/{KUEUE}/v1beta2"
PARENTS = {"TrainJob": "trainer.kubeflow.org/v1alpha1", "PyTorchJob": "kubeflow.org/v1"}
_ORDER = SUBMISSION_LABEL, ATTEMPT_LABEL


class Upstream:
    def __init__(self, kube, folder):
        installing.install(kube)
        self.kube = kube
        self.stand_in = None if installing.controllers_are_real(kube) else StandIn(kube, folder)

    def serve(self, space):
        """Returns once Kueue's webhook gates the namespace's queued pods."""
        if self.stand_in:
            self.stand_in.namespaces.add(space.name)
        label = {installing.SERVED_BY: self.stand_in.name if self.stand_in else installing.REAL}
        self.kube.call("PATCH", space.core, {"metadata": {"labels": label}})
        metadata = {"name": "probe", "labels": {f"{KUEUE}/queue-name": "any"}}
        probe = {"metadata": metadata, "spec": {"containers": [{"name": "c", "image": "busybox"}]}}
        path = f"{space.core}/pods"
        until(lambda: "schedulingGates" in self.kube.request("POST", path, probe, dryRun="All").text, "Kueue's webhook")
        return space

    def close(self):
        if self.stand_in:
            self.stand_in.stop()


class Queues:
    """Makes queues, each with a quota of its own, and a priority that preempts in them."""

    def __init__(self, kube):
        self.kube, self.made = kube, []

    def add(self, space, pods):
        name = unique("queue")
        quotas = [{"name": key, "nominalQuota": n} for key, n in {"pods": pods, "cpu": 99, "memory": "99Gi"}.items()]
        group = {"coveredResources": [q["name"] for q in quotas], "flavors": [{"name": name, "resources": quotas}]}
        spec = {"namespaceSelector": {}, "preemption": {"withinClusterQueue": "LowerPriority"}}
        self._make("ResourceFlavor", "resourceflavors", name)
        self._make("ClusterQueue", "clusterqueues", name, spec=spec | {"resourceGroups": [group]})
        self._make("LocalQueue", f"namespaces/{space.name}/localqueues", name, spec={"clusterQueue": name})
        return name

    def urgent(self):
        name = unique("urgent")
        if self.kube.get(f"{QUEUES}/workloadpriorityclasses"):  # With the stand-in, this CRD is not installed.
            self._make("WorkloadPriorityClass", "workloadpriorityclasses", name, value=1000)
        return name

    def _make(self, kind, path, name, **fields):
        body = {"apiVersion": f"{KUEUE}/v1beta2", "kind": kind, "metadata": {"name": name}, **fields}
        self.kube.call("POST", f"{QUEUES}/{path}", body)
        self.made.append(f"{QUEUES}/{path}/{name}")


def on(kind, **more):
    """The fields that put a job on plain pods, or on one of Kubeflow's kinds."""
    return {} if kind == "pods" else {"backend": "kubeflow", "kubeflow": {"kind": kind, **more}}


def parents_path(space, kind):
    return f"/apis/{PARENTS[kind]}/namespaces/{space.name}/{kind.lower()}s"


def parents(job, kind):
    return job.kube.items(parents_path(job.space, kind), labelSelector=f"{UID_LABEL}={job.uid}")


def pod_of(job, rank=0):
    """The latest pod that was opened for the rank."""
    pods = [pod for pod in job.pods() if pod["metadata"]["labels"].get(RANK_LABEL) == str(rank)]
    return max(pods, key=lambda pod: [pod["metadata"]["labels"][key] for key in _ORDER], default=None)


def log_of(job, rank=0):
    log = job.kube.kubectl("logs", "-n", job.space.name, pod_of(job, rank)["metadata"]["name"]).stdout
    return MARKER.sub(b"", log.encode()).decode()


def workloads(space, queue):
    found = space.kube.items(f"{QUEUES}/namespaces/{space.name}/workloads")
    return [workload for workload in found if workload["spec"]["queueName"] == queue]


@pytest.fixture(scope="session")
def upstream(kube, tmp_path_factory):
    upstream = Upstream(kube, tmp_path_factory.mktemp("stand-in"))
    yield upstream
    upstream.close()


@pytest.fixture(scope="session")
def served(upstream, space):
    """The shared namespace, with Kubeflow and Kueue."""
    return upstream.serve(space)


@pytest.fixture
def queues(kube, upstream):
    queues = Queues(kube)
    yield queues
    for path in reversed(queues.made):
        kube.request("DELETE", path)
