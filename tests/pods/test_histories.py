"""What is concluded from a pod's Events, in the orders of arrival that are hard to stage on a cluster."""

import asyncio
from datetime import timedelta

import pytest

from dispatch_adapters.kubernetes.pod import history
from dispatch_adapters.kubernetes.pod.finder import PodFinder, PodNaming
from dispatch_adapters.kubernetes.pod.watches import NODE_WATCH, POD_WATCH
from dispatch_operator.api.names import JOB_LABEL
from dispatch_operator.core.identity import fingerprint
from dispatch_operator.core.port import BackendError, JobRef, Recorded, Search
from dispatch_operator.kube.api import ApiError
from dispatch_operator.kube.cluster import Cluster

PROBED = {"livenessProbe": {"exec": {"command": ["false"]}}}
CREATING = {"waiting": {"reason": "ContainerCreating"}}


def at(second):
    return f"2020-01-01T00:00:{second:02}Z"


def exited(code=0):
    return {"terminated": {"exitCode": code, "startedAt": at(6), "finishedAt": at(20)}}


def event(words, container=None, second=19, uid="pod", type="Warning"):
    reason, _, message = words.partition(": ")
    about = {"name": "pod", "uid": uid} | ({"fieldPath": f"spec.containers{{{container}}}"} if container else {})
    return {"involvedObject": about, "reason": reason, "message": message, "type": type, "firstTimestamp": at(second)}


KILLING = event("Killing: Stopping container main", "main")
EVICTED = event('Evicted: Usage of EmptyDir volume "s" exceeds the limit "1Mi". ')
LIVENESS, STARTUP = (event(f"Unhealthy: {probe} probe failed", "main") for probe in ("Liveness", "Startup"))
SCHEDULED, STARTED = event("Scheduled", type="Normal"), event("Started", "main", type="Normal")
NO_SECRET = event('FailedMount: secret "creds" not found')


class World:
    """One node, pods that are each a job's only rank, and an API server that has nothing but Events."""

    def __init__(self):
        self.events, self.error, self.listings, self.version = [], None, 0, 0
        self.cluster = Cluster(self)
        metadata = {"name": "n", "uid": "n", "resourceVersion": "1", "creationTimestamp": at(0)}
        self.cluster.cache(NODE_WATCH).put({"metadata": metadata})
        naming = PodNaming(lambda job, pod: (1, 1, 0), lambda job, entry: entry.name)
        self.finder = PodFinder(self.cluster, lambda key: None, naming)

    async def pages(self, resource, namespace, *, fields):
        self.listings += 1
        if self.error:
            raise self.error
        yield {"items": [one | {"metadata": {"resourceVersion": str(n)}} for n, one in enumerate(self.events)]}

    def show(self, state, name="pod", *, sandbox=False, main=None, deleted=False, **status):
        self.version += 1
        metadata = {"namespace": "ns", "name": name, "uid": name, "resourceVersion": str(self.version)}
        metadata |= {"deletionTimestamp": at(20), "deletionGracePeriodSeconds": 1} if deleted else {}
        ready = {"type": "PodReadyToStartContainers", "status": str(sandbox)}
        containers = [{"name": "main", "state": state}] if state else []
        pod = {
            "metadata": metadata | {"labels": {JOB_LABEL: name}},
            "spec": {"nodeName": "n", "containers": [{"name": "main"} | (main or {})]},
            "status": {"startTime": at(5), "conditions": [ready], "containerStatuses": containers} | status,
        }
        self.cluster.cache(POD_WATCH).put(pod)

    async def find(self, name="pod", **search):
        recorded = [Recorded(1, 1, 0, name, fingerprint(name))]
        (found,), _ = await self.finder.find(JobRef("ns", name, "job"), Search(recorded, **search))
        return found.object


@pytest.fixture
def world(monkeypatch):
    monkeypatch.setattr(history, "_EVENT_DELAY", timedelta())
    return World()


@pytest.mark.parametrize("code", [0, 143])
@pytest.mark.parametrize(
    ("events", "cause", "words"),
    [
        ([EVICTED, KILLING], "unknown", "EmptyDir"),
        ([EVICTED], "unknown", "EmptyDir"),
        ([STARTUP, LIVENESS, KILLING], "unknown", "Liveness"),
        ([STARTUP, KILLING], "launch-failed", "Startup"),
        ([event("FailedPostStartHook: PostStartHook failed", "main"), KILLING], "launch-failed", "PostStartHook"),
        ([KILLING], "unknown", "Stopping container main"),
    ],
)
async def test_the_exit_of_a_main_that_the_kubelet_stopped_does_not_decide(world, events, cause, words, code):
    world.events = events
    world.show(exited(code))

    end = (await world.find()).end

    assert (end.cause, end.exit_code) == (cause, code)
    assert words in end.detail


@pytest.mark.parametrize(
    "events",
    [
        [],
        [STARTUP, LIVENESS],
        [event("Killing", "sidecar"), event("Unhealthy: Liveness probe failed", "sidecar")],
        [event("Killing", "main", second=21), event("Evicted", second=21)],
        [event("Killing", "main", uid="an-earlier-pod-of-this-name")],
    ],
)
async def test_a_success_stands_if_nobody_told_main_to_stop_before_it_ended(world, events):
    world.events = events
    world.show(exited(), main=PROBED)

    assert (await world.find()).end.cause == "none"
    assert world.listings == 1


@pytest.mark.parametrize(
    ("events", "second", "pause", "cause"),
    [
        ([LIVENESS], 20, 2, "none"),
        ([STARTUP], 19, 2, "none"),
        ([LIVENESS], 18, 2, "unknown"),
        ([LIVENESS], 20, 1, "unknown"),
        ([LIVENESS, EVICTED], 20, 2, "unknown"),
        ([event("Unhealthy: Liveness probe errored and resulted in unknown state", "main")], 20, 2, "unknown"),
    ],
)
async def test_an_exit_is_mains_own_if_a_probe_failed_but_term_was_still_held_back(world, events, second, pause, cause):
    world.events = [*events, KILLING | {"firstTimestamp": at(second)}]
    world.show(exited(), main=PROBED | {"lifecycle": {"preStop": {"sleep": {"seconds": pause}}}})

    assert (await world.find()).end.cause == cause


async def test_an_event_that_arrives_after_the_status_counts_and_so_does_a_later_status():
    late_event, late_status = worlds = World(), World()
    for world in worlds:
        world.show(exited(), phase="Running")
    finding = asyncio.gather(*(world.find() for world in worlds))
    await asyncio.sleep(0)

    late_event.events = [EVICTED]
    late_status.show(exited(), phase="Failed", reason="Terminated")

    assert [found.end.cause for found in await finding] == ["unknown", "preempted"]


async def test_an_end_that_was_seen_while_the_sandbox_stood_needs_no_events_unless_main_has_a_probe(world):
    for name, main in (("plain", None), ("pod", PROBED)):
        world.show(exited(), name, main=main, sandbox=True, phase="Running")
        world.show(exited(), name, main=main, phase="Succeeded")
    world.events = [LIVENESS, KILLING]

    assert ((await world.find("plain")).end.cause, world.listings) == ("none", 0)
    assert (await world.find()).end.cause == "unknown"


async def test_500_ends_that_the_operator_missed_share_one_listing_and_are_not_read_again(world):
    names = [f"pod-{number}" for number in range(500)]
    for name in names:
        world.show(exited(), name, phase="Succeeded")

    found = await asyncio.gather(*(world.find(name) for name in names * 2))

    assert ({one.end.cause for one in found}, world.listings) == ({"none"}, 1)


async def test_nothing_is_concluded_while_events_fail_to_list_but_a_missing_permission_holds_nothing_up(world, caplog):
    world.show(exited())
    world.error = ApiError(503, "unavailable")
    with pytest.raises(BackendError):
        await world.find()

    world.error = ApiError(403, "cannot list events")

    assert (await world.find()).end.cause == "none"
    assert "cannot list events" in caplog.text


@pytest.mark.parametrize(
    ("reason", "at_first"),
    [("UnexpectedAdmissionError", "launch-failed"), ("OutOfcpu", "no-capacity"), ("Evicted", "launch-failed")],
)
@pytest.mark.parametrize(
    ("events", "recorded", "had_started"),
    [
        ([SCHEDULED, STARTED], False, True),
        ([], True, True),
        ([], False, False),
        ([SCHEDULED, event("Started", "an-init-container")], True, False),
    ],
    ids=["the operator was down", "the Events expired", "nothing started", "only a peer started"],
)
async def test_a_refused_pod_is_node_lost_only_if_main_had_started(
    world, reason, at_first, events, recorded, had_started
):
    world.events = events
    world.show(None, phase="Failed", reason=reason, message="Pod was rejected: no devices")

    end = (await world.find(started=recorded)).end

    assert end.cause == ("node-lost" if had_started else at_first)
    assert "no devices" in end.detail


@pytest.mark.parametrize(
    ("events", "words"),
    [
        ([NO_SECRET], "creds"),
        ([NO_SECRET, event("FailedMount: Unable to attach or mount volumes: timed out")], "creds"),
        ([event("FailedAttachVolume: Multi-Attach error")], "Multi-Attach"),
        ([NO_SECRET, event("FailedCreatePodSandBox: no addresses left")], "no addresses"),
        ([event("NetworkNotReady: cni plugin not initialized")], "cni"),
    ],
)
async def test_what_holds_up_a_launch_is_named_while_it_waits_and_at_the_kubelets_deadline(world, events, words):
    world.events = [SCHEDULED, *events]
    world.show(CREATING)
    assert words in (await world.find()).waiting

    world.show(CREATING, phase="Failed", reason="DeadlineExceeded")

    end = (await world.find()).end
    assert end.cause == "launch-failed"
    assert words in end.detail


@pytest.mark.parametrize(
    ("events", "state", "sandbox"),
    [
        ([event("FailedScheduling: Insufficient cpu")], CREATING, False),
        ([event("FailedToRetrieveImagePullSecret"), event("DNSConfigForming")], CREATING, False),
        ([NO_SECRET, event("Pulling", "main", type="Normal")], CREATING, False),
        ([NO_SECRET], CREATING, True),
        ([], {"waiting": {}}, True),
    ],
)
async def test_a_failure_that_is_over_or_harmless_is_no_obstacle(world, events, state, sandbox):
    world.events = events
    world.show(state, sandbox=sandbox)

    assert (await world.find()).waiting is None


async def test_a_sidecar_that_fails_its_startup_probe_is_an_obstacle_until_it_passes(world):
    world.events = [event("Unhealthy: Startup probe failed: refused", "proxy")]
    for started, waiting in ((False, "container proxy: Unhealthy: Startup probe failed: refused"), (True, None)):
        sidecar = {"name": "proxy", "state": {"running": {}}, "started": started}
        world.show(CREATING, sandbox=True, initContainerStatuses=[sidecar])

        assert (await world.find()).waiting == waiting


@pytest.mark.parametrize(
    ("events", "by_node"),
    [
        ([EVICTED, KILLING], True),
        ([LIVENESS | {"count": 3, "lastTimestamp": at(18)}, KILLING], True),
        ([LIVENESS | {"count": 2, "lastTimestamp": at(18)}, KILLING], False),
        ([LIVENESS | {"count": 3, "lastTimestamp": at(9)}, KILLING], False),
        ([KILLING, LIVENESS | {"count": 3, "lastTimestamp": at(20)}], False),
        ([KILLING], False),
    ],
)
async def test_a_deleted_pod_says_whether_the_kubelet_was_stopping_it_already(world, events, by_node):
    world.events = events
    world.show(exited(), main={"livenessProbe": {"failureThreshold": 3}}, deleted=True)

    end = (await world.find()).end

    assert (end.cause, end.by_node, end.detail == "the pod was deleted") == ("unknown", by_node, not by_node)
