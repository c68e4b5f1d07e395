"""The conformance suite, on both of Kubeflow's kinds. No operator runs: the tests call the adapter."""

import pytest

from conformance.cluster_rig import KubernetesConformance, KubernetesRig, connected
from dispatch_operator.api.names import JOB_LABEL
from harness.upstream import PARENTS, on, parents_path

pytest_plugins = ["harness.upstream"]


class KubeflowRig(KubernetesRig):
    async def plant_foreign(self):
        kind = self.spec_fields["kubeflow"]["kind"]
        template = {"spec": {"containers": [{"name": "pytorch", "image": "busybox"}]}}
        spec = {
            "runPolicy": {"suspend": True},
            "pytorchReplicaSpecs": {"Worker": {"replicas": 1, "template": template}},
        }
        if kind == "TrainJob":
            spec = {"suspend": True, "runtimeRef": {"name": "dispatch-torch"}, "managedBy": "kueue.x-k8s.io/multikueue"}
        metadata = {"name": "stranger", "labels": {JOB_LABEL: self.job.name}}
        body = {"apiVersion": PARENTS[kind], "kind": kind, "metadata": metadata, "spec": spec}
        self.space.kube.call("POST", parents_path(self.space, kind), body)


class TestKubeflow(KubernetesConformance):
    @pytest.fixture(params=PARENTS)
    async def rig(self, request, upstream, own_space):
        async with connected(KubeflowRig, "kubeflow", upstream.serve(own_space), **on(request.param)) as rig:
            yield rig
