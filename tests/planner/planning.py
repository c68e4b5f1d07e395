"""Plans a spec as the operator does, on a memory backend whose answers the test sets."""

from dispatch_operator.api.plan import Plan, Refusal
from dispatch_operator.backends import site_for
from dispatch_operator.core.job.inputs import read_spec
from dispatch_operator.core.plan.planner import plan


def rule(action="resubmit", *causes, **fields):
    needed = {"hold": {"holdFor": "1h"}, "escalate": {}}.get(action, {"budget": 1})
    return {"action": action, "causes": list(causes or ["preempted"])} | needed | fields


def policy(*rules, **fields):
    return {"policy": {"rules": list(rules), **fields}}


def verdict(fields=None, *, cycle=(), offered=None, others=None, **settings):
    """`offered` changes the DispatchBackend, and `settings` are those of its adapter. `others` has more by name."""
    spec = read_spec({"backend": "lab", "image": "busybox", "command": ["true"]} | (fields or {}))
    if isinstance(spec, Refusal):
        return spec
    backend = {"adapter": "memory", "namespaces": ["team"], "settings": settings} | (offered or {})
    backends = {name: {"spec": one} for name, one in ({"lab": backend} | (others or {})).items()}
    site, *more = (site_for(name, "team", backends, None) for name in spec.backends)
    return plan(spec, site, cycle, fallback_sites=more)


def planned(fields=None, **options):
    made = verdict(fields, **options)
    assert isinstance(made, Plan), made.message
    return made


def refused(kind, step, fields=None, **options):
    """The refusal's message."""
    refusal = verdict(fields, **options)
    assert isinstance(refusal, Refusal), refusal.summary
    assert (refusal.kind, refusal.step) == (kind, step), refusal.message
    return refusal.message
