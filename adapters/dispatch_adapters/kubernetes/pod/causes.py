"""Why a pod ended. The tables map Kubernetes' signals to causes.

Of what was done to the pod from outside, the first row that applies counts:

| Signal                                                      | Cause                                      |
|-------------------------------------------------------------|--------------------------------------------|
| DisruptionTarget, on a pod that is terminal or deleted      | DISRUPTIONS; out-of-memory for its own use |
| Failed, refused by the kubelet after main had started       | node-lost                                  |
| Failed, refused by the kubelet with OutOf...                | no-capacity                                |
| Failed, refused with any other reason but NodeShutdown      | launch-failed                              |
| Failed, past its deadline before main had started           | launch-failed                              |
| Failed, with another status.reason                          | POD_REASONS                                |
| still alive, on a node that was removed or replaced         | node-lost                                  |
| deleted, or terminal with no word on main                   | unknown                                    |

If none does, or main had ended by itself before that, these count:

| Signal                                                      | Cause                                      |
|-------------------------------------------------------------|--------------------------------------------|
| an Event shows that the kubelet stopped main                | STOPS, in `history`                        |
| its node lost track of main                                 | node-lost; launch-failed if not started    |
| main terminated                                             | TERMINATIONS, or else by its exit code     |
| an init container failed                                    | launch-failed                              |
"""

from dataclasses import replace
from datetime import timedelta

from dispatch_adapters.kubernetes.conditions import condition_of, reason_and_message, time_of
from dispatch_adapters.kubernetes.pod.state import DIED_UNSEEN, NOT_FOUND, PodState
from dispatch_operator.api.vocabulary import Cause
from dispatch_operator.core.port import End

DISRUPTIONS: dict[str, Cause] = {
    "PreemptionByScheduler": "preempted",
    "EvictionByEvictionAPI": "preempted",
    "TerminationByKubelet": "preempted",
    "DeletionByTaintManager": "node-lost",
    "DeletionByDeviceTaintManager": "node-lost",
    "DeletionByPodGC": "node-lost",
}
"""The cause for each reason of the DisruptionTarget condition. Any other reason gives preempted."""

POD_REASONS: dict[str, Cause] = {
    "DeadlineExceeded": "time-limit",
    "Preempting": "preempted",
    "Terminated": "preempted",
    "NodeShutdown": "preempted",
    "Evicted": "unknown",  # Without a DisruptionTarget, this means that the pod exceeded its own storage limit.
}
"""The cause for each status.reason of a Failed pod. Any other is the kubelet's refusal to admit the pod."""

TERMINATIONS: dict[str, Cause] = {
    "OOMKilled": "out-of-memory",
    "StartError": "launch-failed",
    "ContainerCannotRun": "launch-failed",
    "UploadFailed": "launch-failed",  # Our own word, for a main that says that it could not unpack its upload.
}
"""The cause for each reason with which the main container terminates. For any other, its exit code decides."""

# In the kubelet's message when it evicts a pod that used more memory than it requested.
_OWN_MEMORY_USE = "has larger consumption of memory"
_REFUSED = "Pod was rejected"
# Times are whole seconds, and come from the clocks of different machines.
_CLOCK_SKEW = timedelta(seconds=2)


def end_of(pod: PodState) -> End | None:
    """What was done to the pod from outside decides the cause, unless main had already ended by itself."""
    own, disruption = _own_end(pod), _disruption_end(pod)
    external = disruption or _deletion_end(pod) or _unreported_end(pod)
    if own is None:
        return external
    stop = pod.history.stop
    before_deletion = stop and stop.by_node and not disruption
    if external is None or before_deletion or _own_end_counts(pod, own, external):
        external = stop
    return replace(external, at=external.at or own.at, exit_code=own.exit_code) if external else own


def deleted_without_reason(pod: PodState) -> bool:
    if (deletion := _deletion_end(pod)) is None or _disruption_end(pod):
        return False
    own = _own_end(pod)
    return own is None or not _own_end_counts(pod, own, deletion)


def depends_on_start(pod: PodState, end: End) -> bool:
    """Whether the cause would be another if main had started."""
    if pod.started or end.cause not in ("launch-failed", "no-capacity", "preempted"):
        return False
    return _refused(pod) or pod.past_deadline or end == _lost_end(pod)


def _disruption_end(pod: PodState) -> End | None:
    """An end that Kubernetes imposed and gave a reason for, or the loss of the pod's node."""
    disruption = condition_of(pod.pod, "DisruptionTarget")
    # The condition alone may be left over from an eviction that was never carried out.
    if disruption.get("status") == "True" and (pod.terminal or pod.deleting):
        cause = DISRUPTIONS.get(disruption.get("reason", ""), "preempted")
        # If main exits 0, the kubelet drops the status's message. The condition keeps it.
        if _OWN_MEMORY_USE in pod.status.get("message", "") + disruption.get("message", ""):
            cause = "out-of-memory"
        # The kubelet sets the condition after it has killed the pod, so its time cannot show which came first.
        at = None if disruption.get("reason") == "TerminationByKubelet" else disruption.get("lastTransitionTime")
        return End(cause, time_of(at), reason_and_message(disruption))
    if pod.status.get("phase") == "Failed" and pod.status.get("reason"):
        return _failure_end(pod)
    if pod.node_gone and pod.alive:
        return End("node-lost", detail=f"node {pod.pod['spec']['nodeName']} was removed or replaced")
    return None


def _failure_end(pod: PodState) -> End:
    reason, words = pod.status["reason"], reason_and_message(pod.status)
    if _refused(pod) and pod.started:
        return End("node-lost", detail=f"its node restarted, and did not take it back: {words}")
    if _refused(pod) and reason != "NodeShutdown":
        return End("no-capacity" if reason.startswith("OutOf") else "launch-failed", detail=words)
    if pod.past_deadline and not pod.started:
        why = pod.history.obstacle or next(pod.waiting_reasons([]), words)
        return End("launch-failed", pod.deadline, f"it did not start before the kubelet's deadline: {why}")
    return End(POD_REASONS[reason], pod.deadline if pod.past_deadline else None, words, by_node=reason == "Evicted")


def _refused(pod: PodState) -> bool:
    """Whether the kubelet refused to admit it. It decides that anew for each pod whenever it starts."""
    reason = pod.status.get("reason")
    if not reason or pod.status.get("phase") != "Failed":
        return False
    return reason not in POD_REASONS or pod.status.get("message", "").startswith(_REFUSED)


def _deletion_end(pod: PodState) -> End | None:
    metadata = pod.pod["metadata"]
    if deleted_by := time_of(metadata.get("deletionTimestamp")):
        # Once the grace period is cut to zero, the timestamp no longer shows when deletion was requested.
        grace = metadata.get("deletionGracePeriodSeconds")
        return End("unknown", deleted_by - timedelta(seconds=grace) if grace else None, "the pod was deleted")
    return None


def _unreported_end(pod: PodState) -> End | None:
    if pod.terminal and not pod.main_ended and not pod.failed_init:
        return End("unknown", detail=f"the pod is {pod.status['phase']}, with no word on {pod.main}")
    return None


def _own_end(pod: PodState) -> End | None:
    if lost := _lost_end(pod):
        return lost
    if exit_ := pod.main_exit:
        code = exit_["exitCode"]
        cause = TERMINATIONS.get(exit_.get("reason", ""), "non-zero-exit" if code else "none")
        details = {
            "launch-failed": reason_and_message(exit_),
            "out-of-memory": "a process was killed for its memory use",
        }
        return End(cause, pod.main_ended_at, details.get(cause, f"{pod.main} exited with code {code}"), code)
    if failed := pod.failed_init:
        exit_ = failed["state"]["terminated"]
        detail = f"init container {failed['name']} exited with code {exit_['exitCode']}: {reason_and_message(exit_)}"
        return End("launch-failed", time_of(exit_.get("finishedAt")), detail)
    return None


def _lost_end(pod: PodState) -> End | None:
    if pod.lost is None:
        return None
    detail = f"its node lost track of {pod.main}, as after a reboot ({pod.lost[0]})"
    return End("node-lost" if pod.started else "launch-failed", pod.main_ended_at, detail)


def _own_end_counts(pod: PodState, own: End, external: End) -> bool:
    # The kubelet reports the OOM kill of a child only when main ends, which may take a deadline or a deletion.
    if own.cause == "out-of-memory" and external.cause in ("unknown", "time-limit"):
        return True
    # We delete the peers of a failed rank, often before the node whose reboot made it fail is back.
    if pod.lost == DIED_UNSEEN and external.cause == "unknown":
        return True
    return pod.lost != NOT_FOUND and not _refused(pod) and _ended_first(pod, own, external)


def _ended_first(pod: PodState, own: End, external: End) -> bool:
    metadata, at = pod.pod["metadata"], external.at
    if pod.past_deadline and pod.sidecars_stopped:
        return True
    if pod.deleting and not pod.status.get("reason"):
        # Deletion raises the generation, so a status of an earlier generation was written before the kubelet
        # knew of the deletion.
        if "observedGeneration" not in pod.status:
            at = at or time_of(metadata["deletionTimestamp"])
        elif pod.status["observedGeneration"] < metadata["generation"]:
            return True
    if external.cause == "node-lost" and at is None:
        return True
    return own.at is not None and at is not None and own.at + _CLOCK_SKEW < at
