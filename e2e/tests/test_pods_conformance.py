"""The conformance suite, on real pods. No operator runs: the tests call the adapter."""

import pytest

from conformance.cluster_rig import KubernetesConformance, KubernetesRig, connected
from dispatch_operator.api.names import JOB_LABEL
from dispatch_operator.conformance.suite import ended


class PodsRig(KubernetesRig):
    async def plant_foreign(self):
        metadata = {"name": "stranger", "labels": {JOB_LABEL: self.job.name}}
        spec = {"containers": [{"name": "c", "image": "busybox"}], "schedulingGates": [{"name": "example.com/wait"}]}
        self.space.kube.call("POST", f"{self.space.core}/pods", {"metadata": metadata, "spec": spec})


class TestPods(KubernetesConformance):
    @pytest.fixture
    async def rig(self, own_space):
        async with connected(PodsRig, "pods", own_space) as rig:
            yield rig

    async def test_the_ranks_of_an_array_know_nothing_of_each_other(self, rig):
        rig.spec_fields |= {"array": True, "report": True}

        ranks = await rig.run("echo $DISPATCH_LEADER$PET_NNODES; exit 1", ended, nodes=2)

        assert [await rig.backend.output(rig.job, target) for target in ranks] == ["localhost\n"] * 2
        assert [target.reports for target in ranks] == [("",)] * 2
        assert rig.space.kube.items(f"{rig.space.core}/services") == []
        assert rig.space.pods("kueue.x-k8s.io/pod-group-name") == []
