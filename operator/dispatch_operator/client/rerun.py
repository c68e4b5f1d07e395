"""A finished job or batch as the manifest of a new one. A submitted spec is frozen, so edits go in the copy."""

import copy
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count

from dispatch_operator.api.after import NOUNS, parse_entry, shown
from dispatch_operator.api.names import API_VERSION, GROUP
from dispatch_operator.api.plan import Refusal
from dispatch_operator.api.text import LONGEST_NAME, is_object_name, printable
from dispatch_operator.client.errors import NameTakenError, NotApplicableError, NotFoundError
from dispatch_operator.client.progress import parse_ranges
from dispatch_operator.client.rerun_tasks import History
from dispatch_operator.client.subjects import StoredBatch, StoredJob, Subject, SubjectName, fetch_subject
from dispatch_operator.core.batch import grouping
from dispatch_operator.core.batch.planner import read_batch_spec
from dispatch_operator.core.job.record import has_started
from dispatch_operator.core.plan.limits import depth_problem, stored_size
from dispatch_operator.kube.api import Api
from dispatch_operator.kube.resources import Document

# Labels and annotations by which tools track their objects. If the new job kept them, the tool could prune it.
_TRACKING_KEYS = (
    f"{GROUP}/",
    "kubectl.kubernetes.io/last-applied-configuration",
    "applyset.kubernetes.io/",
    "app.kubernetes.io/managed-by",
    "argocd.argoproj.io/",
    "helm.toolkit.fluxcd.io/",
    "kustomize.toolkit.fluxcd.io/",
    "meta.helm.sh/",
)
# `kubectl apply` copies the manifest into an annotation, and annotations end at 256 KiB.
_MAX_APPLIED_BYTES = 250 * 1024


@dataclass
class Rerun:
    old: Subject
    metadata: Document
    spec: Document
    remarks: list[str] = field(default_factory=list)
    """For the person who asked. Each starts with `note:` or `warning:`."""

    @property
    def manifest(self) -> Document:
        return {"apiVersion": API_VERSION, "kind": self.old.KIND, "metadata": self.metadata, "spec": self.spec}

    @property
    def template(self) -> Document:
        """The part of the spec that jobs and batches have in common."""
        return self.spec if isinstance(self.old, StoredJob) else self.spec.get("template") or {}

    @property
    def noun(self) -> str:
        return NOUNS[self.old.KIND]

    def note(self, text: str) -> None:
        self.remarks.append(f"note: {text}")

    def warn(self, text: str) -> None:
        self.remarks.append(f"warning: {text}")


async def rerun(
    api: Api,
    namespace: str,
    named: SubjectName,
    *,
    name: str | None = None,
    failed: bool = False,
    from_scratch: bool = False,
) -> Rerun:
    """Only reads. With `failed`, the new batch has just the tasks that the old one left to do."""
    old = await _fetch(api, namespace, named, StoredBatch if failed else StoredJob)
    if failed and isinstance(old, StoredJob):
        raise NotApplicableError(f"--failed picks among a batch's tasks, and {old} is a job; leave it out")
    if old.result is None:
        cancel = shown(old.KIND, old.ref.name)
        raise NotApplicableError(f"{old} has not finished; wait for it, or first run: kubectl dispatch cancel {cancel}")
    if problem := depth_problem(old.spec, "spec"):
        raise NotApplicableError(f"{old} cannot be copied: {problem}")
    new = copy_of(old, await _free_name(api, old, name))
    if isinstance(old, StoredJob):
        resume_job(new, old, from_scratch=from_scratch)
        for move in old.record.moves[-1:]:
            new.note(f"{old} ended at fallback {move.fallback}; the new job starts where the spec itself says")
    else:
        await _resume_batch(api, new, old, failed=failed, from_scratch=from_scratch)
    if (new.template.get("upload") or {}).get("configMap"):
        new.warn(f"the uploaded folder is deleted with {old}; keep that until the new {new.noun} is applied")
    await _warn_of_prerequisites(api, new)
    return new


def copy_of(old: Subject, name: str) -> Rerun:
    metadata: Document = {"name": name, "namespace": old.ref.namespace}
    for part in ("labels", "annotations"):
        entries = old.document["metadata"].get(part) or {}
        if kept := {key: value for key, value in entries.items() if not key.startswith(_TRACKING_KEYS)}:
            metadata[part] = kept
    spec = {key: copy.deepcopy(value) for key, value in old.spec.items() if key not in ("cancel", "answers")}
    return Rerun(old, metadata, spec)


def resume_job(new: Rerun, old: StoredJob, *, from_scratch: bool) -> None:
    checkpoint = new.spec.get("checkpoint")
    if from_scratch:
        (checkpoint or {}).pop("resumeFrom", None)
    elif checkpoint is None:
        new.note(f"{old} kept no checkpoint, so the new job starts from the beginning")
    elif checkpoint.get("mode") == "shared":
        new.note(f"the new job gets an empty shared checkpoint folder; that of {old} is named {old.ref.uid}")
    elif has_started(old.record):
        checkpoint["resumeFrom"] = old.ref.uid
        if old.record.checkpoint_warning:
            new.warn(f"{old} was not seen to use its checkpoint; if it has none, add --from-scratch")
    elif not old.can_read("executions", "folded"):
        # If this guess is wrong, the new job fails to resume. The other guess would silently lose the work done.
        checkpoint["resumeFrom"] = old.ref.uid
        new.warn(f"the executions of {old} cannot be read; if it never started, add --from-scratch")
    else:
        new.note(f"{old} never started, so the new job starts where it would have")


def rerun_names(name: str) -> Iterator[str]:
    earlier = re.fullmatch(r"(.+)-rerun-([0-9]{1,9})", name)
    stem, first = (earlier[1], int(earlier[2]) + 1) if earlier else (name, 1)
    for suffix in (f"-rerun-{number}" for number in count(first)):
        yield stem[: LONGEST_NAME - len(suffix)].rstrip("-.") + suffix


async def _resume_batch(api: Api, new: Rerun, old: StoredBatch, *, failed: bool, from_scratch: bool) -> None:
    started, checkpoint, history = "startedAt" in old.status, new.template.get("checkpoint"), None
    if failed:
        if not started:
            raise NotApplicableError(f"{old} never started, so no task has failed; leave out --failed")
        _keep_failed(new, history := await History.read(api, old))
    if from_scratch:
        new.spec.pop("resumeFrom", None)
    elif checkpoint is None:
        new.note(f"{old} kept no checkpoints, so each task starts from the beginning")
    elif checkpoint.get("mode") == "shared":
        new.note("each task gets an empty shared checkpoint folder; its old one is <its job's UID>/task-<index>")
    elif started:
        _name_checkpoints(new, history or await History.read(api, old))
    else:
        new.note(f"{old} never started, so each task starts where it would have")
    if "only" in new.spec:
        new.note(f"like {old}, the new batch submits only the tasks in spec.only")
    _check_size(new)


def _keep_failed(new: Rerun, history: History) -> None:
    old, counts = history.batch, history.batch.record.tasks
    known, not_reached = history.unsuccessful(), history.not_reached()
    failed, cancelled = (counts.failed, counts.cancelled) if counts else (0, 0)
    tasks = known.adding(not_reached)
    if (unknown := failed + cancelled - len(known)) > 0:
        lost = f"{unknown:,} of the tasks of {old} that did not succeed were known only to jobs that are deleted"
        if not tasks:
            raise NotApplicableError(f"{lost} or unreadable, and there are no others; leave out --failed to run all")
        new.warn(f"{lost} or unreadable; the new batch lacks them")
    elif not tasks:
        raise NotApplicableError(f"no task of {old} has failed; leave out --failed to run them all again")
    if unfinished := cancelled + len(not_reached):
        new.note(f"{old} was stopped, so its {unfinished:,} unfinished tasks are taken as well as {failed:,} failed")
    new.spec["indexes"] = str(tasks)
    new.spec.pop("only", None)
    # It was meant for all the tasks, and could let the new batch succeed with every one of these failing again.
    if new.spec.pop("tolerate", None):
        new.note("spec.tolerate is left out, so the new batch succeeds only if all of its tasks do")


def _name_checkpoints(new: Rerun, history: History) -> None:
    tasks = parse_ranges(str(new.spec.get("indexes", ""))) or grouping.indexes(history.spec)
    new.spec.pop("resumeFrom", None)
    if jobs := history.resume_from(tasks):
        new.spec["resumeFrom"] = jobs
    if lost := history.untraced(tasks):
        which = printable(str(lost), 200)
        new.warn(f"the jobs of {len(lost):,} tasks are deleted, so what they published there is not found: {which}")


def _check_size(new: Rerun) -> None:
    added = any(new.spec.get(key) != new.old.spec.get(key) for key in ("indexes", "resumeFrom"))
    if added and isinstance(refusal := read_batch_spec(new.spec, metadata=new.metadata), Refusal):
        fix = "if it is too large, --from-scratch makes it smaller"
        new.warn(f"with the default limits the new batch is refused; {fix}. The refusal: {refusal.message}")
    elif stored_size(new.manifest) > _MAX_APPLIED_BYTES:
        new.note("the manifest is too large for `kubectl apply`; use `kubectl create`, or `apply --server-side`")


async def _fetch(api: Api, namespace: str, named: SubjectName, preferred: type[Subject]) -> Subject:
    """A bare name that both a job and a batch have stands for the preferred kind."""
    kind, name = named
    if kind is None and (document := await api.get(preferred.RESOURCE.path(namespace, name))):
        return preferred(document)
    return await fetch_subject(api, namespace, named)


async def _free_name(api: Api, old: Subject, chosen: str | None) -> str:
    for name in [chosen] if chosen else rerun_names(old.ref.name):
        if await api.get(old.RESOURCE.path(old.ref.namespace, name)) is None:
            return name
    raise NameTakenError(f"the name {chosen} is taken in the namespace {old.ref.namespace}; choose another")


async def _warn_of_prerequisites(api: Api, new: Rerun) -> None:
    for entry in new.template.get("after") or ():
        where = f"spec.{'' if isinstance(new.old, StoredJob) else 'template.'}after names {entry}"
        if not is_object_name((named := parse_entry(entry))[1]):
            continue  # The planner refuses it, with the fix.
        try:
            other = await _fetch(api, new.old.ref.namespace, named, StoredJob)
        except NotFoundError:
            new.warn(f"{where}, which is gone; the new {new.noun} would wait for it")
        else:
            if other.result not in (None, "succeeded"):
                new.warn(f"{where}, which did not succeed; the new {new.noun} would fail at once")
