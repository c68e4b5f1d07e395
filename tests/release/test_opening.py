"""What a release stored still reads as it was written."""

import json
from dataclasses import replace

import pytest
from pydantic import BaseModel

from dispatch_operator.api.backend import BackendSpec
from dispatch_operator.api.batch import BatchSpec
from dispatch_operator.api.batch_status import BatchStatus
from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.reading import read
from dispatch_operator.api.status import JobStatus
from release.stored import FORMATS, RESOURCES, SNAPSHOTS, differences, label
from release.upgraded import Upgraded

SPECS = {"DispatchJob": JobSpec, "DispatchBatch": BatchSpec, "DispatchBackend": BackendSpec}
RECORDS = {"DispatchJob": JobStatus, "DispatchBatch": BatchStatus}
BATCH_PHASES = {"Refused", "Planned", "Waiting", "Submitting", "Queued", "Running", "Held"}
BATCH_PHASES |= {"Succeeded", "Failed", "Cancelled"}
SUBMITTED = {snapshot.resource["metadata"]["uid"]: snapshot for snapshot in SNAPSHOTS if "specHash" in snapshot.status}


def unknown_fields(value):
    """A record keeps these, so writing it back would not show that today's code has stopped reading one."""
    if isinstance(value, BaseModel):
        return [*(value.model_extra or ()), *unknown_fields([item for _, item in value])]
    return [field for item in value for field in unknown_fields(item)] if isinstance(value, list) else []


@pytest.mark.parametrize("backend", ["pods", "trainjob", "pytorchjob", "slurm"])
def test_each_format_has_jobs_and_batches_in_every_phase(backend):
    assert FORMATS
    for folder in FORMATS:
        stored = [snapshot for snapshot in SNAPSHOTS if snapshot.file == folder / f"{backend}.jsonl"]
        phases = {kind: {s.status["phase"] for s in stored if s.resource["kind"] == kind} for kind in RECORDS}

        assert phases == {"DispatchJob": BATCH_PHASES | {"Recovering"}, "DispatchBatch": BATCH_PHASES}


@pytest.mark.parametrize("resource", RESOURCES, ids=label)
def test_reading_a_resource_and_writing_it_back_loses_nothing(resource):
    spec = read(SPECS[resource["kind"]], resource["spec"], "spec")

    # A quantity may be given as a number, and is read as text.
    given = json.loads(json.dumps(resource["spec"]), parse_int=str)
    assert differences(given, json.loads(spec.model_dump_json(), parse_int=str)) == []
    if model := RECORDS.get(resource["kind"]):
        record = read(model, resource["status"], "status")
        assert unknown_fields(record) == []
        # The CRD fills in this default, which `document` leaves out.
        assert differences(resource["status"], {"observedGeneration": -1} | record.document()) == []


@pytest.mark.parametrize("snapshot", SUBMITTED.values(), ids=str)
def test_the_same_spec_submitted_today_gets_the_stored_hash(snapshot):
    spec = {key: value for key, value in snapshot.resource["spec"].items() if key not in ("cancel", "answers")}
    others = [other for other in snapshot.beside if "ownerReferences" not in other["metadata"]]
    world = Upgraded(replace(snapshot, resource=snapshot.resource | {"spec": spec, "status": {}}, beside=others))

    world.run_until(lambda: "specHash" in world.status)

    assert world.status["specHash"] == snapshot.status["specHash"]
