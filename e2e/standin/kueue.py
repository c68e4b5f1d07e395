"""Stands in for Kueue's controllers. Its only quota is a ClusterQueue's number of pods."""

from dispatch_operator.kube.cache import name_of
from standin.world import CLUSTER_QUEUES, KUEUE, LOCAL_QUEUES, WORKLOADS, condition, deleting


class Kueue:
    def __init__(self):
        self._had_a_workload = set()

    async def reconcile(self, world, queued):
        key = queued.group or queued.metadata["uid"]
        workload = next(iter(world.owned_by(WORKLOADS, *queued.members)), None)
        if workload is None:
            if key in self._had_a_workload and not queued.finished():
                await queued.set_running(False, ("WorkloadDeleted", "Workload is deleted"))
            if key in self._had_a_workload or any(map(deleting, queued.members)):
                await queued.remove_finalizers()
            elif queued.has_all_members():
                await _make_workload(world, queued)
            return
        self._had_a_workload.add(key)
        if queued.finished():
            await world.set_conditions(WORKLOADS, workload, ("Finished", True, "Succeeded", "The job has ended"))
            await queued.remove_finalizers()
        elif eviction := condition(workload, "Evicted"):
            await queued.set_running(False, (f"WorkloadEvictedDueTo{eviction['reason']}", eviction["message"]))
            if not queued.active():
                await _queue_again(world, queued, workload, eviction)
        elif not condition(workload, "Admitted"):
            await _try_to_admit(world, queued, workload)
        elif not workload["spec"]["active"]:
            await _evict(world, workload, "Deactivated", "The workload is deactivated")
        else:
            await queued.set_running(True)


async def _make_workload(world, queued):
    metadata, labels = queued.metadata, queued.metadata["labels"]
    template = {"spec": {"containers": [{"name": "main"}]}}
    spec = {"queueName": labels[f"{KUEUE}/queue-name"], "podSets": [{"count": queued.size(), "template": template}]}
    if name := labels.get(f"{KUEUE}/priority-class"):
        # The stand-in reads no WorkloadPriorityClass: any class simply outranks having none.
        spec |= {"priority": 1000, "priorityClassRef": {"group": KUEUE, "kind": "WorkloadPriorityClass", "name": name}}
    own = {"name": queued.group or f"{queued.kind[1].lower()}-{metadata['name']}"}
    own |= {
        "ownerReferences": queued.references(),
        "labels": {} if queued.group else {f"{KUEUE}/job-uid": metadata["uid"]},
    }
    body = {"apiVersion": f"{KUEUE}/v1beta2", "kind": "Workload", "metadata": own, "spec": spec}
    await world.create(WORKLOADS, metadata["namespace"], body)


async def _queue_again(world, queued, workload, eviction):
    if condition(workload, "Admitted"):
        changes = [(kind, False, "Pending", eviction["message"]) for kind in ("QuotaReserved", "Admitted")]
        await world.set_conditions(WORKLOADS, workload, *changes)
    elif queued.kind[1] != "Pod":
        await _try_to_admit(world, queued, workload)


async def _try_to_admit(world, queued, workload):
    name = workload["spec"]["queueName"]
    local = world.get(LOCAL_QUEUES, name_of(workload)[0], name)
    queue = local and world.get(CLUSTER_QUEUES, "", local["spec"]["clusterQueue"])
    if not workload["spec"]["active"]:
        why = "The workload is deactivated"
    elif queued.gates:
        why = f"Admission is gated by: {queued.gates}"
    elif not queue:
        why = f"LocalQueue {name} doesn't exist"
    elif (shortfall := await _preempt_for(world, workload, queue)) > 0:
        why = f"couldn't assign flavors to pod set main: insufficient unused quota for pods, {shortfall} more needed"
    else:
        changes = [(kind, True, kind, "The workload is admitted") for kind in ("QuotaReserved", "Admitted")]
        if eviction := condition(workload, "Evicted"):
            changes.append(("Evicted", False, "QuotaReserved", f"Previously: {eviction['message']}"))
        await world.set_conditions(WORKLOADS, workload, *changes)
        return
    await world.set_conditions(WORKLOADS, workload, ("QuotaReserved", False, "Pending", why))


async def _preempt_for(world, workload, queue):
    """Evicts lower-priority workloads if quota is short. Returns how many pods' worth is lacking for now."""
    resources = queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"]
    quota = next(int(resource["nominalQuota"]) for resource in resources if resource["name"] == "pods")
    holding = [
        other
        for other in world.all(WORKLOADS)
        if other["spec"]["queueName"] == workload["spec"]["queueName"]
        and condition(other, "Admitted")
        and not condition(other, "Finished")
    ]
    shortfall = sum(one["spec"]["podSets"][0]["count"] for one in [workload, *holding]) - quota
    for other in holding if shortfall > 0 else ():
        if other["spec"].get("priority", 0) < workload["spec"].get("priority", 0) and not condition(other, "Evicted"):
            await _evict(world, other, "Preempted", "Preempted to accommodate a workload")
    return shortfall


async def _evict(world, workload, reason, message):
    counters = {"evictions": [{"reason": reason, "underlyingCause": "", "count": 1}]}
    await world.set_conditions(WORKLOADS, workload, ("Evicted", True, reason, message), schedulingStats=counters)
