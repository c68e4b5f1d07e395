"""Which pods hold TERM back, so that an exit under a probe can be told from a stop over it."""

import pytest

from planner.ranks import pod_spec

PAUSE, OWN = {"sleep": {"seconds": 2}}, {"exec": {"command": ["save"]}}
PROBE = {"exec": {"command": ["true"]}}
STRICT = PROBE | {"failureThreshold": 1}


@pytest.mark.parametrize("kind", ["pods", "PyTorchJob"])
@pytest.mark.parametrize(
    ("main", "grace", "hook"),
    [
        ({"livenessProbe": STRICT}, 3, PAUSE),
        ({"livenessProbe": PROBE, "startupProbe": STRICT}, 30, PAUSE),
        ({"livenessProbe": PROBE, "readinessProbe": STRICT}, 30, None),
        ({"livenessProbe": STRICT}, 2, None),
        ({"livenessProbe": STRICT | {"terminationGracePeriodSeconds": 1}}, 30, None),
        ({"livenessProbe": STRICT, "lifecycle": {"preStop": OWN}}, 30, OWN),
    ],
)
def test_only_a_main_that_one_failed_probe_stops_gets_the_pause(kind, main, grace, hook):
    template = {"spec": {"terminationGracePeriodSeconds": grace, "containers": [{"name": "main"} | main]}}

    made = pod_spec(kind, {"pod": template})["containers"][0]

    assert made.get("lifecycle", {}).get("preStop") == hook
