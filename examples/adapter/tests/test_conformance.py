import shutil

import pytest
from dispatch_local.keeper import write

from dispatch_operator.api.backend import BackendSpec
from dispatch_operator.backends import Connections, site_of
from dispatch_operator.conformance import Conformance, Rig
from dispatch_operator.core.port import JobRef
from dispatch_operator.kube.cluster import Cluster


class LocalRig(Rig):
    def folder(self, name):
        return self.backend.root / self.job.namespace / self.job.name / name

    async def create_held(self, request):
        for made in (await self.backend.create(request)).objects:
            (self.folder(made.name) / "hold").touch()

    async def plant_foreign(self):
        self.folder("stranger").mkdir(parents=True)
        write(self.folder("stranger") / "rank.json", {"uid": "stranger"})

    async def remove(self, target):
        shutil.rmtree(self.folder(target.name))


class TestLocal(Conformance):
    @pytest.fixture
    async def rig(self, tmp_path):
        spool = tmp_path / "spool"
        site = site_of("local", BackendSpec(adapter="local", settings={"spoolDir": str(spool)}), None)
        backend = Connections(Cluster(api=None), wake=lambda key: None).connect(site.address)
        yield LocalRig(site, backend, JobRef("default", "job", "aaaaaaaa-bbbb-cccc-dddd-eeeeeeeeeeee"))
        if spool.exists():
            spool.rename(tmp_path / "over")  # A keeper stops its rank once its folder is gone.
