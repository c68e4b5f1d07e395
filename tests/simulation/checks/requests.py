"""Whether each create goes to the right backend, and asks for what the spec and the rules so far add up to (P11)."""

from dataclasses import replace

from simulation.checks.budgets import before_its_successor, native_reruns
from simulation.gone_nodes import check_names_no_gone_node
from simulation.rules import Allocation
from simulation.timeline import require


def check_destination(job, request, backend):
    """The create has reached `backend`."""
    place = request.submission, request.attempt
    there = job.intents[place].destination
    spec, sent, resolved = there.spec, request.spec, request.resolved
    right = backend is there.backend and resolved.backend.name == sent.backend == spec["backend"]
    require(right, "P11", f"{place} went to {resolved.backend.name} by {backend}, not to {spec['backend']}")
    for field, value, wanted in (
        ("queue", resolved.queue, spec.get("queue")),
        ("image", sent.image, spec.get("image")),
        ("setup", sent.setup, spec.get("setup", [])),
        ("gpus", resolved.resources.gpus or 0, spec.get("resources", {}).get("gpus", 0)),
        ("gang", bool(resolved.gang), "gang" in spec and spec["nodes"] > 1),
        ("nodeSilentAfter", resolved.node_silent_after, spec.get("nodeSilentAfter")),
    ):
        require(value == wanted, "P11", f"{place} has the {field} {value}, not {wanted}")
    strange = [
        node for node in (*request.avoid_nodes, *request.same_nodes) if node and node not in there.scheduler.nodes
    ]
    require(not strange, "P11", f"{place} names {strange}, which {backend} does not have")


def check_request(job, request, coverage):
    intent, asked = job.intents[request.submission, request.attempt], Allocation.asked_in(request)
    _check_avoids_silent_node(intent, asked, coverage)
    asked = replace(asked, avoid_nodes=asked.avoid_nodes - (job.silent_nodes - intent.allocation.avoid_nodes))
    forgotten = intent.destination.scheduler.nodes.gone(intent.allocation.avoid_nodes - asked.avoid_nodes)
    owed = replace(intent.allocation, avoid_nodes=intent.allocation.avoid_nodes - forgotten)
    require(owed.matches(asked), "P11", f"{intent.place} asks for {asked}, not {owed}")
    check_names_no_gone_node(job, intent, request)
    if forgotten:
        coverage["gone-node", "forgotten"] += 1
    first = Allocation.first(intent.destination.spec)
    for name in ("memory", "time_limit", "avoid_nodes"):
        if getattr(asked, name) != getattr(first, name):
            coverage["request", name] += 1
    if intent.restart:
        _check_same_nodes(intent.follows, request)
        coverage["request", "same_nodes"] += 1
    else:
        require(not request.same_nodes, "P11", f"{intent.place} is not a restart, and is tied to {request.same_nodes}")
    offer = intent.destination.offer
    require(set(request.budgets) == set(offer), "P11", f"the scheduler got budgets for {set(request.budgets)}")
    for index, left in request.budgets.items():
        budget = job.rules[index]["budget"]
        reruns, supervised = native_reruns(job, index, intent.destination), intent.supervised[index]
        seen = supervised + sum(run.rerun_at < intent.decided_after and before_its_successor(run) for run in reruns)
        require(left <= max(0, budget - seen), "P5", f"rule {index} has acted {seen} times, and is given {left} more")
        least = budget - supervised - len(reruns)
        require(left >= least, "P11", f"rule {index} is given only {left} of its budget of {budget}")
        if supervised:
            coverage["budget", "handed-to-a-scheduler"] += 1


def _check_avoids_silent_node(intent, asked, coverage):
    lost, end = intent.follows, intent.follows and intent.follows.recorded_end
    resubmitted = end and "nodeSilentAfter" in lost.spec and intent.place[0] > lost.key[0]
    resubmitted = resubmitted and intent.destination.scheduler is lost.destination.scheduler
    if (
        resubmitted
        and end.cause == "node-lost"
        and end.loss.end is None
        and end.node in lost.destination.scheduler.nodes.present
    ):
        require(end.node in asked.avoid_nodes, "P11", f"{intent.place} does not avoid the silent {end.node}")
        coverage["request", "silent_node"] += 1


def _check_same_nodes(lost, request):
    count, asked = lost.job.spec["nodes"], request.same_nodes
    require(len(asked) == count, "P11", f"the restart after {lost.id} names {len(asked)} nodes for {count} ranks")
    # Once the scheduler has run an object again, it no longer shows the nodes of the run that was lost.
    for rank in lost.chosen_ranks if lost.last_rerun is lost else ():
        named = tuple(asked if rank.number is None else asked[rank.number : rank.number + 1])
        vanished = any(end.at is None for end, _ in rank.ends)
        may_have_none = vanished or rank.placed >= lost.recorded_end.decided_after
        right = named == rank.nodes or (may_have_none and not any(named))
        require(right, "P11", f"the restart after {lost.id} puts rank {rank.number} on {named}, not on {rank.nodes}")
