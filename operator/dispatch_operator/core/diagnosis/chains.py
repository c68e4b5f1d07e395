"""What one exception says, together with the ones that led to it."""

from dataclasses import dataclass
from itertools import pairwise

from dispatch_operator.core.diagnosis.signatures import OFTEN_CAUGHT, Known, Role, recognise
from dispatch_operator.core.diagnosis.transcript import Printed, Raised

_MAX_CHAIN = 6
_ENTRY_POINTS = ("<module>", "_run_module_as_main", "_bootstrap")
_STOPS = ("KeyboardInterrupt", "SignalException", "SIGTERMException")


@dataclass(frozen=True)
class Error:
    shown: Printed
    known: Known | None = None

    @property
    def role(self) -> Role:
        return self.known.role if self.known else "own"

    @property
    def reason(self) -> str | None:
        return self.known.reason if self.known else None


def chain(raised: Raised) -> list[Raised]:
    """The last exception first."""
    links = [raised]
    while (earlier := links[-1].earlier) and len(links) < _MAX_CHAIN:
        links.append(earlier)
    return links


def whole(line: Printed) -> str:
    """Joined with spaces, since rich wraps a message."""
    return " ".join([line.text, *line.message]) if isinstance(line, Raised) else line.text


def is_stop(raised: Raised) -> bool:
    return any(
        link.text[:200].partition(":")[0].endswith(_STOPS) or "killed by signal: Terminated" in link.text
        for link in chain(raised)
    )


def seems_uncaught(raised: Raised) -> bool:
    """The traceback of a caught exception begins in the function that caught it."""
    return raised.fatal or any(not link.frames or link.frames[0].function in _ENTRY_POINTS for link in chain(raised))


def judge(raised: Raised) -> Error:
    """The exception of a chain that explains it."""
    best = _alone(raised)
    for later, link in pairwise(chain(raised)):
        error, passed_on = _alone(link), later.direct or _raised_by_handler(later, link)
        if best.role == "victim" and error.role != "victim" and (error.known or not passed_on):
            # It failed by itself, and missed the others only while it was cleaning up.
            best = best if link.text.startswith("StopIteration") else error
        elif error.role == "victim" and best.reason in OFTEN_CAUGHT and not passed_on:
            # It missed the others first, and failed again while it was saving its work.
            best = error
        elif error.known and (passed_on or error.reason not in OFTEN_CAUGHT):
            best = error if not best.known or error.known.order <= best.known.order else best
        elif error.known:
            # The handler went on to other work, which failed for a reason of its own.
            break
    return best


def _alone(raised: Raised) -> Error:
    # It quotes a command, which is source code too.
    if raised.text.startswith("subprocess.CalledProcessError"):
        return Error(raised)
    place = f"{raised.frames[-1].path} {raised.source}" if raised.frames else ""
    return Error(raised, recognise(whole(raised), place))


def _raised_by_handler(later: Raised, caught: Raised) -> bool:
    if not later.source.startswith("raise") or not later.frames or not caught.frames:
        return False
    raiser, handler = later.frames[-1], caught.frames[0]
    return (raiser.path, raiser.function) == (handler.path, handler.function)
