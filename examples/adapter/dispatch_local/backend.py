"""The backend. It passes the operator's requests to each rank's keeper as files in the spool folder."""

import asyncio
import fcntl
import os
import subprocess
import sys
import uuid
from contextlib import contextmanager, suppress

from dispatch_local import keeper, spool
from dispatch_operator.core.identity import argv, environment, fingerprint, job_stem
from dispatch_operator.core.port import BackendError, Found, Reply

WATCH_SECONDS = 0.2
TAIL_BYTES = 2000


@contextmanager
def as_backend_error():
    try:
        yield
    except (OSError, ValueError) as error:
        raise BackendError(f"the spool folder cannot be used: {error}") from error


def may_change(states):
    return states is None or any(alive for alive, *_ in states)


class LocalBackend:
    def __init__(self, root, wake):
        self.root = root
        self.wake = wake
        self.watches = {}

    async def probe(self):
        with as_backend_error():
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)

    async def create(self, request):
        made = []
        try:
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            for number in range(request.spec.nodes):
                made.append(self._create_rank(request, number))
        except OSError as error:
            return Reply("fatal" if isinstance(error, PermissionError) else "temporary", str(error), tuple(made))
        finally:
            self._watch(request.job)
        return Reply("created", "", tuple(made))

    async def find(self, job, search):
        self._watch(job)  # Watch before reading, so that no change in between is missed.
        with as_backend_error():
            objects = self._objects(job)
        present = {fingerprint(each.uid) for each in objects}
        return Found(objects, tuple(each for each in search.recorded if each.fingerprint not in present))

    async def open(self, job, target):
        with as_backend_error():
            folder = self._folder(job, target)
            if folder and not any((folder / name).exists() for name in ("open", "stop", "hold")):
                (folder / "open").touch()

    async def stop(self, job, target):
        with as_backend_error():
            folder = self._folder(job, target)
            if folder and not (folder / "stop").exists():
                (folder / "stop").touch()

    async def release(self, job, target):
        """Nothing is retained: folders stay until a person removes them."""

    async def output(self, job, target):
        with as_backend_error():
            folder = self._folder(job, target)
            if not folder or not (folder / "output").exists():
                return ""
            with (folder / "output").open("rb") as output:
                output.seek(max(0, output.seek(0, os.SEEK_END) - TAIL_BYTES))
                return output.read().decode(errors="replace")

    def retaining(self, key):
        return ()

    def _create_rank(self, request, number):
        job, spec = request.job, request.spec
        name = f"{job_stem(job)}-{request.submission}-{request.attempt}-{number}"
        folder = self.root / job.namespace / job.name / name
        folder.mkdir(parents=True)
        ours = environment(request, rank=str(number), leader="localhost", checkpoints="")
        rank = {
            "uid": str(uuid.uuid4()),
            "job_uid": job.uid,
            "submission": request.submission,
            "attempt": request.attempt,
            "rank": number,
            "argv": argv(spec),
            "env": {"PATH": os.environ.get("PATH", os.defpath), **spec.env, **ours},
            "cwd": spec.working_dir or str(folder),
        }
        with (folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # The keeper inherits the lock, so the rank never looks dead.
            keeper.write(folder / "rank.json", rank)
            subprocess.Popen(
                [sys.executable, "-I", keeper.__file__, folder],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )
        return spool.read(folder, rank)

    def _objects(self, job):
        return tuple(spool.read(folder, rank) for folder, rank in spool.ranks(self.root, job))

    def _folder(self, job, target):
        for folder, rank in spool.ranks(self.root, job):
            if (folder.name, rank["uid"]) == (target.name, target.uid):
                return folder
        return None

    def _watch(self, job):
        if job.uid not in self.watches and may_change(seen := self._states(job)):
            self.watches[job.uid] = asyncio.create_task(self._wake_on_change(job, seen))

    def _states(self, job):
        with suppress(OSError, ValueError):
            return [(o.alive, o.uid, o.gated, o.held_by, o.started_at, o.stopping) for o in self._objects(job)]
        return None

    async def _wake_on_change(self, job, seen):
        while may_change(seen):
            await asyncio.sleep(WATCH_SECONDS)
            if (states := self._states(job)) != seen:
                seen = states
                self.wake(job.key)
        del self.watches[job.uid]
