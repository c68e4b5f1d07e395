"""What only a pod's Events tell: what keeps it from starting, whether main had started, and whether it was stopped."""

import asyncio
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from dispatch_adapters.kubernetes.events import Event, Events, Listing
from dispatch_adapters.kubernetes.pod.signals import PodSignals
from dispatch_adapters.kubernetes.pod.state import History
from dispatch_adapters.kubernetes.pod.watches import PAUSE_BEFORE_TERM, pauses_before_term
from dispatch_operator.api.vocabulary import Cause
from dispatch_operator.core.port import End

STOPS: dict[str, Cause] = {
    "Evicted": "unknown",  # For its own use of storage. An eviction for the node's sake shows in the pod's status.
    "FailedPostStartHook": "launch-failed",
    "Unhealthy: Liveness probe failed": "unknown",  # One that "errored" counts for nothing.
    "Unhealthy: Startup probe failed": "launch-failed",
    "Killing": "unknown",
}
"""Why the kubelet stopped main, by how an Event's reason and message begin. The first that is found counts."""

_NO_OBSTACLES = ("FailedScheduling", "FailedBinding", "FailedToRetrieveImagePullSecret")
_VAGUE = "FailedMount: Unable to attach or mount volumes"
# The kubelet queues an Event before it acts, but sends Events and statuses separately, so either may arrive first.
_EVENT_DELAY = timedelta(seconds=3)


class Histories:
    """Reads the history of each pod whose status leaves its end in doubt, once."""

    def __init__(self, events: Events) -> None:
        self._events = events
        self._due: dict[str, datetime] = {}
        self._known: dict[str, History] = {}

    def of(self, uid: str) -> History:
        return self._known.get(uid) or History()

    def note(self, pod: PodSignals) -> None:
        """Takes each state of a pod. Most pass through one that clears up their end, and their Events are not read."""
        if pod.uid in self._known or not pod.has_ended:
            return
        if pod.ended_unprompted:
            self._known[pod.uid] = History()
        else:
            # In whole seconds, so that the pods which end in the same second share a listing.
            self._due.setdefault(pod.uid, (datetime.now(UTC) + _EVENT_DELAY).replace(microsecond=0))

    def forget(self, uid: str) -> None:
        self._due.pop(uid, None)
        self._known.pop(uid, None)

    async def read(self, pods: Sequence[PodSignals], *, execution_started: bool) -> set[str]:
        """Returns the UIDs of the pods that were in doubt.

        It waits for their Events to arrive. To report such a pod as running meanwhile could let a limit pass, and to
        leave it out could put the blame on a peer.
        """
        for pod in pods:
            self.note(pod)
        unread = (pod for pod in pods if pod.has_ended and pod.uid not in self._known)
        doubtful = [pod for pod in unread if pod.start_unclear or pod.may_be_stopped or pod.deleted_as_it_ran]
        if not doubtful:
            return set()
        # The Event of a stop that came before a deletion has had its time to arrive.
        due = max(self._due[pod.uid] - _EVENT_DELAY * pod.deleted_as_it_ran for pod in doubtful)
        await asyncio.sleep(min(due - datetime.now(UTC), _EVENT_DELAY).total_seconds())
        for pod in doubtful:
            if pod.start_unclear:
                events = await self._events.all_of(pod.pod)
                history = History(started=_had_started(pod, events, execution_started), obstacle=obstacle(pod, events))
            else:
                listing = await self._events.unusual(pod.pod["metadata"]["namespace"], due)
                history = History(stop=_stop(pod, events_of(pod, listing)))
            self._known[pod.uid] = history
        return {pod.uid for pod in doubtful}


def events_of(pod: PodSignals, listing: Listing) -> list[Event]:
    return [event for event in listing.get(pod.pod["metadata"]["name"], ()) if event.uid == pod.uid]


def obstacle(pod: PodSignals, events: Sequence[Event]) -> str | None:
    """What keeps main from starting. An Event stays after its failure is over, so later progress rules it out."""
    if sidecars := pod.starting_sidecars:
        probes = [e for e in events if e.container in sidecars and e.words.startswith("Unhealthy: Startup")]
        return f"container {probes[-1].container}: {probes[-1].words}" if probes else None
    failures: list[str] = []
    for event in events:
        if event.container:
            # The kubelet turns to containers only once the volumes and the sandbox are ready.
            failures.clear()
        elif event.warning and event.reason.startswith(("Failed", "NetworkNotReady")):
            failures += () if event.reason in _NO_OBSTACLES else (event.words,)
    return next(reversed([words for words in failures if not words.startswith(_VAGUE)] or failures), None)


def _had_started(pod: PodSignals, events: Sequence[Event], execution_started: bool) -> bool:
    """Events expire. Once the pod's first one has, we go by the record, which knows only of the first rank to start."""
    if any((event.reason, event.container) == ("Started", pod.main) for event in events):
        return True
    return execution_started and all(event.reason != "Scheduled" for event in events)


def _stop(pod: PodSignals, events: Sequence[Event]) -> End | None:
    # Both times are from the node's clock.
    ended_at = pod.main_ended_at
    earlier = [
        event
        for event in events
        if event.container in ("", pod.main) and not (ended_at and event.first_at and event.first_at > ended_at)
    ]
    if (order := next((event for event in earlier if event.reason in ("Evicted", "Killing")), None)) is None:
        return None
    why, cause = next((e, cause) for start, cause in STOPS.items() for e in earlier if e.words.startswith(start))
    if why.reason == "Unhealthy" and _ended_before_term(pod, order):
        return None
    return End(cause, order.first_at, f"the kubelet stopped {pod.main}: {why.words}", by_node=_led_to(why, order, pod))


def _ended_before_term(pod: PodSignals, order: Event) -> bool:
    ended_at, pause = pod.main_ended_at, timedelta(seconds=PAUSE_BEFORE_TERM)
    return bool(pauses_before_term(pod.checks) and ended_at and order.first_at and ended_at < order.first_at + pause)


def _led_to(why: Event, order: Event, pod: PodSignals) -> bool:
    """A deletion gives the same Killing Event. A probe is the reason only if it had just failed often enough."""
    if why.reason != "Unhealthy":
        return why.reason != "Killing"
    probe = pod.checks.get("livenessProbe" if why.words.startswith("Unhealthy: Liveness") else "startupProbe", {})
    just_failed = why.last_at and order.first_at and 0 <= (order.first_at - why.last_at).total_seconds() <= 1
    return bool(just_failed) and why.count >= probe.get("failureThreshold", 1)
