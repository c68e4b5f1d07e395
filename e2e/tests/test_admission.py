"""The chart's admission policies on the real API server, bound to one namespace and with no operator."""

import json

import pytest

from dispatch_operator.api.names import API_VERSION
from dispatch_operator.core.uploads import LABEL
from harness.chart import render
from harness.jobs import Space
from harness.waiting import until

OPERATOR = "system:serviceaccount:dispatch-system:dispatch-operator"
ONLY_OURS = "the operator may write only"


@pytest.fixture(scope="module")
def team(kube):
    team = Space(kube)
    policies = [one for one in render() if one["kind"].startswith("ValidatingAdmissionPolicy")]
    for one in policies:
        one["metadata"]["name"] += f".{team.name}"
        if "policyName" in one["spec"]:
            one["spec"]["policyName"] += f".{team.name}"
            selector = {"matchLabels": {"kubernetes.io/metadata.name": team.name}}
            one["spec"]["matchResources"] = {"namespaceSelector": selector}
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": policies})
    kube.kubectl("create", "-f-", stdin=listed)
    kube.kubectl("create", "role", "writer", "-n", team.name, "--verb=*", "--resource=configmaps,dispatchjobs")
    kube.kubectl("create", "rolebinding", "writer", "-n", team.name, "--role=writer", f"--user={OPERATOR}")
    until(lambda: ONLY_OURS in refusal(team, "create", "configmap", "other"), "the policy to take effect")
    yield team
    kube.kubectl("delete", "-f-", stdin=listed)
    team.clear()


def refusal(team, *arguments, stdin=None):
    """Empty if the account may do it. It may create no pods."""
    flags = ("-n", team.name, "--as", OPERATOR, "--dry-run=server")
    done = team.kube.kubectl(*arguments, *flags, stdin=stdin, check=False)
    return done.stderr if done.returncode else ""


def patching(team, kind, name, **patch):
    return refusal(team, "patch", kind, name, "--type=merge", "-p", json.dumps(patch))


def owner(job, **changes):
    return {"apiVersion": API_VERSION, "kind": "DispatchJob", "name": job.name, "uid": job.uid} | changes


def test_the_operator_may_add_a_job_or_batch_to_the_owners_of_an_upload_and_nothing_else(team):
    first, second = (team.run(["true"], planOnly=True) for _ in range(2))
    for name, size in {"code": 4, "largest": 1_398_100, "settings": 4}.items():
        labels = {} if name == "settings" else {LABEL: "true"}
        metadata = {"name": name, "labels": labels, "ownerReferences": [owner(first)]}
        team.kube.call("POST", f"{team.core}/configmaps", {"metadata": metadata, "binaryData": {"a": "B" * size}})
    both = {"ownerReferences": [owner(first), owner(second, kind="DispatchBatch")]}

    assert patching(team, "configmap", "code", metadata=both) == ""
    assert patching(team, "configmap", "largest", metadata=both) == ""
    assert ONLY_OURS in patching(team, "configmap", "settings", metadata=both)
    assert ONLY_OURS in patching(team, "configmap", "settings", metadata=both | {"labels": {LABEL: "true"}})
    for patch in (
        {"metadata": both, "binaryData": {"a": "AAAA"}},
        {"metadata": both | {"labels": None}},
        {"metadata": {"ownerReferences": [owner(second)]}},
        {"metadata": {"ownerReferences": [owner(first), owner(second, apiVersion="v1", kind="Pod")]}},
    ):
        assert ONLY_OURS in patching(team, "configmap", "code", **patch)


def test_the_operator_may_write_results_only_for_a_batch(team):
    job = team.run(["true"], planOnly=True)

    def creating(name, kind, **metadata):
        metadata |= {"name": name, "ownerReferences": [owner(job, kind=kind)]}
        document = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}
        return refusal(team, "create", "-f-", stdin=json.dumps(document))

    assert creating("sweep-results", "DispatchBatch") == creating("job-output", "DispatchJob") == ""
    assert ONLY_OURS in creating("sweep-results", "DispatchJob")
    assert ONLY_OURS in creating("new", "DispatchJob", labels={LABEL: "true"})


def test_someone_who_may_only_cancel_cannot_have_the_job_deleted(team):
    job = team.run(["true"], planOnly=True)

    def setting(**spec):
        return patching(team, "dispatchjob", job.name, spec=spec)

    until(lambda: "you may only set spec.cancel" in setting(cancel=True, ttlAfterFinished="0s"), "a refusal")
    assert setting(cancel=True) == ""
