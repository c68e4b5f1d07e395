"""A later release has written to the record: a field that this one does not know, or a value that it cannot read."""

from copy import deepcopy
from dataclasses import dataclass

from simulation.checks.record import in_force, new_escalations, true_conditions
from simulation.timeline import NEVER, require

_FIELD, _VALUE = "laterField", "later-value"
# The field that tells an entry of each list from the others. An entry keeps it, while its position may change.
_KEYS = {
    "submissions": "number",
    "attempts": "number",
    "executions": "id",
    "escalations": "id",
    "answers": "id",
    "conditions": "type",
    "budgets": "rule",
    "rules": "index",
    "fallbacks": "name",
    "moves": "fallback",
}
_HISTORY = ("plan", "submissions", "moves", "executions", "budgets", "recovery", "hold", "folded")


@dataclass(frozen=True)
class Edit:
    path: tuple
    field: str
    original: str | None = None
    """What the field had been, if the record had it."""


class LaterRelease:
    def __init__(self, world):
        self._timeline, self._server = world.timeline, world.server

    def add_field(self, job):
        """Anywhere outside the plan."""
        paths = [path for path in _paths(job.status) if path[:1] != ("plan",)]
        if job.exists:
            job.later_fields.append(self._write(job, Edit(self._timeline.random.choice(paths), _FIELD)))

    def add_plan_field(self, job):
        if job.exists and job.understood and "submissions" in job.status:
            path = self._timeline.random.choice(list(_paths(job.status["plan"], ("plan",))))
            self._block(job, Edit(path, _FIELD))

    def change_value(self, job):
        if job.exists and job.understood and "submissions" in job.status:
            fields = ("unmatched", "enforcer", "state", "cause")
            paths = [path for path in _paths(job.status) if path and path[0] in _HISTORY]
            edits = [Edit(p, f, part[f]) for p in paths for f in fields if f in (part := _at(job.status, p))]
            self._block(job, self._timeline.random.choice(edits))

    def repair(self, job):
        """Takes out what this release does not understand."""
        if job.exists and (edit := job.blocking_edit):
            self._timeline.note("person", "repairs the record of", job.ref.name)
            self._timeline.coverage["repaired", "value" if job.unreadable else "plan"] += 1
            status = deepcopy(job.status)
            del _at(status, edit.path)[edit.field]
            _at(status, edit.path).update({edit.field: edit.original} if edit.original else {})
            job.blocking_edit, job.understood_since = None, self._timeline.now()
            self._server.replace_status(job, status)

    def _block(self, job, edit):
        job.blocking_edit, job.understood_since = edit, NEVER
        self._write(job, edit)
        if self._timeline.chance(0.6):
            self._timeline.after(self._timeline.between(1, 400), self.repair, job)

    def _write(self, job, edit):
        self._timeline.note("release 2", "writes", edit.field, "in", job.ref.name, edit.path)
        status = deepcopy(job.status)
        _at(status, edit.path)[edit.field] = _VALUE
        self._server.replace_status(job, status)
        return edit


def check_later_release(write):
    job, status = write.job, write.status
    # A field goes with the entry that holds it, when that is folded away or is over.
    job.later_fields = [edit for edit in job.later_fields if _at(status, edit.path) is not None]
    for edit in filter(None, (*job.later_fields, job.blocking_edit)):
        kept = (_at(status, edit.path) or {}).get(edit.field) == _VALUE
        require(kept, "P9", f"what a later release wrote in {edit.path} was lost")
    for field in _HISTORY if job.unreadable else ():
        require(status.get(field) == job.status.get(field), "P9", f"{field} was changed in an unreadable record")
    if not job.understood:
        new = status.keys() - job.status.keys()
        failed = any(key.startswith("failed:") for key in new_escalations(job, status))
        # A release makes a recovery too, but that is a person's decision.
        acted = failed or "hold" in new or ("recovery" in new and "hold" not in job.status)
        require(not acted, "P2", "a rule has acted from a plan that this release does not understand")
    check_person_is_called(job, status)
    if not job.understood and job.cancelled and "outcome" not in job.status:
        require("outcome" in status, "P7", "a record that is not understood kept the job from being cancelled")
        write.coverage["cancelled", "value" if job.unreadable else "plan"] += 1


def check_person_is_called(job, status):
    over = "Settled" in true_conditions(status) if job.unreadable else "outcome" in status
    owed = not (job.understood or over)
    what = "nobody is told that the record is not understood" if owed else "unreadable-record is in force for nothing"
    require(("unreadable-record" in in_force(status)) == owed, "P7", what)


def _paths(part, path=()):
    """The path of each mapping in which a release could add a field."""
    yield path
    for name, value in part.items():
        if name in _KEYS and isinstance(value, list):
            for entry in value:
                yield from _paths(entry, (*path, name, entry[_KEYS[name]]))
        elif name in ("outcome", "hold", "trouble", "folded", "plan", "resolved", "resources", "rule", "effective"):
            yield from _paths(value, (*path, name)) if isinstance(value, dict) else ()


def _at(part, path):
    for before, step in zip((None, *path), path, strict=False):
        if isinstance(part, list):
            part = next((entry for entry in part if entry[_KEYS[before]] == step), None)
        elif part is not None:
            part = part.get(step)
    return part
