"""The Indexed Jobs that recovery is measured against. No one Job is best at every fault, so there are three."""

from dataclasses import dataclass

RETRIES = 100
# When both ranks fail, a backoff for each index doubles once, and one for the whole Job doubles twice.
_PER_INDEX = {"backoffLimitPerIndex": RETRIES}
_POLICY = {"podFailurePolicy": {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}}
_NO_TOLERANCE = [
    {"key": f"node.kubernetes.io/{taint}", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 0}
    for taint in ("unreachable", "not-ready")
]


@dataclass(frozen=True)
class Peer:
    key: str
    title: str
    job: dict
    pod: dict

    def create(self, space, name, twin):
        """Runs what the DispatchJob manifest `twin` would, on the same pod template."""
        spec = twin["spec"]
        template, ranks = spec["pod"], spec.get("nodes", 1)
        env = [
            {"name": key, "value": value}
            for key, value in (spec.get("env", {}) | {"LEADER": f"{name}-0.{name}"}).items()
        ]
        main = template["spec"]["containers"][0] | {"image": spec["image"], "command": spec["command"], "env": env}
        pod = template["spec"] | self.pod | {"containers": [main], "subdomain": name}
        job = {
            "completionMode": "Indexed",
            "completions": ranks,
            "parallelism": ranks,
            "template": template | {"spec": pod},
        }
        service = {"clusterIP": "None", "selector": {"job-name": name}, "publishNotReadyAddresses": True}
        space.kube.call("POST", f"{space.core}/services", {"metadata": {"name": name}, "spec": service})
        jobs = f"/apis/batch/v1/namespaces/{space.name}/jobs"
        space.kube.call("POST", jobs, {"metadata": {"name": name}, "spec": job | self.job})


POLICY = Peer("policy", "a Job with a podFailurePolicy", _PER_INDEX | _POLICY, {"restartPolicy": "Never"})
IN_PLACE = Peer("in-place", "a Job that restarts in place", _PER_INDEX, {"restartPolicy": "OnFailure"})
IMPATIENT = Peer(
    "impatient", "the same with tolerationSeconds: 0", IN_PLACE.job, IN_PLACE.pod | {"tolerations": _NO_TOLERANCE}
)
PEERS = POLICY, IN_PLACE, IMPATIENT


def fail_evicted_pods(space, name, node):
    """Does at once what a Job with a podFailurePolicy needs an administrator for.

    It replaces only pods that have Failed, and one on a node that stays cut off never does.
    """
    for pod in space.pods(f"job-name={name}"):
        evicted = "deletionTimestamp" in pod["metadata"] and pod["status"]["phase"] == "Running"
        if evicted and pod["spec"].get("nodeName") == node:
            path = f"{space.core}/pods/{pod['metadata']['name']}/status"
            space.kube.call("PATCH", path, {"status": {"phase": "Failed"}})


def listing(space):
    """What to show when a side does not recover."""
    return space.kube.kubectl("get", "dj,jobs,pods", "-n", space.name, "-o", "wide").stdout
