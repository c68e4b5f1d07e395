"""Two-node training under torchrun, disturbed on real schedulers, ends as it does undisturbed."""

# ruff: noqa: F811

import json
import re
import shutil
from functools import cache

import pytest

from dispatch_operator.api.names import UID_LABEL
from harness.jobs import Space, causes, resubmit, unique
from harness.operator import Operator
from harness.training import s3, torch_image  # noqa: F401
from harness.upstream import PARENTS, log_of, on, pod_of
from harness.waiting import until
from runner.bucket_rig import client
from slurm.fixtures import hpc, site  # noqa: F401
from training.rig import SCRIPTS

pytest_plugins = ["harness.upstream"]
pytestmark = [pytest.mark.usefixtures("torch_image"), pytest.mark.timeout(1800)]

WAIT = 600
BEST = {"eval_strategy": "steps", "eval_steps": 50, "metric_for_best_model": "score"}
# Until the test lets it hurry, a step takes a second.
OPTIONS = {
    "transformers": {"best": 50, "arguments": BEST | {"max_steps": 400, "save_steps": 5}},
    "lightning": {"best": 5, "samples": 40, "saver": {"monitor": "error"}, "arguments": {"max_epochs": 80}},
    "sharded": {"steps": 400},
}
CASES = [
    (script, place) for script in OPTIONS for place in ("volume", "bucket") if (script, place) != ("sharded", "volume")
]


def spec_of(script, place, store, **options):
    checkpoint = {"volume": "shared"} if place == "volume" else {"url": f"s3://checkpoints/{unique('training')}"}
    options = OPTIONS[script] | {"output": f"{unique('output')}/model"} | options
    return {
        "command": ["torchrun", f"train_{script}.py"],
        "nodes": 2,
        "env": store | {"OPTIONS": json.dumps(options), "OMP_NUM_THREADS": "1"},
        "checkpoint": checkpoint | ({} if script == "sharded" else {"framework": script}),
    }


def run_in_pods(space, spec, grace=120, **more):
    shutil.copytree(SCRIPTS, space.shared, dirs_exist_ok=True)
    peers = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {}, "matchLabelKeys": [UID_LABEL]}
    apart = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": peers}]}
    pod = {"terminationGracePeriodSeconds": grace, "affinity": {"podAntiAffinity": apart}}
    return space.run(image="torch:sandbox", workingDir="/mnt/shared", pod_spec=pod, **spec, **more)


def records(job, store, kind):
    """The markers or start files of a job, by name."""
    if url := job.kube.get(job.path)["spec"]["checkpoint"].get("url"):
        return {one["path"].partition("/")[2] for one in client(store, f"{url}/{job.uid}").list(kind).collect()}
    return {file.name for file in job.space.shared.glob(f"{job.uid}/{kind}/[0-9]*")}


def last_step(job, store, epoch):
    names = (name.split("-") for name in records(job, store, "pub"))
    return max((int(step) for owner, step in names if owner == str(epoch)), default=0)


def publishes(job, store, epoch, after=0):
    def show():
        return f"{json.dumps(job.status, indent=1)}\n{node_log(job, epoch // 1_000_000)}"

    until(lambda: last_step(job, store, epoch) > after, f"{job.name} to publish in epoch {epoch}", WAIT, show)


def node_log(job, submission):
    """Rank 0's output as its node has it, which can be read while the node is cut off."""
    files = job.kube.sandbox.logs.parent.glob(f"node-*/log/pods/*_{job.name}-*-{submission}-1-0_*/main/0.log")
    return "".join(re.sub(r"(?m)^(\S+ ){3}", "", file.read_text()) for file in files)


def steps(log):
    return [int(step) for step in re.findall(r"^STEP (\d+)", log, re.M)]


def final(log):
    (line,) = re.findall("^FINAL .*", log, re.M)
    return line


def signal(job, epoch, word):
    (job.space.shared / f"{job.name}.{epoch}.{word}").touch()


def weights(job):
    job.ends("none", WAIT)
    return final(job.log())


@pytest.fixture(scope="module")
def undisturbed(space, torch_image):
    """Starts a script's reference run, once. A framework's script runs without the operator's hooks."""

    @cache
    def start(script):
        spec = spec_of(script, "volume", {})
        if "framework" in spec["checkpoint"]:
            del spec["checkpoint"]
        return run_in_pods(space, spec)

    return start


@pytest.fixture(scope="module")
def disturbed(kube, s3, undisturbed, tmp_path_factory):
    """All cases are evicted and cut off together, since each wait for a lost node is long."""
    space, sandbox = Space(kube), kube.sandbox
    operator = Operator(kube, space.name, tmp_path_factory.mktemp("operator") / "log").start()
    rules = [resubmit("preempted", "node-lost", budget=2)]
    try:
        calm = {name: undisturbed(name) for name in OPTIONS}
        expected = {name: weights(job) for name, job in calm.items()}
        jobs = {
            case: run_in_pods(space, spec_of(*case, s3, slow=True), rules=rules, nodeLostAfter="10s") for case in CASES
        }
        for job in jobs.values():
            publishes(job, s3, 1_000_000)
            assert len({pod["spec"]["nodeName"] for pod in job.pods()}) == 2

        # With both ranks behind the same cut, they can go on training and writing.
        for node in sandbox.nodes[1:]:
            kube.kubectl("cordon", node)
        for job in jobs.values():
            job.evict(1)
        for job in jobs.values():
            publishes(job, s3, 2_000_000)
        evicted_at = {case: steps(node_log(job, 2))[0] - 1 for case, job in jobs.items()}

        for node in sandbox.nodes[1:]:
            kube.kubectl("uncordon", node)
        sandbox.partition(sandbox.nodes[0])
        cut_at = {case: last_step(job, s3, 2_000_000) for case, job in jobs.items()}
        for job in jobs.values():
            until(lambda job=job: "3000000" in records(job, s3, "start"), "the third execution to start", WAIT)
            signal(job, 2_000_000, "spoil")
        # The sharded one now publishes wrong weights at higher steps than its successor's, to the end.
        for job in jobs.values():
            until(lambda job=job: "superseded" in node_log(job, 2), f"{job.name} to notice its successor", WAIT)
        sharded = jobs["sharded", "bucket"]
        seen = steps(node_log(sharded, 2))[-1]
        until(lambda: steps(node_log(sharded, 2))[-1] > seen + 5, "a spoilt checkpoint", WAIT)
        for job in jobs.values():
            signal(job, 3_000_000, "go")
        for job in jobs.values():
            job.until(lambda status: "outcome" in status, "an outcome", WAIT)
        return {
            case: {
                "status": job.status,
                "expected": expected[case[0]],
                "evicted_at": evicted_at[case],
                "cut_at": cut_at[case],
                "cut_off": node_log(job, 2),
                "last": job.log(),
            }
            for case, job in jobs.items()
        }
    finally:
        for node in sandbox.nodes:
            sandbox.heal(node)
            kube.kubectl("uncordon", node)
            kube.await_node(node, ready=True)
        operator.kill()
        space.clear()


@pytest.mark.disruptive
@pytest.mark.parametrize(("script", "place"), CASES)
def test_evicted_once_and_cut_off_once_it_ends_with_the_same_weights(disturbed, script, place):
    seen = disturbed[script, place]

    assert causes(seen["status"]) == ["preempted", "node-lost", "none"]
    assert final(seen["last"]) == seen["expected"]
    assert seen["evicted_at"] >= 5
    assert steps(seen["last"])[0] - 1 > seen["cut_at"], "what it published while cut off counts, until the next starts"
    assert "FINAL" not in seen["cut_off"]
    assert "checkpointWarning" not in seen["status"]


@pytest.mark.disruptive
def test_preempted_and_then_without_a_node_it_falls_back_to_slurm_and_ends_with_the_same_weights(
    hpc, site, s3, space, room, undisturbed
):
    expected = weights(undisturbed("transformers"))
    # A folder of its own, so that only the bucket can carry the checkpoint there.
    campus = shutil.copytree(SCRIPTS, space.shared / unique("campus"))
    campus.chmod(0o777)
    fallback = {
        "name": "campus",
        "backend": hpc.name,
        "queue": "grace",
        "resources": {"memory": "40Gi"},
        "workingDir": f"{hpc.folder}/{campus.name}",
        "setup": [f"PATH={site.sandbox.slurm_torch}:$PATH"],
    }
    # The script's own first save is at step 50, so each rerun starts from what was saved on TERM.
    arguments = BEST | {"max_steps": 400, "save_steps": 50, "dataloader_num_workers": 1}
    spec = spec_of("transformers", "bucket", s3 | {"TMPDIR": "/mnt/local"}, slow=True, arguments=arguments)
    spec |= {"setup": ['mkdir -p "$TMPDIR"'], "resources": room.resources, "queueLimit": "15s", "fallbacks": [fallback]}
    room.set(2, 0)
    job = run_in_pods(space, spec, rules=[resubmit("preempted", budget=2), resubmit("no-capacity", fallBack=True)])
    (campus / f"{job.name}.4000000.go").touch()

    def plugin(*words):
        return space.kube.kubectl("dispatch", *words, "-n", space.name).stdout

    def slurm_log(submission):
        files = site.sandbox.slurm_home.glob(f"jobs/*/{job.uid}/{submission}-1/*.0.out")
        return "".join(file.read_text() for file in files)

    until(lambda: 3 in steps(node_log(job, 1)), "steps on pods", WAIT, lambda: f"{job.status}\n{node_log(job, 1)}")
    urgent = space.run(["sleep", "3600"], resources=room.resources | {"gpus": 2}, priority=room.priority())
    until(lambda: steps(slurm_log(3)), "a step on Slurm", WAIT, lambda: f"{job.status}\n{slurm_log(3)}")
    site.run("sbatch", "-purgent", "-wslurm-2", "--mem=40G", "--chdir=/", "--output=/dev/null", "--wrap=true")
    status = job.ends("none", WAIT)
    urgent.delete()

    assert causes(status) == ["preempted", "no-capacity", "preempted", "none"]
    assert [one["epoch"] for one in status["executions"]] == [1_000_000, 2_000_000, 3_000_000, 4_000_000]
    assert records(job, s3, "start") == {"1000000", "3000000", "4000000"}
    assert [one.get("fallback") for one in status["submissions"]] == [None, None, "campus", "campus"]
    assert final(slurm_log(4)) == expected
    on_pods, on_slurm = (steps(plugin("logs", job.name, "--execution", number, "--rank", "0")) for number in "13")
    assert status["executions"][2]["resumedFrom"] == on_pods[-1] > 0
    assert on_pods + on_slurm + steps(slurm_log(4)) == list(range(1, 401))
    assert final(plugin("logs", job.name)) == expected
    story = ["1/1 on backend pods", "ended with preempted on node-1", "ended with no-capacity"]
    story += [f"Moved to fallback campus, on backend {hpc.name}", f"resumed from step {on_pods[-1]}", "Succeeded:"]
    assert re.search(".*".join(story), plugin("status", job.name), re.S)
    rows = {(row["name"], row.get("fallback")): row for row in json.loads(plugin("report", "-o", "json"))["backends"]}
    assert (rows[hpc.name, "campus"]["jobs"], rows[hpc.name, "campus"]["losses"]) == (1, 1)
    assert rows["pods", None]["losses"] >= 2


@pytest.mark.parametrize("kind", PARENTS)
def test_on_kubeflow_the_nodes_parts_meet_in_a_bucket_and_python_is_hooked(served, kind, s3):
    script = """
        helper=$DISPATCH_HELPERS/dispatch-checkpoint; from=$("$helper" resume)
        [ -z "$from" ] || { cd "$from"; echo *; exec python -c 'import dispatch_checkpoint'; }
        mkdir "$DISPATCH_CHECKPOINT_DIR/7"; touch "$DISPATCH_CHECKPOINT_DIR/7/part-$DISPATCH_RANK"
        "$helper" publish 7 "$DISPATCH_CHECKPOINT_DIR/7"; exec sleep 1000
    """
    checkpoint = {"url": f"s3://checkpoints/{unique('kubeflow')}", "framework": "lightning"}
    spec = {"image": "torch:sandbox", "nodes": 2, "env": s3, "checkpoint": checkpoint, **on(kind)}
    job = served.run(["sh", "-ec", script], rules=[resubmit("preempted")], **spec)
    publishes(job, s3, 1_000_000)

    served.evict(pod_of(job, 1)["metadata"]["name"])

    assert causes(job.ends("none")) == ["preempted", "none"]
    assert [log_of(job, rank) for rank in (0, 1)] == ["part-0 part-1\n"] * 2


def test_a_trainjob_that_kueue_preempts_resumes_and_ends_with_the_same_weights(served, queues, s3, undisturbed):
    queue, expected = queues.add(served, pods=2), weights(undisturbed("transformers"))
    spec = spec_of("transformers", "bucket", s3, slow=True) | on("TrainJob")
    # In a queue, a TrainJob has its runtime's grace period.
    job = run_in_pods(served, spec, grace=30, queue=queue, rules=[resubmit("preempted")])
    signal(job, 2_000_000, "go")
    publishes(job, s3, 1_000_000)

    served.run(["true"], queue=queue, priority=queues.urgent()).ends("none", WAIT)

    status = job.ends("none", WAIT)
    assert causes(status) == ["preempted", "none"]
    assert "Kueue stopped it (Preempted)" in status["executions"][0]["detail"]
    assert steps(log_of(job))[0] - 1 == status["executions"][1]["resumedFrom"] >= 5
    assert final(log_of(job)) == expected
