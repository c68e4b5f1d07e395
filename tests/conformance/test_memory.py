import pytest

from dispatch_operator.api.backend import BackendSpec
from dispatch_operator.backends import Connections, site_of
from dispatch_operator.conformance import FAILS, SUCCEEDS, Conformance, Rig
from dispatch_operator.conformance.rig import REPORTS, SPEAKS
from dispatch_operator.core.port import JobRef
from dispatch_operator.kube.cluster import Cluster


class MemoryRig(Rig):
    async def let_run(self, target):
        entry = self.backend.entries[target.uid]
        script = entry.request and entry.request.spec.command[-1]
        if target.started_at is None:
            self.backend.start(target.uid, "node")
            if script == SPEAKS:
                self.backend.write(target.uid, "\n".join([*map(str, range(1, 30001)), f"rank {target.rank}"]))
                entry.last_words = "stopping"
            elif script == REPORTS:
                self.backend.report(target.uid, step=3, total=10, step_at=entry.state.started_at)
                entry.last_step = 4
        elif script == SUCCEEDS:
            self.backend.finish(target.uid, "none", 0)
        elif script == FAILS:
            entry.output = "last words"
            self.backend.finish(target.uid, "non-zero-exit", 3)

    async def create_held(self, request):
        for target in (await self.backend.create(request)).objects:
            self.backend.change(target.uid, held_by="an administrator")

    async def plant_foreign(self):
        self.backend.create_foreign(self.job, "stranger")

    async def remove(self, target):
        self.backend.remove(target.uid)


class TestMemory(Conformance):
    @pytest.fixture
    def rig(self):
        site = site_of("memory", BackendSpec(adapter="memory"), None)
        backend = Connections(Cluster(api=None), wake=lambda key: None).connect(site.address)
        return MemoryRig(site, backend, JobRef("default", "job", "aaaaaaaa-bbbb-cccc-dddd-eeeeeeeeeeee"))
