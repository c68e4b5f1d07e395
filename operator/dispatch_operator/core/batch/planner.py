"""A batch's plan: its own checks, and then the plan of its largest job."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from dispatch_operator.api.batch import MAX_ACTIVE_JOBS, BatchSpec
from dispatch_operator.api.batch_status import BatchPlan, GroupPreview
from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.plan import Plan, Refusal, Resolved
from dispatch_operator.api.reading import UnreadableError, read
from dispatch_operator.core import expiry
from dispatch_operator.core.batch import grouping, reruns, script, task_results, validation
from dispatch_operator.core.batch.pinning import pinned
from dispatch_operator.core.plan import fallbacks, planner
from dispatch_operator.core.plan.limits import DEFAULT_LIMITS, RAISABLE, Limits, size_in_pod
from dispatch_operator.core.plan.site import Site
from dispatch_operator.core.port import Profile

_PREVIEWED_GROUPS = 5
_PREVIEWED_TASKS = 10
_SCRIPT_ROOM = 11 * 1024
"""What the task script takes in a job's command."""
_SCRIPT_UNCOUNTED = _SCRIPT_ROOM - 8 * 1024
"""The limits on pods count a fixed part of it, so that a longer script refuses no batch that once ran."""
_EARLIER_ROOM = 4 * 1024
"""What the UIDs of earlier jobs take in the command of a retry, and again in that of a rerun."""
_NOT_FROM_THE_TEMPLATE = ("command", "after", "nodes", "report", "array", "planOnly", *JobSpec.EDITABLE)
_Place = tuple[JobSpec, Resolved, Profile]


def read_batch_spec(
    document: object, limits: Limits | None = DEFAULT_LIMITS, metadata: Mapping[str, Any] | None = None
) -> BatchSpec | Refusal:
    """Also checks the spec's size, so that grouping what this returns is always safe."""
    if limits and (problem := limits.batch_problem(document, metadata)):
        return planner.refusal("Invalid", 1, problem)
    try:
        spec = read(BatchSpec, document, "spec")
    except UnreadableError as error:
        return planner.refusal("Invalid", 1, str(error))
    return _first_refusal(validation.problems(spec)) or spec


def job_spec(spec: BatchSpec, command: list[str], size: int) -> JobSpec:
    nodes = size if spec.as_array else spec.template.nodes
    own = {"command": command, "nodes": nodes, "report": True, "array": spec.as_array}
    return JobSpec.model_validate(dict(spec.template) | own)


def command_room(spec: BatchSpec, gpus: int | None) -> int:
    """The most that the command of one of the batch's jobs takes in a pod."""
    return _script_room(spec) + size_in_pod(validation.longest_listing(spec, gpus)[0])


def could_have_made(spec: BatchSpec, plan: Mapping[str, Any], room: int, job: Mapping[str, Any]) -> bool:
    """Whether a job is this batch's template, with no more ranks and no larger a command than the batch gives one.

    Anyone can name a batch as a job's owner. `plan` is the batch's, as stored, and `room` is its `command_room`.
    """
    made = pinned(spec.template.document(), plan)
    return (
        all(job.get(name) == made.get(name) for name in {*job, *made} if name not in _NOT_FROM_THE_TEMPLATE)
        and job.get("nodes", 1) <= plan.get("resolved", {}).get("nodes", 1)
        and sum(map(size_in_pod, job.get("command", ()))) <= room
    )


def plan(
    spec: BatchSpec,
    groups: grouping.Grouping,
    site: Site | Refusal,
    limits: Limits | None = DEFAULT_LIMITS,
    fallback_sites: Sequence[Site | Refusal] = (),
) -> BatchPlan | Refusal:
    made = _plan_largest_job(spec, site, fallback_sites)
    if isinstance(made, Refusal):
        return _in_batch_names(spec, made)
    gpus = made.resolved.resources.gpus
    listing, size = validation.longest_listing(spec, gpus)
    problems = chain(
        validation.gpu_problems(spec, made), validation.listing_problems(spec, size), validation.resume_problems(groups)
    )
    if refused := _first_refusal(problems):
        return refused
    jobs_at_once, slowed = None, []
    if limits:
        largest = job_spec(spec, ["#" * (_script_room(spec) - _SCRIPT_UNCOUNTED), listing], made.resolved.nodes)
        places = list(_places(largest, made, [one for one in (site, *fallback_sites) if isinstance(one, Site)]))
        if refused := _first_refusal(_pod_problems(largest, places, limits)):
            return _in_batch_names(spec, refused)
        if problem := limits.copies_problem(_copied(spec, gpus), len(groups)):
            return planner.refusal("Invalid", 1, problem)
        # All the jobs may come to be at the place with the largest pods.
        allowed = min(filter(None, (limits.jobs_at_once(*place) for place in places)), default=None)
        if allowed and allowed[0] < min(len(groups), MAX_ACTIVE_JOBS):
            jobs_at_once, limit = allowed
            slowed = [f"The limits on pods let {jobs_at_once} of the jobs be active at once. {RAISABLE} {limit}."]
    return BatchPlan(
        **dict(made) | {"summary": list(_summary(spec, len(groups), made, slowed))},
        tasks=len(grouping.indexes(spec)),
        groups=len(groups),
        wave=script.wave_size(spec, gpus),
        jobs_at_once=jobs_at_once,
        preview=[
            GroupPreview(group=group, tasks=list(groups[group][:_PREVIEWED_TASKS]), size=len(groups[group]))
            for group in range(min(len(groups), _PREVIEWED_GROUPS))
        ],
    )


def _summary(spec: BatchSpec, jobs: int, made: Plan, slowed: Sequence[str]) -> Iterator[str]:
    wave, largest = script.wave_size(spec, made.resolved.resources.gpus), grouping.largest_group(spec)
    pace = "each as an element of its own" if spec.as_array else f"{wave} at a time"
    yield f"{len(grouping.indexes(spec)):,} tasks in {jobs:,} jobs of up to {largest:,}, {pace}."
    yield from reruns.notes(spec)
    yield from slowed
    own_failure = f"A task that fails is retried {spec.task_retries} times, and spends no rule's budget."
    if any(planned.rule.reasons for planned in made.rules):
        own_failure += " Rules see the reason of a lost job, as after a failed setup, and never that of a task."
    yield own_failure
    yield from made.summary
    if made.fallbacks:
        yield "Each job starts where the template says, and falls back by itself."
    yield from task_results.notes(grouping.task_count(spec), largest)
    yield from expiry.plan_sentences(spec.ttl_after_finished, "batch")


def _plan_largest_job(
    spec: BatchSpec, site: Site | Refusal, fallback_sites: Sequence[Site | Refusal]
) -> Plan | Refusal:
    job = job_spec(spec, ["sh"], grouping.largest_group(spec))
    made = planner.plan(job, site, limits=None, fallback_sites=fallback_sites)
    if isinstance(made, Refusal) or not made.fallbacks:
        return made
    # What is pinned in the fallbacks lengthens a job's own plan, whose size has a limit.
    job = JobSpec.model_validate(pinned(job.document(), made.document()))
    own = planner.plan(job, site, limits=None, fallback_sites=fallback_sites)
    return own if isinstance(own, Refusal) else made


def _places(job: JobSpec, made: Plan, sites: Sequence[Site]) -> Iterator[_Place]:
    """The job as it starts, and then as it is at each fallback."""
    yield job, made.resolved, sites[0].profile
    for fallback, planned, site in zip(job.fallbacks, made.fallbacks, sites[1:], strict=True):
        yield fallbacks.spec_at(job, fallback, planned.left_behind), planned.resolved, site.profile


def _pod_problems(job: JobSpec, places: Sequence[_Place], limits: Limits) -> Iterator[str]:
    if problem := limits.pod_problem(*places[0]):
        yield problem
    for index, place in enumerate(places[1:]):
        if problem := limits.pod_problem(*place):
            yield fallbacks.in_its_names(problem, index, job.fallbacks[index])


def _script_room(spec: BatchSpec) -> int:
    return _SCRIPT_ROOM + _EARLIER_ROOM * (bool(spec.template.checkpoint) + bool(spec.resume_from))


def _copied(spec: BatchSpec, gpus: int | None) -> dict[str, object]:
    """What every job repeats. Each of `tasks` goes into one job only."""
    sweep = script.listing(spec, gpus, ()) + validation.longest_line(spec, gpus) if spec.sweep else ""
    return {"template": spec.template.document(), "sweep": sweep}


def _in_batch_names(spec: BatchSpec, refused: Refusal) -> Refusal:
    """A job's refusal, in the names of the batch's fields."""
    message = re.sub(r"(?<![\w.])spec\.(?!namespaces|settings|adapter)", "spec.template.", refused.message)
    message = message.replace("spec.template.array", "spec.asArray").replace("spec.template.report", "a batch")
    message = message.replace("spec.template.command", "spec.sweep" if spec.sweep else "spec.tasks")
    if spec.as_array:
        message = message.replace("use fewer ranks", "put fewer tasks in each group")
    return planner.refusal(refused.kind, refused.step, message)


def _first_refusal(problems: Iterable[str]) -> Refusal | None:
    return next((planner.refusal("Invalid", 1, problem) for problem in problems), None)
