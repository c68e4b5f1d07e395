"""Two-node torchrun jobs that fail on rank 1 get the right reason, rank and evidence. GPU texts are raised by hand."""

import json
import shutil

import pytest

from dispatch_operator.api.names import UID_LABEL
from harness.jobs import causes, resubmit
from harness.training import torch_image  # noqa: F401
from harness.upstream import on
from harness.waiting import until
from slurm.fixtures import hpc, site  # noqa: F401
from training.rig import SCRIPTS

pytest_plugins = ["harness.upstream"]
pytestmark = pytest.mark.timeout(900)

WAIT = 600
PEERS = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {}, "matchLabelKeys": [UID_LABEL]}
# Only preferred, since both ranks need the one node that is left once the other is avoided.
PREFERRED = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": PEERS}]}
APART = {"affinity": {"podAntiAffinity": PREFERRED}}
TWO_NODES = {"nodes": 2, "env": {"OMP_NUM_THREADS": "1"}}
HARDWARE = resubmit("non-zero-exit", reasons=["gpu-fault", "network"], avoidNodes=True)


@pytest.fixture
def train(space, torch_image):  # noqa: F811
    def run(way, where=space, command=None, **spec):
        shutil.copy(SCRIPTS / "fail.py", where.shared)
        pod = APART | {"terminationGracePeriodSeconds": 20}
        spec = {"image": torch_image, "workingDir": "/mnt/shared", "pod_spec": pod} | TWO_NODES | spec
        return where.run(command or ["torchrun", "fail.py", way], **spec)

    return run


def assert_blamed(status, reason, evidence, rank=1):
    lost = status["executions"][0]
    shown = json.dumps(status, indent=1)
    assert (lost.get("reason"), lost.get("rank"), "node" in lost) == (reason, rank, rank is not None), shown
    assert evidence in lost["evidence"], shown
    assert ("hint" in lost) == (reason is not None), shown
    return lost


@pytest.mark.parametrize(
    ("way", "reason", "evidence"),
    [
        ("disk_full", "disk-full", "No space left on device"),
        ("missing_module", "missing-module", "No module named 'flash_attn'"),
        ("corrupt_checkpoint", "corrupt-checkpoint", "PytorchStreamReader failed"),
        ("network", "network", "NET/IB: Got completion"),
        ("typo", None, "KeyError: 'learning_rate'"),
    ],
)
def test_the_rank_whose_error_is_its_own_is_blamed(train, way, reason, evidence):
    assert_blamed(train(way).ends("non-zero-exit", WAIT), reason, evidence)


def test_shared_memory_that_is_too_small(space, torch_image):  # noqa: F811
    shutil.copy(SCRIPTS / "fail.py", space.shared)
    small = {"name": "small", "emptyDir": {"medium": "Memory", "sizeLimit": "1Mi"}}
    manifest = space.manifest(["torchrun", "/mnt/shared/fail.py", "shared_memory"], image=torch_image, **TWO_NODES)
    pod = manifest["spec"]["pod"]["spec"]
    pod["volumes"].append(small)
    pod["containers"][0]["volumeMounts"].append({"name": "small", "mountPath": "/dev/shm"})
    assert_blamed(space.create(manifest).ends("non-zero-exit", WAIT), "shared-memory", "shared memory")


def test_a_rank_that_looks_for_the_rendezvous_in_the_wrong_place(train):
    script = '[ $DISPATCH_RANK = 0 ] || set -- --master-port=1 --rdzv-conf=timeout=2; exec torchrun "$@" fail.py typo'
    assert_blamed(train("", command=["sh", "-c", script]).ends("non-zero-exit", WAIT), "rendezvous", "timed out")


def test_a_rank_that_only_lost_its_peer_is_not_blamed(train):
    lost = assert_blamed(train("leave").ends("non-zero-exit", WAIT), "peer-lost", "gloo", rank=None)
    assert "No rank is singled out" in lost["detail"]


def test_describe_starts_with_the_error_and_shows_its_output_once(train, kube, space):
    job = train("gpu_out_of_memory", rules=[HARDWARE])
    status = job.ends("non-zero-exit", WAIT)
    detail = job.escalation("failed:non-zero-exit")["detail"]

    assert_blamed(status, "gpu-out-of-memory", "CUDA out of memory")
    assert status["message"].split(". ")[0].endswith("torch.OutOfMemoryError: CUDA out of memory")
    described = kube.kubectl("describe", "dj", job.name, "-n", space.name).stdout
    assert (described.count("in gpu_out_of_memory"), described.count("ChildFailedError")) == (1, 0), described
    assert "gpu-out-of-memory" in kube.kubectl("get", "dj", job.name, "-n", space.name).stdout
    logs, rerun, _ = (line.partition(": ")[2] for line in detail.splitlines()[-3:])
    kube.shell(f"{logs} | grep torch.OutOfMemoryError")
    kube.shell(f"{rerun} --dry-run=server | grep created")


def test_a_broken_gpu_is_retried_away_from_the_culprits_node_although_the_victim_exits_first(train):
    # Rank 1 exits only when it is stopped, which is after rank 0 has exited.
    script = (
        "torchrun fail.py gpu_fault || { [ $DISPATCH_RANK = 0 ] || { trap 'exit 1' TERM; sleep 999 & wait; }; exit 7; }"
    )
    job = train("", command=["sh", "-c", script], rules=[HARDWARE])
    status = job.ends("none", WAIT)

    lost = assert_blamed(status, "gpu-fault", "uncorrectable ECC error")
    assert (lost["exitCode"], status["submissions"][1]["avoidNodes"]) == (7, [lost["node"]])
    assert lost["node"] not in [pod["spec"]["nodeName"] for pod in job.pods()[-2:]]


def test_a_signature_of_the_job_leads_to_a_hold(train):
    signature = {"reason": "diverged", "contains": "loss is NaN", "hint": "Lower the learning rate."}
    hold = {"causes": ["non-zero-exit"], "reasons": ["diverged"], "action": "hold", "holdFor": "8h"}
    job = train("diverged", rules=[HARDWARE, hold], policy={"signatures": [signature]})
    status = job.until(lambda status: "hold" in status or "outcome" in status, "the hold", WAIT)

    assert_blamed(status, "diverged", "the loss is NaN at step 3")
    assert (status["reason"], status["hold"]["rule"]) == ("diverged", 1)
    assert "Lower the learning rate." in status["hold"]["detail"]


def assert_stall_is_found(job):
    status = job.ends("hung", WAIT)
    lost = assert_blamed(status, None, "in stall")
    assert {suspect["rank"] for suspect in lost["suspects"]} == {0, 1}
    assert status["message"].startswith("Rank 1 hung in: stall")

    def kept(rank):
        done = job.kube.kubectl("dispatch", "logs", job.name, "-n", job.space.name, f"--rank={rank}", check=False)
        return done.stdout

    until(lambda: "in stall" in kept(1) and "in all_reduce" in kept(0), "both stacks", show=lambda: kept(0) + kept(1))


# A rank is silent while it loads PyTorch, which may take a busy machine longer than the hangTimeout.
STALL = "(until [ -e $DISPATCH_JOB.began ]; do echo loading; sleep 1; done) & exec torchrun fail.py stall"


def test_a_hang_is_traced_to_the_rank_that_the_other_waits_for(train):
    assert_stall_is_found(train("", command=["sh", "-c", STALL], hangTimeout="8s"))


@pytest.mark.usefixtures("torch_image")
def test_on_slurm(hpc, site, space):  # noqa: F811
    shutil.copy(SCRIPTS / "fail.py", space.shared)
    spec = TWO_NODES | {"setup": [f"PATH={site.sandbox.slurm_torch}:$PATH"], "env": {"TMPDIR": "/mnt/local"}}
    status = hpc.run("exec torchrun fail.py corrupt_checkpoint", **spec).ends("non-zero-exit", WAIT)
    assert assert_blamed(status, "corrupt-checkpoint", "PytorchStreamReader failed")["node"] == "slurm-2"
    assert_stall_is_found(hpc.run(STALL, hangTimeout="8s", **spec))


def test_on_kubeflow(train, served):
    job = train("gpu_fault", served, rules=[HARDWARE], **on("TrainJob"))
    status = job.ends("none", WAIT)
    served.kube.call("DELETE", f"{served.core}/pods", labelSelector=f"{UID_LABEL}={job.uid}")
    until(lambda: not job.pods(), "the pods to go")
    assert "ECC error" in served.kube.kubectl("dispatch", "logs", job.name, "-n", served.name, "--previous").stdout
    assert causes(status) == ["non-zero-exit", "none"]
    assert status["submissions"][1]["avoidNodes"] == [assert_blamed(status, "gpu-fault", "ECC error")["node"]]


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"image": "no-such-image:1"}, "no-such-image"),
        ({"volume": {"secret": {"secretName": "not-there"}}}, "not-there"),
        ({"volume": {"persistentVolumeClaim": {"claimName": "not-there"}}}, "not-there"),
    ],
    ids=["image", "secret", "claim"],
)
def test_a_job_that_waits_for_an_image_or_a_volume_gets_an_event(space, spec, words):
    manifest = space.manifest(["true"], image=spec.get("image", "busybox"))
    if "volume" in spec:
        manifest["spec"]["pod"]["spec"]["volumes"] = [{"name": "shared"} | spec["volume"]]
    job = space.create(manifest)
    (event,) = until(lambda: job.events(reason="Waiting"), "the Event", 120, lambda: json.dumps(job.status))
    assert words in event["message"]
    job.delete()
