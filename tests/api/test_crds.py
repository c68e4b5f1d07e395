"""The CRDs are what the models say, and read well in `kubectl explain`."""

from pathlib import Path

import pytest

from dispatch_operator.api import crds
from dispatch_operator.client.manifests.scalars import stays_text

ROOTS = {crd["spec"]["names"]["kind"]: crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] for crd in crds.crds()}


def nodes(schema, path):
    yield path, schema
    for key, child in schema.get("properties", {}).items():
        yield from nodes(child, f"{path}.{key}")
    for key in schema.keys() & {"items", "additionalProperties"}:
        yield from nodes(schema[key], f"{path}[]")


@pytest.fixture(params=ROOTS)
def parts(request):
    return ROOTS[request.param]["properties"]


def test_the_checked_in_files_are_the_generated_ones():
    folder = Path(__file__).parents[2] / "crds"
    stored = {file.name: file.read_text() for file in folder.glob("*.yaml")}
    made = crds.files()
    stale = [name for name in stored.keys() | made.keys() if stored.get(name) != made.get(name)]
    assert not stale, "run: python -m dispatch_operator.api.crds crds"


def test_every_field_has_a_description(parts):
    fields = [(path, node) for part in ("spec", "status") for path, node in nodes(parts[part], part)]
    assert [path for path, node in fields if not path.endswith("[]") and not node.get("description")] == []


def test_the_server_defaults_no_spec_field(parts):
    assert [path for path, node in nodes(parts["spec"], "spec") if "default" in node] == []


def test_every_key_and_enum_of_a_spec_can_be_written_without_quotes(parts):
    found = [node for _, node in nodes(parts["spec"], "spec")]
    words = {word for node in found for word in (*node.get("properties", ()), *node.get("enum", ()))}
    assert words
    assert [word for word in words if not stays_text(word)] == []


def test_a_new_object_is_not_taken_for_ready(parts):
    assert parts["status"]["default"] == {"observedGeneration": -1}


def test_only_cancel_answers_and_the_ttl_escape_the_freeze():
    job = ROOTS["DispatchJob"]
    (freeze,) = job["x-kubernetes-validations"]
    free = {
        field for field in job["properties"]["spec"]["properties"] if f"oldSelf.spec.{field} :" not in freeze["rule"]
    }
    assert free == {"cancel", "answers", "ttlAfterFinished"}
