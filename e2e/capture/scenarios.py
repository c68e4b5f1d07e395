"""The jobs and batches that take a release through every phase, on each backend."""

import json
from dataclasses import dataclass
from math import inf

from dispatch_operator.api.names import API_VERSION, JOB_LABEL, RANK_LABEL
from harness.jobs import Job, holds, resubmit
from harness.proxy import UNAVAILABLE
from harness.waiting import until
from slurm.site import BACKENDS as BACKENDS_PATH

BACKENDS = {
    "pods": {"image": "busybox", "pod": {"spec": {"terminationGracePeriodSeconds": 1}}},
    "trainjob": {"image": "busybox", "backend": "kubeflow", "kubeflow": {"kind": "TrainJob"}},
    "pytorchjob": {"image": "busybox", "backend": "kubeflow", "kubeflow": {"kind": "PyTorchJob"}},
    # Last, because a job whose sbatch was never answered cannot be deleted until its unresolvedAge.
    "slurm": {"backend": "hpc"},
}
# As a container's first process, a shell ignores TERM unless it has a trap.
STAY = "trap 'sleep 1; exit 1' TERM; sleep 900 & wait"
FAIL_ONCE = f"[ $DISPATCH_EPOCH = 1000000 ] && exit 75; {STAY}"
HOLD = {"causes": ["non-zero-exit", "time-limit"], "action": "hold", "holdFor": "1h"}
WIDE = 9
"""More ranks than a record lists by name."""


def refuse_on_kubernetes(proxy):
    """The job's name says how its creates end."""
    answers = {
        "unanswered": UNAVAILABLE,
        "throttled": (403, {"kind": "Status", "message": "exceeded quota"}),
        "forbidden": (403, {"kind": "Status", "message": "a policy forbids it"}),
    }
    for word, answer in answers.items():
        path = "/(pods|trainjobs|pytorchjobs)"
        proxy.add("POST", path, lambda body, word=word: word in json.dumps(body["metadata"]), inf, answer=answer)


def refusing_slurm(site, space):
    """Makes the DispatchBackend `hpc`, on which the job's name says how sbatch ends."""
    sbatch = """case "$*" in
        *unanswered*) echo Socket timed out on send/recv operation >&2; exit 1 ;;
        *throttled*) echo QOSMaxSubmitJobPerUserLimit >&2; exit 1 ;;
        *forbidden*) echo Invalid account or account/partition combination specified >&2; exit 1 ;;
    esac; exec /usr/bin/sbatch "$@"
    """
    settings = site.settings | {"programs": site.stand_ins(space, sbatch=sbatch)[1]}
    spec = {"adapter": "slurm", "namespaces": [space.name], "settings": settings}
    body = {"apiVersion": API_VERSION, "kind": "DispatchBackend", "metadata": {"name": "hpc"}, "spec": spec}
    return site.kube.call("POST", BACKENDS_PATH, body)


def wide_ranks(backend, space, site):
    """The UID of each rank's object, of which the record has only a digest."""
    name = f"{backend}-wide"

    def listed():
        if backend == "slurm":
            return sorted(site.run("squeue", "-h", "--array", f"--name={space.name}.{name}", "-o%i").split())
        pods = [pod["metadata"] for pod in space.pods(f"{JOB_LABEL}={name},{RANK_LABEL}")]
        return [pod["uid"] for pod in sorted(pods, key=lambda pod: pod["labels"][RANK_LABEL])]

    return {name: until(lambda: len(uids := listed()) == WIDE and uids, f"the ranks of {name}")}


@dataclass
class Play:
    kind: str
    name: str
    spec: dict
    steps: tuple
    """A dict changes the spec, and a tuple is an answer. A phase, or a test of the status, is waited for."""

    def run(self, space):
        path = space.jobs if self.kind == "DispatchJob" else space.batches
        manifest = {"apiVersion": API_VERSION, "kind": self.kind, "metadata": {"name": self.name}, "spec": self.spec}
        subject = Job(space, space.kube.call("POST", path, manifest))
        subject.path = f"{path}/{self.name}"
        for step in self.steps:
            if isinstance(step, dict):
                subject.patch(**step)
            elif isinstance(step, tuple):
                own_hold = subject.status.get("hold", {}).get("instance")
                subject.answer(*(("release", own_hold) if step == ("release",) else step), note="checked")
            else:
                subject.until(step if callable(step) else in_phase(step), f"step {self.steps.index(step)}", 150)


def in_phase(phase):
    return lambda status: status["phase"] == phase


def settled(status):
    return holds(status, "Settled")


def announced(count):
    return lambda status: sum("announcedAt" in escalation for escalation in status.get("escalations", ())) == count


def running(epoch):
    return lambda status: status["phase"] == "Running" and status["executions"][-1]["epoch"] == epoch


def on(backend, fields):
    def spec(rules, more):
        # Every job can be preempted, so that a test can make any of them recover.
        policy = {"rules": [resubmit("preempted", budget=3), *rules]} | more.pop("policy", {})
        return fields | more | {"policy": policy}

    def job(name, script, *steps, rules=(), **more):
        return Play("DispatchJob", f"{backend}-{name}", spec(rules, more) | {"command": ["sh", "-c", script]}, steps)

    def batch(name, script, *steps, rules=(), template=(), **more):
        sweep = {"sweep": {"command": ["sh", "-c", script], "count": 4}, "groupSize": 2, "maxActiveJobs": 1}
        return Play(
            "DispatchBatch", f"{backend}-{name}", sweep | more | {"template": spec(rules, dict(template))}, steps
        )

    slurm = backend == "slurm"
    no_room = {"queue": "closed"} if slurm else {"resources": {"cpu": 900}}
    checkpoint = {"path": "/mnt/home/checkpoints"} if slurm else {"claimName": "checkpoints"}
    later, cancel = {"submit": {"firstWait": "1h"}}, {"cancel": True}
    grow = {"memory": {"percent": 100, "upTo": "1Gi"}, "timeLimit": {"percent": 50, "upTo": "9h"}}
    after = {"after": [f"{backend}-first"]}

    yield job("refused", "true", "Refused", env={"DISPATCH_MINE": "1"})
    yield job("planned", "true", "Planned", planOnly=True, checkpoint=checkpoint)
    yield job("first", "echo working; sleep 8", settled, nodes=2, hangTimeout="10m")
    yield job("second", "true", settled, **after)
    yield job("queued", "true", "Queued", cancel, settled, queueLimit="2h", **no_room)
    yield job("cancelled", STAY, "Running", cancel, settled)
    yield job("wide", STAY, "Running", nodes=WIDE, **({"array": True} if slurm else {}))
    yield job("throttled", "true", lambda status: "is due" in status["message"], **later)
    yield job("forbidden", "true", announced(1))
    yield job("unanswered", "true", lambda status: "is due" in status["message"], **later)
    manual = {"policy": {"unmatched": "manual"}, "submit": {"maxRetries": 0}, "unresolvedAge": "2s"}
    yield job("unanswered-2", "true", announced(2), ("abandon", "all-unknown:1"), "Failed", **manual)
    yield job("failed", "echo no input; exit 7", announced(1), ("ack", "failed:non-zero-exit"))
    yield job("given-up", "exit 1", "Held", ("release", "another-hold"), ("give-up",), settled, rules=[HOLD])
    yield job("overdue", FAIL_ONCE, announced(1), ("release",), running(2_000_000), rules=[HOLD | {"holdFor": "2s"}])
    yield job(
        "exit",
        f"[ $DISPATCH_RANK = 1 ] && sleep 10 && echo the loss is NaN && exit 3; {STAY}",
        "Recovering",
        nodes=2,
        rules=[resubmit("non-zero-exit", action="restart", backoff="1h")],
    )
    yield job(
        "grown",
        f"[ $DISPATCH_EPOCH = 1000000 ] && dd if=/dev/zero of=/dev/null bs=200M count=1; {FAIL_ONCE}",
        running(2_000_000),
        resources={"memory": "32Mi"},
        timeLimit="2h",
        rules=[resubmit("out-of-memory", "non-zero-exit", grow=grow, avoidNodes=True)],
    )
    yield job(
        "folded",
        f"[ $DISPATCH_EPOCH = 10000000 ] || exit 1; {STAY}",
        running(10_000_000),
        rules=[resubmit("non-zero-exit", budget=9)],
    )
    if slurm:
        yield job("requeued", FAIL_ONCE, running(1_000_001), rules=[resubmit("non-zero-exit", action="requeue")])

    yield batch("b-refused", "true", "Refused", template={"env": {"DISPATCH_MINE": "1"}})
    yield batch("b-planned", "true", "Planned", planOnly=True)
    yield batch("b-second", "sleep 2", settled, template=after)
    yield batch("b-queued", "true", "Queued", cancel, settled, template=no_room)
    yield batch("b-only", "true", settled, only="0,3")
    yield batch("b-throttled", "true", lambda status: "submitLog" in status, template=later)
    yield batch("b-forbidden", "true", announced(1))
    yield batch(
        "b-retried",
        "sleep 2; [ $DISPATCH_TASK_INDEX != 1 ]",
        announced(1),
        ("retry-failed",),
        lambda status: status.get("retriedAtPass") and settled(status),
    )
    yield batch(
        "b-held",
        "[ $DISPATCH_TASK_INDEX = 0 ] || sleep 900",
        "Held",
        announced(1),
        shuffle=False,
        rules=[HOLD],
        template={"timeLimit": "10s"},
    )
