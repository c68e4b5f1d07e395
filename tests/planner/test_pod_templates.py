"""What the pods backend says of `spec.pod`."""

import pytest

from dispatch_adapters.kubernetes.manifests.plain_pod import plain_pod
from dispatch_operator.api.job import JobSpec
from dispatch_operator.core.port import JobRef, Request
from planner.planning import planned, policy, refused, rule

PODS = {"backend": "pods"}
MAIN = "spec.pod.spec.containers[main]"
CLAIM = {"checkpoint": {"claimName": "c"}}


def pod(**spec):
    return PODS | {"pod": {"spec": spec}}


def main(**fields):
    return pod(containers=[{"name": "main", **fields}])


def metadata(**fields):
    return PODS | {"pod": {"metadata": fields}}


@pytest.mark.parametrize(
    ("fields", "end"),
    [
        (PODS | {"pod": {"containers": []}}, "spec.pod.containers: no such field; choose from metadata, spec"),
        (pod(nodeSelecter={}), "nodeSelecter: no such field; did you mean nodeSelector?"),
        (pod(containers={"name": "main"}), "containers: must be a list"),
        (pod(containers=["main"]), "containers[0]: must be a mapping"),
        (pod(containers=[{"image": "x"}]), "containers[0].name: is required; add it"),
        (pod(volumes=[{"name": 5}]), "volumes[0].name: must be a string; put it in quotes"),
        (pod(hostname=["a"]), "hostname: must be a single value"),
        (pod(hostPID="true"), "hostPID: must be true or false, without quotes"),
        (pod(terminationGracePeriodSeconds="5"), "Seconds: must be a whole number, without quotes"),
        (metadata(labels={"team": 7}), "labels.team: must be a string; put it in quotes"),
        (main(env=[{"name": "A", "value": 1}]), "env[0].value: must be a string; put it in quotes"),
        (main(volumeMounts=[{"name": "a"}]), "volumeMounts[0].mountPath: is required; add it"),
    ],
)
def test_a_misshapen_template_is_invalid(fields, end):
    assert refused("Invalid", 1, fields).endswith(end)


@pytest.mark.parametrize(
    ("fields", "start"),
    [
        (metadata(name="x"), "spec.pod.metadata.name: is set by the operator"),
        (metadata(labels={"dispatch-operator.dev/x": "1"}), "spec.pod.metadata.labels.dispatch-operator.dev/x: keys"),
        (metadata(annotations={"dispatch-operator.dev/x": "1"}), "spec.pod.metadata.annotations.dispatch-operator"),
        (metadata(labels={"kueue.x-k8s.io/queue-name": "q"}), "spec.pod.metadata.labels.kueue.x-k8s.io/queue-name"),
        (pod(nodeName="n"), "spec.pod.spec.nodeName: would bypass the gate"),
        (main(args=["x"]), f"{MAIN}.args: would be added"),
        (main(restartPolicy="Always"), f"{MAIN}.restartPolicy: would rerun a rank"),
        (main(env=[{"name": "DISPATCH_X"}]), f"{MAIN}.env[DISPATCH_X]: names starting"),
        (pod(containers=[{"name": "main"}] * 2), "spec.pod.spec: two containers are named main"),
        (pod(initContainers=[{"name": "main"}]), "spec.pod.spec: two containers are named main"),
        (pod(containers=[{"name": "trainer"}]), "spec.pod.spec.containers[trainer]: has no image"),
        (PODS | {"image": None}, "spec.image: is required"),
        (PODS | {"checkpoint": {"volume": "v"}}, "spec.checkpoint.volume: spec.pod.spec.volumes has no v; add it"),
        (
            pod(volumes=[{"name": "data"}]) | {"checkpoint": {"volume": "date"}},
            "spec.checkpoint.volume: spec.pod.spec.volumes has no date; did you mean data?",
        ),
    ],
)
def test_a_template_that_would_break_the_job_is_invalid(fields, start):
    assert refused("Invalid", 1, fields).startswith(start)


@pytest.mark.parametrize(
    ("fields", "path"),
    [
        (pod(restartPolicy="OnFailure"), "spec.pod.spec.restartPolicy"),
        (pod(priorityClassName="low") | {"priority": "high"}, "spec.pod.spec.priorityClassName"),
        (pod(hostname="mine") | {"nodes": 2}, "spec.pod.spec.hostname"),
        (
            pod(volumes=[{"name": "dispatch-helpers", "emptyDir": {}}]) | CLAIM,
            "spec.pod.spec.volumes[dispatch-helpers]",
        ),
        (main(image="other"), f"{MAIN}.image"),
        (main(command=["true", "more"]), f"{MAIN}.command"),
        (main(env=[{"name": "A", "value": "2"}]) | {"env": {"A": "1"}}, f"{MAIN}.env[A].value"),
        (main(env=[{"name": "A", "valueFrom": {}}]) | {"env": {"A": "1"}}, f"{MAIN}.env[A]"),
        (
            main(resources={"limits": {"memory": "2Gi"}}) | {"resources": {"memory": "1Gi"}},
            f"{MAIN}.resources.limits.memory",
        ),
        (
            main(volumeMounts=[{"name": "x", "mountPath": "/dispatch/checkpoints"}]) | CLAIM,
            f"{MAIN}.volumeMounts[/dispatch/checkpoints].name",
        ),
    ],
)
def test_a_value_that_differs_from_ours_is_a_conflict(fields, path):
    assert refused("Invalid", 1, fields).startswith(f"{path}: conflicts")


@pytest.mark.parametrize(
    "fields",
    [
        main(image="busybox") | {"image": None},
        main(resources={"requests": {"cpu": 2}, "limits": {"cpu": 2.5}}) | {"resources": {"cpu": "2"}},
        main(env=[{"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}]),
        main(readinessProbe={"httpGet": {"port": 80}}, livenessProbe={"tcpSocket": {"port": "web"}}),
        pod(restartPolicy="Never", containers=[{"name": "proxy", "image": "envoy"}]),
        pod(volumes=[{"name": "v", "emptyDir": {"sizeLimit": 1000}}]) | {"checkpoint": {"volume": "v"}},
        metadata(labels={"team": "a"}, creationTimestamp=None, finalizers=["dispatch-operator.dev/record"]),
    ],
)
def test_a_template_that_adds_or_agrees_is_planned(fields):
    assert planned(fields).resolved.backend.adapter == "pods"


def test_what_pods_cannot_express_is_unsupported():
    assert "use claimName, volume or url" in refused("Unsupported", 3, PODS | {"checkpoint": {"path": "/scratch"}})
    assert "cannot requeue" in refused("Unsupported", 8, PODS | policy(rule("requeue")))


@pytest.mark.parametrize(
    ("nodes", "given", "policy", "warned"),
    [
        (2, {"hostNetwork": True}, "ClusterFirstWithHostNet", False),
        (2, {"hostNetwork": True, "dnsPolicy": "ClusterFirst"}, "ClusterFirstWithHostNet", False),
        (2, {"hostNetwork": True, "dnsPolicy": "Default"}, "Default", True),
        (2, {"dnsPolicy": "None"}, "None", True),
        (2, {"hostNetwork": False}, None, False),
        (1, {"hostNetwork": True}, None, False),
        (1, {"dnsPolicy": "Default"}, "Default", False),
    ],
)
def test_ranks_use_the_clusters_dns_or_the_plan_warns_that_they_do_not(nodes, given, policy, warned):
    fields = pod(**given) | {"nodes": nodes, "image": "busybox", "command": ["true"]}
    plan = planned(fields)

    made = plain_pod(Request(JobRef("ns", "job", "uid"), JobSpec.model_validate(fields), plan.resolved, 1, 1, 1), 0)

    assert made["spec"].get("dnsPolicy") == policy
    assert any("DISPATCH_LEADER may not resolve" in line for line in plan.summary) is warned
