"""What is too large is refused with the field, the limit and the fix, and what real jobs bring is planned."""

import sys
from functools import reduce

import pytest

from cli.plugin import job, lines, plan, stream
from dispatch_operator.api.plan import Plan
from dispatch_operator.backends import site_for
from dispatch_operator.core.batch import planner as batch_planner
from dispatch_operator.core.job.inputs import Job
from dispatch_operator.core.plan.limits import Limits, size_in_pod
from dispatch_operator.runner import task_script


def main_with(**fields):
    return {"pod": {"spec": {"containers": [{"name": "main", **fields}]}}}


def entries(count):
    return [{"name": f"V{number}", "value": "x"} for number in range(count)]


def variables(kilobytes, letter="x"):
    return {"env": {f"V{number}": letter * 100_000 for number in range(kilobytes // 100)}}


def batch(template, **spec):
    spec = {"template": {"image": "busybox"} | template, "sweep": {"command": ["work"], "count": 2}} | spec
    return job() | {"kind": "DispatchBatch", "spec": {key: value for key, value in spec.items() if value}}


def refusal(manifest, *flags):
    """None if it is planned."""
    result = plan(stream(manifest), *flags)
    (line,) = lines(result)
    assert result.exit_code == ("refusal" in line)
    return line["refusal"]["message"] if "refusal" in line else None


PYTORCH = {"backend": "kubeflow", "kubeflow": {"kind": "PyTorchJob"}}
MANY_LABELS = {"pod": {"metadata": {"labels": {f"l{number}": "" for number in range(500)}}}}
TOO_LARGE = {
    "env entries": (main_with(env=entries(14_000)), "pod.spec.containers[0].env", "40,000", "jobValues"),
    "empty tolerations": (
        {"pod": {"spec": {"tolerations": [{}] * 200_000}}},
        "pod.spec.tolerations",
        "40,000",
        "jobValues",
    ),
    "an unknown field": ({"junk": [0] * 50_000}, "junk", "40,000", "jobValues"),
    "env": ({"nodes": 512} | variables(500), "env", "100 MiB", "totalPodSize"),
    "kubeflow": ({"nodes": 512} | variables(500) | PYTORCH, "env", "100 MiB", "totalPodSize"),
    "setup": ({"nodes": 1024, "setup": ["#" * 110_000]}, "setup", "100 MiB", "totalPodSize"),
    "annotations": (
        {"nodes": 1024, "pod": {"metadata": {"annotations": {"a": "x" * 110_000}}}},
        "pod.metadata.annotations.a",
        "100 MiB",
        "totalPodSize",
    ),
    "labels": ({"nodes": 1024} | MANY_LABELS, "pod.metadata.labels", "200,000", "totalPodEntries"),
    "entries that merge into one": (
        {"nodes": 1024} | main_with(env=[{"name": "A"}] * 19_000),
        "pod.spec.containers[0].env",
        "5,000,000",
        "totalPodValues",
    ),
    "5 MB": (variables(5000), "env", "1,400 KiB", "objectSize"),
    "dollars": (variables(900, "$"), "env", "1,400 KiB", "objectSize"),
    "dollars on kubeflow": (variables(900, "$") | PYTORCH, "env", "1,400 KiB", "objectSize"),
    "what JSON escapes": (variables(300, "<"), "env", "1,400 KiB", "objectSize"),
    "on any backend": (variables(1500) | {"backend": "hpc"}, "env", "1,400 KiB", "objectSize"),
}


@pytest.mark.parametrize(("fields", "field", "limit", "name"), TOO_LARGE.values(), ids=TOO_LARGE)
@pytest.mark.parametrize("root", ["spec", "spec.template"])
def test_a_job_or_a_batch_past_a_limit_is_refused_with_the_field_and_the_limit(root, fields, field, limit, name):
    message = refusal(job(**fields) if root == "spec" else batch(fields))

    assert message.startswith(f"{root}.{field}: ")
    assert f"past the limit of {limit}; " in message
    assert message.endswith(f"An administrator can raise the limit {name}")


def test_a_batchs_own_fields_have_limits_too():
    matrix = batch({}, sweep={"command": ["work"], "matrix": {"A": [1] * 250_001}})
    array = batch({}, sweep={"command": ["work", "$" * 60_000], "count": 1024}, groupSize=1024, asArray=True)

    assert refusal(matrix).startswith("spec.sweep.matrix.A: brings spec to 250,0")
    assert refusal(array).startswith("spec.sweep: makes the 1,024 pods")
    assert "put fewer tasks in each group" in refusal(array)


def sweep(count, *words, **fields):
    return {"sweep": {"command": ["work", *words], "count": count} | fields}


@pytest.mark.parametrize(
    ("manifest", "field"),
    [
        (batch(variables(500), **sweep(5000)), "template.env"),
        (batch(variables(500) | PYTORCH, **sweep(5000)), "template.env"),
        (batch({}, **sweep(5000, "x" * 100_000)), "sweep"),
        (batch({}, sweep={"command": ["work"], "matrix": {"A": ["x" * 100_000], "B": [1] * 5000}}), "sweep"),
    ],
)
def test_a_batch_that_copies_too_much_into_its_jobs_is_refused(manifest, field):
    message = refusal(manifest)

    assert message.startswith(f"spec.{field}: makes the batch copy ")
    assert "past the limit of 256 MiB; " in message
    assert message.endswith("raise the limit totalTemplateSize")
    assert refusal(manifest, "--limit", "totalTemplateSize=3Gi") is None


@pytest.mark.parametrize("size", [1, 4000])
def test_a_million_tasks_with_an_ordinary_template_are_planned_and_not_slowed(size):
    manifest = batch(main_with(env=entries(300)), **sweep(1_000_000), groupSize=size)

    assert "jobsAtOnce" not in lines(plan(stream(manifest)))[0]["plan"]


@pytest.mark.parametrize(
    ("manifest", "jobs", "name"),
    [
        (batch({"env": {"A": "x" * 70_000}}, **sweep(512_000), groupSize=1024, asArray=True), 1, "totalPodSize"),
        (batch(main_with(env=[{"name": "A"}] * 19_000), **sweep(1000)), 131, "totalPodValues"),
        (batch(MANY_LABELS | {"nodes": 100}, **sweep(10)), 3, "totalPodEntries"),
    ],
)
def test_a_batchs_active_jobs_share_the_limits_on_pods(manifest, jobs, name):
    made, raised = (lines(plan(stream(manifest), *flags))[0]["plan"] for flags in ((), ("--limit", f"{name}=1Gi")))

    assert made["jobsAtOnce"] == jobs < raised.get("jobsAtOnce", 500)
    assert made["summary"][1].endswith(f"raise the limit {name}.")


def test_the_largest_job_is_the_one_whose_pods_take_most_room():
    tasks = [{"command": ["work", word]} for word in ("x" * 30_000, "<" * 20_000)]
    matrix = {"command": ["work"], "matrix": {"A": ["x" * 30_000, "<" * 20_000]}}

    assert refusal(batch({"nodes": 1024}, sweep=None, tasks=tasks)).endswith("totalPodSize")
    assert refusal(batch({"nodes": 1024}, sweep=matrix)).endswith("totalPodSize")


def test_metadata_that_the_api_server_would_not_store_is_refused():
    def with_metadata(**fields):
        return refusal(job() | {"metadata": {"name": "train", **fields}})

    assert "past the API server's limit of 256 KiB" in with_metadata(annotations={"a": "x" * 270_000})
    assert with_metadata(labels={f"l{n}": "x" * 63 for n in range(22_000)}).startswith("metadata.labels: makes")


def test_the_field_that_is_nested_too_deeply_is_named():
    deep = reduce(lambda inner, _: {"a": inner}, range(70), 1)

    assert refusal(job(pod=deep)).startswith("spec.pod: is nested deeper than the limit of 64 levels; ")


def test_what_real_jobs_bring_is_planned():
    sidecars = [{"name": f"sidecar-{number}", "image": "busybox", "env": entries(100)} for number in range(3)]
    pod = {
        "metadata": {"labels": {f"label-{number}": "value" for number in range(40)}},
        "spec": {"containers": [{"name": "main", "env": entries(500)}, *sidecars]},
    }
    large = {"nodes": 1024, "checkpoint": {"claimName": "c"}, "pod": pod, "gang": {}}
    tasks = [{"command": ["python", "run.py", "--n", str(n)], "env": {"A": "1", "B": "2"}} for n in range(10_000)]

    assert refusal(job(**large)) is None
    assert refusal(job(**large | PYTORCH)) is None
    assert refusal(job(**variables(1200))) is None
    assert (
        refusal(batch({"checkpoint": {"claimName": "c"}}, sweep=None, tasks=tasks, groupSize=1024, asArray=True))
        is None
    )


def test_plan_takes_the_limits_that_the_operator_was_given(monkeypatch):
    large = job(nodes=512, **variables(500))

    assert refusal(large, "--limit", "totalPodSize=300Mi") is None
    monkeypatch.setenv("DISPATCH_LIMITS", "jobValues=50k totalPodSize=1Gi")
    assert refusal(large) is None


@pytest.mark.parametrize(
    ("setting", "words"),
    [("totalPodsize=1", "did you mean totalPodSize?"), ("jobValues", "1 or more"), ("objectSize=0", "1 or more")],
)
def test_a_mistaken_limit_is_an_error(setting, words):
    result = plan(stream(job()), "--limit", setting)

    assert (result.exit_code, words in result.stderr) == (2, True)


def test_a_batchs_plan_leaves_room_for_the_task_script():
    assert sum(map(size_in_pod, ["sh", "-c", task_script(), "tasks"])) <= batch_planner._SCRIPT_ROOM


def stored_job(spec):
    metadata = {"namespace": "team", "name": "train", "uid": "uid", "generation": 1}
    return Job.from_document({"metadata": metadata, "spec": job(**spec)["spec"]}, Limits())


class Compared(dict):
    count = 0

    def __eq__(self, other):
        Compared.count += 1
        return super().__eq__(other)


def test_the_entries_of_a_list_are_not_compared_with_each_other(monkeypatch):
    spec = stored_job(main_with(env=[])).spec
    spec.pod["spec"]["containers"][0]["env"] += map(Compared, entries(500))
    monkeypatch.setattr(Compared, "count", 0)

    assert isinstance(Job(None, 1, spec, spec_hash="").plan(site_for("pods", "team", {}, None), ()), Plan)
    assert Compared.count < 500


def test_refusing_a_spec_for_its_values_validates_none_of_them():
    calls, spec = [], {"env": {f"-{number}": "" for number in range(50_000)}}
    sys.setprofile(lambda frame, event, _: calls.append(frame.f_code.co_name) if event == "call" else None)
    try:
        refused = stored_job(spec).spec
    finally:
        sys.setprofile(None)

    assert refused.message.startswith("spec.env: brings spec to 50,0")
    assert ("job_problem" in calls, "model_validate" in calls) == (True, False)
