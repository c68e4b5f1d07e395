"""The training that both sides run: two ranks of PyTorch DDP, which keep a journal of what they do.

The arguments are its folder, the seconds that a step takes, the steps between checkpoints, and the seconds to load.
"""

import itertools
import os
import socket
import sys
import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

FOLDER, STEP_SECONDS, SAVE_EVERY = Path(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3])
LOADED_AT = time.monotonic() + float(sys.argv[4])
OURS = "DISPATCH_RANK" in os.environ
RANK = int(os.environ["DISPATCH_RANK" if OURS else "JOB_COMPLETION_INDEX"])
LEADER = os.environ["DISPATCH_LEADER" if OURS else "LEADER"]
MEETING_PORT, STORE_PORT = 29400, 29500
# With PyTorch's own 30 minutes, a Job's rank would wait that long for a peer that is cut off.
PEER_TIMEOUT = timedelta(seconds=30)


def note(event, step=0):
    with (FOLDER / "journal").open("a") as journal:
        journal.write(f"{time.time()} {RANK} {event} {step}\n")


def meet():
    """The leader's address, once both ranks are ready. A Job's ranks come back one by one, and must not time out."""
    if RANK == 0:
        with socket.create_server(("", MEETING_PORT)) as server, server.accept()[0] as peer:
            return peer.getsockname()[0]
    while True:
        with suppress(OSError), socket.create_connection((LEADER, MEETING_PORT), timeout=0.5) as leader:
            return leader.getpeername()[0]
        time.sleep(0.2)


note("start")
import torch  # noqa: E402
import torch._dynamo  # noqa: E402
import torch.distributed as dist  # noqa: E402

if OURS:
    sys.path.insert(0, os.environ["DISPATCH_HELPERS"])
    import dispatch_checkpoint


def save(step, state):
    path = Path(os.environ["DISPATCH_CHECKPOINT_DIR"] if OURS else FOLDER) / f"step-{step}.pt"
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save((step, state), path)
    if OURS:
        dispatch_checkpoint.publish(step, path)
    else:
        path.replace(FOLDER / "latest.pt")


model, done = torch.nn.Linear(16, 1), 0
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
# Loading keeps to the clock too, so that it costs the same however many ranks are importing PyTorch at once.
if (to_spare := LOADED_AT - time.monotonic()) < 0:
    note("late")
time.sleep(max(0, to_spare))
dist.init_process_group("gloo", f"tcp://{meet()}:{STORE_PORT}", PEER_TIMEOUT, world_size=2, rank=RANK)
if found := dispatch_checkpoint.resume() if OURS else next(FOLDER.glob("latest.pt"), None):
    done, state = torch.load(found)
    model.load_state_dict(state)
parallel = torch.nn.parallel.DistributedDataParallel(model)
note("resume", done)
began = time.monotonic()
for step in itertools.count(done + 1):
    # Steps keep to the clock, so one that a busy machine delays is made up for.
    time.sleep(max(0, began + (step - done) * STEP_SECONDS - time.monotonic()))
    with suppress(FileNotFoundError):
        (FOLDER / f"crash-{RANK}").unlink()
        note("crash", step)
        raise RuntimeError("the benchmark asked this rank to crash")
    inputs = torch.randn(8, 16)
    optimizer.zero_grad()
    (parallel(inputs) - inputs.sum(1, keepdim=True)).square().mean().backward()
    optimizer.step()
    if RANK == 0:
        if step % SAVE_EVERY == 0:
            save(step, model.state_dict())
        note("step", step)
