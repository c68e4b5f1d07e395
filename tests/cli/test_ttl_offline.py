"""`ttlAfterFinished` and `after` in `convert` and `drill`."""

import pytest

from cli.convert_samples import convert, sample
from cli.plugin import job, stream
from cli.test_convert import edited
from cli.test_drill import drill, played


@pytest.mark.parametrize(("seconds", "ttl"), [(0, "0s"), (5400, "1h30m"), (2**31 - 1, "87600h")])
@pytest.mark.parametrize(
    ("name", "place"), [("job.yaml", ()), ("pytorchjob.yaml", ("runPolicy",)), ("trainjob.yaml", ())]
)
def test_convert_carries_the_seconds_over(name, place, seconds, ttl):
    result = convert(edited(sample(name), ("spec", *place, "ttlSecondsAfterFinished"), seconds))

    assert result.manifest["spec"]["ttlAfterFinished"] == ttl
    assert "ttlSecondsAfterFinished: becomes ttlAfterFinished" in result.notes


def test_convert_puts_it_on_the_batch_and_not_in_its_template():
    spec = convert(edited(sample("job.yaml"), ("spec", "completions"), 3)).manifest["spec"]

    assert (spec["ttlAfterFinished"], "ttlAfterFinished" in spec["template"]) == ("1m", False)


def test_convert_takes_it_from_a_trainjobs_runtime():
    source = sample("trainjob.yaml")
    runtime = {
        "apiVersion": source["apiVersion"],
        "kind": source["spec"]["runtimeRef"].get("kind", "ClusterTrainingRuntime"),
        "metadata": {"name": source["spec"]["runtimeRef"]["name"]},
        "spec": {"template": {"spec": {"ttlSecondsAfterFinished": 600}}},
    }

    assert convert(stream(source, runtime)).manifest["spec"]["ttlAfterFinished"] == "10m"


def test_convert_refuses_a_negative_number():
    result = convert(edited(sample("job.yaml"), ("spec", "ttlSecondsAfterFinished"), -1))

    assert (result.code, "spec.ttlSecondsAfterFinished: must be a whole number" in result.notes) == (2, True)


def test_a_drill_says_when_the_job_is_deleted_or_what_keeps_it():
    document = job(ttlAfterFinished="0s", after=["dbatch/hp", "prepare"])

    assert played("none", document)["expiry"] == {"after": "0s"}
    assert "0s after it has settled, but not while escalation failed:hung is open." in drill("hung", document).stdout
    assert "expiry" not in played("none", job())
