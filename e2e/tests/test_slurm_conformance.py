"""The conformance suite on real Slurm, locally and over SSH, and what else needs no operator."""

# ruff: noqa: F811

import asyncio
import base64
import uuid
from dataclasses import replace

import asyncssh
import pytest

from dispatch_adapters.slurm.names import job_name
from dispatch_operator.api.backend import BackendSpec
from dispatch_operator.backends import adapters, site_of
from dispatch_operator.conformance import SUCCEEDS, Conformance, Rig
from dispatch_operator.conformance.suite import recorded
from dispatch_operator.core.port import BackendError, JobRef, Search
from dispatch_operator.kube.api import Api
from dispatch_operator.kube.cluster import Cluster
from harness.jobs import unique
from harness.waiting import until
from slurm.fixtures import site  # noqa: F401


class SlurmRig(Rig):
    async def create_held(self, request):
        (made,) = (await self.backend.create(request)).objects
        self.slurm.run("scontrol", "hold", made.name)

    async def plant_foreign(self):
        options = ("--hold", f"--uid={self.user}", "--chdir=/", f"--job-name={job_name(self.job)}")
        self.slurm.run("sbatch", *options, "--comment=odd|\ntext", "--wrap=true")

    async def remove(self, target):
        """Slurm forgets it after MinJobAge."""


@pytest.fixture
async def make_rig(site, kube):
    job = JobRef("conformance", unique("job"), str(uuid.uuid4()))
    async with Api(str(kube.sandbox.kubeconfig)) as api:

        def make(settings):
            offered, adapter = (
                site_of("hpc", BackendSpec(adapter="slurm", settings=settings), None),
                adapters()["slurm"],
            )
            backend = adapter.connect(adapter.settings.model_validate(settings), Cluster(api), lambda key: None)
            rig = SlurmRig(offered, backend, job)
            rig.slurm, rig.user = site, settings["ssh"]["user"] if "ssh" in settings else "root"
            return rig

        yield make
    site.run("scancel", f"--name={job_name(job)}")


class TestOverSsh(Conformance):
    @pytest.fixture
    def rig(self, site, make_rig):
        return make_rig(site.settings)


class TestLocally(Conformance):
    @pytest.fixture
    def rig(self, site, make_rig):
        return make_rig(site.local_settings(site.sandbox.shared / "slurm-local"))


@pytest.mark.parametrize(
    ("known_hosts", "words"), [("", "has no known_hosts"), ("# none", "host key"), ("{host} {other}", "host key")]
)
async def test_a_login_node_whose_key_is_not_known_is_sent_nothing(site, make_rig, own_space, known_hosts, words):
    login, other = site.settings["ssh"], asyncssh.generate_private_key("ssh-ed25519").export_public_key().decode()
    data = site.kube.get("/api/v1/namespaces/{namespace}/secrets/{name}".format(**login["secret"]))["data"]
    data["known_hosts"] = base64.b64encode(known_hosts.format(host=login["host"], other=other).encode()).decode()
    site.kube.call("POST", f"{own_space.core}/secrets", {"metadata": {"name": "key"}, "data": data})
    rig = make_rig(site.settings | {"ssh": login | {"secret": {"namespace": own_space.name, "name": "key"}}})

    with pytest.raises(BackendError, match=words):
        await rig.backend.probe()
    assert (await rig.backend.create(rig.request(SUCCEEDS))).result == "temporary"


async def test_500_waiting_jobs_cost_one_query_in_each_period(site, make_rig, own_space):
    logging = 'echo "${0##*/} $SSH_CONNECTION" >>$HERE/calls; exec /usr/bin/${0##*/} "$@"'
    folder, programs = site.stand_ins(own_space, squeue=logging, scontrol=logging, sacct=logging)
    rig = make_rig(site.settings | {"programs": programs})
    # One name, so that one scancel ends them; 500 UIDs, so that they are 500 jobs.
    jobs = [replace(rig.job, uid=str(uuid.uuid4())) for _ in range(500)]
    request = rig.request(SUCCEEDS)
    replies = await asyncio.gather(*(rig.backend.create(replace(request, job=job)) for job in jobs))
    assert [reply for reply in replies if reply.result != "created"] == []
    await rig.find()

    async def look():
        return [len(found.objects) for found in await asyncio.gather(*(rig.backend.find(j, Search()) for j in jobs))]

    def calls():
        return (folder / "calls").read_text().splitlines()

    await look()
    before, began = len(calls()), asyncio.get_running_loop().time()
    while len(calls()) < before + 3:
        assert await look() == [1] * 500
        await asyncio.sleep(0.1)

    assert len(calls()) - before <= asyncio.get_running_loop().time() - began + 1
    (only,) = set(calls())
    assert only.startswith("squeue "), "all came over one connection"


async def test_with_no_operator_the_script_keeps_to_the_budget_when_slurm_requeues(site, make_rig, own_space):
    rig, runs = make_rig(site.settings), own_space.shared / "runs"
    own_space.shared.chmod(0o777)
    rig.spec_fields = {"policy": {"rules": [{"causes": ["requeued"], "action": "requeue", "budget": 5}]}}
    request = rig.request(f"echo $DISPATCH_EPOCH >>/mnt/shared/{own_space.name}/runs; sleep 600")
    (target,) = (await rig.backend.create(replace(request, budgets={0: 1}))).objects
    await rig.backend.open(rig.job, target)

    for epoch in ("1000000", "1000001"):
        await asyncio.to_thread(until, lambda epoch=epoch: runs.exists() and epoch in runs.read_text(), epoch)
        site.run("scontrol", "requeue", target.name)
    await asyncio.to_thread(until, lambda: site.column(target.name, "State") == "FAILED", "the script to refuse")

    (after,) = (await rig.find(recorded=[recorded(target)])).objects
    assert [end.cause for end in after.reruns] == ["requeued", "requeued"]
    assert runs.read_text().split() == ["1000000", "1000001"]


@pytest.mark.parametrize(("ending", "code"), [("exit 3", 3), ("kill -SEGV $$", 139)])
async def test_a_tail_has_its_node_and_an_exit_code_unless_slurm_killed_the_rank(site, make_rig, ending, code):
    rig = make_rig(site.settings)
    script = f"""[ $DISPATCH_RANK = 0 ] && touch up && exec sleep 600
        until [ -e up ]; do sleep 0.1; done; printf '$(id)\\ntext 1\\n'; {ending}"""
    (target,) = await rig.run(script, lambda target: not target.alive, nodes=2)

    tails = await rig.backend.tails(rig.job, target, 0)

    assert [(tail.node, tail.exit_code, tail.text, bool(tail.written_at)) for tail in tails] == [
        (target.nodes[0], None, "", False),
        (target.nodes[1], code, "$(id)\ntext 1\n", True),
    ]
