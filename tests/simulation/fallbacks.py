"""Gives a job its fallbacks, and works out from the manual what its spec is at each."""

from dataclasses import dataclass

from dispatch_adapters.memory import Settings
from simulation.rules import may_be_left_to_the_scheduler, shares_checkpoint
from simulation.timeline import NEVER


@dataclass(frozen=True, eq=False)
class Destination:
    """Where the spec itself, or one of its fallbacks, sends the job."""

    number: int
    fallback: str | None
    spec: dict
    """As it holds there."""
    backend: object
    settings: Settings

    @property
    def scheduler(self):
        return self.backend.scheduler

    @property
    def offer(self):
        """The numbers of the rules that the scheduler enforces by itself."""
        return self.settings.offer if may_be_left_to_the_scheduler(self.spec) else []

    def running(self):
        """The job's objects there that have been opened and are alive."""
        return [one for one in self.scheduler.processes.values() if one.run.destination is self and one.is_let_run]

    def has_live_execution(self):
        """A gang that was given back is none: its ranks never start."""
        return any(process.run.given_back == NEVER for process in self.running())


def draw_destinations(timeline, spec, settings, backends):
    """With several backends, it adds fallbacks to the spec, and rules that lead to them."""
    if not backends[1:]:
        return [Destination(0, None, spec, backends[0], settings)]
    pick, chance = timeline.random.choice, timeline.chance
    sites = _draw_sites(timeline, spec, settings, backends)
    spec |= {"queue": "first", "setup": ["first"]} | ({} if backends[0].scheduler.one_object else {"image": "first"})
    _draw_moves(timeline, spec)
    if shares_checkpoint(spec) and chance(0.9):
        sites = {name: site for name, site in sites.items() if site[0].scheduler is backends[0].scheduler}
    elif "checkpoint" in spec and not shares_checkpoint(spec) and chance(0.97):
        spec["checkpoint"] = {"mode": "isolated", "url": "s3://bucket/checkpoints"}
    destinations, spec["fallbacks"] = [Destination(0, None, spec, *sites[spec["backend"]])], []
    for number in range(1, 1 + pick((1, 1, 2, 2, 3, 3, 4, 6, 8))):
        elsewhere = [name for name in sites if name != destinations[-1].spec["backend"]]
        name = pick(elsewhere if elsewhere and chance(0.6) else list(sites))
        fallback = {"name": f"fallback-{number}"} | _draw_fields(timeline, spec, number)
        fallback |= {"backend": name} if name != spec["backend"] or chance(0.3) else {}
        spec["fallbacks"].append(fallback)
        backend, settings = sites[name]
        there = _spec_at(spec, fallback, backends[0].scheduler, backend.scheduler, outside=settings.outside)
        destinations.append(Destination(number, fallback["name"], there, backend, settings))
    return destinations


def is_refused(destinations):
    """Whether the plan must be a refusal."""
    first, spec = destinations[0], destinations[0].spec
    loses_checkpoint = "path" in spec.get("checkpoint", ()) and any(
        one.scheduler is not first.scheduler for one in destinations
    )
    nobody_moves_it = not spec["policy"].get("supervisor", True) and any(
        spec["policy"]["rules"][index].get("whenSpent") == "fall-back" for one in destinations for index in one.offer
    )
    return not spec["command"] or loses_checkpoint or nobody_moves_it


def _draw_sites(timeline, spec, settings, backends):
    """The job's DispatchBackends by name, each with its backend and settings. Two may differ only in their names."""
    schedulers = [backend.scheduler for backend in backends]
    # A cluster has one scheduler of its own, and only that is shared.
    inside = [one for one in schedulers if schedulers.count(one) > 1]
    inside += [one for one in schedulers if not one.one_object and timeline.chance(0.7)]
    requeues = [index for index, rule in enumerate(spec["policy"]["rules"]) if rule["action"] == "requeue"]
    sites = {}
    for backend in backends:
        name = f"{spec['backend']}-{backend.name}" if sites else spec["backend"]
        offer = [i for i in requeues if backend.scheduler.one_object and timeline.chance(0.7)]
        outside = backend.scheduler not in inside[:1]
        sites[name] = backend, Settings(offer=offer if sites else settings.offer, outside=outside)
        if timeline.chance(0.1):
            sites[f"{name}-again"] = sites[name]
    return sites


def _draw_moves(timeline, spec):
    for rule in (rule for rule in spec["policy"]["rules"] if "budget" in rule):
        if rule["action"] == "resubmit" and timeline.chance(0.5):
            rule["fallBack"] = True
        if timeline.chance(0.3 if "whenSpent" in rule else 0.75):
            rule |= {"whenSpent": "fall-back", "budget": timeline.random.choice((1, 1, rule["budget"]))}
            rule.pop("holdFor", None)


def _draw_fields(timeline, spec, number):
    memories = [{"memory": memory} for memory in ("512Mi", "1Gi", "1500Mi", "4Gi")]
    grown = {limit for rule in spec["policy"]["rules"] for limit in rule.get("grow", ())}
    choices = {
        "resources": [memory | {"gpus": number} for memory in (*memories, *([] if "memory" in grown else [{}]))],
        "timeLimit": ("35s", "2m", "7m" if "timeLimit" in grown else ""),
        "queue": (f"queue-{number}", ""),
        "image": (f"image-{number}",),
        "setup": ([f"setup {number}"], []),
    }
    return {field: timeline.random.choice(values) for field, values in choices.items() if timeline.chance(0.4)}


def _spec_at(spec, fallback, first_scheduler, scheduler, *, outside):
    left_behind = ["queue"] if scheduler is not first_scheduler else []
    left_behind += ["image", "gang", "nodeSilentAfter"] if scheduler.one_object else []
    left_behind += ["gang"] if fallback.get("queue") and not outside else []
    kept = {field: value for field, value in spec.items() if field not in left_behind}
    return {field: value for field, value in (kept | fallback).items() if field != "name" and value != ""}
