"""The conformance suite, on real pods. No operator runs: the tests call the adapter."""

from dataclasses import replace

import pytest

from conformance.suite import Conformance, Rig
from dispatch_operator.api.backend import BackendSpec
from dispatch_operator.api.names import JOB_LABEL
from dispatch_operator.backends import Connections, site_of
from dispatch_operator.core.port import JobRef
from dispatch_operator.kube.api import Api
from dispatch_operator.kube.cluster import Cluster


class PodsRig(Rig):
    spec_fields = (("image", "busybox"), ("pod", {"spec": {"terminationGracePeriodSeconds": 1}}))

    async def create_held(self, request):
        held = {"metadata": {"annotations": {"kueue.x-k8s.io/admission-gated-by": "example.com/budget"}}}
        await self.backend.create(replace(request, spec=request.spec.model_copy(update={"pod": held})))

    async def plant_foreign(self):
        metadata = {"name": "stranger", "labels": {JOB_LABEL: self.job.name}}
        spec = {"containers": [{"name": "c", "image": "busybox"}], "schedulingGates": [{"name": "example.com/wait"}]}
        self.space.kube.call("POST", f"{self.space.core}/pods", {"metadata": metadata, "spec": spec})

    async def remove(self, target):
        """A pod that is stopped and released goes by itself."""


class TestPods(Conformance):
    @pytest.fixture
    async def rig(self, own_space):
        owner = own_space.run(["true"])
        site = site_of("pods", BackendSpec(adapter="pods"), None)
        async with Api(str(own_space.kube.sandbox.kubeconfig)) as api:
            backend = Connections(Cluster(api), wake=lambda key: None).connect(site.address)
            rig = PodsRig(site, backend, JobRef(own_space.name, owner.name, owner.uid))
            rig.space = own_space
            yield rig
