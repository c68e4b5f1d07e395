"""Finds the error with which one rank's output ends. docs/reasons.md says how a line is judged."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from dispatch_operator.api.policy import Signature
from dispatch_operator.core.diagnosis.chains import Error, chain, is_stop, judge, seems_uncaught, whole
from dispatch_operator.core.diagnosis.evidence import quote, quote_last
from dispatch_operator.core.diagnosis.lines import MAX_LINES, read_lines
from dispatch_operator.core.diagnosis.signatures import HINTS, OFTEN_CAUGHT, PEER_LOST, TABLE, Role, recognise
from dispatch_operator.core.diagnosis.stacks import find_stack
from dispatch_operator.core.diagnosis.transcript import Printed, Raised, Transcript
from dispatch_operator.core.port import Tail

WINDOW = timedelta(minutes=1)
# A container runtime reads stdout and stderr apart, so it may log an error before what was printed just ahead of it.
_OVERTAKING = timedelta(seconds=1)
# How many lines of ordinary output may follow before the job is taken to have survived.
AFTER_FATAL = 200
AFTER_TRACEBACK = 100
AFTER_LINE = 20
AFTER_HANDLED = 2
# How many of those may be reports of progress.
PROGRESS = 10
PROGRESS_IF_DOUBTED = 2
# How many may follow a process's report of a signal, if that signal stopped it.
_AFTER_SIGNAL = 10
_BUFFERED = 8192
# These bound the work on output that is nothing but errors.
_MAX_EXCEPTIONS = 64
_MAX_PRINTED = 200
_MAX_LOGGED = 50

_KILLED = (128 + 9, 128 + 15)
_CRASH = "Fatal Python error"
# Exceptions that only say that another process failed. Those of the first kind come below what that one printed.
_WRAPPERS = ("CalledProcessError", "See root cause above", "EngineDeadError", "See stack trace for root cause")
_RELAYS = (*_WRAPPERS, "ProcessExitedException", "BrokenProcessPool", "Pin memory thread exited")
_HANDLED = re.compile(
    r"(?i:\b(?:skip|retry|trying(?! to)|fall(?:ing)?+ ?+back|continu|ignor|reducing|halving"
    r"|instead|disabl|optional|recover))|(?<!Error: )No module named '"
)
_EXIT_STATUS = re.compile(r"(?:exit|return)(?:ed with)?+ (?:code|status)")
_WARNING = re.compile(r"\[?+W\d{4}|\[W |.{0,80}?(?:[Ww]arning|WARNING|: W )")
_SAYS_ERROR = re.compile(
    r"(?:^|[\s\[|])(?:(?:[Ee]rror|[Ff]atal|panic):|(?:ERROR|FATAL|CRITICAL)\b)|^[\w.]{1,200}+(?<=Error): "
    r"|^Fatal Python error|^Error in |"
    r"^Fortran runtime error|^Exception in thread \"|panicked at |: command not found|: not found$"
    r"|can't open file |Segmentation fault|Bus error|Illegal instruction|Assertion .{1,200}? failed"
)


@dataclass(frozen=True)
class Finding:
    error: str = ""
    """The one line that says most. If no error was recognised, the last line."""
    evidence: str = ""
    """A few lines, with that one among them."""
    role: Role | None = None
    """None if no error was recognised."""
    reason: str | None = None
    hint: str | None = None
    at: datetime | None = None
    """When the error was written, if the tail says."""
    stopped: bool = False
    """Whether the output shows that the rank was told to stop, and that nothing had failed in it before."""
    buried: bool = False
    """If no error was recognised: whether a launcher's footer or the noise of a stop follows the last words."""


def find_error(tail: Tail, signatures: Sequence[Signature], ended_at: datetime | None) -> Finding:
    """`signatures` are tried in order, before the built-in ones. `ended_at` is None for a rank that has not exited."""
    ending = _Ending(Transcript(read_lines(tail)), tail, ended_at)
    error = ending.error()
    for signature, line in ending.matches(signatures, error):
        role: Role = "victim" if signature.reason == PEER_LOST else "own"
        if role == "own" or error is None or not _outranks(error, line):
            wanted = signature.contains.strip()
            shown = line if wanted in whole(line) else replace(line, text=line.written)
            quoted = quote(shown, [wanted], error.shown if error and error.shown is not line else shown)
            return Finding(*quoted, role, signature.reason, signature.hint or HINTS.get(signature.reason), line.at)
    if error is None:
        return Finding(*quote_last(ending.last_words()), stopped=ending.stopped, buried=ending.buried)
    said, evidence = quote(error.shown, error.known.parts if error.known else (), error.shown)
    if said.startswith(_CRASH) and (stack := find_stack(tail)):
        evidence = f"In {stack.place}\n{evidence}"
    return Finding(said, evidence, error.role, error.reason, HINTS.get(error.reason or ""), error.shown.at)


class _Ending:
    """The part of a transcript that the rank did not survive."""

    def __init__(self, transcript: Transcript, tail: Tail, ended_at: datetime | None) -> None:
        self._transcript, self._stop = transcript, _stop_in(transcript)
        self._position = self._stop.position if self._stop else transcript.position
        # A launcher may take long to exit after its worker has.
        end = self._stop or transcript.exit
        if end and transcript.position - end.position > AFTER_FATAL:
            end = None
        self._repeats = self._stop.repeats if self._stop else transcript.repeats
        self._at = end.at if end else ended_at or (tail.line_times[-1] if tail.line_times else None)
        raised = [each for each in transcript.raised[-_MAX_EXCEPTIONS:] if not each.later and self._ended_with(each)]
        self._raised = [each for each in raised if not is_stop(each)]
        self._deaths = [each for each in transcript.deaths[-_MAX_EXCEPTIONS:] if self._within(each, AFTER_FATAL, None)]
        self._printed = [each for each in transcript.printed[-_MAX_PRINTED:] if self._recent(each, AFTER_LINE)]
        self.stopped = bool(self._stop) or (len(self._raised) < len(raised) and not transcript.exit)
        self.buried = self.stopped or end is not None
        # A rank that still runs, or that was stopped or killed, has survived whatever it only logged.
        self._exited = bool(ended_at or tail.exit_code or end) and not self.stopped
        self._crash = next((Error(each) for each in self._deaths if "SIGABRT" not in each.text), None)
        self._by_choice = self._exited and not self._crash and tail.exit_code not in _KILLED

    def _within(self, line: Printed, lines: int, end: datetime | None) -> bool:
        if line.number <= self._transcript.restarted or (self._stop and line.number > self._stop.number):
            return False
        return self._position - line.position <= lines and not (line.at and end and end - line.at > WINDOW)

    def _recent(self, line: Printed, lines: int, progress: int = PROGRESS) -> bool:
        return self._repeats - line.repeats <= progress and self._within(line, lines, self._at)

    def _ended_with(self, raised: Raised) -> bool:
        last = self._transcript.ordinary_at
        overtook = raised.at and last and timedelta(0) < last - raised.at < _OVERTAKING and seems_uncaught(raised)
        if overtook and self._within(raised, MAX_LINES, self._at):
            return True
        if raised.fatal:
            # A process can hang for long between its fatal error and its exit.
            silent = raised.position == self._position
            return self._within(raised, AFTER_FATAL, None if silent else self._transcript.ordinary_at)
        if raised.frames and raised.frames[0].function == "_run_module_as_main":
            # Nothing caught it, and `python -m` empties the buffer of stdout only after the traceback.
            after = (each for each in self._transcript.printed if each.number > raised.number)
            if sum(len(each.written) for each in after) <= _BUFFERED:
                return self._within(raised, MAX_LINES, self._at)
        # A long message is not ordinary output, and can be told from it only by its wording.
        return self._recent(raised, AFTER_TRACEBACK)

    def error(self) -> Error | None:
        """The best that the output offers, from the surest kind of sign to the least sure."""
        if raised := _best([judge(each) for each in _last_of_each_process(self._by_workers())]):
            if raised.role == "own" and (raised.known or not _mentions(raised.shown, "NCCL", *_RELAYS)):
                return raised
            # A program that the job ran has printed its own error above the exception.
            logged = self._logged() if _mentions(raised.shown, *_WRAPPERS) else None
            return (logged if logged and logged.known else self._nccl_warning()) or self._fatal_signal() or raised
        if crash := self._fatal_signal():
            return crash
        relays = ("ChildFailedError", *_RELAYS)
        launcher = [each for each in self._raised if each.by_launcher and not _mentions(each, *relays)]
        if launcher and not self._transcript.exit:
            return judge(launcher[0])
        return (self._logged() if self._by_choice else None) or next((Error(each) for each in self._deaths), None)

    def _by_workers(self) -> list[Raised]:
        raised = [each for each in self._raised if not each.by_launcher]
        if not self._by_choice:
            repeats = self._transcript.repeats - PROGRESS_IF_DOUBTED
            raised = [each for each in raised if each.fatal or (seems_uncaught(each) and each.repeats >= repeats)]
        first = self._transcript.first_to_exit
        prefixed = [each for each in raised if each.fatal and "[rank" in each.writer]
        if first and prefixed and not any(first in each.writer for each in prefixed):
            # A worker here exited before the ones that miss it, and caught its error if it had any.
            return [each for each in raised if not each.fatal or judge(each).role == "own"]
        if prefixed:
            return [each for each in raised if each.fatal]
        return [each for each in raised if seems_uncaught(each)] if any(each.fatal for each in raised) else raised

    def _fatal_signal(self) -> Error | None:
        said = (each for each in self._printed if each.text.startswith(_CRASH) and "Aborted" not in each.text)
        return next((Error(each) for each in said), self._crash)

    def _nccl_warning(self) -> Error | None:
        """NCCL logs what went wrong, and then raises an error that says less."""
        for line in reversed(self._printed):
            if "NCCL WARN" in line.text and (known := recognise(line.text)) and known.role != "victim":
                return Error(line, known)
        return None

    def _logged(self) -> Error | None:
        errors: list[Error] = []
        for line in reversed(self._printed[-_MAX_LOGGED:]):
            if isinstance(line, Raised) or _WARNING.match(line.text):
                continue
            known = recognise(line.written)
            if known and known.reason in OFTEN_CAUGHT:
                lines = AFTER_HANDLED if _HANDLED.search(line.text, 0, 300) else AFTER_LINE
                replaced = any(not _EXIT_STATUS.search(later.shown.text) for later in errors)
                if not replaced and self._recent(line, lines, PROGRESS_IF_DOUBTED):
                    errors.append(Error(line, known))
            elif known or _SAYS_ERROR.search(line.text[:300]):
                errors.append(Error(line, known))
        return min(errors, key=lambda error: error.known.order if error.known else len(TABLE), default=None)

    def matches(self, signatures: Sequence[Signature], error: Error | None) -> Iterator[tuple[Signature, Printed]]:
        """A user's signature may match the error, its chain, and what was printed shortly before it or the exit."""
        if not signatures:
            return
        # Against an error that is known, a line counts only if the job did not go on after it.
        progress = PROGRESS_IF_DOUBTED if error and error.known else PROGRESS
        lines = [each for each in self._printed if self._exited and self._recent(each, AFTER_LINE, progress)]
        if error:
            before = [each for each in self._transcript.printed if each.number <= error.shown.number][-_MAX_PRINTED:]
            lines += [each for each in before if _shortly_before(each, error.shown, progress)]
            lines += [link for each in self._raised if each.fatal for link in chain(each)]
        texts = {error.shown: f"{whole(error.shown)}\n{error.shown.written}"} if error else {}
        texts |= {
            each: each.written or each.text for each in reversed(lines) if each not in texts and not _is_noise(each)
        }
        everything = "\n".join(texts.values())
        for signature in signatures:
            # YAML's block style ends a text with a newline.
            if (wanted := signature.contains.strip("\r\n")) and wanted in everything:
                yield from ((signature, line) for line, text in texts.items() if wanted in text)

    def last_words(self) -> list[Printed]:
        said = [each for each in self._transcript.printed if not self._stop or each.number < self._stop.number]
        said = [each for each in said[-_MAX_LOGGED:] if not _is_noise(each) and each not in self._raised]
        return said or ([self._transcript.exit] if self._transcript.exit else [])


def _stop_in(transcript: Transcript) -> Printed | None:
    if transcript.stop and transcript.position - transcript.stop.position <= AFTER_FATAL:
        return transcript.stop
    signalled = transcript.signalled
    if signalled is None or transcript.position - signalled.position > _AFTER_SIGNAL:
        return None
    # A crash prints stacks too, and a launcher signals its other workers once one has failed.
    failed = (each.text.startswith((_CRASH, "torch.multiprocessing.spawn.Process")) for each in transcript.printed)
    return None if transcript.exit or transcript.closed or any(failed) else signalled


def _mentions(line: Printed, *texts: str) -> bool:
    return any(text in line.text for text in texts)


def _is_noise(line: Printed) -> bool:
    if isinstance(line, Raised):
        return line.by_launcher or is_stop(line)
    return "destroy_process_group() was not called" in line.text


def _shortly_before(line: Printed, error: Printed, progress: int) -> bool:
    near = error.position - line.position <= AFTER_LINE and error.repeats - line.repeats <= progress
    return near and not (line.at and error.at and error.at - line.at > WINDOW)


def _outranks(error: Error, line: Printed) -> bool:
    """Whether the error is one worker's own, and the line another worker's."""
    return error.role == "own" and isinstance(line, Raised) and line.writer != getattr(error.shown, "writer", None)


def _last_of_each_process(raised: Sequence[Raised]) -> list[Raised]:
    by_writer: dict[str, list[Raised]] = {}
    for each in raised:
        kept = by_writer.setdefault(each.writer, [])
        # Threads often fail while their process exits.
        in_thread = each.frames and each.frames[0].path.endswith("/threading.py")
        if in_thread and kept and seems_uncaught(kept[-1]) and _shortly_before(kept[-1], each, PROGRESS_IF_DOUBTED):
            continue
        # Processes may share a writer. What one of them says of another does not replace the other's error.
        if kept and each.position - kept[-1].position <= AFTER_HANDLED and _is_about_others(each):
            both_caught = not seems_uncaught(each) or "Pin memory" in each.text
            kept[:] = [earlier for earlier in kept if both_caught or seems_uncaught(earlier)]
        else:
            kept.clear()
        kept.append(each)
    return sorted((each for kept in by_writer.values() for each in kept), key=lambda each: each.number)


def _is_about_others(raised: Raised) -> bool:
    return _mentions(raised, *_RELAYS) or judge(raised).role != "own"


def _best(errors: Sequence[Error]) -> Error | None:
    """Among the errors of several processes: one that is its own, then one with a reason, then the first."""

    def order(error: Error) -> tuple[bool, int, bool]:
        return _mentions(error.shown, *_RELAYS), ("own", "either-end", "victim").index(error.role), not error.reason

    return min(errors, key=order, default=None)
