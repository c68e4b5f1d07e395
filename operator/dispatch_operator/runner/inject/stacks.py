"""Makes a Python rank print its stack on TERM, and then do whatever it would have done.

With `hangTimeout` it is shipped as sitecustomize.py, in a folder that leads PYTHONPATH. Every Python in the job runs
it, so it imports little and keeps to syntax that old Pythons read. faulthandler prints from C, which works while the
interpreter is blocked.
"""

import _signal  # type: ignore[import-not-found]
import _thread
import faulthandler
import importlib
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_TERM = _signal.SIGTERM
# Sent by a pod's preStop hook, for a Python that TERM does not reach. The hook looks for the processes that catch it.
_ASK = 61
_OWNER = "DISPATCH_STACK_OWNER"
_set_handler, _get_handler = _signal.signal, _signal.getsignal


class _Interrupting:
    """The script's handler. After each TERM faulthandler asks for system calls to restart, which would delay it."""

    def __init__(self, handler: "Any") -> None:
        self.handler = handler

    def __call__(self, number: int, frame: "Any") -> "Any":
        _signal.siginterrupt(_TERM, True)
        # Slurm has signalled torchrun's workers too, and a second TERM would kill one halfway through its stack.
        if "SLURM_JOB_ID" in os.environ and getattr(self.handler, "__name__", "") == "_terminate_process_handler":
            time.sleep(0.5)
        return self.handler(number, frame)


def _unwrapped(handler: "Any") -> "Any":
    return handler.handler if isinstance(handler, _Interrupting) else handler


class _Printer:
    """Stays in front of whichever handler the script sets."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._thread, self._pid = descriptor, _thread.get_ident(), os.getpid()
        os.register_at_fork(after_in_child=self._leave)
        _signal.signal, _signal.getsignal = self.signal, self.getsignal
        self._register()
        if _signal.NSIG > _ASK:
            faulthandler.register(_ASK, descriptor, all_threads=False)

    def signal(self, number: int, handler: "Any") -> "Any":
        if number != _TERM or (_thread.get_ident(), os.getpid()) != (self._thread, self._pid):
            return _unwrapped(_set_handler(number, handler))
        faulthandler.unregister(_TERM)
        try:
            return _unwrapped(_set_handler(number, _Interrupting(handler) if callable(handler) else handler))
        finally:
            self._register()

    def getsignal(self, number: int) -> "Any":
        return _unwrapped(_get_handler(number))

    def _register(self) -> None:
        # Programs that the script starts inherit an ignored signal, but not one that has a handler.
        if _get_handler(_TERM) != _signal.SIG_IGN:
            # The other threads keep running, and reading their frames meanwhile can crash a rank that wants to save.
            faulthandler.register(_TERM, self._descriptor, all_threads=False, chain=True)
            _signal.siginterrupt(_TERM, callable(_get_handler(_TERM)))

    def _leave(self) -> None:
        """A healthy job ends the processes of a pool with TERM."""
        faulthandler.unregister(_TERM)
        if _signal.NSIG > _ASK:
            faulthandler.unregister(_ASK)
        if self._descriptor != 2:
            os.close(self._descriptor)
            self._descriptor = 2


def _start_relay() -> int:
    """faulthandler writes word by word, so the stacks of workers that are stopped together would be mixed up."""
    source, sink = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            # It forks twice, so that the script has no child that it does not know of.
            if os.fork() == 0:
                os.setsid()
                for number in set(range(1, 32)) - {_signal.SIGKILL, _signal.SIGSTOP}:
                    _set_handler(number, _signal.SIG_IGN)
                os.dup2(source, 0)
                os.dup2(2, 1)
                os.closerange(3, 1024)
                os.execv(sys.executable, [sys.executable, "-S", __file__])
        finally:
            os._exit(0)
    os.close(source)
    os.waitpid(child, 0)
    return sink


def _relay() -> None:
    import select

    text = os.read(0, 65536)
    while text:
        more = os.read(0, 65536) if select.select([0], [], [], 0.1)[0] else b""
        if not more:
            os.write(2, text)
        text = text + more if more else os.read(0, 65536)


def _install() -> None:
    """In the rank's first Python, and in the workers that a launcher starts. Their own helpers stay silent."""
    pid, worker = str(os.getpid()), os.environ.get("LOCAL_RANK", "")
    owner_pid, _, owner_worker = os.environ.get(_OWNER, pid).partition(":")
    if owner_pid == pid or owner_worker != worker:
        os.environ[_OWNER] = pid + ":" + worker
        _Printer(2 if owner_pid == pid else _start_relay())


def _run_next_sitecustomize() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    this = sys.modules.pop("sitecustomize")
    try:
        importlib.import_module("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)


if __name__ == "__main__":
    _relay()
else:
    try:
        if sys.version_info >= (3, 7):  # noqa: UP036
            _install()
    except (OSError, RuntimeError):
        pass  # The job matters more than its stack.
    _run_next_sitecustomize()
