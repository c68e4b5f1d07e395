"""Each rank trains a shard of its own, saves it with torch.distributed.checkpoint, and calls the plain helper.

Once a later execution has started, this one goes on publishing, with wrong weights.
"""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from pace import OPTIONS, after_step

sys.path.insert(0, os.environ["DISPATCH_HELPERS"])
import dispatch_checkpoint

dist.init_process_group("gloo")
rank = dist.get_rank()
state = {"step": torch.zeros(1), f"shard-{rank}": torch.full((1000,), rank + 1.0)}
if found := dispatch_checkpoint.resume():
    dcp.load(state, checkpoint_id=found)
shard = state[f"shard-{rank}"]
for step in range(int(state["step"]) + 1, OPTIONS["steps"] + 1):
    total = shard.sum()
    dist.all_reduce(total)
    shard.copy_(torch.sin(shard + total + step))
    if Path("{DISPATCH_JOB}.{DISPATCH_EPOCH}.spoil".format_map(os.environ)).exists():
        shard.zero_()
    state["step"] += 1
    after_step(step, rank)
    if step % 5 == 0:
        folder = f"{os.environ['DISPATCH_CHECKPOINT_DIR']}/step-{step}"
        dcp.save(state, checkpoint_id=folder)
        dispatch_checkpoint.publish(step, folder)
total = shard.double().sum()
dist.all_reduce(total)
if rank == 0:
    print("FINAL", total.item().hex(), flush=True)
dist.destroy_process_group()
