"""Reads a rank's folder as an Object. The folders hold all state, so a restarted operator loses nothing."""

import fcntl
import json
import socket
from datetime import UTC, datetime, timedelta

from dispatch_local.keeper import GRACE_SECONDS
from dispatch_operator.core.port import End, Object


def changed_at(path):
    try:
        return datetime.fromtimestamp(path.stat().st_mtime, UTC)
    except FileNotFoundError:
        return None


def keeper_alive(folder):
    """Tests the keeper's lock rather than its process id, which could have been reused."""
    try:
        with (folder / "lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def end_of(folder, alive):
    if at := changed_at(folder / "end.json"):
        return End(at=at, **json.loads((folder / "end.json").read_text()))
    return None if alive else End(cause="unknown", at=datetime.now(UTC), detail="its keeper died", exit_code=None)


def read(folder, rank):
    alive = keeper_alive(folder)  # Check this first, because a keeper writes end.json and then exits.
    end = end_of(folder, alive)
    opened, started, stopped = (changed_at(folder / name) for name in ("open", "started", "stop"))
    return Object(
        name=folder.name,
        uid=rank["uid"],
        submission=rank.get("submission"),
        attempt=rank.get("attempt"),
        rank=rank.get("rank"),
        gated=not opened,
        held_by="a hold file" if (folder / "hold").exists() else None,
        nodes=(socket.gethostname(),) if opened else (),
        placed_at=opened,
        started_at=started,
        active_at=started and max(started, changed_at(folder / "output") or started),
        end=end,
        alive=end is None,
        stopping=bool(stopped),
        grace_until=stopped and stopped + timedelta(seconds=GRACE_SECONDS),
    )


def ranks(spool, job):
    """The rank folders under the job's namespace and name, except those that have another job's UID."""
    for path in sorted((spool / job.namespace / job.name).glob("*/rank.json")):
        rank = json.loads(path.read_text())
        if rank.get("job_uid") in (None, job.uid):
            yield path.parent, rank
