"""What the chart renders for its values."""

import json
import re
import shlex
import shutil
import tomllib
from pathlib import Path

import pytest
import typer
import yaml

from dispatch_operator.api.crds import crds
from dispatch_operator.backends import adapters
from dispatch_operator.controller.batch.store import BATCH_WATCH
from dispatch_operator.controller.job.store import JOB_WATCH
from dispatch_operator.controller.main import app
from dispatch_operator.controller.store import BACKEND_WATCH
from dispatch_operator.core.plan.limits import Limits
from harness import image
from harness.chart import BASE, BASE_VALUES, CHART, COPIED, ROOT, helm, kustomized, render, template

RELEASE = "dispatch-operator.dispatch-system"


@pytest.fixture(scope="module")
def default():
    return render()


def of_kind(documents, *kinds):
    return [document for document in documents if document["kind"] in kinds]


def pod(documents):
    (deployment,) = of_kind(documents, "Deployment")
    return deployment["spec"]["template"]["spec"]


def container(documents):
    return pod(documents)["containers"][0]


def operator_rights(documents):
    """Each as (namespace or None, group, resource, verb)."""
    bindings = of_kind(documents, "RoleBinding", "ClusterRoleBinding")
    bound = {binding["roleRef"]["name"] for binding in bindings if binding["subjects"][0]["kind"] == "ServiceAccount"}
    return {
        (role["metadata"].get("namespace"), group, resource, verb)
        for role in of_kind(documents, "Role", "ClusterRole")
        if role["metadata"]["name"] in bound
        for rule in role["rules"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }


def test_the_chart_lints_and_has_the_packages_version():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())

    helm("lint", "--strict", CHART)

    assert chart["appVersion"] == tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]


def test_a_packaged_chart_holds_the_crds_and_marks_them_to_be_kept(tmp_path):
    helm("package", CHART, "--destination", tmp_path)

    rendered = helm("template", next(tmp_path.glob("*.tgz"))).stdout

    found = of_kind(filter(None, yaml.safe_load_all(rendered)), "CustomResourceDefinition")
    assert {crd["metadata"]["name"]: crd["spec"] for crd in found} == {c["metadata"]["name"]: c["spec"] for c in crds()}
    assert [crd["metadata"]["annotations"]["helm.sh/resource-policy"] for crd in found] == ["keep"] * 3


def test_helm_3_renders_the_same_as_helm_4():
    monitoring = {"serviceMonitor": True, "alerts": True, "dashboard": {"enabled": True}}
    values = {"namespaces": ["a"], "deliverySecret": "b", "limits": {"jobValues": 2_000_000}, "monitoring": monitoring}
    values |= {"kubeflow": {"installRuntime": True}, "podSecurityContext": {"runAsUser": 1000770000}}

    assert helm("version", "--short", major=3).stdout.startswith("v3.")
    assert list(filter(None, yaml.safe_load_all(template(values, major=3).stdout))) == render(**values)


def test_the_kustomize_base_is_the_chart_with_a_namespace_and_without_the_crds():
    def by_name(documents):
        return {(document["kind"], document["metadata"]["name"]): document for document in documents}

    base = by_name(kustomized(BASE))
    del base["Namespace", "dispatch-system"]

    assert base == by_name(render(**BASE_VALUES)), "run: make generate"


@pytest.mark.parametrize("folder", COPIED)
def test_the_charts_copies_are_the_same_as_their_sources(folder):
    def files(root):
        return {path.name: path.read_text() for path in (root / folder).iterdir()}

    assert files(CHART / "files") == files(ROOT), "run: make generate"


def test_the_chart_and_the_base_render_alone_and_without_symbolic_links(tmp_path):
    def links(folder, names):
        return [name for name in names if Path(folder, name).is_symlink()]

    chart, base = (shutil.copytree(folder, tmp_path / folder.name, ignore=links) for folder in (CHART, BASE))
    values = {"kubeflow": {"installRuntime": True}, "monitoring": {"dashboard": {"enabled": True}}}

    assert helm("template", chart, values=values).stdout == helm("template", CHART, values=values).stdout
    assert kustomized(base) == kustomized(BASE)


def test_no_user_or_group_is_fixed_and_the_kubelet_can_tell_that_the_images_is_not_root(default):
    for documents in (default, kustomized(BASE)):
        assert re.findall("runAsUser|runAsGroup|fsGroup|supplementalGroups", json.dumps(pod(documents))) == []
        assert pod(documents)["securityContext"]["runAsNonRoot"] is True
    assert int(image.user().partition(":")[0]) > 0


def test_the_security_contexts_can_be_added_to_and_taken_from():
    documents = render(
        podSecurityContext={"runAsUser": 1000770000, "seccompProfile": None},
        securityContext={"readOnlyRootFilesystem": False, "capabilities": None},
    )

    assert pod(documents)["securityContext"] == {"runAsNonRoot": True, "runAsUser": 1000770000}
    assert container(documents)["securityContext"] == {
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": False,
    }


def test_values_reused_from_a_chart_without_security_contexts_leave_the_pod_restricted(default):
    assert pod(render(podSecurityContext=None, securityContext=None)) == pod(default)


def test_the_operator_takes_the_arguments_that_the_values_give_it():
    values = {"namespaces": ["a", "123"], "deliverySecret": "on-call", "extraArgs": ["--request-timeout", "5"]}
    arguments = container(render(**values))["args"]

    taken = typer.main.get_command(app).commands["run"].make_context("run", list(arguments)).params

    assert list(taken["namespace"]) == ["a", "123"], shlex.join(arguments)
    assert (taken["delivery_secret"], taken["request_timeout"]) == ("dispatch-system/on-call", 5)


def test_the_operator_takes_the_limits_in_either_form():
    limits = {"jobValues": 2_000_000, "batchValues": "1M", "objectSize": "2Mi", "totalPodSize": "1Gi"}
    limits |= {"totalPodEntries": 7, "totalPodValues": 8, "totalTemplateSize": 9}
    arguments = container(render(limits=limits))["args"]

    taken = typer.main.get_command(app).commands["run"].make_context("run", list(arguments)).params

    assert Limits.parse(taken["limit"]) == Limits(2_000_000, 1_000_000, 2 * 2**20, 2**30, 7, 8, 9)


def test_a_digest_takes_the_place_of_the_tag(default):
    digest = "sha256:" + "0" * 64

    assert container(default)["image"].startswith("dispatch-operator:0.")
    assert container(render(image={"tag": "x", "digest": digest}))["image"] == f"dispatch-operator@{digest}"


@pytest.mark.parametrize(
    "values",
    [
        {"namespace": ["a"]},
        {"namespaces": "a"},
        {"namespaces": [""]},
        {"admission": {"enabled": "false"}},
        {"leaseDuration": "0s"},
        {"deliverySecret": "a/b/c"},
        {"extraArgs": "--request-timeout=5"},
        {"limits": {"jobvalues": 1}},
        {"limits": {"objectSize": "2MB"}},
    ],
    ids=str,
)
def test_a_mistaken_value_is_refused_by_name(values):
    done = template(values, check=False)

    assert done.returncode
    assert next(iter(values)) in done.stderr


def test_the_operator_may_follow_every_kind_that_it_caches_and_repair_the_cache(default):
    watches = [watch for adapter in adapters().values() for watch in (*adapter.watches, *adapter.planning_watches)]
    needed = {
        (None, watch.resource.group, watch.resource.plural, verb)
        for watch in (*watches, JOB_WATCH, BATCH_WATCH, BACKEND_WATCH)
        for verb in ("list", "watch", *(() if watch.optional else ("get",)))
    }

    assert needed
    assert needed <= operator_rights(default)


def test_by_default_the_operator_has_no_wildcard_and_no_secret(default):
    assert [right for right in operator_rights(default) if {"*", "secrets"} & set(right)] == []


def test_for_listed_namespaces_only_cluster_scoped_kinds_are_granted_cluster_wide():
    rights = operator_rights(render(namespaces=["a", "b"]))

    wide = {resource for namespace, _, resource, _ in rights if namespace is None}
    assert wide == {"nodes", "dispatchbackends", "dispatchbackends/status", "clustertrainingruntimes", "records"}
    assert {namespace for namespace, _, resource, _ in rights if resource == "pods"} == {"a", "b"}


def test_secrets_are_granted_by_name():
    roles = of_kind(render(deliverySecret="on-call", backendSecrets=["hpc/login", "key"]), "Role")

    granted = {r["metadata"]["namespace"]: r["rules"] for r in roles if r["metadata"]["name"].endswith(":secrets")}

    rule = {"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"]}
    assert granted == {
        "hpc": [rule | {"resourceNames": ["login"]}],
        "dispatch-system": [rule | {"resourceNames": ["key", "on-call"]}],
    }


def test_only_view_and_edit_aggregate_and_only_if_asked(default):
    def aggregated(documents):
        return {
            (role["metadata"]["name"].removeprefix(f"{RELEASE}:"), label.rpartition("-")[2])
            for role in of_kind(documents, "ClusterRole")
            for label in role["metadata"]["labels"]
            if "aggregate-to" in label
        }

    assert aggregated(default) == {("view", "view"), ("edit", "edit"), ("edit", "admin")}
    assert aggregated(render(aggregateRoles=False)) == set()


def test_the_kubeflow_runtime_is_installed_on_request(default):
    runtime = yaml.safe_load((ROOT / "runtimes" / "dispatch-torch.yaml").read_text())

    assert runtime not in default
    assert runtime in render(kubeflow={"installRuntime": True})


def test_the_manual_explains_every_value():
    page = (ROOT / "docs" / "install.md").read_text()

    assert [key for key in yaml.safe_load((CHART / "values.yaml").read_text()) if f"`{key}" not in page] == []
