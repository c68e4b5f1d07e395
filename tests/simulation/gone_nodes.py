"""An autoscaler deletes empty nodes. A job must stop naming them, and cannot restart on them."""

from simulation.timeline import NEVER, require


class Nodes:
    """One scheduler's. A node that takes the place of a deleted one has a new name."""

    def __init__(self, timeline, prefix):
        self._timeline, self._prefix = timeline, prefix
        self.present = [f"{prefix}-node-{number}" for number in range(8)]
        self._deleted = {}

    def __contains__(self, node):
        return node in self.present or node in self._deleted

    def deleted_at(self, node):
        return self._deleted.get(node, NEVER)

    def gone(self, nodes):
        return {node for node in nodes if node in self._deleted}

    def delete(self, node):
        self._timeline.note("scheduler", "deletes", node)
        self.present[self.present.index(node)] = f"{self._prefix}-node-{len(self.present) + len(self._deleted)}"
        self._deleted[node] = self._timeline.now()


def check_names_no_gone_node(job, intent, request):
    # A job that has just moved may have had no word from this scheduler.
    if intent.follows and intent.follows.destination is intent.destination:
        nodes = intent.destination.scheduler.nodes
        # A restart's later attempts keep its nodes, and their ranks are then lost.
        is_first = next(one for one in job.intents.values() if one.follows is intent.follows) is intent
        named = [*request.avoid_nodes, *(request.same_nodes if is_first else ())]
        gone = [node for node in named if nodes.deleted_at(node) < intent.decided_after]
        require(not gone, "P11", f"{intent.place} names {gone}, which had been deleted")


def waited_in_vain(write, run):
    """Whether a rank had no node while the run avoided only nodes that are gone. It may then be submitted again."""
    avoided, nodes = run.request.avoid_nodes, run.destination.scheduler.nodes
    waited = any(rank.said_why_unplaced <= write.now and rank.placed >= write.began for rank in run.chosen_ranks)
    return bool(avoided) and waited and nodes.gone(avoided) == set(avoided)
