"""The chart on a real cluster: the operator as a pod under its own RBAC, and what users may do through it."""

import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from dispatch_operator.api.names import API_VERSION, BATCH_LABEL, GROUP
from dispatch_operator.client.edits import CANCEL_NOTE
from harness import forbidden
from harness import image as images
from harness.batches import Batch, sweep
from harness.chart import BASE, CHART, ROOT, Release, stop_operator
from harness.jobs import AWAIT_GO, Job, Space, holds, sh, unique
from harness.manual import examples
from harness.waiting import until

# The first one waits for the image to be built.
pytestmark = [pytest.mark.disruptive, pytest.mark.timeout(900)]

NO_PODS = "create pods in this namespace"
RBAC = "/apis/rbac.authorization.k8s.io/v1"


@pytest.fixture(scope="module")
def image():
    with images.published() as values:
        yield values


@pytest.fixture(scope="module")
def team(kube):
    """The namespace that `release` serves."""
    team = Space(kube)
    yield team
    team.clear()


@pytest.fixture(scope="module")
def release(kube, image, team):
    values = {"namespaces": [team.name], "deliverySecret": "on-call", "backendReaders": ["planners"]}
    release = Release(kube, image=image, crds={"install": False}, **values)
    try:
        release.install()
        yield release
    finally:
        print(release.logs()[-20_000:])
        release.remove()


class User:
    """Someone with these roles in the team's namespace, and no others."""

    def __init__(self, team, *cluster_roles, groups=None):
        self.team, self.name = team, unique("user")
        roles = [("ClusterRole", name) for name in cluster_roles]
        if groups:
            rule = {"apiGroups": groups, "resources": ["*"], "verbs": ["*"]}
            self._create("roles", self.name, rules=[rule])
            roles.append(("Role", self.name))
        for kind, name in roles:
            subjects = [{"kind": "User", "name": self.name}]
            self._create("rolebindings", unique("binding"), roleRef={"kind": kind, "name": name}, subjects=subjects)
        until(lambda: not self.refusal("get", "dispatchjobs"), "the roles to take effect")

    def _create(self, plural, name, **body):
        self.team.kube.call("POST", f"{RBAC}/namespaces/{self.team.name}/{plural}", {"metadata": {"name": name}} | body)

    def refusal(self, *arguments, stdin=None):
        """Empty if kubectl succeeds."""
        done = self.team.kube.kubectl(*arguments, "-n", self.team.name, "--as", self.name, stdin=stdin, check=False)
        return done.stderr if done.returncode else ""

    def creating(self, manifest):
        return self.refusal("create", "-f-", stdin=json.dumps(manifest))

    def patching(self, job, *flags, **patch):
        kind = job.path.split("/")[-2]
        return self.refusal("patch", kind, job.name, "--type=merge", "-p", json.dumps(patch), *flags)


def example(name):
    manifest = yaml.safe_load((ROOT / "examples" / f"{name}.yaml").read_text())
    return manifest | {"metadata": {"name": unique(name)}}


def planned(team, kind):
    job = team.run(sh("true"), planOnly=True) if kind == "job" else Batch(team, sweep=sweep(2), planOnly=True)
    job.reaches("Planned")
    return job


def test_the_examples_pass_against_the_operator_in_its_pod(release, team):
    manifests = [example(name) for name in ("hello", "policy", "sweep", "two-ranks")]
    manifests[-1]["spec"]["pod"]["spec"]["volumes"][0]["hostPath"]["path"] += f"/{team.name}"
    editor = User(team, "edit")

    assert [editor.creating(manifest) for manifest in manifests] == [""] * 4

    names = [f"{manifest['kind']}/{manifest['metadata']['name']}" for manifest in manifests]
    team.kube.kubectl("wait", "-n", team.name, "--for=condition=Complete", "--timeout=4m", *names)
    assert editor.refusal("delete", *names, "--timeout=2m") == ""
    logs = release.logs()
    assert [line for line in map(json.loads, logs.splitlines()) if line["level"] == "ERROR"] == []
    assert "forbidden" not in logs.lower()


def test_its_rights_suffice_to_report_a_failure_with_the_output_and_an_event(release, team):
    job = team.run(sh("echo last words; exit 3"))

    job.escalation("failed:non-zero-exit")

    assert "last words" in job.ends("non-zero-exit")["executions"][0]["detail"]
    assert len(job.events(type="Warning")) == 1


def test_its_rights_suffice_to_share_an_upload_keep_results_and_delete_a_batch(release, team, tmp_path):
    def dispatch(*words, stdin=None):
        return team.kube.kubectl("dispatch", "-n", team.name, *words, stdin=stdin).stdout

    (tmp_path / "result.json").write_text('{"loss": 1}')
    name, tasks = unique("batch"), {"command": ["sh", "-c", 'cp result.json "$DISPATCH_RESULT"'], "count": 2}
    spec = {"template": {"image": "busybox"}, "sweep": tasks, "groupSize": 2}
    base = json.dumps({"apiVersion": API_VERSION, "kind": "DispatchBatch", "spec": spec})
    dispatch("run", "-f", "-", "--name", name, "--upload", str(tmp_path), stdin=base)
    assert dispatch("results", name, "-o", "json").count('{"loss": 1}') == 2

    team.kube.kubectl("create", "-f-", stdin=dispatch("rerun", name))
    team.kube.kubectl("patch", "-n", team.name, "dbatch", name, "--type=merge", '-p={"spec":{"ttlAfterFinished":"0s"}}')
    team.kube.kubectl("wait", "-n", team.name, "--for=delete", "--timeout=2m", f"dbatch/{name}")

    dispatch("watch", f"{name}-rerun-1")
    assert name in team.kube.kubectl("get", "-n", team.name, "configmaps", "-l", f"{GROUP}/upload").stdout
    assert "forbidden" not in release.logs().lower()


def test_the_operator_may_write_a_jobs_kept_output_and_no_other_config_map(release, team):
    account = f"--as=system:serviceaccount:{release.namespace}:dispatch-operator"
    job, path = team.run(sh("echo last words")), f"{team.core}/configmaps"
    (kept,) = until(lambda: team.kube.items(path, labelSelector=f"dispatch-operator.dev/uid={job.uid}"), "the output")
    theirs = team.kube.call("POST", path, {"metadata": {"name": unique("their") + "-output"}})
    theirs["metadata"]["ownerReferences"] = kept["metadata"]["ownerReferences"]

    assert list(kept["data"].values()) == ["last words\n"]
    for arguments in (("create", "configmap", "settings"), ("replace", "-f-")):
        done = team.kube.kubectl(*arguments, "-n", team.name, account, stdin=json.dumps(theirs), check=False)
        assert "only the ConfigMaps that keep a job's output" in done.stderr


def test_the_operator_has_no_rights_beyond_its_namespaces_and_its_secret(release, team):
    def may(*action):
        account = f"system:serviceaccount:{release.namespace}:dispatch-operator"
        return team.kube.kubectl("auth", "can-i", *action, "--as", account, check=False).stdout.startswith("yes")

    assert may("create", "pods", "-n", team.name)
    assert may("get", "secrets/on-call", "-n", release.namespace)
    assert not may("create", "pods", "-n", "default")
    assert not may("create", "pods", "-n", release.namespace)
    assert not may("get", "secrets", "-n", team.name)
    assert not may("get", "secrets/other", "-n", release.namespace)
    assert not may("create", "pods", "--subresource=exec", "-n", team.name)


@pytest.mark.parametrize("name", ["hello", "sweep"])
def test_creating_needs_the_right_to_create_pods_or_an_administrators_choice(release, team, name):
    manifest = example(name)
    manifest["spec"]["planOnly"] = True

    assert NO_PODS in User(team, groups=[GROUP]).creating(manifest)
    assert "cannot create" in User(team, "view").creating(manifest)
    assert User(team, f"{release.prefix}:submit").creating(manifest) == ""


@pytest.mark.parametrize("kind", ["job", "batch"])
def test_someone_who_may_not_create_pods_cannot_get_them_by_an_update(release, team, kind):
    job, user = planned(team, kind), User(team, groups=[GROUP])
    other_image = {"image": "other"} if kind == "job" else {"template": {"image": "other"}}
    other_pod = {"pod": {"spec": {"hostPID": True}}}
    owner = {"apiVersion": API_VERSION, "kind": "DispatchBatch", "name": "other", "uid": job.uid}

    for patch in (
        {"spec": {"planOnly": None}},
        {"spec": {"planOnly": False, "cancel": True}},
        {"spec": other_image},
        {"spec": other_pod if kind == "job" else {"template": other_pod}},
        {"spec": {"answers": [{"id": "a", "action": "release", "target": "hold"}]}},
        {"metadata": {"labels": {BATCH_LABEL: "other"}}},
        {"metadata": {"ownerReferences": [owner]}},
    ):
        assert NO_PODS in user.patching(job, **patch), patch

    assert user.patching(job, metadata={"labels": {"team": "a"}}) == ""
    assert user.patching(job, spec={"cancel": True}, metadata={"annotations": {CANCEL_NOTE: "why"}}) == ""
    assert NO_PODS in user.patching(job, spec={"cancel": None})
    job.reaches("Cancelled")


def test_the_answer_role_may_release_a_hold_but_not_edit(release, team):
    rule = {"causes": ["non-zero-exit"], "action": "hold", "holdFor": "1h"}
    job, on_call = (
        team.run(sh('[ "$DISPATCH_EPOCH" != 1000000 ]'), rules=[rule]),
        User(team, f"{release.prefix}:answer"),
    )
    answer = {"id": "a", "action": "release", "target": job.reaches("Held")["hold"]["instance"]}

    assert NO_PODS in on_call.patching(planned(team, "job"), spec={"planOnly": None})
    assert on_call.patching(job, spec={"answers": [answer]}) == ""

    job.ends("none")


@pytest.mark.parametrize("kind", ["job", "batch"])
def test_no_user_writes_status_not_even_with_every_right_in_the_namespace(release, team, kind):
    job, forged = planned(team, kind), {"phase": "Succeeded"}

    assert "Forbidden" in User(team, "admin").patching(job, "--subresource=status", status=forged)
    assert "only the operator" in User(team, groups=["*"]).patching(job, "--subresource=status", status=forged)
    assert job.status["phase"] == "Planned"


def test_a_viewer_among_the_backend_readers_can_list_backends_and_so_plan(release, team):
    viewer = User(team, "view")

    assert viewer.refusal("get", "dispatchbackends,dispatchbatches", "--as-group=planners") == ""
    assert "cannot list" in viewer.refusal("get", "dispatchbackends")
    assert "cannot delete" in viewer.refusal("delete", "dispatchjob", "any")


def test_the_installed_chart_shows_no_drift_and_the_policy_no_type_warning(release):
    flags = ("--server-side", "--field-manager=helm", "-f-")
    # Helm adds its marks of ownership as it applies.
    marked = list(filter(None, yaml.safe_load_all(release.manifest())))
    for document in marked:
        document["metadata"]["labels"]["app.kubernetes.io/managed-by"] = "Helm"
        owner = {"release-name": "dispatch-operator", "release-namespace": release.namespace}
        document["metadata"]["annotations"] = {f"meta.helm.sh/{key}": value for key, value in owner.items()}

    assert release.kube.kubectl("diff", *flags, stdin=yaml.safe_dump_all(marked)).stdout == ""
    path = f"/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies/{release.prefix}"
    assert until(lambda: release.kube.get(path).get("status"), "the type check").get("typeChecking", {}) == {}


def test_killing_the_leader_in_the_middle_of_200_jobs_loses_none_and_runs_none_twice(release, team):
    kube, leader, label = team.kube, until(release.leader, "a leader"), unique("crowd")

    def create(_):
        # An attempt that the kill leaves unresolved keeps its job from settling for that long.
        manifest = team.manifest(sh("true"), unresolvedAge="15s")
        manifest["metadata"]["labels"] = {"crowd": label}
        return kube.call("POST", team.jobs, manifest)

    def statuses():
        return [job["status"] for job in kube.items(team.jobs, labelSelector=f"crowd={label}")]

    def ended():
        return release.container(leader)["lastState"].get("terminated")

    with ThreadPoolExecutor(4) as threads:
        creating = threads.map(create, range(200))
        until(lambda: sum("submissions" in status for status in statuses()) >= 60, "some jobs to be submitted")
        release.kill(leader)
        assert not all("outcome" in status for status in statuses())
        jobs = [Job(team, document) for document in creating]

    killed = until(ended, "the killed leader to restart", timeout=600, show=lambda: release.container(leader))
    assert killed["exitCode"] == 137
    for job in jobs:
        job.ends("none", timeout=600)
    assert [status["phase"] for status in statuses()] == ["Succeeded"] * 200
    assert [len(job.runs()) for job in jobs] == [1] * 200


@pytest.fixture(params=[3, 4], ids="helm-{}".format)
def own_release(kube, image, request):
    release = Release(kube, request.param, image=image, replicas=1)
    yield release
    print(release.logs()[-20_000:])
    release.remove()


def newer_chart(folder):
    """A copy in which a CRD has changed."""
    crd = shutil.copytree(CHART, folder / "chart") / "files/crds/dispatchjobs.yaml"
    crd.write_text(crd.read_text().replace("What the operator has recorded.", "A newer description."))
    return folder / "chart"


def hand_over_the_crds(release):
    """By the manual's own commands."""
    (text,) = (example.text for example in examples("sh") if "meta.helm.sh/release-name" in example.text)
    commands = text.replace("dispatch-system", release.namespace)
    subprocess.run(["sh", "-ec", commands], cwd=ROOT, env=release.kube.env, check=True)


def test_for_the_whole_cluster_upgrade_and_uninstall_lose_no_record(own_release, own_space, tmp_path):
    release, kube = own_release, own_space.kube
    crd = f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/dispatchjobs.{GROUP}"
    hand_over_the_crds(release)
    release.install()
    finished, running = own_space.run(sh("true")), own_space.run(sh(AWAIT_GO))
    record, first = finished.ends("none"), release.leader()
    running.reaches("Running")

    release.install(chart=newer_chart(tmp_path), logFormat="text")
    until(lambda: release.leader() not in ("", first), "the new pod to lead")
    assert "A newer description." in json.dumps(kube.get(crd))

    release.uninstall()
    until(lambda: not release.pods(), "the operator to go")
    running.go()
    assert (finished.status, running.status["phase"]) == (record, "Running")

    release.install()
    assert holds(running.ends("none"), "Complete")
    assert (finished.status, finished.runs(), running.runs()) == (record, [(1_000_000, 0)], [(1_000_000, 0)])
    assert "A newer description." not in json.dumps(kube.get(crd))


def test_for_the_whole_cluster_the_kustomize_base_runs_a_job(own_space, image, tmp_path):
    kube = own_space.kube
    forbidden.watch("dispatch-system", "dispatch-operator")
    shutil.copytree(BASE, tmp_path / "base")
    overlay = {"resources": ["base"], "images": [{"name": image["repository"], "newTag": image["tag"]}]}
    (tmp_path / "kustomization.yaml").write_text(json.dumps(overlay))
    try:
        kube.kubectl("apply", "--server-side", "-k", tmp_path)
        job = own_space.run(sh("true"))
        job.ends("none")
        assert kube.kubectl("diff", "--server-side", "-k", tmp_path).stdout == ""
    finally:
        stop_operator(kube, "dispatch-system")
        kube.kubectl("delete", "-k", tmp_path, "--ignore-not-found")
    assert job.status["phase"] == "Succeeded"
