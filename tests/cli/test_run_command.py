"""The manifest that `run` writes, and its exit codes."""

import asyncio
import signal

import pytest
import yaml

from cli.plugin import NOON, job, plan, run, stored, stream
from dispatch_operator.api.names import API_VERSION
from dispatch_operator.cli import run_manifest
from dispatch_operator.cli.commands import run as run_command
from dispatch_operator.cli.run_report import exit_code
from dispatch_operator.client.connection import Connection
from dispatch_operator.client.manifests.drafts import Draft, PlanInputs
from dispatch_operator.kube.cluster import Cluster

ODD = ["sh", "", "--name", "-n", "--", "no", "1e3", "a 'b' \"c\"\r\n$(X) $$ \\ é\x1b\x85\u2028 ", "-h"]


def dry(*arguments, base=None):
    result = run("run", "--dry-run", *(["-f", "-"] if base else []), *arguments, stdin=base and stream(base))
    assert result.exit_code == 0, result.stderr
    assert plan(result.stdout).exit_code == 0
    return list(yaml.safe_load_all(result.stdout))[-1]


def batch(**spec):
    return job("sweep") | {"kind": "DispatchBatch", "spec": spec}


def test_flags_become_fields_and_the_command_is_untouched():
    flags = ["--name", "a", "--image", "busybox", "--gpus", "2", "--memory", "4Gi", "--env", "A=b=c", "--env", "N="]

    manifest = dry(*flags, "-n", "team", "--", *ODD)

    assert manifest["metadata"] == {"name": "a", "namespace": "team"}
    assert manifest["spec"] == {
        "policy": {"rules": [{"causes": ["preempted", "node-lost"], "action": "resubmit", "budget": 3}]},
        "image": "busybox",
        "resources": {"gpus": 2, "memory": "4Gi"},
        "env": {"A": "b=c", "N": ""},
        "command": ODD,
    }


def test_a_short_flag_takes_its_value_after_an_equals_sign_but_not_in_a_value_or_the_command():
    result = run("-n=team", "run", "--dry-run", "-f=-", "--image", "-n=x", "--", "a", "-n=b", stdin=stream(job()))

    manifest = yaml.safe_load(result.stdout)
    assert manifest["metadata"]["namespace"] == "team"
    assert manifest["spec"] == {"image": "-n=x", "command": ["a", "-n=b"]}


@pytest.mark.parametrize(
    ("command", "stem"),
    [
        (["python", "-u", "src/Train_v2.py", "--out=x.py"], "train-v2"),
        (["python", "-m", "pkg.fit"], "pkg-fit"),
        (["/bin/sh", "-c", "python a.py"], "sh"),
        (["./1_" + "x" * 300], "x" * 30),
        (["訓練"], "run"),
    ],
)
def test_a_name_is_made_from_the_command(command, stem):
    first, second = (dry("--image", "busybox", "--", *command)["metadata"]["name"] for _ in range(2))

    assert first.rpartition("-")[0] == stem
    assert first != second


@pytest.mark.parametrize("backend", ["pods", "kubeflow"])
def test_several_nodes_are_a_gang_unless_there_is_a_base(backend):
    flags = ["--image", "busybox", "--backend", backend, "--nodes", "2", "--", "true"]

    assert dry(*flags)["spec"]["gang"] == {}
    assert dry(*flags, base=job())["spec"].keys() == {"image", "backend", "nodes", "command"}


@pytest.mark.parametrize(
    ("site", "is_gang"),
    [
        ({"adapter": "pods"}, True),
        ({"adapter": "pods", "defaults": {"queue": "team"}}, False),
        ({"adapter": "slurm", "settings": {"local": True, "directory": "/jobs"}}, False),
    ],
)
def test_a_named_backend_gets_a_gang_by_its_adapter_and_its_default_queue(site, is_gang):
    manifest = run_manifest.build(run_manifest.Flags(["true"], image="busybox", nodes=2, backend="site"), None)
    backend = {"apiVersion": API_VERSION, "spec": site | {"namespaces": ["team"]}}
    verdict = PlanInputs({"site": backend}).plan(Draft.from_manifest(manifest, Connection("team"), None))

    assert verdict.resolved.nodes == 2
    assert (run_manifest.with_gang(manifest, verdict) is not None) == is_gang


def test_a_dry_run_for_a_named_backend_does_without_a_plan_if_there_is_no_cluster():
    result = run("run", "--dry-run", "--backend", "slurm", "--nodes", "2", "--", "true")

    assert yaml.safe_load(result.stdout)["spec"]["backend"] == "slurm"
    assert "there is no plan, and gang is not set" in result.stderr


def test_flags_override_a_base_and_leave_the_rest():
    policy = {"rules": [{"causes": ["time-limit"], "action": "escalate"}]}
    base = job(env={"A": "1", "B": "2"}, resources={"cpu": 2, "memory": "1Gi"}, policy=policy, args=["old"])

    assert dry(base=base) == base
    assert dry("--env", "B=3", "--memory", "2Gi", "--", "new", base=base) == job(
        env={"A": "1", "B": "3"}, resources={"cpu": 2, "memory": "2Gi"}, policy=policy, command=["new"]
    )


def test_on_a_batch_flags_go_to_the_template_and_the_command_to_the_sweep(tmp_path):
    (tmp_path / "train.py").write_text("print()")
    base = batch(template={"workingDir": "/old"}, sweep={"count": 3})

    spec = dry("--image", "busybox", "--upload", tmp_path, "--", "python", "train.py", base=base)["spec"]

    assert spec["sweep"] == {"count": 3, "command": ["python", "train.py"]}
    assert spec["template"].keys() == {"image", "upload"}


def test_a_dry_run_prints_the_upload_before_the_job(tmp_path):
    (tmp_path / "train.py").write_text("print()")

    result = run("run", "--dry-run", "--image", "busybox", "--nodes", "2", "--upload", tmp_path, "--", "true")

    holder, manifest = yaml.safe_load_all(result.stdout)
    assert (holder["kind"], holder["metadata"]["name"]) == ("ConfigMap", manifest["spec"]["upload"]["configMap"])


@pytest.mark.parametrize(
    ("arguments", "base", "words"),
    [
        (["--env", "A", "--", "x"], None, "--env: 'A' has no value; write NAME=VALUE"),
        (["--env", "1A=b", "--", "x"], None, "--env: '1A' must be letters"),
        (["--env", "DISPATCH_A=b", "--", "x"], None, "--env: DISPATCH_A"),
        (["--memory", "4", "--", "x"], None, "--memory: 4 is less than 1Mi"),
        (["--memory", "4GB", "--", "x"], None, "--memory: "),
        (["--image", "a b", "--", "x"], None, "--image: 'a b' must be one word"),
        (["--nodes", "0", "--", "x"], None, "--nodes"),
        (["--gpus", "9999", "--", "x"], None, "--gpus: "),
        (["--name", "A_b", "--", "x"], None, "--name"),
        (["--upload", "", "--", "x"], None, "--upload: name the folder"),
        (["--upload-url", "s3://b", "--", "x"], None, "--upload: name the folder"),
        (["--", "x", "\udcff"], None, "the command: holds bytes that are not UTF-8"),
        (["--image", "busybox"], None, "there is no command"),
        (["train", "--image", "busybox", "--", "x"], None, "'train' belongs to no flag; put --"),
        (["python", "train.py"], None, "put -- before the command"),
        (["--", "x"], [job("a"), job("b")], "-f: there are 2 jobs and batches"),
        (["--", "x"], [batch(tasks=[{"command": ["y"]}])], "has a command of its own"),
        (["--env", "A=b"], [job(env=["A"])], "spec.env: must be a mapping"),
        ([], [job(planOnly=True)], "with spec.planOnly nothing would run"),
    ],
)
def test_bad_input_names_the_flag_and_the_fix(arguments, base, words):
    result = run("run", *(["-f", "-"] if base else []), *arguments, stdin=base and stream(*base))

    assert (result.exit_code, result.stdout) == (2, "")
    assert words in result.stderr


@pytest.mark.parametrize(
    ("step", "presses", "code", "stdout", "words"),
    [
        ("submit", 0, 0, "train\n", "kubectl dispatch watch train -n team --context prod"),
        ("print_plan", 1, 130, "", "Nothing was created"),
        ("submit", 1, 130, "", "Detached from dj/train"),
        ("submit", 2, 130, "", "dj/train may or may not exist"),
    ],
)
def test_ctrl_c_around_the_submit_says_whether_there_is_a_job(monkeypatch, step, presses, code, stdout, words):
    async def submit(_api, _proposal):
        assert step == "submit"
        for _ in range(presses):
            asyncio.get_running_loop().call_soon(signal.raise_signal, signal.SIGINT)
            await asyncio.sleep(0.01)
        return stored()

    async def no_wait(_self, _watch):
        """There is no cluster to list anything in."""

    monkeypatch.setattr(Connection, "connected", lambda _self, work: work(None))
    monkeypatch.setattr(Cluster, "fill", no_wait)
    monkeypatch.setattr(run_command, "submit", submit)
    if step == "print_plan":
        monkeypatch.setattr(run_command, step, lambda *_: signal.raise_signal(signal.SIGINT))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        result = run("run", "--detach", "--context", "prod", "-f", "-", stdin=stream(job()))
    finally:
        signal.signal(signal.SIGINT, before)

    assert (result.exit_code, result.stdout) == (code, stdout)
    assert words in result.stderr


def test_a_refusal_names_the_flag_for_its_field():
    result = run("run", "--dry-run", "--", "true")

    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr.endswith("note: --image sets spec.image\n")


@pytest.mark.parametrize(
    ("result", "cause", "loss", "code", "expected"),
    [
        ("succeeded", "none", "none", None, 0),
        ("failed", "non-zero-exit", "non-zero-exit", 7, 7),
        ("failed", "non-zero-exit", "non-zero-exit", 256, 125),
        ("failed", "out-of-memory", "out-of-memory", 137, 137),
        ("failed", "out-of-memory", "out-of-memory", 0, 125),
        ("failed", "time-limit", "time-limit", 0, 125),
        ("failed", "launch-failed", "non-zero-exit", 7, 125),
        ("cancelled", "cancelled", "cancelled", 0, 125),
    ],
)
def test_only_a_success_exits_0_and_only_a_code_that_ended_the_job_is_its_own(result, cause, loss, code, expected):
    execution = {"id": "e", "epoch": 1, "submission": 1, "attempt": 1, "cause": loss, "exitCode": code}
    outcome = {"result": result, "cause": cause, "detail": "", "at": NOON}

    assert exit_code(stored({"outcome": outcome, "executions": [execution]})) == expected
