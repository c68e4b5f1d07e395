"""`args`: after a command, or alone for the image's own entrypoint."""

import pytest

from dispatch_operator.api.job import JobSpec
from dispatch_operator.core.batch.planner import read_batch_spec
from dispatch_operator.core.identity import argv
from dispatch_operator.core.job.inputs import Job, read_spec
from planner.planning import planned, refused
from planner.ranks import KINDS, on, pod_spec, runtime_with

ALONE = {"command": None, "args": []}
GANG = {"nodes": 2, "gang": {}}


def main(**fields):
    return {"pod": {"spec": {"containers": [{"name": "main", **fields}]}}}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (ALONE, {}),
        (ALONE | {"args": ["$(A)", ""]}, {"args": ["$$(A)", ""]}),
        ({"command": ["a", "b"], "args": ["$c"]}, {"command": ["a", "b", "$$c"]}),
    ],
)
def test_the_container_is_given_a_command_only_if_the_job_has_one(kind, fields, expected):
    container = pod_spec(kind, fields)["containers"][0]

    assert {key: container[key] for key in ("command", "args") if key in container} == expected


@pytest.mark.parametrize("fields", [{"command": None}, {"command": [], "args": None}, {"command": [""], "args": ["a"]}])
def test_a_job_that_names_no_program_is_invalid(fields):
    assert refused("Invalid", 1, fields).startswith("spec.command: is required")


def test_the_plan_says_what_becomes_of_the_images_cmd():
    assert "The image's ENTRYPOINT runs, with its CMD." in planned(ALONE).summary
    assert "The image's ENTRYPOINT runs, with args in place of its CMD." in planned(ALONE | {"args": ["a"]}).summary


def test_empty_args_are_not_absent_args_in_a_document_or_its_hash():
    def hashed(spec):
        metadata = {"namespace": "team", "name": "job", "uid": "uid", "generation": 1}
        return Job.from_document({"metadata": metadata, "spec": spec}).spec_hash

    assert read_spec({"args": []}).document() == {"args": []}
    assert read_spec({}).document() == {}
    assert hashed({"args": []}) != hashed({})


def test_an_adapter_that_knows_only_command_runs_the_args_once():
    spec = read_spec({"command": ["a"], "args": ["b"]})

    assert spec.command == argv(spec) == argv(JobSpec.model_validate(spec.document())) == ["a", "b"]


def test_command_and_args_share_one_limit():
    planned({"command": ["a"] * 96, "args": ["b"] * 4000})

    assert "4,097 arguments, past the limit of 4,096" in refused(
        "Invalid", 1, {"command": ["a"] * 97, "args": ["b"] * 4000}
    )


@pytest.mark.parametrize(
    ("fields", "start"),
    [
        (on("TrainJob") | {"args": ["a"] * 129}, "spec.args: a TrainJob takes 128"),
        (on("pods") | {"args": ["$" * 100_000] * 8}, "spec.args: makes a pod take"),
        (on("pods") | main(command=["a"]), "spec.pod.spec.containers[main].command: would replace"),
    ],
)
def test_what_a_pod_cannot_take_is_refused_by_its_field(fields, start):
    kind, step = ("Unsupported", 3) if "kubeflow" in fields else ("Invalid", 1)

    assert refused(kind, step, ALONE | fields).startswith(start)


@pytest.mark.parametrize("fields", [{"setup": ["true"]}, {"checkpoint": {"claimName": "c"}}, {"hangTimeout": "1m"}])
def test_what_starts_the_program_from_a_shell_needs_a_command(fields):
    message = refused("Invalid", 1, ALONE | fields)

    assert message.startswith(f"spec.{next(iter(fields))}: ")
    assert "name it in spec.command" in message
    planned(fields | {"args": ["a"]})


@pytest.mark.parametrize(
    ("fields", "path"),
    [({"workingDir": "/w"}, "spec.workingDir"), (main(workingDir="/w"), "[main].workingDir"), (GANG, "spec.gang")],
)
def test_a_trainjob_needs_a_command_for_more_fields_than_the_other_kinds(fields, path):
    assert refused("Unsupported", 3, ALONE | on("TrainJob") | fields).partition(": ")[0].endswith(path)
    for kind in ("pods", "PyTorchJob"):
        assert "command" not in pod_spec(kind, ALONE | fields)["containers"][0]


def test_a_runtimes_command_is_not_taken_for_the_images_entrypoint():
    runtime = runtime_with(containers=[{"name": "node", "command": ["tune"]}])

    assert "has a command" in next(runtime.unsupported_reasons(read_spec(ALONE)))
    assert not list(runtime.unsupported_reasons(read_spec({"command": ["a"], "args": ["b"]})))


def test_a_backend_that_does_not_claim_entrypoints_never_gets_one():
    assert "capability Entrypoint" in refused("Unsupported", 3, ALONE, capabilities={"Entrypoint": "Unknown"})
    planned({"args": ["a"]}, capabilities={"Entrypoint": "Unknown"})
    with pytest.raises(ValueError, match="entrypoint"):
        argv(read_spec(ALONE | {"args": ["rm"]}))


def test_slurm_has_no_image_to_take_one_from():
    slurm = {"adapter": "slurm", "settings": {"local": True, "directory": "/jobs"}}

    assert refused("Unsupported", 3, ALONE, offered=slurm).startswith("spec.args: Slurm runs no image")


@pytest.mark.parametrize(
    ("spec", "path"),
    [
        ({"template": {"args": []}, "sweep": {"command": ["a"], "count": 1}}, "spec.template.args"),
        ({"sweep": {"args": [], "count": 1}}, "spec.sweep.args"),
        ({"tasks": [{"args": ["a"]}]}, "spec.tasks[0].args"),
    ],
)
def test_a_batch_says_why_it_has_no_args(spec, path):
    assert f"{path}: a batch starts its tasks from sh" in read_batch_spec(spec).message
