import pytest

from harness.chart import render


@pytest.mark.parametrize("namespaces", [[], ["team-a"]])
def test_the_operator_may_only_list_and_watch_the_leases_of_nodes(namespaces):
    granted = [one for one in render(namespaces=namespaces) if one["metadata"].get("namespace") == "kube-node-lease"]

    assert sorted(one["kind"] for one in granted) == ["Role", "RoleBinding"]
    rules = [rule for one in granted for rule in one.get("rules", ())]
    assert rules == [{"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["list", "watch"]}]


@pytest.mark.parametrize(("value", "granted"), [(False, False), (None, True)])
def test_the_right_is_left_out_only_if_that_is_asked_for(value, granted):
    namespaces = {one["metadata"].get("namespace") for one in render(watchNodeLeases=value)}

    assert ("kube-node-lease" in namespaces) == granted
