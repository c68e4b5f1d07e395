"""A job before its first submission: it is planned anew on every change, and waits for those it names."""

from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.plan import Plan, Refusal
from dispatch_operator.api.status import Dependency
from dispatch_operator.core import outcome, planner, submitting
from dispatch_operator.core.effects import Protect
from dispatch_operator.core.turn import Turn


def replan(turn: Turn) -> None:
    spec, seen, record = turn.job.spec, turn.seen, turn.record
    verdict: Plan | Refusal
    if isinstance(spec, Refusal):
        verdict = spec
    else:
        assert seen.site is not None, "an unsubmitted job is observed with its site"
        verdict = planner.plan(spec, seen.site, seen.cycle)
    record.plan, record.refusal = (verdict, None) if isinstance(verdict, Plan) else (None, verdict)


def start(turn: Turn) -> None:
    spec = turn.job.spec
    if not isinstance(spec, JobSpec) or turn.record.refusal or spec.plan_only:
        return
    if not _dependencies_met(turn, spec):
        return
    if turn.settings.backend.outside and not turn.job.protected:
        turn.effects.append(Protect(wanted=True))
        return
    turn.record.spec_hash = turn.job.spec_hash
    submitting.submit(turn, submitting.next_submission(turn.record))


def _dependencies_met(turn: Turn, spec: JobSpec) -> bool:
    known = {dependency.name: dependency for dependency in turn.record.dependencies}
    turn.record.dependencies = [known.get(name) or Dependency(name=name) for name in dict.fromkeys(spec.after)]
    for dependency in turn.record.dependencies:
        if fate := _follow(turn, dependency):
            detail = f"Job {dependency.name}, which this one runs after, {fate}. Nothing was run."
            outcome.fail(turn, "launch-failed", detail)
            return False
    return all(dependency.succeeded for dependency in turn.record.dependencies)


def _follow(turn: Turn, dependency: Dependency) -> str | None:
    """Notes what became of the dependency, and says so if it can no longer succeed."""
    current = turn.seen.prerequisites.get(dependency.name)
    if dependency.succeeded or (current is None and dependency.uid is None):
        return None
    if current is None or dependency.uid not in (None, current.uid):
        return "was deleted before it succeeded"
    dependency.uid, dependency.succeeded = current.uid, current.result == "succeeded"
    return {"failed": "failed", "cancelled": "was cancelled"}.get(current.result or "")
