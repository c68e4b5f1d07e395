"""`plan`, `drill` and `run` for jobs with fallbacks, before anything runs."""

import pytest
import yaml

from cli.plugin import job, run, stream
from cli.test_drill import SLURM, column, drill, played, rule, with_rules
from dispatch_operator.backends import adapters
from dispatch_operator.client.connection import Connection
from dispatch_operator.client.manifests.drafts import Draft, PlanInputs
from dispatch_operator.client.manifests.files import Manifest
from dispatch_operator.kube.cluster import Cluster

FALLBACKS = [{"name": "big", "resources": {"gpus": 2}}, {"name": "campus", "backend": "hpc", "queue": "gpu"}]
NO_ROOM = rule("no-capacity", "resubmit", budget=3, fallBack=True)
PREEMPTED = rule("preempted", "resubmit", budget=1, whenSpent="fall-back")


def test_the_plan_ends_with_what_a_rank_gets_at_each_fallback():
    result = run("plan", "--offline", "-f", "-", stdin=stream(SLURM, with_rules(NO_ROOM, fallbacks=FALLBACKS)))

    assert [line.split() for line in result.stdout.splitlines()[-4:]] == [
        ["FALLBACK", "BACKEND", "QUEUE", "CPU", "MEMORY", "GPUS", "TIME-LIMIT"],
        ["(start)", "pods", "-", "-", "-", "-", "-"],
        ["big", "pods", "-", "-", "-", "2", "-"],
        ["campus", "hpc", "gpu", "-", "2Gi", "-", "-"],
    ]


@pytest.mark.parametrize("kind", ["DispatchJob", "DispatchBatch"])
async def test_the_backends_that_only_fallbacks_name_are_read_with_their_caches(kind, monkeypatch):
    filled, spec = set(), {"image": "busybox", "fallbacks": [*FALLBACKS, {"name": "k", "backend": "kubeflow"}]}
    batch = {"template": spec, "tasks": [{"command": ["true"]}]}
    document = job(**spec) if kind == "DispatchJob" else job() | {"kind": kind, "spec": batch}
    draft = Draft.from_manifest(Manifest("a test", document), Connection("default"), None)

    class Server:
        async def list(self, _resource, _namespace):
            yield SLURM

    async def fill(_cluster, watch):
        filled.add(watch)

    monkeypatch.setattr(Cluster, "fill", fill)
    inputs = await PlanInputs.from_cluster([draft], Server())

    assert list(inputs.backends) == ["hpc"]
    assert filled >= set(adapters()["kubeflow"].planning_watches)


def test_fall_back_takes_the_fallbacks_in_order_and_then_resubmits_at_the_last():
    report = played("no-capacity no-capacity no-capacity", SLURM, with_rules(NO_ROOM, PREEMPTED, fallbacks=FALLBACKS))

    assert report["steps"][1]["move"] == {
        "fallback": "campus",
        "backend": "hpc",
        "by": "fallBack",
        "replaced": ["queue"],
        "leftBehind": ["image"],
        "enforcers": ["supervisor", "supervisor"],
        "renewed": [1],
        "last": True,
    }
    went = [(one["fallback"], one["backend"], one.get("gpus"), one.get("memory")) for one in column(report, "next")]
    assert went == [("big", "pods", 2, None), *[("campus", "hpc", None, "2Gi")] * 2]
    assert [one["budgetLeft"] for one in column(report, "rule")] == [2, 1, 0]
    assert column(report, "noFallbackLeft") == [None, None, True]


def test_a_spent_budget_moves_the_job_is_renewed_and_fails_it_after_the_last():
    manifest = with_rules(NO_ROOM, PREEMPTED, fallbacks=FALLBACKS[1:])

    assert drill("preempted preempted preempted preempted", SLURM, manifest).stdout.splitlines()[4:] == [
        "  Epoch 2000000 ends with preempted",
        "    Rule 1 says to resubmit, enforced by the supervisor. Its budget of 1 is already spent.",
        "    Falls back to campus (the last fallback) with its own [queue], and leaves behind [image].",
        "    That renews the budget of rule 1.",
        "    Runs again, as epoch 3000000, backend hpc (was pods), queue gpu, memory 2Gi.",
        "  Epoch 3000000 ends with preempted",
        "    Rule 1 says to resubmit, enforced by the supervisor. Budget left: 0 of 1.",
        "    Runs again, as epoch 4000000.",
        "  Epoch 4000000 ends with preempted",
        "    Rule 1 says to resubmit, enforced by the supervisor. Its budget of 1 is already spent.",
        "    No fallback is left after campus.",
        "    Fails, and escalates as failed:preempted.",
        "  Outcome: failed, with preempted",
    ]


def test_a_move_from_a_rule_that_the_backend_enforces_is_a_resubmit():
    requeue = rule("non-zero-exit", "requeue", budget=1, whenSpent="fall-back")
    manifest = with_rules(requeue, backend="hpc", fallbacks=[{"name": "long", "queue": "long"}])

    report = played("non-zero-exit non-zero-exit non-zero-exit", SLURM, manifest)

    assert column(report, "action") == ["requeue", "resubmit", "requeue"]
    assert [report["steps"][1]["move"][key] for key in ("by", "enforcers")] == ["whenSpent", ["backend"]]


def test_a_backends_signature_counts_only_while_the_job_is_there():
    signed = SLURM | {"spec": SLURM["spec"] | {"signatures": [{"reason": "lustre", "contains": "LustreError"}]}}
    moving = rule("non-zero-exit", "resubmit", budget=2, fallBack=True)

    report = played("non-zero-exit:lustre non-zero-exit:lustre", signed, with_rules(moving, fallbacks=FALLBACKS[1:]))

    assert column(report, "reason") == [None, "lustre"]


def test_with_a_shared_checkpoint_it_is_the_release_that_moves():
    manifest = with_rules(NO_ROOM, fallbacks=FALLBACKS[:1], checkpoint={"mode": "shared", "claimName": "c"})

    report = played("no-capacity release", manifest)

    assert [move and move["fallback"] for move in column(report, "move")] == [None, "big"]


def test_run_says_which_flags_a_fallback_does_not_take_and_uploads_for_all(tmp_path):
    (tmp_path / "train.py").write_text("")
    base = job(fallbacks=[FALLBACKS[0] | {"workingDir": "/scratch"}])

    result = run("run", "--dry-run", "-f", "-", "--gpus", "1", "--upload", tmp_path, stdin=stream(base))

    assert list(yaml.safe_load_all(result.stdout))[-1]["spec"]["fallbacks"] == FALLBACKS[:1]
    assert result.stderr.splitlines()[:2] == [
        "note: --gpus does not change spec.fallbacks[0].resources",
        "note: --upload takes the place of spec.fallbacks[0].workingDir",
    ]


def test_a_dry_run_does_not_refuse_a_fallbacks_backend_that_it_cannot_look_up():
    result = run("run", "--dry-run", "-f", "-", stdin=stream(job(fallbacks=FALLBACKS)))

    assert (result.exit_code, yaml.safe_load(result.stdout)["spec"]["fallbacks"]) == (0, FALLBACKS)
    assert "the backend hpc cannot be looked up" in result.stderr
