"""A pytest plugin that gives tests the real Kubeflow and Kueue, and marks those tests `upstream`.

PYTEST_DONT_REWRITE: test modules import it before pytest loads it as a plugin, which would otherwise warn.
"""

import os

import pytest

from dispatch_operator.api.names import ATTEMPT_LABEL, RANK_LABEL, SUBMISSION_LABEL, UID_LABEL
from dispatch_operator.core.progress import MARKER
from dispatch_sandbox.upstream import KUEUE_LABEL
from harness.jobs import unique
from harness.manual import CHECKOUT
from harness.waiting import until

KUEUE = "kueue.x-k8s.io"
QUEUES = f"/apis/{KUEUE}/v1beta2"
PARENTS = {"TrainJob": "trainer.kubeflow.org/v1alpha1", "PyTorchJob": "kubeflow.org/v1"}
_ORDER = SUBMISSION_LABEL, ATTEMPT_LABEL


class Upstream:
    def __init__(self, kube):
        self.kube = kube
        # DISPATCH_UPSTREAM=real says that someone has started the controllers already.
        if os.environ.get("DISPATCH_UPSTREAM") == "real":
            self._label = {"test.dispatch-operator.dev/upstream": "real"}
        else:
            self._label = {KUEUE_LABEL: "true"}
            kube.sandbox.add_kubeflow()
            kube.sandbox.add_kueue()
        runtime = ("apply", "--server-side", f"--filename={CHECKOUT / 'runtimes'}")
        until(lambda: kube.kubectl(*runtime, check=False).returncode == 0, "Trainer to accept our runtime")

    def serve(self, space):
        """Returns once Kueue's webhook gates the namespace's queued pods."""
        self.kube.call("PATCH", space.core, {"metadata": {"labels": self._label}})
        metadata = {"name": "probe", "labels": {f"{KUEUE}/queue-name": "any"}}
        probe = {"metadata": metadata, "spec": {"containers": [{"name": "c", "image": "busybox"}]}}
        path = f"{space.core}/pods"
        until(lambda: "schedulingGates" in self.kube.request("POST", path, probe, dryRun="All").text, "Kueue's webhook")
        return space

    def leave(self, space):
        self.kube.call("PATCH", space.core, {"metadata": {"labels": dict.fromkeys(self._label)}})


class Queues:
    """Makes queues, each with a quota of its own, and a priority that preempts in them."""

    def __init__(self, kube):
        self.kube, self.made = kube, []

    def add(self, space, pods, **spec):
        name = unique("queue")
        quotas = [{"name": key, "nominalQuota": n} for key, n in {"pods": pods, "cpu": 99, "memory": "99Gi"}.items()]
        group = {"coveredResources": [q["name"] for q in quotas], "flavors": [{"name": name, "resources": quotas}]}
        spec |= {"namespaceSelector": {}, "preemption": {"withinClusterQueue": "LowerPriority"}}
        self._make("ResourceFlavor", "resourceflavors", name)
        self._make("ClusterQueue", "clusterqueues", name, spec=spec | {"resourceGroups": [group]})
        self._make("LocalQueue", f"namespaces/{space.name}/localqueues", name, spec={"clusterQueue": name})
        return name

    def urgent(self):
        name = unique("urgent")
        self._make("WorkloadPriorityClass", "workloadpriorityclasses", name, value=1000)
        return name

    def admission_check(self):
        """The part of a queue's spec that names a check, which the test then has to answer."""
        name = unique("check")
        self._make("AdmissionCheck", "admissionchecks", name, spec={"controllerName": "example.com/test"})
        active = {"type": "Active", "status": "True", "reason": "Active", "message": ""}
        active["lastTransitionTime"] = "2000-01-01T00:00:00Z"
        self.kube.call("PATCH", f"{self.made[-1]}/status", {"status": {"conditions": [active]}})
        return {"admissionChecksStrategy": {"admissionChecks": [{"name": name}]}}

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


def condition(document, kind):
    """The condition, if it is true."""
    conditions = document.get("status", {}).get("conditions", ())
    return next((c for c in conditions if c["type"] == kind and c["status"] == "True"), None)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        # Some tests ask for a fixture only once they know their kind.
        kind = item.callspec.params.get("kind") if hasattr(item, "callspec") else None
        needs_it = "upstream" in item.fixturenames or kind in tuple(PARENTS)
        # `make test-upstream` puts the operator in a pod, and the sandbox's pods have no route to its Slurm.
        if needs_it and "site" not in item.fixturenames:
            item.add_marker("upstream")


@pytest.fixture(scope="session")
def upstream(kube):
    return Upstream(kube)


@pytest.fixture
def served(upstream, space, request):
    """The shared namespace, with Kubeflow and Kueue."""
    yield upstream.serve(space)
    # The next test may cut off Kueue's node, and its pods must then not need Kueue's webhook.
    if request.node.get_closest_marker("disruptive"):
        upstream.leave(space)


@pytest.fixture
def queues(kube, upstream):
    queues = Queues(kube)
    yield queues
    for path in reversed(queues.made):
        kube.request("DELETE", path)
