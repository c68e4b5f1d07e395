"""Keeps a probe that is under way as main exits from making that exit look like a stop by the kubelet.

Such a probe fails, and if one failure is enough the kubelet writes the Events of a stop. Times are whole seconds, so
only a pause between those Events and TERM shows which came first.
"""

from dispatch_adapters.kubernetes.pod.watches import PAUSE_BEFORE_TERM, PROBES
from dispatch_operator.kube.resources import Document


def pause_before_term(main: Document, grace_seconds: int) -> None:
    """It gives way to the job's own hook, and to a grace period that it would use up."""
    probes = [main[name] for name in PROBES if main.get(name)]
    grace = min([grace_seconds, *(probe.get("terminationGracePeriodSeconds") or grace_seconds for probe in probes)])
    if grace > PAUSE_BEFORE_TERM and any(probe.get("failureThreshold") == 1 for probe in probes):
        main.setdefault("lifecycle", {}).setdefault("preStop", {"sleep": {"seconds": PAUSE_BEFORE_TERM}})
