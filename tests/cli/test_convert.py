"""What holds for every kind of source."""

import copy
import json

import pytest
import yaml

from cli.convert_samples import DOCUMENTS, FOLDER, SCRIPT, convert, sample
from cli.plugin import stream
from dispatch_sandbox.upstream.controllers import TRAINER, TRAINING_OPERATOR, source

RUNTIME = "manifests/base/runtimes/torch_distributed.yaml"
# Kubeflow's own examples: what each lacks, and whether Trainer's stock runtime supplies it.
EXAMPLES = [
    (TRAINING_OPERATOR, "pytorch/elastic/echo/echo.yaml", None, False),
    (TRAINING_OPERATOR, "pytorch/mnist/v1/pytorch_job_mnist_nccl.yaml", None, False),
    (TRAINING_OPERATOR, "pytorch/simple.yaml", None, False),
    (TRAINER, "yaml/01-multi-node.yaml", "spec.trainer.image", True),
    (TRAINER, "yaml/02-runtime-patches.yaml", "spec.trainer.image", True),
    (TRAINER, "yaml/03-kueue-integration.yaml", None, False),
    (TRAINER, "yaml/05-multi-step.yaml", "spec.initializer", False),
]
SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "no-last-newline": lambda text: text.rstrip().encode(),
}


def places(value, path=()):
    yield path, value
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*path, key))


def edited(document, path, value):
    parent = changed = copy.deepcopy(document)
    for step in path[:-1]:
        parent = parent[step]
    parent[path[-1]] = value
    return changed


@pytest.mark.parametrize(("project", "name", "lack", "supplied"), EXAMPLES, ids=[row[1] for row in EXAMPLES])
def test_an_upstream_example_plans_or_is_told_what_it_lacks(project, name, lack, supplied):
    file = source(project) / "examples" / name

    bare = convert(file)

    if lack:
        assert (bare.code, bare.text) == (1, "")
        assert any("no equivalent" in line and lack in line for line in bare.notes.splitlines())
    else:
        assert bare.manifest["kind"] == "DispatchJob"
    if supplied:
        assert convert(file, "-f", source(TRAINER) / RUNTIME).manifest["kind"] == "DispatchJob"


@pytest.mark.parametrize("name", DOCUMENTS)
def test_a_field_that_no_converter_knows_is_carried_or_named_wherever_it_is(name):
    document = sample(name)
    for path in (path for path, value in places(document) if isinstance(value, dict)):
        result = convert(edited(document, (*path, "novelty"), "7"))

        assert "novelty" in result.text + result.notes, path


@pytest.mark.parametrize("name", DOCUMENTS)
def test_no_value_can_change_without_a_trace(name):
    document = sample(name)
    before = convert(document)
    for path, value in places(document):
        # These only say where the other values are.
        signpost = path[-1:] in (("apiVersion",), ("manager",)) or path[-3:] == ("containers", 0, "name")
        if isinstance(value, dict | list) or signpost:
            continue
        other = f"{value}1" if isinstance(value, str | None) else not value if isinstance(value, bool) else value + 1
        named = next(step for step in reversed(path) if isinstance(step, str))

        # In a queue, suspend means nothing either way.
        assert convert(edited(document, path, other)) != before or named in before.notes or named == "suspend", path


@pytest.mark.parametrize("name", DOCUMENTS)
@pytest.mark.parametrize("wrong", [None, -1, "\ud800", [None], {"a": []}], ids=ascii)
def test_a_value_of_the_wrong_shape_never_ends_in_a_traceback(name, wrong):
    document = sample(name)
    for path in (path for path, _ in places(document) if path):
        result = convert(edited(document, path, wrong))

        assert result.text if result.code == 0 else result.notes, path


@pytest.mark.parametrize("name", [*DOCUMENTS, SCRIPT])
@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_a_file_converts_the_same_however_it_was_saved(name, save):
    text = (FOLDER / name).read_text(encoding="utf-8")

    result = convert(save(text))

    assert (result.code, result) == (0, convert(text))


def test_a_file_in_another_encoding_is_told_so():
    result = convert((FOLDER / SCRIPT).read_text(encoding="utf-8").encode("cp1252"))

    assert result.code == 2
    assert "save the file as UTF-8" in result.notes


def test_a_note_goes_to_standard_error_and_into_a_comment():
    result = convert(edited(sample("job.yaml"), ("spec", "managedBy"), "example.com/other"))

    note = "dropped: spec.managedBy: has no equivalent\n"
    assert f"standard input: {note}" in result.notes
    assert f"# {note}" in result.text


@pytest.mark.parametrize("end", ["\n", "\r", "\x85", "\u2028"], ids=ascii)
def test_a_key_cannot_end_its_comment_or_drive_the_terminal(end):
    plain = sample("job.yaml")

    result = convert(edited(plain, ("spec", f"é\x1b[2J{end}status: {{}}{end}#"), 1))

    assert result.manifest == convert(plain).manifest
    assert result.text.isascii()
    assert "\x1b" not in result.text + result.notes
    assert all(line.startswith("standard input: ") for line in result.notes.splitlines())


def test_each_job_of_a_file_is_converted_and_other_objects_are_named():
    secret = {"apiVersion": "v1", "kind": "Secret", "stringData": {"token": "hunter2"}}

    result = convert(stream(sample("job.yaml"), secret, sample("trainjob.yaml")))

    assert [manifest["metadata"]["name"] for manifest in yaml.safe_load_all(result.text)] == ["render", "pretrain"]
    assert "document 2: dropped: Secret (v1)" in result.notes
    assert "hunter2" not in result.text + result.notes


def test_a_manifest_that_the_planner_refuses_is_printed_with_the_reason():
    job = edited(sample("job.yaml"), ("spec", "template", "spec", "containers", 0, "env", 0, "name"), "DISPATCH_X")

    result = convert(job)

    assert result.code == 1
    assert result.text.startswith("# refused: the new manifest: spec.env.DISPATCH_X")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "which is empty"),
        ("echo hello", "a script that starts with #!"),
        ("apiVersion: batch/v1\nkind: CronJob", "only CronJob (batch/v1)"),
        ("apiVersion: batch.volcano.sh/v1alpha1\nkind: Job", "only Job (batch.volcano.sh/v1alpha1)"),
        (json.dumps(edited(sample("job.yaml"), ("spec", "backoffLimit"), "2")), "spec.backoffLimit: must be a whole"),
    ],
)
def test_what_cannot_be_read_is_named(content, cause):
    result = convert(content)

    assert (result.code, result.text) == (2, "")
    assert cause in result.notes
