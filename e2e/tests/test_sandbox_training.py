"""The sandbox's PyTorch and S3 store, used from pods, Slurm jobs and the host, with no operator."""

import subprocess

import pytest

from dispatch_sandbox import pytorch
from dispatch_sandbox.commands import run
from harness.jobs import unique
from harness.training import s3, torch_image  # noqa: F401
from harness.waiting import until

pytestmark = pytest.mark.usefixtures("s3", "torch_image")

# Each rank adds its number to a sum, and stores the result.
ALL_REDUCE = """
import sys, obstore, torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.tensor(dist.get_rank() + 1)
dist.all_reduce(total)
obstore.store.from_url(sys.argv[1]).put(str(dist.get_rank()), str(total.item()).encode())
dist.destroy_process_group()
"""
# Appends a line to a file each time that it has stored an object.
KEEP_WRITING = """
import sys, time, obstore
store = obstore.store.from_url(sys.argv[1])
while True:
    store.put("tick", b"tick")
    with open(sys.argv[2], "a") as ticks:
        ticks.write("\\n")
    time.sleep(0.1)
"""
READ_ALL = """
import sys, obstore
store = obstore.store.from_url(sys.argv[1])
for entry in store.list().collect():
    print(bytes(store.get(entry["path"]).bytes()).decode())
"""


class Trial:
    """A folder, a prefix in the bucket and a headless Service, which all have one name."""

    def __init__(self, kube):
        self.kube, self.sandbox, self.name = kube, kube.sandbox, unique("trial")
        self.folder, self.seen = self.sandbox.shared / self.name, f"/mnt/shared/{self.name}"
        self.url = f"s3://checkpoints/{self.name}"
        self.folder.mkdir()
        self.folder.chmod(0o777)
        (self.folder / "all_reduce.py").write_text(ALL_REDUCE)
        (self.folder / "keep_writing.py").write_text(KEEP_WRITING)
        kube.kubectl("create", "service", "clusterip", self.name, "--clusterip=None")

    def torchrun(self, rank, master):
        return f"torchrun --nnodes=2 --node-rank={rank} --master-addr={master} all_reduce.py {self.url}"

    def start_pod(self, hostname, node, script):
        container = {
            "name": "main",
            "image": "torch:sandbox",
            "command": ["sh", "-c", script],
            "workingDir": self.seen,
            "envFrom": [{"secretRef": {"name": "sandbox-s3"}}],
            "volumeMounts": [{"name": "shared", "mountPath": "/mnt/shared"}],
        }
        spec = {
            "nodeName": node,
            "hostname": hostname,
            "subdomain": self.name,
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "securityContext": {"runAsUser": 4321},
            "containers": [container],
            "volumes": [{"name": "shared", "hostPath": {"path": "/mnt/shared"}}],
        }
        metadata = {"name": f"{self.name}-{hostname}", "labels": {"app": self.name}}
        self.kube.call("POST", "/api/v1/namespaces/default/pods", {"metadata": metadata, "spec": spec})

    def pod_phases(self):
        pods = self.kube.items("/api/v1/namespaces/default/pods", labelSelector=f"app={self.name}")
        return {pod["status"]["phase"] for pod in pods}

    def pod_logs(self):
        return self.kube.kubectl("logs", f"--selector=app={self.name}", "--tail=50", check=False).stdout

    def sbatch(self, script, *options):
        setup = f"export PATH={self.sandbox.slurm_torch}:$PATH; . {self.sandbox.slurm_s3_file}"
        (self.folder / "task.sh").write_text(f"{setup}\n{script}\n")
        common = ("--uid=dispatch", "--export=PATH", f"--job-name={self.name}", f"--chdir={self.seen}", "--output=log")
        run(self.sandbox.slurm_programs / "sbatch", *common, *options, "--wrap=srun sh task.sh")

    def slurm_states(self):
        options = ("--noheader", "--states=all", f"--name={self.name}", "--format=%T")
        return set(run(self.sandbox.slurm_programs / "squeue", *options).split())

    def read_on_the_host(self):
        python = pytorch.environment() / "bin" / "python"
        command = (python, "-c", READ_ALL, self.url)
        return subprocess.check_output(command, env=self.sandbox.s3_environment, text=True).split()

    def writes_again(self, name):
        ticks = self.folder / name
        until(ticks.exists, f"the first of {name}", show=self.pod_logs)
        # The first of these two may have been stored before now.
        before = ticks.stat().st_size
        until(lambda: ticks.stat().st_size >= before + 2, f"more of {name}", timeout=20, show=self.pod_logs)

    def clear(self):
        self.kube.kubectl("delete", "pods,services", f"--selector=app={self.name}", "--wait=false")
        if self.sandbox.slurm_programs.exists():
            run(self.sandbox.slurm_programs / "scancel", f"--name={self.name}")


@pytest.fixture
def trial(kube):
    trial = Trial(kube)
    yield trial
    trial.clear()


def test_ranks_in_pods_on_two_nodes_reach_each_other_and_the_bucket(trial):
    for rank, node in enumerate(trial.sandbox.nodes[:2]):
        trial.start_pod(f"rank-{rank}", node, trial.torchrun(rank, f"rank-0.{trial.name}"))

    until(lambda: trial.pod_phases() <= {"Succeeded", "Failed"}, "both ranks to end", show=trial.pod_logs)

    assert trial.pod_phases() == {"Succeeded"}, trial.pod_logs()
    assert trial.read_on_the_host() == ["3", "3"]


def test_ranks_on_two_slurm_nodes_reach_each_other_and_the_bucket(trial):
    trial.sandbox.add_slurm()

    trial.sbatch(trial.torchrun("$SLURM_NODEID", "slurm-1"), "--nodes=2")
    until(lambda: trial.slurm_states() & {"COMPLETED", "FAILED"}, "the Slurm job to end", 300, trial.slurm_states)

    assert trial.read_on_the_host() == ["3", "3"], (trial.folder / "log").read_text()


@pytest.mark.disruptive
def test_nodes_that_are_cut_off_still_write_to_the_bucket(trial, nodes):
    nodes.add_slurm()
    trial.start_pod("writer", "node-2", f"python keep_writing.py {trial.url} pod-ticks")
    trial.sbatch(f"python keep_writing.py {trial.url} slurm-ticks", "--nodelist=slurm-2")

    for node, ticks in (("node-2", "pod-ticks"), ("slurm-2", "slurm-ticks")):
        trial.writes_again(ticks)
        nodes.partition(node)
        try:
            trial.writes_again(ticks)
        finally:
            nodes.heal(node)
