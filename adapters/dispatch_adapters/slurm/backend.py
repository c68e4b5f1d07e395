"""The backend port on Slurm.

The gate has two parts: a user hold on the Slurm job, and the note `opened`, which the job script waits for.
"""

import re
from collections.abc import Sequence
from shlex import quote

from dispatch_adapters.slurm import names, notes, rank_files, rank_tails
from dispatch_adapters.slurm.finder import Finder
from dispatch_adapters.slurm.names import AttemptTag
from dispatch_adapters.slurm.poller import Poller
from dispatch_adapters.slurm.sbatch import refusals, scripts
from dispatch_adapters.slurm.sbatch.uploads import UploadSender
from dispatch_adapters.slurm.settings import Settings
from dispatch_adapters.slurm.shell import NotSentError, Shell
from dispatch_operator.api.units import span
from dispatch_operator.backends import Wake
from dispatch_operator.core.identity import parts_of
from dispatch_operator.core.port import (
    FIRST_OUTPUT_BYTES,
    TAIL_BYTES,
    BackendError,
    Found,
    JobKey,
    JobRef,
    Object,
    Reply,
    Reported,
    Request,
    Search,
    Tail,
)
from dispatch_operator.kube.api import Api
from dispatch_operator.kube.node_health import DEFAULT_NODE_HEALTH, NodeHealth

# Slurm reuses ids, so before changing a job we check that its comment is still this attempt's. This also sets $reason.
_EXIT_UNLESS_OURS = """\
row=$(slurm squeue --all --array --states=all --noheader --jobs="$id" '--Format=Comment:0|,Reason:0' 2>&1) || {
    status=$?
    case $row in *'Invalid job id specified'*) exit 0 ;; esac
    echo "$row" >&2
    exit $status
}
reason=$(printf '%s\\n' "$row" | sed -n "s/^$tag|//p")
[ "$reason" ] || exit 0
"""
_OPEN = """\
noted 0 opened && exit
case $reason in
JobHeldUser) slurm scontrol release "$id" || exit ;;
JobHeldAdmin) exit 0 ;;
esac
note 0 opened || noted 0 opened
"""


class SlurmBackend:
    def __init__(
        self, settings: Settings, shell: Shell, wake: Wake, api: Api, health: NodeHealth = DEFAULT_NODE_HEALTH
    ) -> None:
        self._settings = settings
        self._shell = shell
        self._poller = Poller(shell, span(settings.poll_period).total_seconds(), wake)
        self._finder = Finder(shell, settings.directory, health)
        self._uploads = UploadSender(api, shell, settings.directory)

    async def probe(self) -> None:
        await self._poller.listing()

    async def create(self, request: Request) -> Reply:
        if refusal := await self._uploads.send(request):
            return refusal
        try:
            result = await self._shell.run(scripts.submit_script(request, self._settings))
        except NotSentError as error:
            return Reply("temporary", str(error))
        except BackendError as error:
            return Reply("no-answer", str(error))
        finally:
            self._poller.poll_soon()
        if result.status or not (match := re.search(r"^([0-9]+)(;\S+)?$", result.output, re.MULTILINE)):
            detail = result.error_text if result.status else "it printed no job id"
            return Reply(refusals.classify(result), f"sbatch failed: {detail}")
        ids = [f"{match[1]}_{rank}" for rank in range(request.spec.nodes)] if request.spec.array else [match[1]]
        made = [Object(id_, id_, request.submission, request.attempt, names.rank_of(id_), gated=True) for id_ in ids]
        return Reply("created", objects=made)

    async def find(self, job: JobRef, search: Search) -> Found:
        self._poller.watch(job.key)
        listed = await self._poller.listing(fresh=search.fresh)
        found = await self._finder.find(job, search, listed)
        if len(found.objects) + len(found.gone) < len(search.recorded):
            self._poller.wake_after_query(job.key)
        return found

    async def open(self, job: JobRef, target: Object) -> None:
        await self._change(
            "releasing", job, target, _EXIT_UNLESS_OURS + notes.in_folder(self._folder(job, target), _OPEN)
        )

    async def stop(self, job: JobRef, target: Object) -> None:
        # The note keeps the job script from requeuing a job that we cancel. If the folder is gone the note fails, which
        # is harmless, because the script then cannot requeue either.
        note = notes.in_folder(self._folder(job, target), "note 0 stopped")
        await self._change(
            "cancelling", job, target, f'{_EXIT_UNLESS_OURS}({note}) 2>/dev/null\nslurm scancel --quiet "$id"'
        )

    async def release(self, job: JobRef, target: Object) -> None:
        """Nothing is retained: how the job ended is noted in the attempt's folder, which stays."""

    async def output(self, job: JobRef, target: Object) -> str:
        return await rank_files.tail(self._shell, self._folder(job, target), target)

    async def first_output(self, job: JobRef, target: Object) -> str:
        folder, run = self._folder(job, target), len(target.reruns)
        first = await rank_files.read(self._shell, folder, run, target.rank or 0, 0, FIRST_OUTPUT_BYTES)
        return first.decode(errors="replace")

    async def tails(self, job: JobRef, target: Object, run: int, size: int = TAIL_BYTES) -> Sequence[Tail]:
        return await rank_tails.read(self._shell, self._folder(job, target), target, run, size)

    async def progress(self, job: JobRef, target: Object, run: int, size: int) -> Reported:
        return await rank_files.reported(self._shell, self._folder(job, target), target, run)

    async def read_output(self, job: JobRef, execution: str, rank: int, offset: int) -> bytes:
        submission, attempt, run = parts_of(execution)
        folder = names.attempt_folder(self._settings.directory, job, submission, attempt)
        return await rank_files.read(self._shell, folder, run, rank, offset)

    def retaining(self, key: JobKey) -> Sequence[JobRef]:
        return ()

    async def _change(self, doing: str, job: JobRef, target: Object, commands: str) -> None:
        if target.uid != target.name:
            return
        tag = _tag(job, target)
        try:
            script = f"id={quote(target.uid)} tag={quote(str(tag))}\n{commands}"
            await self._shell.output(f"{doing} Slurm job {target.name}", script)
        finally:
            self._finder.invalidate(tag)
            self._poller.wake_after_query(job.key)
            self._poller.poll_soon()

    def _folder(self, job: JobRef, target: Object) -> str:
        tag = _tag(job, target)
        return names.attempt_folder(self._settings.directory, job, tag.submission, tag.attempt)


def _tag(job: JobRef, target: Object) -> AttemptTag:
    if target.submission is None or target.attempt is None:
        raise BackendError(f"Slurm job {target.name} is not ours")
    return AttemptTag(job.uid, target.submission, target.attempt)
