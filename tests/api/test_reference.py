import json
from pathlib import Path

import jsonschema
import pytest
import yaml

from dispatch_operator.api import reference

CHECKOUT = Path(__file__).parents[2]
HELLO = CHECKOUT / "examples" / "hello.yaml"


def faults(manifest):
    schema = json.loads((CHECKOUT / "schemas" / f"{manifest['kind'].lower()}_v1alpha1.json").read_text())
    return [error.message for error in jsonschema.Draft7Validator(schema).iter_errors(manifest)]


def test_the_reference_and_the_schemas_are_current():
    stale = [name for name, text in reference.files().items() if (CHECKOUT / name).read_text() != text]

    assert not stale, "run `make generate`"


@pytest.mark.parametrize("example", sorted((CHECKOUT / "examples").glob("*.yaml")), ids=lambda path: path.name)
def test_an_editor_finds_no_fault_in_an_example(example):
    ours = [m for m in yaml.safe_load_all(example.read_text()) if m["kind"].startswith("Dispatch")]

    assert [faults(manifest) for manifest in ours] == [[]] * len(ours) != []


def test_an_editor_marks_a_misspelt_field_and_takes_a_fraction_of_a_core():
    manifest = yaml.safe_load(HELLO.read_text())
    manifest["spec"] |= {"timeLimt": "1h", "resources": {"cpu": 0.5}}

    assert ["timeLimt" in fault for fault in faults(manifest)] == [True]
