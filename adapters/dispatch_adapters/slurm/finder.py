"""Puts a job's objects together from the shared listing, its notes and, for what Slurm has forgotten, sacct."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from dispatch_adapters.slurm import names, notes, queries, rank_files, signals
from dispatch_adapters.slurm.names import Mark
from dispatch_adapters.slurm.notes import Notes
from dispatch_adapters.slurm.queries import Listing, Row
from dispatch_adapters.slurm.shell import Shell
from dispatch_operator.core.identity import fingerprint
from dispatch_operator.core.port import Found, JobRef, Object, Recorded, Search

_MAX_REMEMBERED = 20_000


@dataclass
class _Known:
    """One attempt, as last read. While its rows stay the same, nothing has to be read again."""

    rows: Sequence[Row] | None = None
    notes: Mapping[str, Notes] = field(default_factory=dict)
    forgotten: dict[str, Row] = field(default_factory=dict)
    reports: dict[str, tuple[str, ...]] = field(default_factory=dict)


class Finder:
    def __init__(self, shell: Shell, directory: str) -> None:
        self._shell = shell
        self._directory = directory
        self._known: OrderedDict[Mark, _Known] = OrderedDict()

    def changed(self, mark: Mark) -> None:
        """We have added to the attempt's notes."""
        if known := self._known.get(mark):
            known.rows = None

    async def find(self, job: JobRef, search: Search, listed: Listing) -> Found:
        rows = listed.rows.get(job.key, {}).values()
        objects = [Object(row.id, row.id) for row in rows if row.mark is None and row.state not in signals.FINAL]
        gone: list[Recorded] = []
        marks = [row.mark for row in rows if row.mark and row.mark.uid == job.uid]
        for mark in dict.fromkeys([*marks, *(Mark(job.uid, e.submission, e.attempt) for e in search.recorded)]):
            own = [row for row in rows if row.mark == mark]
            shown = {fingerprint(row.id) for row in own}
            entries = [e for e in search.recorded if (e.submission, e.attempt) == (mark.submission, mark.attempt)]
            missing = [entry for entry in entries if entry.fingerprint not in shown]
            folder = names.attempt_folder(self._directory, job, mark.submission, mark.attempt)
            known = await self._read(mark, folder, own, again=search.fresh or bool(missing))
            for entry in missing:
                row = await self._recall(job, mark, folder, entry, known)
                if row and row.state == signals.FORGOTTEN and not known.notes.get(row.id, Notes()).ever_ran:
                    gone.append(entry)
                elif row:
                    own.append(row)
            described = [signals.describe(row, known.notes.get(row.id, Notes()), listed.at) for row in own]
            described = await self._with_reports(folder, described, known)
            if search.activity:
                described = await rank_files.with_activity(self._shell, folder, described, own, listed.at)
            objects += described
        return Found(objects, gone)

    async def _read(self, mark: Mark, folder: str, rows: Sequence[Row], *, again: bool) -> _Known:
        known = self._known[mark] = self._known.pop(mark, _Known())
        if len(self._known) > _MAX_REMEMBERED:
            self._known.popitem(last=False)
        if again or known.rows != rows:
            first = ""
            for row in rows:
                noted = known.notes.get(row.id, Notes())
                over = (run for run in range(signals.current_run(row, noted)) if not noted.get("requeued", run))
                first += "".join(f"id={row.id}; requeued {run} || exit\n" for run in over)
            known.notes, known.rows = await notes.read(self._shell, folder, first), list(rows)
        return known

    async def _recall(self, job: JobRef, mark: Mark, folder: str, entry: Recorded, known: _Known) -> Row | None:
        """The last state of a recorded job that the listing lacks, if Slurm confirms that it has forgotten it."""
        slurm_id = entry.name or _identify(entry, known)
        if slurm_id is None or not slurm_id.replace("_", "").isdecimal():
            return None
        if slurm_id not in known.forgotten:
            if not await queries.forgotten(self._shell, slurm_id, mark):
                return None
            known.notes = await notes.read(self._shell, folder)
            noted = known.notes.get(slurm_id, Notes())
            row, run = Row(slurm_id, mark, signals.FORGOTTEN), noted.restarts
            if (noted.get("opened") or not noted.entries) and not noted.get("end", run):
                account = await queries.accounted(self._shell, slurm_id, names.job_name(job))
                if account and account.state in signals.FINAL:
                    row = account
                elif noted.get("start", run):
                    known.notes = await notes.read(self._shell, folder, f"id={slurm_id}; conclude {run} || exit\n")
            known.forgotten[slurm_id] = replace(row, mark=mark, restarts=run)
        return known.forgotten[slurm_id]

    async def _with_reports(self, folder: str, objects: Sequence[Object], known: _Known) -> list[Object]:
        if unread := [one for one in objects if not one.alive and one.started_at and one.uid not in known.reports]:
            known.reports |= await rank_files.reports(self._shell, folder, unread)
        return [one if one.alive else replace(one, reports=known.reports.get(one.uid, ())) for one in objects]


def _identify(entry: Recorded, known: _Known) -> str | None:
    """The record of a large array has no room for ids, but all its elements share one number."""
    arrays = {slurm_id.partition("_")[0] for slurm_id in (*known.notes, *(row.id for row in known.rows or ()))}
    candidates = (f"{array}_{entry.rank}" for array in arrays)
    return next((slurm_id for slurm_id in candidates if fingerprint(slurm_id) == entry.fingerprint), None)
