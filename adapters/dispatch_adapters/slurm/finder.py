"""Builds a job's objects from the poller's listing and the job's notes, and from sacct if Slurm has forgotten it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from dispatch_adapters.slurm import names, notes, queries, rank_files, signals
from dispatch_adapters.slurm.names import AttemptTag
from dispatch_adapters.slurm.node_health import IllNodes
from dispatch_adapters.slurm.notes import Notes
from dispatch_adapters.slurm.queries import Listing, Row
from dispatch_adapters.slurm.shell import Shell
from dispatch_operator.bounded import BoundedDict
from dispatch_operator.core.identity import fingerprint
from dispatch_operator.core.port import Found, JobRef, Object, Recorded, Search
from dispatch_operator.kube.node_health import NodeHealth

_MAX_CACHED_ATTEMPTS = 20_000


@dataclass
class _CachedAttempt:
    """What was last read about one attempt. It need not be read again while the attempt's rows stay the same."""

    rows: Sequence[Row] | None = None
    notes: Mapping[str, Notes] = field(default_factory=dict)
    forgotten: dict[str, Row] = field(default_factory=dict)
    left: dict[str, rank_files.Left] = field(default_factory=dict)


class Finder:
    def __init__(self, shell: Shell, directory: str, node_health: NodeHealth) -> None:
        self._shell = shell
        self._ill_nodes = IllNodes(shell, node_health)
        self._directory = directory
        self._cache: BoundedDict[AttemptTag, _CachedAttempt] = BoundedDict(_MAX_CACHED_ATTEMPTS)

    def invalidate(self, tag: AttemptTag) -> None:
        """Makes the next `find` read the attempt's notes again, because we have added one."""
        if cached := self._cache.get(tag):
            cached.rows = None

    async def find(self, job: JobRef, search: Search, listed: Listing) -> Found:
        rows = listed.rows.get(job.key, {}).values()
        objects = [Object(row.id, row.id) for row in rows if row.tag is None and row.state not in signals.FINAL]
        gone: list[Recorded] = []
        tags = [row.tag for row in rows if row.tag and row.tag.uid == job.uid]
        for tag in dict.fromkeys([*tags, *(AttemptTag(job.uid, e.submission, e.attempt) for e in search.recorded)]):
            own = [row for row in rows if row.tag == tag]
            listed_fingerprints = {fingerprint(row.id) for row in own}
            entries = [e for e in search.recorded if (e.submission, e.attempt) == (tag.submission, tag.attempt)]
            missing = [entry for entry in entries if entry.fingerprint not in listed_fingerprints]
            folder = names.attempt_folder(self._directory, job, tag.submission, tag.attempt)
            cached = await self._read(tag, folder, own, again=search.fresh or bool(missing))
            for entry in missing:
                row = await self._last_state(job, tag, folder, entry, cached)
                if row and row.state == signals.FORGOTTEN and not cached.notes.get(row.id, Notes()).ever_ran:
                    gone.append(entry)
                elif row:
                    own.append(row)
            attempt_objects = [signals.as_object(row, cached.notes.get(row.id, Notes()), listed.at) for row in own]
            attempt_objects = await self._with_reports(folder, attempt_objects, cached)
            if search.activity:
                attempt_objects = await rank_files.with_activity(self._shell, folder, attempt_objects)
            objects += attempt_objects
        return Found(await self._ill_nodes.mark(objects, listed, fresh=search.fresh), gone)

    async def _read(self, tag: AttemptTag, folder: str, rows: Sequence[Row], *, again: bool) -> _CachedAttempt:
        cached = self._cache[tag] = self._cache.pop(tag, _CachedAttempt())
        if again or cached.rows != rows:
            commands = ""
            for row in rows:
                noted = cached.notes.get(row.id, Notes())
                earlier_runs = (run for run in range(signals.current_run(row, noted)) if not noted.get("requeued", run))
                commands += "".join(f"id={row.id}; note_requeue {run} || exit\n" for run in earlier_runs)
            cached.notes, cached.rows = await notes.read(self._shell, folder, commands), list(rows)
        return cached

    async def _last_state(
        self, job: JobRef, tag: AttemptTag, folder: str, entry: Recorded, cached: _CachedAttempt
    ) -> Row | None:
        """The last state of a recorded job that the listing lacks, if Slurm confirms that it has forgotten it."""
        slurm_id = entry.name or _array_element_id(entry, cached)
        if slurm_id is None or not slurm_id.replace("_", "").isdecimal():
            return None
        if slurm_id not in cached.forgotten:
            if not await queries.is_forgotten(self._shell, slurm_id, tag):
                return None
            cached.notes = await notes.read(self._shell, folder)
            noted = cached.notes.get(slurm_id, Notes())
            row, run = Row(slurm_id, tag, signals.FORGOTTEN), noted.restarts
            if (noted.get("opened") or not noted.entries) and not noted.get("end", run):
                account = await queries.last_accounted_run(self._shell, slurm_id, names.job_name(job))
                if account and account.state in signals.FINAL:
                    row = account
                elif noted.get("start", run):
                    command = f"id={slurm_id}; note_missing_end {run} || exit\n"
                    cached.notes = await notes.read(self._shell, folder, command)
            cached.forgotten[slurm_id] = replace(row, tag=tag, restarts=run)
        return cached.forgotten[slurm_id]

    async def _with_reports(self, folder: str, objects: Sequence[Object], cached: _CachedAttempt) -> list[Object]:
        # A success is known before Slurm has let the job go, and its result must be recorded with it.
        ended = [one for one in objects if one.started_at and (not one.alive or (one.end and one.end.cause == "none"))]
        if unread := [one for one in ended if one.uid not in cached.left]:
            cached.left |= await rank_files.left_by(self._shell, folder, unread)
        left = {one.uid: cached.left[one.uid] for one in ended}
        return [replace(one, **vars(left[one.uid])) if one.uid in left else one for one in objects]


def _array_element_id(entry: Recorded, cached: _CachedAttempt) -> str | None:
    """The record of a large array has no room for ids, so this one is rebuilt from the array's id and the rank."""
    arrays = {slurm_id.partition("_")[0] for slurm_id in (*cached.notes, *(row.id for row in cached.rows or ()))}
    candidates = (f"{array}_{entry.rank}" for array in arrays)
    return next((slurm_id for slurm_id in candidates if fingerprint(slurm_id) == entry.fingerprint), None)
