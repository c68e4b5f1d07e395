"""The conformance rig and tests that the adapters on Kubernetes share."""

from contextlib import asynccontextmanager
from dataclasses import replace

from dispatch_operator.api.backend import BackendSpec
from dispatch_operator.backends import Connections, adapters, site_of
from dispatch_operator.conformance import Conformance, Rig
from dispatch_operator.conformance.suite import ended
from dispatch_operator.core.port import JobRef
from dispatch_operator.kube.api import Api
from dispatch_operator.kube.cluster import Cluster


class KubernetesRig(Rig):
    async def create_held(self, request):
        held = {"metadata": {"annotations": {"kueue.x-k8s.io/admission-gated-by": "example.com/budget"}}}
        await self.backend.create(replace(request, spec=request.spec.model_copy(update={"pod": held})))

    async def remove(self, target):
        """What is stopped and released goes by itself."""


@asynccontextmanager
async def connected(rig_class, adapter, space, **spec_fields):
    """A rig for a new job in a namespace that no operator serves."""
    owner = space.run(["true"])
    async with Api(str(space.kube.sandbox.kubeconfig)) as api:
        cluster = Cluster(api, [space.name]).within(space.name)
        for watch in adapters()[adapter].planning_watches:
            await cluster.fill(watch)
        site = site_of(adapter, BackendSpec(adapter=adapter), cluster)
        backend = Connections(cluster, wake=lambda key: None).connect(site.address)
        rig = rig_class(site, backend, JobRef(space.name, owner.name, owner.uid))
        rig.space = space
        rig.spec_fields = {"image": "busybox", "pod": {"spec": {"terminationGracePeriodSeconds": 1}}} | spec_fields
        yield rig


class KubernetesConformance(Conformance):
    async def test_a_report_is_what_the_rank_last_wrote_and_never_its_log(self, rig):
        rig.spec_fields |= {"report": True}
        script = 'echo log; [ $DISPATCH_RANK = 0 ] && exit 0; for w in a b; do echo $w >"$DISPATCH_REPORT"; done'

        ranks = await rig.run(script, ended, nodes=2)

        assert {target.rank: target.reports for target in ranks} == {0: ("",), 1: ("b",)}
