"""Runs our shell scripts on the login node, or locally. A reply that was cut short is an error."""

import asyncio
import contextlib
import math
import os
import secrets
import shlex
import signal
from dataclasses import dataclass
from typing import Protocol

from dispatch_adapters.slurm.settings import Settings
from dispatch_operator.api.text import printable
from dispatch_operator.api.units import span
from dispatch_operator.core.port import BackendError

TIMED_OUT = 124
# sshd allows ten sessions on one connection by default.
_MAX_SESSIONS = 8
_MARGIN_SECONDS = 10
# Jobs inherit sbatch's environment, and must not get the operator's own.
_INHERITED = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "SLURM_CONF", "SLURM_CONF_SERVER")
# A login profile may set variables that would filter a listing, or change what sbatch makes.
_PRELUDE = r"""
unset $(env | sed -n -E 's/^((SQUEUE|SCANCEL|SCONTROL|SACCT)_[A-Z_0-9]*)=.*/\1/p')
unset SLURM_CLUSTERS SBATCH_CLUSTERS SBATCH_ARRAY_INX SBATCH_WAIT SBATCH_REQUEUE SBATCH_NO_REQUEUE
unset SBATCH_ERROR SBATCH_INPUT SBATCH_NO_KILL SBATCH_SIGNAL
export SLURM_TIME_FORMAT=%s
"""


class NotSentError(BackendError):
    """The script was not sent, so none of it ran."""


class Transport(Protocol):
    async def connect(self) -> None:
        """Raises NotSentError unless a script can now be sent."""

    async def exchange(self, script: bytes) -> tuple[bytes, bytes]:
        """Runs the script in `sh`, and returns its standard output and standard error."""

    def close(self) -> None:
        """Drops the connection. The next script makes another."""


@dataclass(frozen=True)
class Result:
    status: int
    output: str
    errors: str

    @property
    def error_text(self) -> str:
        text = printable(self.errors, 500, keep_end=True).replace("\n", "; ")
        if self.status == TIMED_OUT:
            return f"it timed out{': ' if text else ''}{text}"
        return text or f"it exited with {self.status}"


class Shell:
    def __init__(self, settings: Settings, transport: Transport) -> None:
        self._transport = transport
        self._slots = asyncio.Semaphore(_MAX_SESSIONS)
        self._seconds = math.ceil(span(settings.timeout).total_seconds())
        path = f'export PATH={shlex.quote(settings.programs)}:"$PATH"\n' if settings.programs else ""
        self._prelude = f'{_PRELUDE}{path}slurm() {{ timeout -k 2 {self._seconds} "$@"; }}\n'

    async def run(self, script: str) -> Result:
        """In the script, `slurm COMMAND` runs a command under the time-out."""
        marker = secrets.token_hex(8)
        # One compound command, so that a script which is cut short does nothing at all.
        framed = f'{{ {self._prelude}echo {marker}\n(\n{script}\n)\necho "{marker} $?"\n}} </dev/null\n'
        async with self._slots:
            await self._transport.connect()
            try:
                async with asyncio.timeout(self._seconds + _MARGIN_SECONDS):
                    output, errors = await self._transport.exchange(framed.encode())
            except TimeoutError:
                raise BackendError(f"the login node did not answer in {self._seconds}s") from None
        parts, error_output = output.decode(errors="replace").split(marker), errors.decode(errors="replace")
        if len(parts) != 3 or not (status := parts[2].split()[:1]) or not status[0].isdigit():
            text = printable(error_output or parts[0], 300, keep_end=True)
            raise BackendError(f"the login node's reply was empty or cut short{': ' if text else ''}{text}")
        return Result(int(status[0]), parts[1].removeprefix("\n"), error_output)

    async def output(self, what: str, script: str) -> str:
        """The output of a script that must succeed."""
        result = await self.run(script)
        if result.status:
            raise BackendError(f"{what} failed: {result.error_text}")
        return result.output

    def close(self) -> None:
        self._transport.close()


class Local:
    async def connect(self) -> None:
        """There is no connection."""

    def close(self) -> None:
        """There is no connection."""

    async def exchange(self, script: bytes) -> tuple[bytes, bytes]:
        pipe, env = asyncio.subprocess.PIPE, {name: os.environ[name] for name in _INHERITED if name in os.environ}
        try:
            process = await asyncio.create_subprocess_exec(
                "/bin/sh", stdin=pipe, stdout=pipe, stderr=pipe, env=env, cwd="/", start_new_session=True
            )
        except OSError as error:
            raise NotSentError(f"cannot run /bin/sh: {error}") from error
        try:
            return await process.communicate(script)
        finally:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
