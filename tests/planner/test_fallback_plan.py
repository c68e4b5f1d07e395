"""The plan covers every fallback before anything runs."""

import pytest

from dispatch_operator.api.plan import Plan, Refusal
from planner.planning import planned, policy, refused, rule, verdict

SPOT = {"spec": {"nodeSelector": {"pool": "spot"}}}
CAMPUS = {"name": "campus", "backend": "campus"}
MOVING = policy(rule("resubmit", "no-capacity", fallBack=True)) | {"queueLimit": "10m"}
BUCKET = {"checkpoint": {"url": "s3://runs/a"}}


def slurm(directory="/shared", namespaces=("team",), **fields):
    site = {"requeue": True, "checkpoints": True, "gpus": True}
    settings = {"local": True, "directory": directory, "site": site}
    return {"adapter": "slurm", "namespaces": list(namespaces), "settings": settings} | fields


OTHERS = {"campus": slurm(), "twin": slurm(), "national": slurm("/scratch")}


def on_pods(*fallbacks, **fields):
    return {"backend": "pods", "fallbacks": list(fallbacks)} | MOVING | fields


def test_the_summary_says_where_the_job_goes_and_what_it_takes_along():
    on_demand = {"name": "on-demand", "pod": {"spec": {"nodeSelector": {"pool": "on-demand"}}}}
    rules = policy(rule("resubmit", "no-capacity", fallBack=True), rule(budget=3, whenSpent="fall-back"))
    campus, pod = CAMPUS | {"queue": "gpu", "setup": ["module load pytorch"]}, {"spec": {"serviceAccountName": "s3"}}
    on_demand["pod"]["spec"] |= pod["spec"]
    spec = on_pods(on_demand, campus, pod=pod, workingDir="/work") | rules | BUCKET

    summary = planned(spec, others=OTHERS).summary

    assert summary[0] == "0 resubmit [no-capacity] at the next fallback enforced by the supervisor"
    assert summary[-6:] == [
        "Fallback on-demand runs on backend pods with its own [pod]. Each rule has the same enforcer there. "
        "It reaches the checkpoint in the bucket.",
        "Fallback campus runs on backend campus with its own [queue setup], and leaves behind [image pod]. "
        "It keeps [workingDir], which must work there too. Each rule has the same enforcer there. "
        "It reaches the checkpoint in the bucket. Credentials that spec.pod supplies do not go along.",
        "Rule 0 moves the job to the next fallback. One move would spend its whole budget; "
        "the next loss that it covers then fails the job.",
        "Rule 1 falls back once its budget of 3 is spent, and has that budget anew at each fallback; "
        "after campus the job fails.",
        "A submission that the scheduler refuses, as for a full quota, is retried and leads to no fallback.",
        "If a backend cannot be reached to stop what the job leaves there, the job goes on, "
        "as its checkpoint is isolated.",
    ]


@pytest.mark.parametrize(
    ("fields", "fallback", "left"),
    [
        ({"priority": "high", "queue": "team-a", "pod": SPOT}, CAMPUS, ["image", "queue", "priority", "pod"]),
        ({"nodes": 2, "gang": {}, "nodeSilentAfter": "20s"}, CAMPUS, ["image", "gang", "nodeSilentAfter"]),
        ({"nodes": 2, "gang": {}}, {"name": "queued", "queue": "team-a"}, ["gang"]),
        ({"queue": "team-a"}, CAMPUS | {"queue": "gpu", "image": "unused"}, []),
        ({"queue": "team-a", "pod": SPOT}, {"name": "k", "backend": "kubeflow"}, []),
        ({"backend": "kubeflow", "kubeflow": {}}, {"name": "p", "backend": "pods"}, ["kubeflow"]),
        ({"backend": "campus", "queue": "gpu", "slurm": {}}, {"name": "p", "backend": "pods"}, ["queue", "slurm"]),
        ({"backend": "national", "queue": "gpu", "slurm": {}}, CAMPUS, ["image"]),
    ],
)
def test_another_backend_leaves_behind_what_it_cannot_read(fields, fallback, left):
    assert planned(on_pods(fallback) | fields, others=OTHERS).fallbacks[0].left_behind == left


def test_a_fallback_replaces_whole_fields_and_takes_nothing_from_the_one_before():
    small, bare = {"name": "small", "resources": {"gpus": 1}, "queue": "b"}, {"name": "bare", "queue": ""}
    made = planned(on_pods(small, bare, resources={"gpus": 8, "memory": "4Gi"}, queue="a"))

    settings = [(at.resolved.resources.gpus, at.resolved.resources.memory, at.resolved.queue) for at in made.fallbacks]
    assert settings == [(1, None, "b"), (8, "4Gi", None)]


def test_each_backend_gives_its_own_defaults_and_signatures_and_those_are_stored_once():
    signatures = [{"reason": "quota", "contains": "Disk quota"}]
    others = {"campus": slurm(defaults={"queue": "gpu", "timeLimit": "2h"}, signatures=signatures)}
    rules = policy(rule("resubmit", "non-zero-exit", reasons=["quota"], fallBack=True))
    made = planned(on_pods(CAMPUS, CAMPUS | {"name": "again"}) | rules, others=others)

    there = made.at("again").resolved
    assert (there.queue, there.time_limit, [one.reason for one in there.signatures]) == ("gpu", "2h", ["quota"])
    assert [len(one.resolved.signatures) for one in made.fallbacks] == [1, 0]


def test_each_fallback_has_its_own_enforcers():
    spec = {"fallbacks": [CAMPUS]} | policy(rule("requeue", whenSpent="fall-back"))
    made = planned(spec, others=OTHERS)

    assert [plan.rules[0].enforcer for plan in (made, made.at("campus"))] == ["supervisor", "backend"]
    assert "At campus: 0 requeue [preempted] enforced by the backend" in made.summary


def test_a_scheduler_is_not_left_a_rule_that_moves_the_job():
    assert planned({"fallbacks": [{"name": "b"}]} | MOVING, offer=[0]).rules[0].enforcer == "supervisor"


@pytest.mark.parametrize(
    ("kind", "step", "spec", "start"),
    [
        ("Invalid", 1, on_pods(), "spec.policy.rules[0].fallBack: there is nowhere to fall back to"),
        ("Invalid", 1, policy(rule(whenSpent="fall-back")), "spec.policy.rules[0].whenSpent: there is nowhere"),
        ("Invalid", 1, on_pods(CAMPUS) | policy(rule("hold", fallBack=True)), "spec.policy.rules[0].fallBack: goes"),
        ("Invalid", 1, on_pods(CAMPUS, CAMPUS), "spec.fallbacks[1].name: fallback 0 is already named campus"),
        ("Invalid", 1, on_pods(*({"name": f"n{n}"} for n in range(9))), "spec.fallbacks: "),
        ("Invalid", 1, on_pods({"name": "a", "nodes": 2}), "spec.fallbacks[0].nodes: "),
        ("Invalid", 1, on_pods({"name": "a", "backend": "campos"}), "spec.fallbacks[0].backend: there is no Dispatch"),
        ("Invalid", 1, on_pods({"name": "a", "backend": "shut"}), "spec.fallbacks[0].backend: shut is not open to"),
        ("Invalid", 1, on_pods({"name": "a", "pod": {"spec": {"nodeName": "n"}}}), "spec.fallbacks[0].pod.spec.nodeN"),
        (
            "Invalid",
            1,
            on_pods({"name": "a", "backend": "pods"}, backend="campus", image=None),
            "spec.fallbacks[0].image: is required on this backend",
        ),
        ("Unsupported", 3, on_pods(CAMPUS | {"pod": SPOT}), "spec.fallbacks[0].pod: backend campus does not read it"),
        ("Unsupported", 3, on_pods(CAMPUS, command=[], args=[]), "spec.fallbacks[0] (campus): spec.args: Slurm runs"),
        (
            "Unsupported",
            8,
            on_pods({"name": "a", "backend": "pods"}, backend="campus") | policy(rule("requeue")),
            "spec.fallbacks[0] (a): spec.policy.rules[0]: backend pods cannot requeue",
        ),
        (
            "Rejected",
            8,
            on_pods(CAMPUS, backend="twin") | policy(rule("requeue", whenSpent="fall-back"), supervisor=False),
            "spec.policy.rules[0]: only the supervisor can move a job; set supervisor: true",
        ),
    ],
)
def test_a_refusal_names_the_fallback_and_its_field(kind, step, spec, start):
    assert refused(kind, step, spec, others=OTHERS | {"shut": slurm(namespaces=())}).startswith(start)


def volume(claim):
    return {"spec": {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": claim}}]}}


@pytest.mark.parametrize(
    ("fields", "fallback", "reaches"),
    [
        (BUCKET, CAMPUS, True),
        ({"checkpoint": {"claimName": "c"}}, {"backend": "kubeflow"}, True),
        ({"checkpoint": {"claimName": "c"}}, CAMPUS, False),
        ({"checkpoint": {"claimName": "c", "mode": "shared"}}, CAMPUS, False),
        ({"checkpoint": {"volume": "v"}, "pod": volume("c")}, {"pod": volume("c")}, True),
        ({"checkpoint": {"volume": "v"}, "pod": volume("c")}, {"pod": volume("other")}, False),
        ({"checkpoint": {"volume": "v"}, "pod": volume("c")}, {"pod": SPOT}, False),
        ({"checkpoint": {"volume": "v"}, "pod": volume("c")}, CAMPUS, False),
        ({"checkpoint": {"path": "/c"}, "backend": "campus"}, {"queue": "long"}, True),
        ({"checkpoint": {"path": "/c"}, "backend": "twin"}, CAMPUS, True),
        ({"checkpoint": {"path": "/c"}, "backend": "national"}, CAMPUS, False),
        ({"checkpoint": {"path": "/c"}, "backend": "campus"}, {"backend": "pods"}, False),
    ],
)
def test_a_move_that_would_lose_the_checkpoint_is_refused(fields, fallback, reaches):
    made = verdict(on_pods({"name": "a"} | fallback) | fields, others=OTHERS)

    assert isinstance(made, Plan if reaches else Refusal)
    assert reaches or (made.kind, made.step, "would lose the checkpoint" in made.message) == ("Unsupported", 3, True)


def test_an_upload_goes_along_only_to_a_backend_that_can_take_it():
    spec = on_pods(CAMPUS, upload={"sha256": "0" * 64, "configMap": "code"})
    assert any("the upload through a copy" in line for line in planned(spec, others=OTHERS).summary)

    spec["fallbacks"] = [{"name": "a", "backend": "lab"}]
    assert "(a): spec.upload needs the capability Upload" in refused(
        "Unsupported", 3, spec, capabilities={"Upload": "No"}
    )


@pytest.mark.parametrize(("first", "then", "kind"), [("a", "", "PriorityClass"), (None, "a", "WorkloadPriorityClass")])
def test_the_plan_says_that_a_priority_means_another_class_in_and_out_of_kueue(first, then, kind):
    summary = planned(on_pods({"name": "b", "queue": then}, queue=first, priority="high")).summary

    assert any(f"There, high has to be a {kind}." in line for line in summary)


def test_a_fallback_may_start_above_what_a_rule_grows_to():
    growing = rule("resubmit", "out-of-memory", whenSpent="fall-back", grow={"memory": {"percent": 50, "upTo": "8Gi"}})
    spec = on_pods({"name": "large", "resources": {"memory": "64Gi"}}, resources={"memory": "4Gi"}) | policy(growing)

    assert planned(spec).at("large").resolved.resources.memory == "64Gi"


@pytest.mark.parametrize(
    ("fields", "warning"),
    [
        (policy(rule()), "No rule falls back, so the fallbacks are never used."),
        ({"queueLimit": None}, "Without queueLimit"),
        (policy(rule(fallBack=True), supervisor=False, acceptUnenforced=[0]), "No rule falls back"),
    ],
)
def test_the_plan_says_if_no_fallback_can_ever_be_taken(fields, warning):
    assert planned(on_pods({"name": "a"}) | fields).summary[-1].startswith(warning)


def test_a_plan_that_would_crowd_status_is_refused():
    signatures = [{"reason": f"r{number}", "contains": "x" * 200} for number in range(30)]
    others = {f"b{number}": slurm(signatures=signatures) for number in range(3)}
    spec = on_pods(*({"name": name, "backend": name} for name in others))

    assert refused("Invalid", 1, spec, others=others).startswith("spec.fallbacks: bring the plan to")
