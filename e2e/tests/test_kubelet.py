"""What the kubelet does to a pod and its status does not say, on plain pods and on Kubeflow."""

import pytest

from harness.jobs import AWAIT_GO, causes, resubmit, sh, unique
from harness.upstream import PARENTS, on, pod_of
from harness.waiting import until

pytest_plugins = ["harness.upstream"]

KINDS = ("pods", *PARENTS)
SAVE_ON_TERM = "trap 'touch /mnt/shared/$DISPATCH_JOB.stopped; exit 0' TERM; touch /tmp/trapped"
WORK = "sleep 600 & wait"
FILL = "dd if=/dev/zero of=/tmp/big bs=1M count=5"
FAILS = {"exec": {"command": ["sh", "-c", "until [ -e /tmp/trapped ]; do sleep 0.1; done; false"]}}
GRACE = {"terminationGracePeriodSeconds": 20}


def run(space, kind, script, main=(), volume=None, pod_spec=(), **spec):
    """`main` has more fields of the main container, and `volume` is mounted in it at /tmp."""
    manifest = space.manifest(sh(script), pod_spec=GRACE | dict(pod_spec), **on(kind), **spec)
    pod = manifest["spec"]["pod"]["spec"]
    pod["containers"][0].update(main)
    if volume:
        pod["volumes"].append({"name": "own"} | volume)
        pod["containers"][0]["volumeMounts"].append({"name": "own", "mountPath": "/tmp"})
    return space.create(manifest)


def phase_of(job):
    return (pod_of(job) or {}).get("status", {}).get("phase")


def was_stopped(job):
    return (job.space.shared / f"{job.name}.stopped").exists()


def test_a_pod_that_is_evicted_for_its_storage_and_exits_0_is_no_success(served):
    script, small = f"{SAVE_ON_TERM}; {FILL}; {WORK}", {"emptyDir": {"sizeLimit": "1Mi"}}
    limited = {"resources": {"limits": {"ephemeral-storage": "1Mi"}}}
    evicted = [(run(served, kind, script, volume=small), "EmptyDir") for kind in KINDS]
    evicted.append((run(served, "pods", script, limited), "ephemeral"))
    dependent = served.run(sh("true"), after=[evicted[0][0].name])
    within_limits = run(served, "pods", "true", limited, small)

    within_limits.ends("none")
    for job, words in evicted:
        # The kubelet measures a volume every one to two minutes.
        job.settles(timeout=400)
        assert words in job.ends("unknown")["outcome"]["detail"]
        assert was_stopped(job)
    dependent.ends("launch-failed")
    assert dependent.runs() == []


@pytest.mark.parametrize("kind", ["pods", "PyTorchJob"])
def test_a_main_that_is_stopped_over_a_probe_or_a_hook_and_exits_0_is_no_success(served, kind):
    probe = FAILS | {"periodSeconds": 1, "timeoutSeconds": 30}
    checks = [
        ("unknown", "Liveness probe failed", {"livenessProbe": probe}),
        ("launch-failed", "Startup probe failed", {"startupProbe": probe}),
        ("launch-failed", "PostStartHook failed", {"lifecycle": {"postStart": FAILS}}),
    ]
    jobs = [run(served, kind, f"{SAVE_ON_TERM}; {WORK}", main) for _, _, main in checks]
    patient = run(served, kind, f"{SAVE_ON_TERM}; {AWAIT_GO}", {"livenessProbe": probe | {"failureThreshold": 999}})

    for job, (cause, words, _) in zip(jobs, checks, strict=True):
        (execution,) = job.ends(cause)["executions"]
        assert (execution["exitCode"], words in execution["detail"]) == (0, True)
    patient.go()
    patient.ends("none")


def test_a_probe_that_fails_because_main_exits_under_it_does_not_change_the_verdict(served):
    def probed(check):
        probe = {"exec": {"command": ["sh", "-c", check]}, "periodSeconds": 1, "timeoutSeconds": 60}
        return {"livenessProbe": probe | {"failureThreshold": 1}}

    slow, await_probe = probed("touch /tmp/probed; sleep 50"), "until [ -e /tmp/probed ]; do sleep 0.1; done"
    succeeds = [run(served, kind, await_probe, slow) for kind in ("pods", "PyTorchJob")]
    fails = run(served, "pods", f"{await_probe}; exit 3", slow, hangTimeout="10m")
    stopped = run(served, "pods", f"{SAVE_ON_TERM}; {WORK}", probed("[ ! -e /tmp/trapped ]"))

    for job in succeeds:
        job.ends("none")
    assert fails.ends("non-zero-exit")["executions"][0]["exitCode"] == 3
    assert stopped.ends("unknown")["executions"][0]["exitCode"] == 0


@pytest.mark.parametrize(("failures", "cause", "rank"), [(1, "unknown", 1), (999, "non-zero-exit", 0)])
def test_a_stop_by_the_kubelet_outranks_a_peers_exit_but_a_mere_failed_probe_does_not(space, failures, cause, rank):
    probe = {"exec": {"command": ["sh", "-c", "[ ! -e /tmp/sick ]"]}, "periodSeconds": 1, "timeoutSeconds": 30}
    script = f"""
        go=/mnt/shared/$DISPATCH_JOB.go
        [ $DISPATCH_RANK = 0 ] && {{ touch $go.ready; {AWAIT_GO}; exit 1; }}
        trap 'touch $go; until [ -e $go.on ]; do sleep 0.1; done; exit 0' TERM
        until [ -e $go.ready ]; do sleep 0.1; done; touch /tmp/sick; {WORK}
    """
    grace = {"terminationGracePeriodSeconds": 90}
    job = run(space, "pods", script, {"livenessProbe": probe | {"failureThreshold": failures}}, None, grace, nodes=2)
    if cause == "non-zero-exit":
        failed = f"reason=Unhealthy,involvedObject.uid={until(lambda: pod_of(job, 1), 'a pod')['metadata']['uid']}"
        until(lambda: space.kube.items(f"{space.core}/events", fieldSelector=failed), "the probe to fail")
        job.go()

    until(lambda: "deletionTimestamp" in (pod_of(job, 1) or {}).get("metadata", ()), "rank 1 to be deleted")
    (space.shared / f"{job.name}.go.on").touch()

    assert job.ends(cause)["executions"][0]["rank"] == rank


def test_what_the_kubelet_did_while_no_operator_ran_is_found_out(own_space, operator):
    operator.start()
    # The kubelet stops a container whose image is changed, and then runs it again.
    changed = run(own_space, "pods", f"[ -e /mnt/shared/$DISPATCH_JOB.stopped ] && exit; {SAVE_ON_TERM}; {WORK}")
    probe = {"exec": {"command": ["sh", "-c", "[ ! -e /mnt/shared/sick ]"]}, "periodSeconds": 1, "timeoutSeconds": 30}
    probed = run(own_space, "pods", f"{SAVE_ON_TERM}; {WORK}", {"livenessProbe": probe})
    hog = f"{SAVE_ON_TERM}; {AWAIT_GO}; dd if=/dev/zero of=/dev/null bs=200M count=1; touch /mnt/shared/killed; {WORK}"
    starved = run(own_space, "pods", hog, resources={"memory": "32Mi"})
    late, done = run(own_space, "pods", f"{SAVE_ON_TERM}; {WORK}"), run(own_space, "pods", AWAIT_GO)
    jobs = {changed: "unknown", probed: "unknown", starved: "out-of-memory", late: "time-limit", done: "none"}
    for job in jobs:
        job.reaches("Running")
    operator.kill()

    starved.go()
    # On cgroup v1 the shell outlives its child. On v2 the whole container is killed.
    until(lambda: (own_space.shared / "killed").exists() or phase_of(starved) == "Failed", "the OOM kill")
    done.go()
    (own_space.shared / "sick").touch()
    image = {"op": "replace", "path": "/spec/containers/0/image", "value": "busybox:latest"}
    own_space.kube.call("PATCH", changed.pod_path(), [image])
    for job in (starved, late):
        own_space.kube.call("PATCH", job.pod_path(), {"spec": {"activeDeadlineSeconds": 2}})
    until(lambda: {phase_of(job) for job in jobs} <= {"Succeeded", "Failed"}, "the pods to end")
    operator.start()

    for job, cause in jobs.items():
        job.ends(cause)


def test_a_missing_secret_or_configmap_is_named_while_the_pod_waits_and_at_the_end(served):
    secret, config = unique("secret"), unique("config")
    patient = run(served, "pods", "true", volume={"secret": {"secretName": secret}})
    bounded = [run(served, kind, "true", volume={"configMap": {"name": config}}, launchLimit="15s") for kind in KINDS]

    assert patient.says(f'secret "{secret}" not found')["phase"] == "Queued"
    served.kube.call("POST", f"{served.core}/secrets", {"metadata": {"name": secret}})

    for job in bounded:
        assert f'configmap "{config}" not found' in job.ends("launch-failed")["outcome"]["detail"]
    patient.ends("none")


def test_a_sandbox_that_cannot_be_made_is_named(served):
    sysctls = [{"name": "net.ipv4.ip_local_port_range", "value": "nonsense"}]
    job = run(served, "pods", "true", pod_spec={"securityContext": {"sysctls": sysctls}})

    job.says("FailedCreatePodSandBox")

    job.delete()


@pytest.mark.parametrize("kind", ["pods", "PyTorchJob"])
def test_the_leaders_name_resolves_on_the_hosts_network(served, kind):
    script = f"""
        [ $DISPATCH_RANK = 0 ] && {{ {AWAIT_GO}; exit; }}
        until ping -c1 -W1 $DISPATCH_LEADER; do sleep 0.2; done; touch /mnt/shared/$DISPATCH_JOB.go
    """
    job = run(served, kind, script, pod_spec={"hostNetwork": True}, nodes=2)

    assert causes(job.ends("none")) == ["none"]


@pytest.mark.disruptive
def test_a_reboot_is_node_lost_once_main_has_started_whether_or_not_the_node_takes_the_pod_back(served, nodes):
    label, node = unique("boot"), "/api/v1/nodes/node-2"
    served.kube.call("PATCH", node, {"metadata": {"labels": {label: "first"}}})
    taken_back, refused = ({"nodeSelector": one} for one in ({"kubernetes.io/hostname": "node-2"}, {label: "first"}))
    fields = {"nodeLostAfter": "10m"}
    script = f"[ $DISPATCH_EPOCH = 2000000 ] || {{ {WORK}; }}"
    recovers = run(served, "pods", script, pod_spec=taken_back, rules=[resubmit("node-lost")], **fields)
    lost = [run(served, kind, WORK, pod_spec=taken_back, **fields) for kind in PARENTS]
    turned_away = [run(served, kind, WORK, pod_spec=refused, **fields) for kind in KINDS]
    init = {"initContainers": [{"name": "fetch", "image": "busybox", "command": ["sleep", "600"]}]}
    unstarted = [run(served, "pods", WORK, pod_spec=where | init, **fields) for where in (taken_back, refused)]
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"spread": label}}}
    apart = {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}
    spread = {"pod": {"metadata": {"labels": {"spread": label}}}, "pod_spec": apart}
    pair = run(served, "pods", f"{AWAIT_GO}; exit 1", nodes=2, **spread, **fields)
    until(lambda: [pod["status"]["phase"] for pod in pair.pods()] == ["Running"] * 2, "both ranks")
    for job in (recovers, *lost, *turned_away):
        job.reaches("Running")
    for job in unstarted:
        until(lambda job=job: '"running"' in served.kube.request("GET", job.pod_path()).text, "the init container")
    served.kube.call("PATCH", node, {"metadata": {"labels": {label: None}}})

    nodes.reboot("node-2")
    pair.go()

    assert pair.ends("node-lost")["executions"][0]["node"] == "node-2", "and not its peer's exit"
    assert causes(recovers.ends("none")) == ["node-lost", "none"]
    for job in lost:
        job.ends("node-lost")
    for job in turned_away:
        assert "NodeAffinity" in job.ends("node-lost")["outcome"]["detail"]
    for job in unstarted:
        job.ends("launch-failed")
