"""The jobs and batches named in `after`, which must succeed before a job is submitted or a batch starts."""

from collections.abc import Sequence

from dispatch_operator.api.after import BATCH, JOB, NOUNS, parse_entry, qualified
from dispatch_operator.api.status import Dependency, Record
from dispatch_operator.api.text import printable
from dispatch_operator.api.vocabulary import Kind
from dispatch_operator.core.context import Context
from dispatch_operator.core.effects import Announce, E, R
from dispatch_operator.core.phases import short_list


def target(dependency: Dependency) -> tuple[Kind | None, str]:
    """The kind that it names or is bound to, if any, and the name."""
    kind, name = parse_entry(dependency.name)
    return JOB if dependency.uid else BATCH if dependency.batch_uid else kind, name


def bound_uid(dependency: Dependency) -> str | None:
    return dependency.uid or dependency.batch_uid


def listed(after: Sequence[str], recorded: Sequence[Dependency]) -> list[Dependency]:
    known = {dependency.name: dependency for dependency in recorded}
    return [known.get(entry) or Dependency(name=entry) for entry in dict.fromkeys(after)]


def is_final(dependency: Dependency) -> bool:
    """A batch's success is not, since the batch can be reopened."""
    return dependency.succeeded and target(dependency)[0] != BATCH


def follow(ctx: Context[R, E], after: Sequence[str]) -> str | None:
    """Notes what became of each. If one can no longer succeed, it returns the detail of the failure that follows."""
    ctx.record.dependencies = listed(after, ctx.record.dependencies)
    for dependency in ctx.record.dependencies:
        if ending := _follow(ctx, dependency):
            kind, name = target(dependency)
            return f"{NOUNS[kind or JOB].title()} {name}, which this one runs after, {ending}. Nothing was run."
    return None


def pending(ctx: Context[R, E]) -> list[Dependency]:
    outdated = {entry for entry, current in ctx.seen.prerequisites.items() if current.outdated}
    return [one for one in ctx.record.dependencies if not one.succeeded or one.name in outdated]


def waiting_message(ctx: Context[R, E]) -> str | None:
    if not (waited_for := pending(ctx)):
        return None
    only_jobs, names = all(target(one)[0] != BATCH for one in waited_for), []
    for dependency in waited_for:
        kind, name = target(dependency)
        noun = "" if only_jobs or kind is None else f"{NOUNS[kind]} "
        names.append(noun + name + ("" if bound_uid(dependency) else ", which does not exist yet"))
    return f"Waiting for these {'jobs ' if only_jobs else ''}to succeed: {short_list(names)}."


def remarks(record: Record) -> list[str]:
    """Only the first clash is spelt out, as status has little room."""
    return [_clash(dependency) for dependency in record.dependencies if dependency.clash][:1]


def _follow(ctx: Context[R, E], dependency: Dependency) -> str | None:
    current, uid = ctx.seen.prerequisites.get(dependency.name), bound_uid(dependency)
    if is_final(dependency) or (current is None and uid is None):
        return None
    if current is None or uid not in (None, current.uid):
        return None if dependency.succeeded else "was deleted before it succeeded"
    if current.kind == JOB:
        dependency.uid = current.uid
    else:
        dependency.batch_uid = current.uid
    if current.clash and not dependency.clash:
        dependency.clash = True
        ctx.effects.append(Announce(f"clash:{dependency.name}", "AmbiguousAfter", _clash(dependency), warning=True))
    if current.outdated:
        return None
    dependency.succeeded = current.result == "succeeded"
    if current.result is None or dependency.succeeded:
        return None
    return {"failed": "failed", "cancelled": "was cancelled"}.get(current.result, "ended without succeeding")


def _clash(dependency: Dependency) -> str:
    kind, name = target(dependency)[0], printable(dependency.name, 80)
    return (
        f"Warning: {name} in after is both a job and a batch, and is bound to the {NOUNS[kind or JOB]}; "
        f"write {qualified(JOB, name)} or {qualified(BATCH, name)}."
    )
