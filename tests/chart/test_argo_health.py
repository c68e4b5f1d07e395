"""The health check for Argo CD, run by Lua on the conditions that the operator writes."""

from datetime import UTC, datetime
from typing import get_args

import pytest

from dispatch_operator.api.names import API_VERSION
from dispatch_operator.api.status import JobStatus
from dispatch_operator.api.vocabulary import Phase
from dispatch_operator.core import conditions
from harness.chart import argo_health

HEALTH = {
    **dict.fromkeys(("Planned", "Queued", "Running", "Succeeded"), "Healthy"),
    **dict.fromkeys(("Waiting", "Submitting", "Recovering"), "Progressing"),
    **dict.fromkeys(("Refused", "Failed", "Cancelled"), "Degraded"),
    "Held": "Suspended",
}
CALL = {"id": "overdue:1", "detail": "", "committedAt": "2026-01-01T00:00:00Z"}


def job(phase, kind="DispatchJob", generation=1, **more):
    record = JobStatus.model_validate({"phase": phase, "message": 'It is "so".', "observedGeneration": 1} | more)
    record.conditions = conditions.update([], conditions.facts(record, settled=False), datetime.now(UTC))
    metadata = {"generation": generation}
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "status": record.document()}


@pytest.mark.parametrize("kind", ["DispatchJob", "DispatchBatch"])
@pytest.mark.parametrize("phase", get_args(Phase))
def test_each_phase_has_its_health_and_shows_the_message(kind, phase):
    assert argo_health(job(phase, kind)) == (HEALTH[phase], 'It is "so".')


@pytest.mark.parametrize("change", [{"status": None}, {"status": {"observedGeneration": -1}}, {}])
def test_what_the_operator_has_not_seen_is_progressing(change):
    assert argo_health(job("Refused", generation=2) | change)[0] == "Progressing"


@pytest.mark.parametrize("phase", ["Running", "Held"])
def test_a_call_for_a_person_degrades_it_until_it_is_acknowledged(phase):
    assert argo_health(job(phase, escalations=[CALL]))[0] == "Degraded"
    assert argo_health(job(phase, escalations=[CALL | {"ackedAt": CALL["committedAt"]}]))[0] == HEALTH[phase]
