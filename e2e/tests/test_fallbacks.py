"""Jobs that move to other capacity: between pools, between pods and Kubeflow, and to and from real Slurm."""

# ruff: noqa: F811

import csv
import re

from dispatch_operator.client import upload
from harness.batches import Batch
from harness.jobs import AWAIT_GO, causes, holds, resubmit, sh, unique
from harness.training import s3, torch_image  # noqa: F401
from harness.upstream import PARENTS, on, parents, pod_of
from harness.waiting import until
from slurm.fixtures import hpc, site  # noqa: F401
from slurm.site import BACKENDS, slurm_id

pytest_plugins = ["harness.upstream"]

ON_SLURM = '[ "${SLURM_JOB_ID-}" ]'


def campus(target, **more):
    return {"name": "campus", "backend": target.name, "workingDir": target.folder} | more


def note(text, suffix, name="$DISPATCH_JOB"):
    """Pods and Slurm jobs run as different users, and each starts in the namespace's folder."""
    return f'(umask 0; echo "{text}" >>"{name}.{suffix}")'


def written(job, suffix):
    file = job.space.shared / f"{job.name}.{suffix}"
    return file.read_text().splitlines() if file.exists() else []


def columns(job, *flags):
    head, row = job.kube.kubectl("get", "dj", job.name, "-n", job.space.name, *flags).stdout.splitlines()
    return {title[0].strip(): row[title.start() : title.end()].strip() for title in re.finditer(r"\S+ *", head)}


def places(status):
    return [(one.get("fallback"), one["resolved"]["backend"]) for one in status["submissions"]]


def test_a_job_goes_from_the_spot_pool_to_the_on_demand_pool_to_slurm(space, hpc, room):
    script = note("$DISPATCH_EPOCH ${POOL-slurm}", "places") + f"; {ON_SLURM} || exec sleep 600"
    manifest = space.manifest(["sh", "-c", script], workingDir="/mnt/shared", queueLimit="10s")
    spec = manifest["spec"]

    def pool(node, name):
        main = spec["pod"]["spec"]["containers"][0] | {"env": [{"name": "POOL", "value": name}]}
        return {"spec": spec["pod"]["spec"] | {"nodeSelector": room.label(node, name), "containers": [main]}}

    spec["fallbacks"] = [{"name": "on-demand", "pod": pool("node-2", "on-demand")}, campus(hpc, queue="main")]
    spec["pod"] = pool("node-1", "spot")
    spec["policy"]["rules"] = [
        resubmit("no-capacity", budget=2, fallBack=True),
        resubmit("preempted", whenSpent="fall-back"),
    ]
    job = space.apply(manifest)

    def runs(count):
        until(lambda: len(written(job, "places")) == count, f"run {count}", show=lambda: job.status)
        return pod_of(job)["spec"]["nodeName"], columns(job)["BACKEND"], columns(job, "-o", "wide")["FALLBACK"]

    for count in (1, 2):
        assert runs(count) == ("node-1", "pods", "")
        job.evict()
    assert runs(3) == ("node-2", "pods", "on-demand")
    room.label("node-2", None)
    job.evict()
    status = job.ends("none", 180)

    assert causes(status) == ["preempted", "preempted", "preempted", "no-capacity", "none"]
    assert [(move["fallback"], move["submission"]) for move in status["moves"]] == [("on-demand", 3), ("campus", 5)]
    assert written(job, "places") == ["1000000 spot", "2000000 spot", "3000000 on-demand", "5000000 slurm"]
    assert (columns(job)["BACKEND"], columns(job, "-o", "wide")["FALLBACK"]) == (hpc.name, "campus")
    assert status["plan"]["fallbacks"][1]["leftBehind"] == ["image", "pod"]
    until(lambda: "finalizers" not in job.kube.get(job.path)["metadata"], "the job's finalizer to go")


def test_the_first_plan_fixes_where_a_job_and_its_upload_go(space, site, tmp_path):
    (tmp_path / "code.sh").write_text(f"{ON_SLURM} || {{ {AWAIT_GO}; exit 3; }}")
    archive = upload.pack(tmp_path)
    field = upload.field(archive, "code")
    space.kube.call("POST", f"{space.core}/configmaps", upload.config_map(archive, field))
    edited, deleted = targets = site.backend(space), site.backend(space)
    spec = {"upload": field, "rules": [resubmit("non-zero-exit", fallBack=True)]}
    jobs = [
        space.run(["sh", "code.sh"], fallbacks=[{"name": "campus", "backend": one.name}], **spec) for one in targets
    ]
    for job in jobs:
        job.reaches("Running")

    elsewhere = {"namespaces": [], "settings": {"directory": f"{edited.folder}/elsewhere"}}
    space.kube.call("PATCH", f"{BACKENDS}/{edited.name}", {"spec": elsewhere})
    space.kube.call("DELETE", f"{BACKENDS}/{deleted.name}")
    for fallbacks in ([{"name": "campus", "backend": "kubeflow"}], None):
        refused = space.kube.request("PATCH", jobs[0].path, {"spec": {"fallbacks": fallbacks}})
        assert (refused.status_code, "rerun" in refused.text) == (422, True)
    # A new job is refused, so the operator has seen both changes.
    for target in targets:
        late = space.run(["true"], fallbacks=[{"name": "campus", "backend": target.name}], planOnly=True)
        assert "spec.fallbacks[0]" in late.until(lambda status: "refusal" in status, "a refusal")["message"]
    for job in jobs:
        job.go()

    for job in jobs:
        assert causes(job.ends("none")) == ["non-zero-exit", "none"]
        assert (site.sandbox.slurm_home / "jobs" / space.name / job.uid / "2-1").is_dir()
    assert not (space.shared / "elsewhere").exists()


def test_ranks_meet_on_pods_and_on_kubeflow_in_turn_and_nothing_is_left(served):
    script = """
        if [ $DISPATCH_RANK = 0 ]; then nc -l -p $PET_MASTER_PORT -e echo $DISPATCH_EPOCH; else
            until nc $PET_MASTER_ADDR $PET_MASTER_PORT </dev/null 2>&1 | grep $DISPATCH_EPOCH; do sleep 0.2; done
        fi
        echo "$DISPATCH_EPOCH" >>/mnt/shared/$DISPATCH_JOB.met
        [ $DISPATCH_EPOCH = 3000000 ] || exec sleep 600
    """
    routes, jobs = [("pods", "TrainJob", "pods"), ("PyTorchJob", "pods", "TrainJob")], []
    for first, *rest in routes:
        fallbacks = [{"name": kind.lower(), "backend": "pods"} | on(kind) for kind in rest]
        rules = [resubmit("preempted", budget=2, fallBack=True)]
        jobs.append(served.run(sh(script), nodes=2, rules=rules, fallbacks=fallbacks, **on(first)))

    for met in (2, 4):
        for job in jobs:
            until(lambda j=job, n=met: len(written(j, "met")) == n, "the ranks to meet", 180, lambda j=job: j.status)
            served.evict(pod_of(job, 1)["metadata"]["name"])

    for job, route in zip(jobs, routes, strict=True):
        status = job.ends("none", 180)
        assert causes(status) == ["preempted", "preempted", "none"]
        assert [backend for _, backend in places(status)] == [on(kind).get("backend", "pods") for kind in route]
        assert job.runs() == [(epoch, rank) for epoch in (1_000_000, 2_000_000, 3_000_000) for rank in (0, 1)]
        assert "escalations" not in status

    def objects(job):
        services = job.kube.items(f"{served.core}/services")
        own = [one for one in services if one["metadata"]["name"].startswith(job.name)]
        return [*job.pods(), *own, *(one for kind in PARENTS for one in parents(job, kind))]

    for job in jobs:
        until(lambda j=job: not any(one["metadata"].get("finalizers") for one in objects(j)), "finalizers to go")
        assert [pod["status"]["phase"] for pod in job.pods()] == ["Succeeded"] * 2
        job.delete()
    until(lambda: not any(map(objects, jobs)), "the jobs' objects to go with them")


def test_only_a_job_with_an_isolated_checkpoint_leaves_a_slurm_that_does_not_answer(space, site, s3, torch_image):
    def on_a_slurm_that_fails_at_the_first_cancel(command, **spec):
        down = "[ -e $HERE/back ] || { echo Unable to contact slurm controller >&2; exit 1; }"
        folder, programs = site.stand_ins(
            space,
            scancel=f'touch $HERE/down; {down}; exec /usr/bin/scancel "$@"',
            squeue=f'[ ! -e $HERE/down ] || {down}; exec /usr/bin/squeue "$@"',
        )
        pods = {"image": torch_image, "pod": space.manifest([])["spec"]["pod"], "workingDir": "/mnt/shared"}
        spec |= {"fallbacks": [{"name": "cloud", "backend": "pods", "setup": []} | pods], "unresolvedAge": "5s"}
        spec |= {"timeLimit": "15s", "rules": [resubmit("time-limit", fallBack=True)]}
        return site.backend(space, programs=programs).run(command, **spec), folder / "back"

    saves_on_slurm = f"""
        helper=$DISPATCH_HELPERS/dispatch-checkpoint; from=$("$helper" resume)
        {ON_SLURM} || exec test -e "$from/saved"
        mkdir "$DISPATCH_CHECKPOINT_DIR/7"; touch "$DISPATCH_CHECKPOINT_DIR/7/saved"
        "$helper" publish 7 "$DISPATCH_CHECKPOINT_DIR/7"; exec sleep 600
    """
    bucket = {"checkpoint": {"url": f"s3://checkpoints/{unique('fallback')}"}, "env": s3}
    fenced, back_for_fenced = on_a_slurm_that_fails_at_the_first_cancel(
        saves_on_slurm, setup=[f"PATH={site.sandbox.slurm_torch}:$PATH"], **bucket
    )
    unfenced, back_for_unfenced = on_a_slurm_that_fails_at_the_first_cancel(f"! {ON_SLURM} || exec sleep 600")
    left = {job: slurm_id(job) for job in (fenced, unfenced)}
    for leftover in left.values():
        # So that only the operator can end it.
        site.run("scontrol", "update", f"JobId={leftover}", "TimeLimit=60")

    status = fenced.until(lambda status: "outcome" in status, "an outcome", 240)
    assert (status["phase"], status["backend"], holds(status, "Settled")) == ("Succeeded", "pods", False)
    assert status["executions"][1]["resumedFrom"] == 7
    assert "Unable to contact slurm controller" in unfenced.escalation("unreachable:1")["detail"]
    assert (unfenced.status["phase"], unfenced.pods()) == ("Recovering", [])
    assert [site.column(one, "State") for one in left.values()] == ["RUNNING"] * 2

    back_for_fenced.touch()
    back_for_unfenced.touch()

    for job, leftover in left.items():
        status = job.ends("none")
        assert causes(status) == ["time-limit", "none"]
        assert site.column(leftover, "State") in ("COMPLETING", "CANCELLED", None)
        assert not holds(status, "Escalated")
        assert job.runs() == [(1_000_000, 0), (2_000_000, 0)]


def test_a_batchs_jobs_take_their_unfinished_tasks_to_slurm(space, hpc):
    script = note("$DISPATCH_TASK_INDEX ${SLURM_JOB_ID:+slurm}", "tasks", "$BATCH")
    script += """; printf '{"n": %s}' $DISPATCH_TASK_INDEX >"$DISPATCH_RESULT" """
    script += f"; [ $((DISPATCH_TASK_INDEX % 2)) = 0 ] || {ON_SLURM} || exec sleep 600"
    template = {
        "workingDir": "/mnt/shared",
        "fallbacks": [campus(hpc)],
        "rules": [resubmit("preempted", fallBack=True)],
    }
    batch = Batch(space, template, sweep={"command": ["sh", "-c", script], "count": 4}, groupSize=2, shuffle=False)
    until(lambda: len(written(batch, "tasks")) == 4, "each job's second task", show=lambda: batch.status)

    for job in batch.jobs().values():
        job.evict()

    assert batch.ends("none")["tasks"]["succeeded"] == 4
    assert sorted(written(batch, "tasks")) == ["0 ", "1 ", "1 slurm", "2 ", "3 ", "3 slurm"]
    assert [places(job.status) for job in batch.jobs().values()] == [[(None, "pods"), ("campus", hpc.name)]] * 2
    rows = space.kube.kubectl("dispatch", "results", batch.name, "-n", space.name, "-o", "csv").stdout
    assert [row["n"] for row in csv.DictReader(rows.splitlines())] == ["0", "1", "2", "3"], rows
