"""What the conformance suite needs from an adapter's author."""

import asyncio
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.plan import Plan
from dispatch_operator.core.identity import EPOCHS_PER_SUBMISSION
from dispatch_operator.core.plan.planner import plan
from dispatch_operator.core.plan.site import Site
from dispatch_operator.core.port import Backend, Found, JobRef, Object, Request, Search

SUCCEEDS, FAILS, RUNS_ON = "exit 0", "echo last words; exit 3", "sleep 1000"
# Slurm may signal the sleep before its shell, which must still be there for its own signal.
SPEAKS = "trap 'echo stopping; exit 1' TERM; seq 30000; echo rank $DISPATCH_RANK; while :; do sleep 1000 & wait; done"

REPORTS = """step() { "$DISPATCH_HELPERS/dispatch-progress" "$@"; }
trap 'step 4 10; exit 1' TERM; step 2 10; step 3 10; while :; do sleep 1000 & wait; done"""


class Rig:
    """One job on one backend, and the things that only other people or the scheduler can do to it."""

    spec_fields: Iterable[tuple[str, Any]] = ()
    """What a spec needs on this backend, besides its command."""

    def __init__(self, site: Site, backend: Backend, job: JobRef) -> None:
        self.site, self.backend, self.job = site, backend, job

    async def let_run(self, target: Object) -> None:
        """Called on each open object while the suite waits. A real scheduler needs no help."""

    async def create_held(self, request: Request) -> None:
        """Creates the attempt with someone else's hold on it."""
        raise NotImplementedError

    async def plant_foreign(self) -> None:
        """Makes an object that bears the job's name and nothing else of it."""
        raise NotImplementedError

    async def remove(self, target: Object) -> None:
        """Makes the object, which is already stopped and released, disappear without trace."""
        raise NotImplementedError

    def request(self, script: str, *, nodes: int = 1, submission: int = 1, attempt: int = 1) -> Request:
        spec = JobSpec.model_validate({"command": ["sh", "-c", script], "nodes": nodes} | dict(self.spec_fields))
        made = plan(spec, self.site)
        assert isinstance(made, Plan), made
        return Request(self.job, spec, made.resolved, submission, attempt, submission * EPOCHS_PER_SUBMISSION)

    async def create(self, script: str, **options: int) -> Sequence[Object]:
        reply = await self.backend.create(self.request(script, **options))
        assert reply.result == "created", reply
        return reply.objects

    async def find(self, job: JobRef | None = None, **search: Any) -> Found:
        return await self.backend.find(job or self.job, Search(fresh=True, **search))

    async def until(self, test: Callable[[Found], object], *, opening: int | None = None, **search: Any) -> Found:
        """The first answer to a search that passes the test. Meanwhile it opens the attempt `opening`."""
        deadline = time.monotonic() + 120
        while not test(found := await self.find(**search)):
            assert time.monotonic() < deadline, found
            for target in found.objects:
                if opening and target.attempt == opening and target.gated:
                    await self.backend.open(self.job, target)
                elif not target.gated:
                    await self.let_run(target)
            await asyncio.sleep(0.1)
        return found

    async def run(self, script: str, test: Callable[[Object], object], **options: int) -> list[Object]:
        """Opens a new attempt, and returns the objects that run its ranks once they all pass the test."""
        await self.create(script, **options)

        def passing(found: Found) -> bool:
            ranks = {target.rank for target in runners(found)}
            return ranks in ({None}, set(range(options.get("nodes", 1)))) and all(map(test, runners(found)))

        return runners(await self.until(passing, opening=1))


def runners(found: Found) -> list[Object]:
    """An object that delegates runs nothing itself: the scheduler makes another for each rank."""
    return [target for target in found.objects if not target.delegates]
