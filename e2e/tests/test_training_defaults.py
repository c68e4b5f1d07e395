"""What PyTorch needs from a rank with no settings: its processes, its time to save, and shared memory."""

import pytest

from harness.batches import Batch, sweep
from harness.jobs import causes, resubmit, sh
from harness.training import torch_image  # noqa: F401
from harness.upstream import PARENTS, log_of, on, pod_of
from harness.waiting import until
from slurm.fixtures import hpc, site  # noqa: F401

pytest_plugins = ["harness.upstream"]

SHOW = "echo $PET_NPROC_PER_NODE $TORCH_ELASTIC_SHUTDOWN_TIMEOUT"
# Just past the 30 seconds that torchrun gives its workers by itself.
SLOW_SAVE = """
import os, pathlib, signal, sys, time
sys.path.insert(0, os.environ["DISPATCH_HELPERS"])
import dispatch_checkpoint

if path := dispatch_checkpoint.resume():
    print("resumed:", pathlib.Path(path).read_text())
    sys.exit()
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
pathlib.Path("/mnt/shared", os.environ["DISPATCH_JOB"] + ".training").touch()
if os.environ["DISPATCH_EPOCH"] != "1000000":
    sys.exit("the save was lost")
signal.sigwait([signal.SIGTERM])
time.sleep(33)
saved = pathlib.Path(os.environ["DISPATCH_CHECKPOINT_DIR"], "weights")
saved.write_text("slow save")
dispatch_checkpoint.publish(1, str(saved))
"""
# One batch is 77 MB.
LOAD_IMAGES = """
import torch
images = [torch.ones(3, 224, 224)] * 128
(batch,) = torch.utils.data.DataLoader(images, batch_size=128, num_workers=1, timeout=120)
print(len(batch), batch.is_shared())
"""


@pytest.fixture(params=["pods", *PARENTS])
def kind(request):
    return request.param


@pytest.fixture
def place(request, kind):
    return request.getfixturevalue("space" if kind == "pods" else "served")


@pytest.fixture
def gpus(room):
    room.set(8)
    return lambda count: room.resources | {"gpus": count}


def test_one_node_gets_its_processes_its_grace_period_and_its_memory_as_dev_shm(place, kind, gpus):
    script = f"{SHOW}; stat -f -c '%T %b %S' /dev/shm"
    resources, grace = gpus(8) | {"memory": "200Mi"}, {"terminationGracePeriodSeconds": 300}

    job = place.run(sh(script), resources=resources, pod_spec=grace, **on(kind))
    job.ends("none")

    *words, blocks, block_size = log_of(job).split()
    assert (words, int(blocks) * int(block_size)) == (["8", "300", "tmpfs"], 200 * 2**20)


def test_a_task_that_sees_one_gpu_gets_one_process_unless_the_batch_says_otherwise(place, kind, gpus):
    def processes(**template):
        template |= {"resources": gpus(2)} | on(kind)
        script = 'echo $PET_NPROC_PER_NODE >>"/mnt/shared/$BATCH.seen"'
        return Batch(place, template, sweep=sweep(2, script), groupSize=2, gpuRoundRobin=True)

    batches = [processes(), processes(env={"PET_NPROC_PER_NODE": "2"})]

    for batch, expected in zip(batches, ("1", "2"), strict=True):
        batch.reaches("Succeeded")
        assert (place.shared / f"{batch.name}.seen").read_text().split() == [expected] * 2


def test_on_slurm_torchrun_leaves_the_killing_to_slurm_and_args_follow_the_command(hpc):  # noqa: F811
    job = hpc.run('echo $TORCH_ELASTIC_SHUTDOWN_TIMEOUT "$1" >"$DISPATCH_JOB.seen"', args=["sh", "$(one) word"])
    job.ends("none")

    assert (hpc.space.shared / f"{job.name}.seen").read_text() == "86400 $(one) word\n"


def test_a_rank_that_overfills_dev_shm_is_out_of_memory_and_grow_mends_it(space):
    rule = resubmit("out-of-memory", grow={"memory": {"percent": 200, "upTo": "1Gi"}})

    job = space.run(sh("dd if=/dev/zero of=/dev/shm/big bs=1M count=100"), resources={"memory": "64Mi"}, rules=[rule])

    assert causes(job.ends("none")) == ["out-of-memory", "none"]


def test_torchrun_starts_a_worker_for_each_gpu_unless_it_is_given_a_number(space, torch_image, gpus):  # noqa: F811
    worker = "--no-python sh -c 'echo $0 $LOCAL_RANK/$WORLD_SIZE'"
    script = f"torchrun {worker} plain && torchrun --standalone --nproc-per-node 2 {worker} told"

    job = space.run(sh(script), image=torch_image, resources=gpus(8))
    job.ends("none", timeout=300)

    workers = sorted(line for line in job.log().splitlines() if line.startswith(("plain", "told")))
    assert workers == [*(f"plain {rank}/8" for rank in range(8)), "told 0/2", "told 1/2"]


def test_a_save_that_outlasts_torchruns_own_patience_counts(place, kind, torch_image):  # noqa: F811
    job = place.run(
        ["torchrun", "--no-python", "python", "-c", SLOW_SAVE],
        image=torch_image,
        checkpoint={"volume": "shared"},
        pod_spec={"terminationGracePeriodSeconds": 120},
        rules=[resubmit("preempted")],
        **on(kind),
    )
    until((place.shared / f"{job.name}.training").exists, "the worker to start", 300)

    place.evict(pod_of(job)["metadata"]["name"])

    assert causes(job.ends("none", timeout=300)) == ["preempted", "none"]
    assert "resumed: slow save" in log_of(job)


def test_a_dataloader_worker_passes_a_batch_larger_than_64_mb(space, torch_image):  # noqa: F811
    job = space.run(["python", "-c", LOAD_IMAGES], image=torch_image, resources={"memory": "2Gi"})

    job.ends("none", timeout=300)

    assert job.log().splitlines()[-1] == "128 True"
