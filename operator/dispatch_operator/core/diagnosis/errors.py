"""Finds the error with which one rank's output ends. docs/reasons.md says how a line is judged."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise

from dispatch_operator.api.policy import Signature
from dispatch_operator.api.text import printable
from dispatch_operator.core.diagnosis.lines import own_frame, read_lines
from dispatch_operator.core.diagnosis.signatures import HINTS, OFTEN_CAUGHT, PEER_LOST, Known, Role, recognise
from dispatch_operator.core.diagnosis.transcript import Printed, Raised, Transcript
from dispatch_operator.core.port import Tail

ERROR_BYTES = 300
EVIDENCE_BYTES = 700
WINDOW = timedelta(minutes=1)
# How many lines of ordinary output may follow before the job is taken to have survived.
AFTER_FATAL = 200
AFTER_TRACEBACK = 20
AFTER_LINE = 10
AFTER_OFTEN_CAUGHT = 2
# These bound the work on output that is nothing but errors.
_MAX_EXCEPTIONS = 32
_MAX_CHAIN = 6
_MAX_PRINTED = 200

_ENTRY_POINTS = ("<module>", "_run_module_as_main", "_bootstrap")
_STOPS = ("KeyboardInterrupt", "SignalException", "SIGTERMException")
_RELAYS = ("CalledProcessError", "ProcessExitedException", "BrokenProcessPool", "Pin memory thread exited")
_WARNING = re.compile(r"\[?+W\d{4}|\[W |.{0,80}?(?:[Ww]arning|WARNING|: W )")
_SAYS_ERROR = re.compile(
    r"(?:^|[\s\[|])(?:(?:[Ee]rror|[Ff]atal|panic):|(?:ERROR|FATAL|CRITICAL)\b)|^[\w.]{1,200}+(?<=Error): "
    r"|^Error in |^Exception in thread \"|panicked at |: command not found|: not found$|can't open file "
    r"|Segmentation fault|Bus error|Illegal instruction|Assertion .{1,200}? failed"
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


@dataclass(frozen=True)
class _Error:
    shown: Printed
    known: Known | None = None

    @property
    def role(self) -> Role:
        return self.known.role if self.known else "own"

    @property
    def reason(self) -> str | None:
        return self.known.reason if self.known else None


def find_error(tail: Tail, signatures: Sequence[Signature], ended_at: datetime | None) -> Finding:
    """`signatures` are tried in order, before the built-in ones. `ended_at` is None for a rank that has not exited."""
    ending = _Ending(Transcript(read_lines(tail)), tail, ended_at)
    error = ending.error()
    for signature, line in ending.matches(signatures, error):
        role: Role = "victim" if signature.reason == PEER_LOST else "own"
        hint = signature.hint or HINTS.get(signature.reason)
        return Finding(*_quote(line, [signature.contains.strip()], error), role, signature.reason, hint, line.at)
    if error is None:
        return ending.last_words()
    quoted = _quote(error.shown, error.known.parts if error.known else (), error)
    return Finding(*quoted, error.role, error.reason, HINTS.get(error.reason or ""), error.shown.at)


class _Ending:
    """The part of a transcript that the rank did not survive."""

    def __init__(self, transcript: Transcript, tail: Tail, ended_at: datetime | None) -> None:
        self._transcript = transcript
        stop = transcript.stop
        self._stop = stop if stop and transcript.position - stop.position <= AFTER_FATAL else None
        self._position = self._stop.position if self._stop else transcript.position
        last_at = tail.line_times[-1] if tail.line_times else None
        # A launcher may take long to exit after its worker has.
        ends = [transcript.exit and transcript.exit.at, self._stop and self._stop.at, ended_at or last_at]
        self._at = next((at for at in ends if at), None)
        raised = [each for each in transcript.raised if each.last and self._is_recent(each, _allowance(each))]
        self._interrupted = any(_is_stop(each) for each in raised)
        self._raised = [each for each in raised if not _is_stop(each)][-_MAX_EXCEPTIONS:]
        self._deaths = [each for each in transcript.deaths if self._is_recent(each, AFTER_FATAL)]
        self._printed = [each for each in transcript.printed[-_MAX_PRINTED:] if self._is_recent(each, AFTER_LINE)]
        # A rank that is still running, or that was stopped, has survived whatever it only logged.
        exited = bool(ended_at or tail.exit_code) and not (self._stop or self._interrupted)
        self._exited = exited or bool(transcript.exit and self._is_recent(transcript.exit, AFTER_FATAL))
        self._killed = tail.exit_code == 128 + 9

    def _is_recent(self, line: Printed, allowance: int) -> bool:
        if line.number <= self._transcript.restarted or (self._stop and line.number > self._stop.number):
            return False
        # A process can hang for long between its fatal error and its exit.
        end = self._transcript.ordinary_at if allowance == AFTER_FATAL and not self._stop else self._at
        if allowance == AFTER_FATAL and self._stop and line.position == self._position:
            return True
        return self._position - line.position <= allowance and not (line.at and end and end - line.at > WINDOW)

    def error(self) -> _Error | None:
        """The best that the output offers, from the surest kind of sign to the least sure."""
        by_workers = [each for each in self._raised if not each.by_launcher]
        crash = next((_Error(each) for each in self._deaths if "SIGABRT" not in each.text), None)
        alive = not self._exited or crash is not None or self._killed
        raised = _best([_judge(each) for each in _fatal(by_workers) if _seems_uncaught(each) or not alive])
        if raised and raised.role == "own" and not any(name in raised.shown.text for name in ("NCCL", *_RELAYS)):
            return raised
        if raised:
            return self._behind(raised) or crash or raised
        logged = self._logged() if self._exited and not self._killed else None
        if crash:
            return logged if logged and "Fatal Python error" in logged.shown.text else crash
        if logged and logged.known:
            return logged
        relayed = ("ChildFailedError", "CalledProcessError")
        launcher = [each for each in self._raised if each.by_launcher and not any(x in each.text for x in relayed)]
        if launcher and not self._transcript.exit:
            return _judge(launcher[0])
        return logged or next((_Error(each) for each in self._deaths), None)

    def _behind(self, error: _Error) -> _Error | None:
        """NCCL logs what went wrong, and then raises an error that says less."""
        if error.role == "own" and error.known:
            return error
        for line in reversed(self._printed):
            if "NCCL WARN" in line.text and (known := recognise(line.text)) and known.role != "victim":
                return _Error(line, known)
        return None

    def _logged(self) -> _Error | None:
        unknown = None
        for line in reversed(self._printed):
            if isinstance(line, Raised) or _WARNING.match(line.text):
                continue
            known = recognise(line.text)
            if known and known.reason not in OFTEN_CAUGHT:
                return _Error(line, known)
            if known and not unknown and self._position - line.position <= AFTER_OFTEN_CAUGHT:
                return _Error(line, known)
            if not known and not unknown and _says_error(line.text):
                unknown = _Error(line)
        return unknown

    def matches(self, signatures: Sequence[Signature], error: _Error | None) -> Iterator[tuple[Signature, Printed]]:
        """A user's signature may match the error, its chain, and what was printed shortly before it or the exit."""
        lines = list(self._printed) if self._exited else []
        if signatures and error:
            shown = error.shown
            before = [each for each in self._transcript.printed if each.number <= shown.number][-_MAX_PRINTED:]
            lines += [each for each in before if _shortly_before(each, shown)]
            lines += [link for each in self._raised if each.fatal for link in _chain(each)]
            lines.append(shown)
        lines = [each for each in dict.fromkeys(reversed(lines)) if not (isinstance(each, Raised) and _is_stop(each))]
        texts = [_whole(line) if line is (error and error.shown) else line.text for line in lines]
        everything = "\n".join(texts)
        for signature in signatures:
            # YAML's block style ends a text with a newline.
            if (wanted := signature.contains.strip("\r\n")) and wanted in everything:
                yield from ((signature, line) for line, text in zip(lines, texts, strict=True) if wanted in text)

    def last_words(self) -> Finding:
        transcript = self._transcript
        end = self._stop.number if self._stop else float("inf")
        said = [each for each in transcript.printed if each.number < end and not _is_noise(each)][-5:]
        if not said and transcript.exit:
            said = [transcript.exit]
        lines = [_excerpt(each.text, "", EVIDENCE_BYTES // 7 - 1) for each in said[:-1]]
        last = _excerpt(said[-1].text, "", ERROR_BYTES) if said else ""
        stopped = bool(self._stop) or ((self._interrupted or transcript.dumped) and not transcript.exit)
        return Finding(last, "\n".join([*lines, last]).strip(), stopped=stopped)


def _says_error(text: str) -> bool:
    return text.startswith("Fatal Python error") or bool(_SAYS_ERROR.search(text[:ERROR_BYTES]))


def _is_noise(line: Printed) -> bool:
    return "destroy_process_group" in line.text or (isinstance(line, Raised) and (line.by_launcher or _is_stop(line)))


def _shortly_before(line: Printed, error: Printed) -> bool:
    return error.position - line.position <= AFTER_LINE and not (line.at and error.at and error.at - line.at > WINDOW)


def _allowance(raised: Raised) -> int:
    return AFTER_FATAL if raised.fatal else AFTER_TRACEBACK


def _chain(raised: Raised) -> list[Raised]:
    """The last exception first."""
    links = [raised]
    while (earlier := links[-1].earlier) and len(links) < _MAX_CHAIN:
        links.append(earlier)
    return links


def _is_stop(raised: Raised) -> bool:
    names = (link.text[:200].partition(":")[0] for link in _chain(raised))
    return any(name.endswith(_STOPS) for name in names) or "killed by signal: Terminated" in raised.text


def _seems_uncaught(raised: Raised) -> bool:
    """The traceback of a caught exception begins in the function that caught it."""
    return raised.fatal or any(not link.frames or link.frames[0].function in _ENTRY_POINTS for link in _chain(raised))


def _fatal(raised: Sequence[Raised]) -> list[Raised]:
    """Of these exceptions, the ones that a process died of."""
    if certain := [each for each in raised if each.fatal and not each.writer.startswith("C++")]:
        raised = [each for each in raised if each.fatal] if certain else raised
    by_writer: dict[str, list[Raised]] = {}
    for each in raised:
        kept = by_writer.setdefault(each.writer, [])
        # Several processes may share a writer. Then what one says of the others does not replace their errors.
        if kept and _is_about_others(each) and each.position - kept[-1].position <= AFTER_OFTEN_CAUGHT:
            kept[:] = [earlier for earlier in kept if _seems_uncaught(earlier) or "Pin memory" in each.text]
        else:
            kept.clear()
        kept.append(each)
    return sorted((each for kept in by_writer.values() for each in kept), key=lambda each: each.number)


def _is_about_others(raised: Raised) -> bool:
    return any(name in raised.text for name in _RELAYS) or _judge(raised).role != "own"


def _best(errors: Sequence[_Error]) -> _Error | None:
    """Among the errors of several processes: one that is its own, then one with a reason, then the first."""
    roles = ("own", "either-end", "victim")
    return min(
        errors,
        key=lambda error: (any(x in error.shown.text for x in _RELAYS), roles.index(error.role), not error.reason),
        default=None,
    )


def _whole(line: Printed) -> str:
    """Joined with spaces, since rich wraps a message."""
    return " ".join([line.text, *line.message]) if isinstance(line, Raised) else line.text


def _recognise(raised: Raised) -> _Error:
    place = f"{raised.frames[-1].path} {raised.source}" if raised.frames else ""
    return _Error(raised, recognise(_whole(raised), place))


def _judge(raised: Raised) -> _Error:
    """The exception of a chain that explains it."""
    links = _chain(raised)
    best = _recognise(raised)
    for later, link in pairwise(links):
        error = _recognise(link)
        # Without these, the handler went on to other work, and that failed for a reason of its own.
        translated = later.direct or (later.source.startswith("raise") and _in_handler(later, link))
        if best.role == "victim" and error.role != "victim" and (error.known or not later.direct):
            best = best if link.text.startswith("StopIteration") else error
        elif error.known and (translated or error.reason not in OFTEN_CAUGHT):
            best = error if not best.known or error.known.order <= best.known.order else best
        elif not translated and error.known:
            break
    return best


def _in_handler(later: Raised, caught: Raised) -> bool:
    if not later.frames or not caught.frames:
        return True
    return (later.frames[-1].path, later.frames[-1].function) == (caught.frames[0].path, caught.frames[0].function)


def _quote(line: Printed, parts: Sequence[str], error: _Error | None) -> tuple[str, str]:
    """The error and the evidence, each with the matched text in it."""
    whole = _whole(line)
    wanted = max((part for part in parts if part in whole), key=len, default="")
    message = line.message if isinstance(line, Raised) else []
    text = next((each for each in (line.text, *message) if wanted in each), whole)
    if message and text.endswith(":"):
        text = whole
    said = _excerpt(text, wanted, ERROR_BYTES)
    shown = error.shown if error else line
    before, after = [], []
    if isinstance(shown, Raised) and (frames := [f for link in _chain(shown)[::-1] for f in link.frames[::-1]]):
        before.append(str(own_frame(shown.frames[::-1] + frames)))
    if isinstance(line, Raised) and line.earlier and line.direct and line.earlier.text not in text:
        before.append(line.earlier.text)
    if shown is not line:
        before, after = [], [*before, shown.text]
    elif not text.startswith(line.text):
        before.append(line.text)
    elif isinstance(line, Raised) and line.fatal and text is line.text:
        after = message[:2]
    room = (EVIDENCE_BYTES - len(said.encode())) // max(1, len(before) + len(after)) - 1
    lines = [*(_excerpt(each, "", room) for each in before), said, *(_excerpt(each, "", room) for each in after)]
    return said, "\n".join(lines)


def _excerpt(text: str, wanted: str, limit: int) -> str:
    """One line of at most `limit` bytes: the start of `text`, and `wanted` even if that is far into it."""
    start = max(0, text.find(wanted))
    for head, lead in ((start, 0), (40, 40), (0, 0)):
        kept = text if head + lead >= start else f"{text[:head]}...{text[start - lead :]}"
        line = printable(kept[: limit + 100], limit).replace("\n", " ")
        if not wanted or printable(wanted, limit) in line:
            break
    return line
