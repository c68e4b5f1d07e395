"""Trains on every rank, until rank 1 goes wrong in the way that the argument names."""

import importlib
import io
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist


def gpu_out_of_memory():
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has 1.02 GiB free.")


def gpu_fault():
    raise RuntimeError(
        "CUDA error: uncorrectable ECC error encountered\nFor debugging consider passing CUDA_LAUNCH_BLOCKING=1"
    )


def network():
    print("node:7:9 [0] NCCL WARN NET/IB: Got completion from peer 10.0.0.2<4791> with status=12 opcode=0", flush=True)
    raise dist.DistBackendError("NCCL error: remote process exited or there was a network error")


def shared_memory():
    for _ in torch.utils.data.DataLoader([torch.ones(2**20)] * 4, num_workers=1, timeout=60):
        pass


def disk_full():
    Path("/dev/full").write_bytes(b"weights")


def missing_module():
    importlib.import_module("flash_attn")


def corrupt_checkpoint():
    saved = io.BytesIO()
    torch.save(torch.ones(100), saved)
    torch.load(io.BytesIO(saved.getvalue()[:500]))


def typo():
    print("skipping a batch: CUDA out of memory. Tried to allocate 2.00 GiB", flush=True)
    for step in range(300):
        print("rank 1 validates", step)
    return {"lr": 0.1}["learning_rate"]


def diverged():
    print("the loss is NaN at step 3", flush=True)
    sys.exit(3)


def leave():
    os._exit(0)


def stall():
    Path(f"{os.environ['DISPATCH_JOB']}.began").touch()
    time.sleep(10**6)


dist.init_process_group("gloo")
for step in range(6):
    if (dist.get_rank(), step, os.environ["DISPATCH_EPOCH"]) == (1, 3, "1000000"):
        globals()[sys.argv[1]]()
    dist.all_reduce(torch.ones(1))
    print("rank", dist.get_rank(), "step", step, flush=True)
