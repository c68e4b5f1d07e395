"""Runs the executions of a training script on real PyTorch, with the variables that a job would have."""

import json
import os
import re
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from dispatch_sandbox import pytorch
from runner.checkpoint_rig import HELPERS, free_port

SCRIPTS = Path(__file__).with_name("scripts")
IMPORTS = {"transformers": ["transformers.trainer", "torch._dynamo"], "lightning": ["lightning", "torch._dynamo"]}


def environment(framework=None, *python_path):
    """With a framework, as the wrapper of a job that names it leaves them. TRAINING_PATH tries other versions."""
    paths = [HELPERS / "inject" if framework else None, os.getenv("TRAINING_PATH"), *python_path]
    return {
        "PATH": f"{pytorch.environment()}/bin:/usr/bin:/bin",
        "PYTHONPATH": ":".join(map(str, filter(None, paths))),
        "PYTHONDONTWRITEBYTECODE": "1",
        "DISPATCH_CHECKPOINT_FRAMEWORK": framework or "",
        "HF_HUB_OFFLINE": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
    }


@contextmanager
def fork_server(framework, *, injected):
    env, pipe = environment(framework) if injected else environment(None, HELPERS), subprocess.PIPE
    command = ["python", SCRIPTS / "fork_server.py", *IMPORTS[framework]]
    with subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, text=True) as server:

        def run(ranks):
            print(json.dumps(ranks), file=server.stdin, flush=True)
            return json.loads(server.stdout.readline())

        try:
            yield run
        finally:
            server.kill()


@dataclass
class Ended:
    codes: list[int]
    log: str = field(repr=False)

    @property
    def steps(self):
        return list(dict.fromkeys(int(step) for step in re.findall(r"^STEP (\d+)", self.log, re.M)))

    @property
    def final(self):
        assert set(self.codes) == {0}, self.log
        return re.findall("^FINAL (.*)", self.log, re.M)


@dataclass
class Training:
    """One job. With `bucket`, which holds a store's variables, its nodes share no checkpoint folder."""

    run: object
    framework: str
    folder: Path
    options: dict = field(default_factory=dict)
    nodes: int = 1
    bucket: dict | None = None
    env: dict = field(default_factory=dict)
    epoch: int = 0

    @property
    def script(self):
        return str(SCRIPTS / f"train_{self.framework}.py")

    @property
    def checkpoints(self):
        return self.folder / "volume" / "uid"

    def variables(self, rank, options):
        root = self.folder / f"disk-{self.epoch}-{rank}" / "uid" if self.bucket else self.checkpoints
        # Like a pod's, the working folder does not outlive an execution.
        (work := self.folder / f"work-{self.epoch}").mkdir(parents=True, exist_ok=True)
        env = {"PWD": str(work), "OPTIONS": json.dumps(self.options | options)}
        env |= {"DISPATCH_ATTEMPT": f"a{self.epoch}", "DISPATCH_EPOCH": str(self.epoch), "DISPATCH_RANK": str(rank)}
        env |= {"DISPATCH_CHECKPOINT_DIR": f"{root}/exec/a{self.epoch}", "DISPATCH_CHECKPOINT_KEEP": "1"}
        if self.bucket:
            url = f"s3://checkpoints/{self.folder.parent.name}/{self.folder.name}"
            env |= self.bucket | {"DISPATCH_CHECKPOINT_URL": url, "DISPATCH_CHECKPOINT_PARTS": str(self.nodes)}
        return env | self.env

    def execute(self, **options):
        self.epoch += 1
        log, port = self.folder / f"log-{self.epoch}", str(free_port())

        def torchrun(rank):
            sizes = dict.fromkeys(("WORLD_SIZE", "PET_NNODES", "DISPATCH_NODES"), str(self.nodes))
            ranks = {"RANK": str(rank), "GROUP_RANK": str(rank), "LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "1"}
            meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "TORCHELASTIC_RUN_ID": "test"}
            return sizes | ranks | meeting if self.nodes > 1 else {}

        ranks = [(self.script, torchrun(rank) | self.variables(rank, options), str(log)) for rank in range(self.nodes)]
        return Ended(self.run(ranks), log.read_text())

    def stopped_at(self, step, **options):
        ended = self.execute(term_at=step, **options)
        assert ended.codes == [143] * self.nodes, ended.log
        return ended
