"""One bad job must not stop the operator, so planning never raises."""

import copy
import json

from hypothesis import given, settings
from hypothesis import strategies as st

from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.plan import Plan
from planner.planning import planned, policy, rule, verdict

GROWTH = {"memory": {"percent": 50, "upTo": "2Gi"}, "timeLimit": {"percent": 50, "upTo": "2h"}}
TERMS = {"nodeSelectorTerms": [{"matchFields": [{"key": "k", "operator": "In", "values": ["v"]}]}]}
MAIN = {
    "name": "main",
    "env": [{"name": "B", "value": "2"}],
    "volumeMounts": [{"name": "v", "mountPath": "/v"}],
    "resources": {"limits": {"cpu": 2}},
}
FULL = policy(
    rule(name="a", grow=GROWTH, avoidNodes=True, whenSpent="hold", holdFor="1h", backoff="1s", fallBack=True),
    rule("restart", "non-zero-exit", exitCodes=[3]),
    acceptUnverified=[{"rule": "a", "enforcer": "supervisor"}],
    acceptUnenforced=[1],
) | {
    "backend": "pods",
    "command": ["true"],
    "env": {"A": "1"},
    "nodes": 2,
    "resources": {"cpu": 1, "memory": "1Gi", "gpus": 1, "gpuResource": "a/b"},
    "timeLimit": "1h",
    "nodeLostAfter": "1h",
    "hangTimeout": "1h",
    "checkpoint": {"mode": "isolated", "volume": "v", "keep": 1},
    "fallbacks": [
        {"name": "a", "queue": "", "resources": {"memory": "1Gi"}, "setup": ["true"], "workingDir": "/w"},
        {"name": "b", "backend": "pods", "pod": {"spec": {"volumes": [{"name": "v", "emptyDir": {}}]}}},
    ],
    "submit": {"maxRetries": 1, "factor": 2, "maxWait": "1m"},
    "pod": {
        "metadata": {"labels": {"a": "b"}, "annotations": {"kueue.x-k8s.io/admission-gated-by": "x/y"}},
        "spec": {
            "containers": [MAIN, {"name": "side", "image": "x"}],
            "initContainers": [{"name": "init", "image": "x"}],
            "volumes": [{"name": "v", "emptyDir": {}}],
            "tolerations": [{"key": "k"}],
            "schedulingGates": [{"name": "g"}],
            "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": TERMS}},
        },
    },
}


def paths(value, path=()):
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in children:
        yield (*path, key)
        yield from paths(child, (*path, key))


PATHS = [*paths(FULL), *((field.alias,) for field in JobSpec.model_fields.values())]
WORDS = st.sampled_from(["main", "name", "spec", "lab", "0", "1e99", "9" * 30 + "h", "\ud800", "\x1b[2J"])
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=8) | WORDS
JUNK = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(WORDS, inner), max_leaves=4)


def check(path, junk):
    parent = spec = copy.deepcopy(FULL)
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = junk
    result = verdict(spec)
    assert len(json.dumps(result.document())) < 16_000
    assert isinstance(result, Plan) or result.message.startswith("spec"), (path, junk)


def test_the_spec_that_is_damaged_is_sound():
    assert len(planned(FULL).rules) == 2


def test_every_field_survives_every_type():
    for path in PATHS:
        for junk in (None, True, -1, 0.5, "", "x", [], [None], [{}], {}, {"name": []}):
            check(path, junk)


@settings(derandomize=True, database=None, deadline=None, max_examples=400)
@given(st.sampled_from(PATHS), JUNK)
def test_junk_anywhere_gives_a_plan_or_a_refusal(path, junk):
    check(path, junk)
