"""Makes the files in logs/ by running real jobs on this machine: `python tests/diagnosis/record.py [CASE...]`."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from dispatch_operator import runner
from dispatch_sandbox import pytorch

SCRIPT = """\
import datetime, faulthandler, io, os, signal, time, torch, torch.distributed as dist
from torch.distributed.elastic.multiprocessing.errors import record

class Data(torch.utils.data.Dataset):
    def __len__(self): return 8
    def __getitem__(self, index):
        {item}

def load_batch():
    {fault}

{decorator}
def main():
    {setup}
    dist.init_process_group("gloo", timeout=datetime.timedelta(seconds={timeout}))
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
    for step in range(1000):
        if step == 3 and dist.get_rank() == dist.get_world_size() - 1:
            print("opening shard-0042.tar", flush=True)
            load_batch()
        model(torch.ones(2)).sum().backward()
        print("step", step, flush=True)

def spawned(rank):
    os.environ.update(RANK=str(rank), WORLD_SIZE="2")
    main()

if __name__ == "__main__":
    {start}
"""
OOM = 'raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has 1.02 GiB free.")'
TORN = "saved = io.BytesIO(); torch.save(torch.ones(99), saved); torch.load(io.BytesIO(saved.getvalue()[:500]))"
LOAD = "list(torch.utils.data.DataLoader(Data(), num_workers=1))"
DUMP = "faulthandler.register(signal.SIGTERM, chain=True)"
SPAWN = "torch.multiprocessing.spawn(spawned, nprocs=2)"
STALL = "time.sleep(1e6)"


@dataclass
class Case:
    fault: str = "pass"
    item: str = "pass"
    setup: str = "pass"
    decorator: str = ""
    start: str = "main()"
    timeout: int = 300
    started: tuple[int, ...] = (0, 1)
    nodes: int = 2
    workers: int = 1
    options: str = ""
    launcher: str = "torchrun"
    stopped: bool = False
    injected: bool = False


ALONE = {"started": (0,), "nodes": 1}
CASES = {
    "oom": Case(OOM),
    "stalled": Case(STALL, setup=DUMP, workers=2, stopped=True),
    "stalled-with-hang-timeout": Case(STALL, workers=2, stopped=True, injected=True),
    "oom-recorded": Case(OOM, decorator="@record", workers=2, options="--tee 3"),
    "killed": Case("os.kill(os.getpid(), signal.SIGKILL)", workers=2, **ALONE),
    "missing-module": Case(setup="import flash_attn", **ALONE),
    "torn-checkpoint": Case(TORN, **ALONE),
    "full-disk": Case('torch.save(torch.ones(9999), "/dev/full")', **ALONE),
    "alone-first": Case(started=(0,), options="--rdzv-conf timeout=5"),
    "alone-second": Case(started=(1,), options="--rdzv-conf timeout=5"),
    "stopped": Case(STALL, stopped=True, **ALONE),
    "collective-timeout": Case("time.sleep(30)", timeout=20),
    "loader-killed": Case(LOAD, item="os.kill(os.getpid(), signal.SIGKILL)", **ALONE),
    "loader-bus-error": Case(LOAD, item="os.kill(os.getpid(), signal.SIGBUS)", **ALONE),
    "loader-error": Case(LOAD, item='raise KeyError("label")', **ALONE),
    "loader-stalled": Case(LOAD, item=STALL, setup=DUMP, stopped=True, **ALONE),
    "segfault": Case("import ctypes; ctypes.string_at(0)", setup="faulthandler.enable()", **ALONE),
    "accelerate": Case("torch.ones(2, 3) @ torch.ones(2, 3)", launcher="accelerate", **ALONE),
    "elastic": Case("1 / 0", launcher="elastic"),
    "redirected": Case(OOM, decorator="@record", workers=2, options="--redirects 3", **ALONE),
    "worker-exits": Case('print("loss is NaN", flush=True); os._exit(3)', workers=2, **ALONE),
    "all-miss-a-module": Case(setup="import flash_attn", workers=4, **ALONE),
    "empty-checkpoint": Case('open("last.pt", "w").close(); torch.load("last.pt")', **ALONE),
    "cut-checkpoint": Case('torch.save(torch.ones(9999), "a"); os.truncate("a", 9000); torch.load("a")', **ALONE),
    "torn-safetensors": Case(
        'import safetensors.torch as s; s.save_file({"w": torch.ones(9)}, "a"); os.truncate("a", 9); s.load_file("a")',
        **ALONE,
    ),
    "rich": Case(f"import rich.traceback; rich.traceback.install(); {OOM}", **ALONE),
    "spawned": Case(OOM, start=SPAWN, launcher="python", **ALONE),
    "spawned-killed": Case("os.kill(os.getpid(), signal.SIGKILL)", start=SPAWN, launcher="python", **ALONE),
    "restarted": Case(f'1 / int(os.environ["TORCHELASTIC_RESTART_COUNT"]); {OOM}', options="--max-restarts 1", **ALONE),
}


def command(case, node, port):
    if case.launcher == "python":
        return "python train.py"
    if case.launcher == "accelerate":
        return f"accelerate launch --num_processes 1 --main_process_port {port} train.py"
    size = f"torchrun --nnodes {case.nodes} --nproc-per-node {case.workers} {case.options}"
    if case.launcher == "elastic":
        return f"{size} --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:{port} --local-addr 127.0.0.1 train.py"
    return f"{size} --node-rank {node} --master-addr 127.0.0.1 --master-port {port} train.py"


def record(name, case, folder):
    prefix = pytorch.environment()
    (folder / "train.py").write_text(SCRIPT.format(**vars(case)))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    env = {
        "PATH": f"{prefix}/bin:{os.defpath}",
        "HOME": str(folder),
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
    }
    if case.launcher in ("accelerate", "python"):
        env |= {"RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    if case.injected:
        (folder / "inject").mkdir()
        (folder / "inject/sitecustomize.py").write_text((Path(runner.__file__).parent / "inject/stacks.py").read_text())
        env["PYTHONPATH"] = str(folder / "inject")
    logs = {node: folder / f"{name}.{node}.txt" for node in case.started}
    agents = []
    for node, log in logs.items():
        with log.open("w") as out:
            agents.append(
                subprocess.Popen(command(case, node, port).split(), cwd=folder, env=env, stdout=out, stderr=out)
            )
    if case.stopped:
        while "opening" not in logs[case.started[-1]].read_text() and agents[-1].poll() is None:
            time.sleep(1)
        time.sleep(3)
        for agent in agents:
            agent.terminate()
    for agent in agents:
        agent.wait()
    for node, log in logs.items():
        text = log.read_text().replace(str(prefix), "/opt/conda").replace(str(folder), "/workspace")
        (Path(__file__).parent / "logs" / log.name).write_text(text.replace(socket.gethostname(), f"node-{node}"))


if __name__ == "__main__":
    for wanted in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as scratch:
            record(wanted, CASES[wanted], Path(scratch))
