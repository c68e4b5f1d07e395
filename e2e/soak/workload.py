"""The soak's jobs: one rank script, under a seeded mix of the product's features."""

import shutil
import tempfile
from copy import deepcopy
from pathlib import Path

from dispatch_operator.client import upload
from harness.jobs import resubmit, unique

RANK = Path(__file__).with_name("rank.sh")
LOSSES = ("preempted", "node-lost", "unknown", "launch-failed", "out-of-memory")
POOL_LABEL = "example.com/pool"


class Workload:
    """With `slurm`, a backend, jobs also keep checkpoints in the sandbox's bucket and fall back to that backend."""

    def __init__(self, space, rng, most_steps, slurm=None):
        self._space, self._rng, self._most_steps, self._slurm = space, rng, most_steps, slurm
        self._sandbox = sandbox = space.kube.sandbox
        self.pools = {"spot": sandbox.nodes[-1:], "on-demand": sandbox.nodes[:-1]}
        with tempfile.TemporaryDirectory() as folder:
            shutil.copy(RANK, folder)
            self._archive = upload.pack(folder)

    def submit(self, kind, befalls="", **fields):
        """`kind` is plain, calm (on the first node) or moving. `befalls` is what happens at the second step."""
        rng, name = self._rng, unique(kind)
        steps, save_every = rng.randint(3, self._most_steps), rng.choice((1, 5, self._most_steps // 2))
        if befalls == "gpu-faults":
            steps, save_every = 6, 1
        manifest = self._space.manifest(
            ["sh", "-c", RANK.read_text()],
            name,
            env={"STEPS": str(steps), "SAVE_EVERY": str(save_every), "BEFALLS": befalls},
            setup=_setup("start"),
            nodes=rng.choice((1, 2)),
            nodeLostAfter="2s",
            checkpoint={"volume": "shared"},
            rules=[
                resubmit(*LOSSES, budget=rng.randint(1, 4)),
                {"causes": ["non-zero-exit"], "exitCodes": [75], "action": "restart", "budget": 1},
            ],
            submit={"firstWait": "1s", "maxWait": "5s", "maxRetries": 100},
            unresolvedAge="20s",
        )
        spec = manifest["spec"]
        pod = spec["pod"]["spec"]
        pod["volumes"].append({"name": "scratch", "emptyDir": {"sizeLimit": "1Mi"}})
        pod["containers"][0]["volumeMounts"].append({"name": "scratch", "mountPath": "/scratch"})
        pod["containers"][0]["env"] = [{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}]
        {"plain": self._vary, "calm": self._keep_calm, "moving": self._give_fallbacks}[kind](spec)
        if rng.random() < 1 / 3:
            self._upload(spec, name)
        if rng.random() < 1 / 3:
            spec["ttlAfterFinished"] = "1h"
        spec |= fields
        for suffix in ("journal", "ticks"):
            # Pods and Slurm jobs run as different users.
            (file := self._space.shared / f"{name}.{suffix}").touch()
            file.chmod(0o666)
        return self._space.create(manifest), spec

    def _vary(self, spec):
        if self._rng.random() < 1 / 2:
            spec["policy"]["rules"][0] |= {"budget": self._rng.randint(1, 2), "refill": "checkpoint"}
        if self._rng.random() < 1 / 3:
            spec |= {"nodeSilentAfter": "20s", "nodeLostAfter": "10m"}

    def _keep_calm(self, spec):
        spec["pod"]["spec"]["nodeSelector"] = {"kubernetes.io/hostname": self._sandbox.nodes[0]}
        spec |= {"nodeLostAfter": "10m", "nodeSilentAfter": "40s", "hangTimeout": "1m"}
        spec["policy"]["rules"].append(resubmit("non-zero-exit", reasons=["gpu-fault"], refill="checkpoint"))

    def _give_fallbacks(self, spec):
        on_demand = deepcopy(spec["pod"])
        spec["pod"]["spec"]["nodeSelector"] = {POOL_LABEL: "spot"}
        on_demand["spec"]["nodeSelector"] = {POOL_LABEL: "on-demand"}
        spec |= {
            "queueLimit": "8s",
            "fallbacks": [{"name": "on-demand", "pod": on_demand, "setup": _setup("on-demand")}],
        }
        spec["policy"]["rules"][0] |= {"budget": 1, "whenSpent": "fall-back"}
        spec["policy"]["rules"] += [
            resubmit("no-capacity", budget=3, fallBack=True),
            resubmit("non-zero-exit", reasons=["gpu-fault"], budget=2, fallBack=True),
        ]
        if self._slurm:
            setup = [*_setup("campus", self._slurm.folder), f"PATH={self._sandbox.slurm_torch}:$PATH"]
            spec["fallbacks"].append({"name": "campus", "backend": self._slurm.name, "queue": "spot", "setup": setup})
            spec |= {"image": "torch:sandbox", "checkpoint": {"url": "s3://checkpoints/soak"}}
            # Slurm's nodes share /tmp, and each needs a scratch folder of its own.
            spec["env"] |= self._sandbox.s3_environment | {"TMPDIR": "/mnt/local"}

    def _upload(self, spec, name):
        spec |= {"command": ["sh", RANK.name], "upload": upload.field(self._archive, name)}
        self._space.kube.call(
            "POST", f"{self._space.core}/configmaps", upload.config_map(self._archive, spec["upload"])
        )


def _setup(place, shared="/mnt/shared"):
    return [f"export PLACE={place} SHARED={shared}", 'mkdir -p "${TMPDIR:-/tmp}"']
