"""`kubectl dispatch`, run by the real kubectl."""

import json
import shlex

import pytest

from dispatch_operator.api.names import API_VERSION
from dispatch_operator.client.manifests import documents
from harness.jobs import AWAIT_GO, Job, sh, unique

HOLD = {"causes": ["non-zero-exit"], "action": "hold", "holdFor": "1h"}


def dispatch(space, *arguments, stdin=None, code=0):
    done = space.kube.kubectl("dispatch", *arguments, "-n", space.name, stdin=stdin, check=False)
    assert done.returncode == code, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def calls(space, job, *flags):
    done = dispatch(space, "escalations", "-o", "json", *flags)
    return [call for call in map(json.loads, done.stdout.splitlines()) if call["job"] == job.name]


@pytest.fixture
def backend(space):
    path, name = f"/apis/{API_VERSION}/dispatchbackends", unique("lab")
    spec = {"adapter": "memory", "namespaces": [space.name], "settings": {"offer": [0]}}
    body = {"apiVersion": API_VERSION, "kind": "DispatchBackend", "metadata": {"name": name}, "spec": spec}
    space.kube.call("POST", path, body)
    yield name
    space.kube.call("DELETE", f"{path}/{name}")


def test_plan_creates_nothing_and_prints_what_status_will_hold(space, backend):
    rules = [{"causes": ["preempted"], "action": "requeue", "budget": 1}]
    good, bad = (space.manifest(["true"], rules=rules, planOnly=True, backend=name) for name in (backend, "pods"))
    del good["spec"]["pod"]
    said = dispatch(space, "plan", "-f", "-", "-o", "json", stdin=json.dumps(good) + json.dumps(bad), code=1).stdout
    assert space.kube.get(f"{space.jobs}/{good['metadata']['name']}") is None
    assert list(map(json.loads, said.splitlines())) == [
        {"plan": space.create(good).reaches("Planned")["plan"]},
        {"refusal": space.create(bad).reaches("Refused")["refusal"]},
    ]


def test_plan_refuses_a_cycle_through_a_job_in_the_cluster(space):
    name = unique("new")
    waiting = space.run(["true"], after=[name])
    closing = json.dumps(space.manifest(["true"], name, after=[waiting.name]))
    assert f"{name} -> {waiting.name} -> {name}" in dispatch(space, "plan", "-f", "-", stdin=closing, code=1).stdout


def test_a_file_is_read_as_kubectl_sends_it(space):
    text = f"""
      apiVersion: {API_VERSION}
      kind: DispatchJob
      metadata: {{name: values}}
      spec:
        pod:
          values: [2024-01-01, "1", 1:30, y, n, yEs, 1e3, 2.0, =, 0o17, 017, 089, 0X1f, 1_000, 0b11, .5, 1., 1e999]
          keys: {{N: a, 1: b, 1.10: c, 0x10: d, twice: 1, twice: 2}}
          merged: {{a: 1, <<: [{{a: 2, b: 2}}, {{a: 3}}], b: 3}}
    """
    sent = space.kube.kubectl("create", "-n", space.name, "--dry-run=server", "-o", "json", "-f", "-", stdin=text)
    (read,) = documents.load(text.encode(), lambda _: None)
    assert json.dumps(read["spec"], sort_keys=True) == json.dumps(json.loads(sent.stdout)["spec"], sort_keys=True)


def test_a_held_job_is_listed_released_given_up_and_acknowledged(space):
    manifest = space.manifest(sh("exit 3"), rules=[HOLD], node="node-1")
    job = space.apply(manifest, "--server-side")
    first = job.reaches("Held")["hold"]["instance"]
    (call,) = calls(space, job, "-A")
    assert (call["type"], call["id"]) == ("hold", first)
    assert "ignored: the target is not the hold" in dispatch(space, "release", job.name, "other", code=1).stderr

    space.kube.kubectl(*shlex.split(call["command"])[1:])
    job.until(lambda status: status.get("hold", {}).get("instance", first) != first, "the next hold")
    dispatch(space, "give-up", f"dj/{job.name}", "--note", "bad data")
    assert "bad data" in job.status["outcome"]["detail"]
    assert f"kubectl dispatch ack {job.name} give-up" in dispatch(space, "escalations").stdout
    dispatch(space, "ack", job.name)
    assert calls(space, job) == []

    space.apply(manifest, "--server-side")
    stored = json.loads(
        space.kube.kubectl("get", "dj", job.name, "-n", space.name, "-o", "json", "--show-managed-fields").stdout
    )
    assert "dispatch" in [entry["manager"] for entry in stored["metadata"]["managedFields"]]
    assert [answer["action"] for answer in stored["spec"]["answers"]] == ["ack"]
    assert len(job.runs()) == 2


@pytest.mark.parametrize("fields", [{}, {"cancel": False}])
def test_a_cancelled_jobs_manifest_can_be_applied_again(space, fields):
    manifest = space.manifest(sh(AWAIT_GO), node="node-1", **fields)
    job = space.apply(manifest, "--server-side")
    done = dispatch(space, "cancel", "absent", job.name, "--note", "wrong seed", code=1)
    assert (done.stdout, "DispatchBatch absent" in done.stderr) == (f"dj/{job.name} is cancelled\n", True)
    space.apply(manifest, "--server-side")
    assert job.settles()["phase"] == "Cancelled"


def test_answers_wait_in_the_spec_until_an_operator_runs(own_space, operator):
    job = own_space.run(["true"], planOnly=True)
    assert "not recorded within 1s" in dispatch(own_space, "abandon", job.name, "x", "--timeout=1s", code=1).stderr
    dispatch(own_space, "abandon", job.name, "x", "--timeout=0")
    dispatch(own_space, "cancel", job.name, "--timeout=0")
    dispatch(own_space, "ack", job.name, "y", "--timeout=0")
    operator.start()
    assert [answer["target"] for answer in job.reaches("Cancelled")["answers"]] == ["x", "y"]


def test_a_rerun_goes_on_from_the_checkpoint(space):
    script = """
      helper=$DISPATCH_HELPERS/dispatch-checkpoint; from=$("$helper" resume) || exit 9
      [ -z "$from" ] || exec grep -x 1e3 "$from"
      echo "$WORD" > "$DISPATCH_CHECKPOINT_DIR/a"; "$helper" publish 1 "$DISPATCH_CHECKPOINT_DIR/a"; exit 3
    """
    old = space.run(sh(script), node="node-1", checkpoint={"volume": "shared"}, env={"WORD": "1e3"})
    old.ends("non-zero-exit")
    assert "has already failed" in dispatch(space, "cancel", old.name, code=1).stderr
    space.kube.kubectl("create", "-f", "-", stdin=dispatch(space, "rerun", old.name).stdout)
    new = Job(space, space.kube.get(f"{old.path}-rerun-1"))
    new.ends("none")
    assert f"name: {old.name}-rerun-2\n" in dispatch(space, "rerun", old.name).stdout
    assert "is taken" in dispatch(space, "rerun", old.name, "--name", new.name, code=1).stderr


def test_an_account_without_rights_can_plan_and_is_told_what_it_may_not_do(space, tmp_path):
    config = json.loads(space.kube.kubectl("config", "view", "--raw", "--minify", "-o", "json").stdout)
    token = space.kube.kubectl("create", "token", "default", "-n", space.name).stdout.strip()
    config["users"][0]["user"] = {"token": token}
    (file := tmp_path / "kubeconfig").write_text(json.dumps(config))
    assert "forbidden" in dispatch(space, "escalations", "--kubeconfig", file, code=1).stderr
    manifest = json.dumps(space.manifest(["true"]))
    assert "is planned" in dispatch(space, "plan", "-f", "-", "--kubeconfig", file, stdin=manifest).stdout
