"""A namespace to apply jobs in, and a job to watch."""

import json
import uuid

from dispatch_operator.api.names import API_VERSION, UID_LABEL
from dispatch_operator.core.progress import MARKER
from harness.waiting import until

NOTE_RUN = 'echo "$DISPATCH_EPOCH $DISPATCH_RANK $DISPATCH_ATTEMPT" >> "/mnt/shared/$DISPATCH_JOB.runs"'
AWAIT_GO = 'until [ -e "/mnt/shared/$DISPATCH_JOB.go" ]; do sleep 0.1; done'
"""Goes on once the test calls `go`."""


def unique(prefix):
    return f"{prefix}-{uuid.uuid4().hex[:6]}"


def sh(script):
    """A command that notes each of its runs where the test can count them."""
    return ["sh", "-c", f"{NOTE_RUN}\n{script}"]


def resubmit(*causes, budget=1, **more):
    return {"causes": list(causes), "action": "resubmit", "budget": budget, **more}


class Space:
    """Its pods see one folder as /mnt/shared, which the test sees as `shared`."""

    def __init__(self, kube, name=None):
        self.kube = kube
        self.name = name or unique("test")
        self.shared = kube.sandbox.shared / self.name
        self.shared.mkdir()
        self.core = f"/api/v1/namespaces/{self.name}"
        self.jobs = f"/apis/{API_VERSION}/namespaces/{self.name}/dispatchjobs"
        self.batches = f"/apis/{API_VERSION}/namespaces/{self.name}/dispatchbatches"
        kube.call("POST", "/api/v1/namespaces", {"metadata": {"name": self.name}})
        until(lambda: kube.get(f"{self.core}/serviceaccounts/default"), "the default ServiceAccount")

    def manifest(self, command, name=None, *, rules=(), node=None, pod_spec=None, **spec):
        template = {
            "terminationGracePeriodSeconds": 1,
            "volumes": [{"name": "shared", "hostPath": {"path": f"/mnt/shared/{self.name}"}}],
            "containers": [],
        } | (pod_spec or {})
        main = {"name": "main", "volumeMounts": [{"name": "shared", "mountPath": "/mnt/shared"}]}
        template["containers"] = [main, *template["containers"]]
        if node:
            template["nodeSelector"] = {"kubernetes.io/hostname": node}
        spec = {"image": "busybox", "command": command} | spec
        spec["pod"] = spec.get("pod", {}) | {"spec": template}
        spec["policy"] = spec.get("policy", {}) | {"rules": list(rules)}
        metadata = {"name": name or unique("job"), "namespace": self.name}
        return {"apiVersion": API_VERSION, "kind": "DispatchJob", "metadata": metadata, "spec": spec}

    def run(self, *arguments, **options):
        return self.create(self.manifest(*arguments, **options))

    def create(self, manifest):
        return Job(self, self.kube.call("POST", self.jobs, manifest))

    def apply(self, manifest, *flags):
        self.kube.kubectl("apply", "-n", self.name, "-f", "-", *flags, stdin=json.dumps(manifest))
        return Job(self, self.kube.get(f"{self.jobs}/{manifest['metadata']['name']}"))

    def claim(self, name):
        """A PersistentVolumeClaim on the shared folder."""
        terms = {"accessModes": ["ReadWriteMany"], "storageClassName": self.name}
        volume = terms | {"capacity": {"storage": "1Gi"}, "hostPath": {"path": f"/mnt/shared/{self.name}"}}
        self.kube.call("POST", "/api/v1/persistentvolumes", {"metadata": {"name": self.name}, "spec": volume})
        claim = terms | {"resources": {"requests": volume["capacity"]}}
        self.kube.call("POST", f"{self.core}/persistentvolumeclaims", {"metadata": {"name": name}, "spec": claim})

    def set_quota(self, pods):
        path, hard = f"{self.core}/resourcequotas", {"pods": str(pods)}
        if self.kube.get(f"{path}/quota"):
            self.kube.call("PATCH", f"{path}/quota", {"spec": {"hard": hard}})
        else:
            self.kube.call("POST", path, {"metadata": {"name": "quota"}, "spec": {"hard": hard}})
        until(lambda: self.kube.get(f"{path}/quota")["status"].get("hard") == hard, "the quota")

    def evict(self, name):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        self.kube.call("POST", f"{self.core}/pods/{name}/eviction", eviction)

    def pods(self, selector=""):
        return self.kube.items(f"{self.core}/pods", labelSelector=selector)

    def clear(self):
        """Needs no operator."""
        self.kube.request("DELETE", f"/api/v1/namespaces/{self.name}")
        for path in (self.jobs, f"{self.core}/pods"):
            for left in self.kube.items(path):
                self.kube.request("PATCH", f"{path}/{left['metadata']['name']}", {"metadata": {"finalizers": None}})
        self.kube.request("DELETE", f"{self.core}/pods", gracePeriodSeconds=1)


class Job:
    def __init__(self, space, document):
        self.space, self.kube = space, space.kube
        self.name, self.uid = document["metadata"]["name"], document["metadata"]["uid"]
        self.path = f"{space.jobs}/{self.name}"

    @property
    def status(self):
        return self.kube.get(self.path)["status"]

    def until(self, test, what, timeout=90):
        def passing():
            status = self.status
            return status if "phase" in status and test(status) else None

        return until(passing, f"{self.name}: {what}", timeout, lambda: json.dumps(self.status, indent=1))

    def reaches(self, phase):
        final = ("Succeeded", "Failed", "Cancelled")
        status = self.until(lambda status: status["phase"] in (phase, *final), phase)
        assert status["phase"] == phase, json.dumps(status, indent=1)
        return status

    def says(self, words):
        return self.until(lambda status: words in status["message"], f"the message {words!r}")

    def settles(self, timeout=90):
        return self.until(lambda status: holds(status, "Settled"), "Settled", timeout)

    def ends(self, cause, timeout=90):
        """Settles with this cause, where `none` is success."""
        status = self.settles(timeout)
        assert status["outcome"]["cause"] == cause, json.dumps(status, indent=1)
        return status

    def escalation(self, escalation_id):
        """Waits until it is committed and announced."""

        def announced(status):
            return [e for e in status.get("escalations", ()) if e["id"] == escalation_id and "announcedAt" in e]

        (only,) = announced(self.until(announced, escalation_id))
        return only

    def escalates_once(self, escalation_id, operator):
        """The escalation, after a restarted operator has looked at the job and left it and its Event alone."""
        first = self.escalation(escalation_id)
        operator.restart()
        assert self.answer("ack", "no-such-escalation")["result"] == "ignored"
        assert self.escalation(escalation_id) == first
        assert sum(e["message"].startswith(f"{escalation_id}: ") for e in self.events(type="Warning")) == 1
        assert holds(self.status, "Escalated")
        return first

    def follow(self, text):
        """Runs the kubectl command that a message ends with."""
        self.kube.shell(text[text.rindex("kubectl patch") :])

    def patch(self, **spec):
        self.kube.call("PATCH", self.path, {"spec": spec})

    def answer(self, action, target=None, **more):
        answer = {"id": unique(action), "action": action, "target": target, **more}
        self.patch(answers=[{key: value for key, value in answer.items() if value}])

        def recorded(status):
            return [a for a in status.get("answers", ()) if a["id"] == answer["id"]]

        return recorded(self.until(recorded, "the answer"))[0]

    def delete(self):
        self.kube.call("DELETE", self.path)

    def pods(self):
        return sorted(self.space.pods(f"{UID_LABEL}={self.uid}"), key=lambda pod: pod["metadata"]["name"])

    def pod_path(self, rank=0):
        """That of the rank's latest pod."""
        names = [p["metadata"]["name"] for p in self.pods() if p["metadata"]["name"].endswith(f"-{rank}")]
        return f"{self.space.core}/pods/{names[-1]}"

    def evict(self, rank=0):
        self.space.evict(self.pod_path(rank).rpartition("/")[2])

    def log(self, rank=0):
        return MARKER.sub(b"", self.raw_log(rank).encode()).decode()

    def raw_log(self, rank=0):
        return self.kube.request("GET", f"{self.pod_path(rank)}/log", container="main").content.decode()

    def events(self, **fields):
        selector = ",".join(f"{key}={value}" for key, value in {"involvedObject.uid": self.uid, **fields}.items())
        return self.kube.items(f"{self.space.core}/events", fieldSelector=selector)

    def runs(self):
        """The epoch and rank of each run, as the processes themselves wrote them."""
        file = self.space.shared / f"{self.name}.runs"
        lines = file.read_text().splitlines() if file.exists() else ()
        return sorted((int(line.split()[0]), int(line.split()[1])) for line in lines)

    def has_run(self, count):
        until(lambda: len(self.runs()) >= count, f"{count} runs", show=lambda: json.dumps(self.status, indent=1))

    def go(self):
        (self.space.shared / f"{self.name}.go").touch()


def holds(status, condition):
    return any(c["type"] == condition and c["status"] == "True" for c in status.get("conditions", ()))


def causes(status):
    return [execution.get("cause") for execution in status.get("executions", ())]


def attempt_states(status, submission=-1):
    return [attempt["state"] for attempt in status["submissions"][submission]["attempts"]]
