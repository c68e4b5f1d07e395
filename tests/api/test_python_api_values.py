"""What the names in docs/python-api.md mean, as the values that release be31a3e gave."""

import dataclasses
import subprocess
from datetime import timedelta
from decimal import Decimal
from importlib.metadata import entry_points
from typing import get_args, get_type_hints

import pytest
from pydantic import ValidationError

from dispatch_operator.api.backend import BackendSpec
from dispatch_operator.api.model import Input
from dispatch_operator.api.units import amount, span
from dispatch_operator.backends import Adapter, Connections, site_of
from dispatch_operator.conformance import Rig
from dispatch_operator.core import port
from dispatch_operator.core.identity import argv, environment, fingerprint, job_stem
from dispatch_operator.core.port import JobRef, Request
from dispatch_operator.kube.cluster import Cluster
from dispatch_sandbox import Sandbox, SandboxError

UID = "aaaaaaaa-bbbb-cccc-dddd-eeeeeeeeeeee"
OTHER_UID = "11111111-2222-3333-4444-555555555555"
JOB = JobRef("team", "train", UID)
# These classes may move, so they are reached as an adapter reaches them: through a request.
Spec, Resolved = (get_type_hints(Request)[name] for name in ("spec", "resolved"))


def assert_has(value, expected):
    """Each key is an attribute with this value. Further attributes are allowed."""
    for name, wanted in expected.items():
        if isinstance(wanted, dict) and wanted:
            assert_has(getattr(value, name), wanted)
        else:
            assert getattr(value, name) == wanted, name


def unset(names):
    return dict.fromkeys(names.split())


@pytest.mark.parametrize(
    ("name", "stem", "label"),
    [
        ("train", "train-9af645a8fe", "train"),
        ("7.b", "j7-b-9af645a8fe", "7.b"),
        (f"{'x' * 31}-{'y' * 60}", f"{'x' * 31}-9af645a8fe", f"{'x' * 31}-{'y' * 20}-cad0763a9b"),
    ],
)
def test_a_job_keeps_its_stem_and_its_key(name, stem, label):
    job = JobRef("team", name, UID)

    assert (job_stem(job), job.key) == (stem, ("team", label))


def test_a_uid_keeps_its_fingerprint():
    assert fingerprint(UID) == "mvZFqP"


def test_a_rank_keeps_its_variables():
    spec = Spec.model_validate({"nodes": 2, "report": True, "checkpoint": {"keep": 5, "resumeFrom": OTHER_UID}})
    request = Request(JOB, spec, None, 3, 2, 3_000_000)

    given = environment(request, rank="1", leader="first", checkpoints="/ckpt")

    expected = {
        "DISPATCH_JOB": "train",
        "DISPATCH_ATTEMPT": "9af645a8fe-3-2",
        "DISPATCH_EPOCH": "3000000",
        "DISPATCH_RANK": "1",
        "DISPATCH_NODES": "2",
        "DISPATCH_LEADER": "first",
        "DISPATCH_REPORTED": "- -",
        "DISPATCH_CHECKPOINT_MODE": "isolated",
        "DISPATCH_CHECKPOINT_DIR": f"/ckpt/{UID}/exec/9af645a8fe-3-2",
        "DISPATCH_CHECKPOINT_KEEP": "5",
        "DISPATCH_CHECKPOINT_FROM": f"/ckpt/{OTHER_UID}",
    }
    assert {name: given.get(name) for name in expected} == expected


def test_argv_is_the_command_itself_or_runs_it_unchanged_after_the_setup():
    command = ["sh", "-c", 'echo "$GREETING" "$0"', "two $words"]
    with_setup = Spec.model_validate({"command": command, "setup": ["export GREETING=hello"]})

    assert argv(Spec.model_validate({"command": command})) == command
    assert subprocess.check_output(argv(with_setup), text=True) == "hello two $words\n"


def test_durations_and_quantities_keep_their_values():
    assert [span(text) for text in ("0", "1.5s", "1h30m")] == [timedelta(seconds=s) for s in (0, 1.5, 5400)]
    assert [amount(text) for text in ("2", "500m", "1k", "4Gi")] == [2, Decimal("0.5"), 1000, 4 * 1024**3]
    assert isinstance(amount("2"), Decimal)
    for read in (span, amount):
        with pytest.raises(ValueError, match="'soon' is not a"):
            read("soon")


def test_a_spec_keeps_its_attributes_and_defaults():
    spec = Spec.model_validate(
        {"checkpoint": {}, "kubeflow": {}, "slurm": {}, "answers": [{"id": "a", "action": "ack"}]}
    )

    assert_has(spec, unset("image working_dir queue priority time_limit queue_limit hang_timeout pod"))
    assert_has(spec, {"backend": "pods", "nodes": 1, "command": [], "setup": [], "after": [], "env": {}})
    assert_has(spec, dict.fromkeys(["report", "array", "plan_only", "cancel"], False))
    assert_has(
        spec, {"launch_limit": "15m", "node_lost_after": "30s", "unresolved_age": "10m", "cleanup_deadline": "30m"}
    )
    assert_has(spec.resources, unset("cpu memory gpus gpu_resource"))
    assert_has(spec.checkpoint, {"mode": "isolated", "keep": 3} | unset("claim_name volume path resume_from"))
    assert_has(spec.output, {"read": True, "follow": False, "retain": False})
    assert_has(spec.submit, {"max_retries": 10, "first_wait": "10s", "factor": 2, "max_wait": None})
    assert_has(spec.kubeflow, {"kind": "TrainJob", "runtime": None})
    assert_has(spec.slurm, {"account": None, "qos": None, "options": [], "launcher": "srun"})
    assert_has(spec.policy, {"supervisor": True, "unmatched": "presume-absent", "rules": []})
    assert_has(spec.policy, {"accept_unverified": [], "accept_unenforced": []})
    assert_has(spec.answers[0], {"id": "a", "action": "ack", "target": None, "note": None})


@pytest.mark.parametrize("action", ["resubmit", "restart", "requeue", "hold", "escalate"])
def test_a_rule_keeps_its_attributes_and_defaults(action):
    grow = {"memory": {"percent": 50, "upTo": "8Gi"}, "timeLimit": {"percent": 10, "upTo": "2h"}}

    (rule,) = Spec.model_validate(
        {"policy": {"rules": [{"causes": ["hung"], "action": action, "grow": grow}]}}
    ).policy.rules

    assert_has(rule, {"causes": ["hung"], "action": action, "avoid_nodes": False})
    assert_has(rule, unset("name exit_codes budget backoff when_spent hold_for"))
    assert_has(rule.grow, {"memory": {"percent": 50, "up_to": "8Gi"}, "time_limit": {"percent": 10, "up_to": "2h"}})


def test_resolved_settings_keep_their_attributes_and_defaults():
    required = {"backend": {"name": "site", "adapter": "mine"}, "nodes": 2, "max_retries": 1, "factor": 2}
    required |= dict.fromkeys(
        ["launch_limit", "node_lost_after", "first_wait", "unresolved_age", "cleanup_deadline"], "1m"
    )

    resolved = Resolved.model_validate(required)

    assert_has(resolved, required | {"array": False, "report": False})
    assert_has(resolved, unset("queue time_limit queue_limit hang_timeout max_wait"))
    assert_has(
        resolved, {"backend": {"settings": {}, "outside": False}, "resources": unset("cpu memory gpus gpu_resource")}
    )


def test_the_port_still_takes_every_word_that_an_adapter_may_give():
    capability, support = get_args(get_type_hints(port.Profile.capabilities)["return"])
    words = {
        get_type_hints(port.End)["cause"]: "none preempted node-lost out-of-memory time-limit non-zero-exit "
        "launch-failed no-capacity requeued unknown hung cancelled",
        get_type_hints(port.Reply)["result"]: "created temporary fatal no-answer",
        capability: "GatedSubmit AttemptInjection MultiNode Gpus Queue Priority TimeLimit HangDetection Checkpoint "
        "AvoidNodes Report Array OutputRead OutputFollow OutputRetained",
        support: "Yes No Unknown",
    }

    for literal, released in words.items():
        assert set(released.split()) <= set(get_args(literal))


@pytest.mark.parametrize("name", ["JobRef", "Request", "Reply", "Search", "Found", "Recorded", "Object", "End"])
def test_the_ports_values_are_frozen_dataclasses(name):
    kind = getattr(port, name)
    fields = {field.name: None for field in dataclasses.fields(kind)}

    with pytest.raises(dataclasses.FrozenInstanceError):
        setattr(kind(**fields), next(iter(fields)), 1)


def test_settings_have_camel_case_keys_and_are_strict_and_frozen():
    class Settings(Input):
        max_jobs: int

    settings = Settings.model_validate({"maxJobs": 1})

    assert settings.max_jobs == 1
    for wrong in ({"maxJobs": "1"}, {"maxJobs": 1, "other": 2}):
        with pytest.raises(ValidationError):
            Settings.model_validate(wrong)
    with pytest.raises(ValidationError):
        settings.max_jobs = 2


def test_an_adapter_in_the_entry_point_group_gives_a_rig_its_backend():
    assert isinstance(entry_points(group="dispatch_operator.adapters")["memory"].load(), Adapter)
    site = site_of("mine", BackendSpec(adapter="memory"), None)
    connections = Connections(Cluster(api=None), wake=lambda key: None)

    rig = Rig(site, connections.connect(site.address), JOB)

    assert rig.backend is connections.connect(site.address)
    assert rig.job is JOB


def test_a_sandbox_keeps_its_paths_and_reports_that_it_is_down(tmp_path):
    sandbox = Sandbox(tmp_path)
    logs = tmp_path / "sandbox-state/logs"

    assert_has(sandbox, {"kubeconfig": tmp_path / "kubeconfig", "kubectl": tmp_path / "bin/kubectl"})
    assert_has(sandbox, {"shared": tmp_path / "shared", "logs": logs, "audit_log": logs / "audit.log"})
    assert_has(sandbox, {"running": False, "nodes": []})
    with pytest.raises(SandboxError):
        sandbox.partition("node-1")
