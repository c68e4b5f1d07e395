"""What the test scripts do at the end of a step, besides training: note it, wait, or stage a failure."""

import hashlib
import json
import os
import signal
import time
from pathlib import Path

OPTIONS = json.loads(os.getenv("OPTIONS", "{}"))


def after_step(step, rank):
    if rank == 0:
        print("STEP", step, flush=True)
    if OPTIONS.get("term_at") == step and OPTIONS.get("term_rank", 0) == rank:
        os.killpg(0, signal.SIGTERM)  # As torchrun does.
    if OPTIONS.get("die_at") == step:
        os._exit(9)
    if OPTIONS.get("supersede_at") == step and rank == 0:
        job = Path(os.environ["DISPATCH_CHECKPOINT_DIR"]).parents[1]
        (job / "fence/99").write_text("v1 99 exec/later\n")
    # In a cluster, the test lets each execution hurry when it has seen enough.
    if OPTIONS.get("slow") and not Path("{DISPATCH_JOB}.{DISPATCH_EPOCH}.go".format_map(os.environ)).exists():
        time.sleep(1)


def digest(model):
    return hashlib.sha256(b"".join(one.detach().numpy().tobytes() for one in model.parameters())).hexdigest()[:16]
