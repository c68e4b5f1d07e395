"""What the chart renders for its values."""

import shlex
import tomllib

import pytest
import typer
import yaml

from dispatch_operator.api.crds import crds
from dispatch_operator.backends import adapters
from dispatch_operator.controller.main import app
from dispatch_operator.core.plan.limits import Limits
from harness.chart import BASE, BASE_VALUES, CHART, ROOT, helm, kustomized, render, template

RELEASE = "dispatch-operator.dispatch-system"


@pytest.fixture(scope="module")
def default():
    return render()


def of_kind(documents, *kinds):
    return [document for document in documents if document["kind"] in kinds]


def container(documents):
    (deployment,) = of_kind(documents, "Deployment")
    return deployment["spec"]["template"]["spec"]["containers"][0]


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


def test_the_kustomize_base_is_the_chart_with_a_namespace_and_without_the_crds():
    def by_name(documents):
        return {(document["kind"], document["metadata"]["name"]): document for document in documents}

    base = by_name(kustomized(BASE))
    del base["Namespace", "dispatch-system"]

    assert base == by_name(render(**BASE_VALUES)), "run: PYTHONPATH=e2e .venv/bin/python -m harness.chart"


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


def test_the_operator_may_follow_every_kind_that_an_adapter_watches(default):
    watches = [watch for adapter in adapters().values() for watch in (*adapter.watches, *adapter.planning_watches)]
    needed = {(None, w.resource.group, w.resource.plural, verb) for w in watches for verb in ("list", "watch")}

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
