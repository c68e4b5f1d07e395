"""Jobs as a GitOps tool sees them: health, drift, and cleaning up."""

import json
import subprocess

import pytest
import yaml

from dispatch_operator.api.names import JOB_LABEL
from harness.batches import Batch, sweep
from harness.chart import ROOT, argo_health, helm
from harness.jobs import AWAIT_GO, Job, sh, unique
from harness.manual import examples

AS_FLUX = ("--server-side", "--field-manager=kustomize-controller")
ONCE = [(1_000_000, 0)]


def drift(space, manifest):
    done = space.kube.kubectl("diff", "-n", space.name, *AS_FLUX, "-f-", stdin=json.dumps(manifest), check=False)
    return done.stdout + done.stderr


@pytest.fixture
def kstatus(tmp_path):
    """Applies a job with Helm, which waits by the library that Flux uses. Gives the job and Helm's complaint."""

    def wait(space, manifest, timeout):
        name = manifest["metadata"]["name"]
        (tmp_path / name / "templates").mkdir(parents=True, exist_ok=True)
        (tmp_path / name / "Chart.yaml").write_text(json.dumps({"apiVersion": "v2", "name": name, "version": "1.0.0"}))
        (tmp_path / name / "templates" / "job.yaml").write_text(yaml.safe_dump(manifest))
        flags = ("--install", "-n", space.name, "--wait=watcher", f"--timeout={timeout}")
        done = helm("upgrade", name, tmp_path / name, *flags, env=space.kube.env, check=False)
        return Job(space, space.kube.get(f"{space.jobs}/{name}")), done.stderr if done.returncode else ""

    return wait


def test_a_job_is_in_progress_until_an_operator_sees_it_and_healthy_while_it_runs(own_space, operator, kstatus):
    manifest = own_space.manifest(sh(AWAIT_GO))

    job, complaint = kstatus(own_space, manifest, "5s")
    assert "InProgress" in complaint
    assert argo_health(job.kube.get(job.path))[0] == "Progressing"

    operator.start()
    job, complaint = kstatus(own_space, manifest, "90s")
    assert (complaint, job.status["phase"] in ("Queued", "Running")) == ("", True)
    assert argo_health(job.kube.get(job.path))[0] == "Healthy"


def test_a_refused_job_is_failed_and_degraded(space, kstatus):
    manifest = space.manifest(sh("true"), env={"DISPATCH_RANK": "1"})
    refusal = space.apply(manifest | {"metadata": {"name": unique("same")}}).reaches("Refused")["message"]

    job, complaint = kstatus(space, manifest, "15s")

    assert "Failed" in complaint
    assert argo_health(job.kube.get(job.path)) == ("Degraded", refusal)


@pytest.mark.parametrize("name", ["hello", "policy", "sweep"])
def test_an_example_that_has_run_shows_no_drift(space, name):
    manifest = yaml.safe_load((ROOT / "examples" / f"{name}.yaml").read_text()) | {"metadata": {"name": unique(name)}}
    ours = ("-n", space.name, manifest["kind"], manifest["metadata"]["name"])
    space.kube.kubectl("apply", *AS_FLUX, "-n", space.name, "-f-", stdin=json.dumps(manifest))

    space.kube.kubectl("wait", "--for=condition=Settled", "--timeout=3m", *ours)

    assert drift(space, manifest) == ""
    live = json.loads(space.kube.kubectl("get", "-ojson", *ours).stdout)
    assert (live["spec"], live["metadata"]["generation"], argo_health(live)[0]) == (manifest["spec"], 1, "Healthy")


def test_a_cancel_is_no_drift_and_outlasts_being_reverted(space):
    manifest = space.manifest(sh(AWAIT_GO))
    job = space.apply(manifest, *AS_FLUX)
    job.has_run(1)

    space.kube.kubectl("dispatch", "cancel", job.name, "-n", space.name)
    assert drift(space, manifest) == ""

    space.apply(manifest | {"spec": manifest["spec"] | {"cancel": False}}, *AS_FLUX, "--force-conflicts")
    job.until(lambda status: status["observedGeneration"] == 3, "the revert to be seen")
    assert (job.settles()["phase"], job.runs()) == ("Cancelled", ONCE)


def test_a_job_whose_pods_were_cleaned_up_does_not_run_again_when_applied(space):
    manifest = space.manifest(sh("true"))
    job = space.apply(manifest, *AS_FLUX)
    record = job.ends("none")

    assert "deleted" in space.kube.kubectl("delete", "pods", "-n", space.name, "-l", f"{JOB_LABEL}={job.name}").stdout
    space.apply(manifest, *AS_FLUX)

    # Once this is recorded, the operator has looked at the job since.
    job.answer("ack", "no-such-escalation")
    assert (job.status["executions"], job.pods(), job.runs()) == (record["executions"], [], ONCE)


def test_the_manuals_cleanup_deletes_only_settled_jobs_that_no_tool_would_bring_back(own_space, operator, tmp_path):
    def marked(**marks):
        manifest = own_space.manifest(sh("true"))
        return own_space.create(manifest | {"metadata": manifest["metadata"] | marks})

    operator.start()
    old, running, batch = marked(), own_space.run(sh(AWAIT_GO)), Batch(own_space, sweep=sweep(1))
    kept = [
        marked(labels={"kustomize.toolkit.fluxcd.io/name": "apps"}),
        marked(labels={"app.kubernetes.io/instance": "apps"}),
        marked(labels={"app.kubernetes.io/managed-by": "Helm"}),
        marked(annotations={"argocd.argoproj.io/tracking-id": "apps:job"}),
        own_space.run(sh("false")),
    ]
    for job in (old, batch, *kept):
        job.settles()
    config = json.loads(own_space.kube.kubectl("config", "view", "--raw", "--flatten", "-o", "json").stdout)
    config["contexts"][0]["context"]["namespace"] = own_space.name
    (tmp_path / "own").write_text(json.dumps(config))
    (cleanup,) = (e.text for e in examples("sh") if e.page == "gitops.md" and "kubectl delete dj" in e.text)

    subprocess.run(["sh", "-ec", cleanup], env=own_space.kube.env | {"KUBECONFIG": str(tmp_path / "own")}, check=True)

    left = {job["metadata"]["name"] for job in own_space.kube.items(own_space.jobs)}
    assert left == {running.name, f"{batch.name}-0", *(job.name for job in kept)}
