"""Sorts a rank's lines into exceptions, a launcher's reports, and what the job itself printed."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from dispatch_operator.core.diagnosis.lines import ONE_STACK, TRACEBACK, Frame, Line

_MAX_MESSAGE_LINES = 12

_FRAME = re.compile(r' *+File "([^"]{1,500}+)", line (\d{1,9}+)(?:, in (\S{1,100}+)|$)')
_RICH_FRAME = re.compile(r"│ ([^\s:]{1,500}+):(\d{1,9}+) in (\S{1,100}+)")
_NAME = re.compile(r"([A-Za-z_][\w.<>]{0,200}+)(?::|$)")
_LAUNCHER_PATH = re.compile(
    r"torch/distributed/(?:launcher/|elastic/agent/|run\.py|launch\.py)|accelerate/commands/|horovod/runner/"
)
_LIBRARY_LOG = re.compile(r"\[?+[WEF]\d{3,8}+ |\[[IWEF][ \d]|[^\s:]{1,80}+:\d{1,9}+:\d{1,9}+ \[|wandb: ")
_NOISE = re.compile(
    r"Exception raised from |terminate called |Extension modules: |srun: |slurmstepd: |[-=*+ ]{20,}+$"
    # The frames of Python, C++, Fortran, Julia, Go and Open MPI.
    r'| *+File "[^"]{0,500}+", |frame #\d|#\d{1,3}+ ++0x| ++@ | ++\[\d{1,3}+\] [^\s(]{0,80}+\('
    r"|goroutine \d|created by \S++ in goroutine|[\w./-]{1,200}+(?:\(\*\w++\)\.\w++)?+\((?:\{?+0x|\.\.\.\)|\)$)"
    r"|\[[^\s\]]{1,80}+\] \[[ \d]\d\] /"
    # What NCCL and experiment trackers say when all is well. It can run to hundreds of lines after an error.
    r"|\S{1,100}+ \[\d{1,3}+\] NCCL INFO |wandb:(?! ERROR)|COMET INFO:"
    # The reports of mpirun.
    r"|Primary job  |a non-zero exit code\. Per|\w{1,9}+ detected that one or more|the job to be terminated\. The"
    r"|  Process name: |  Exit code: |NOTE: invoking MPI_ABORT|You may or may not see|exactly when Open MPI"
    # A command that `set -x` quotes, and the advice that follows every CUDA error.
    r"|\+{1,9}+ |CUDA kernel errors might be|For debugging consider passing|Compile with `TORCH_USE|Search for `cuda"
    # The logs of torchrun, in its three formats, and of DeepSpeed's launcher.
    r"|[IWEF]\d{4} [\d:.]{1,20}+ \d{1,20}+ \S{0,200}?torch/distributed/(?:elastic/|run\.py)"
    r"|(?:WARNING|ERROR|INFO):torch\.distributed\.|\[[^\]]{1,40}+\] (?:torch\.distributed\.|\[\w{1,8}+\] \[launch\.py)"
)
# An indented line goes with the one before it, unless a number near its start shows that it reports progress.
_CONTINUATION = re.compile(r"\t| ++\D{0,20}+(?!\d)")
_CLEANUP = re.compile(
    r"\b(?:clean|tidy|remov|delet|r?sync|upload|cop[yi]|archiv|clos[ei]|shut|tear|releas|flush|kill|stopp|un?mount)"
    r"|' -> '",  # cp -v
    re.IGNORECASE,
)
_CLOSED = re.compile(r"Sending process (\d{1,9}+) closing signal")
_EXIT = re.compile(
    r"exitcode(?:: |  : )(-?\d{1,3}+)\)?+ (?:local_rank: \d{1,5}+ )?+\(pid: (?P<pid>\d{1,9}+)\)"  # torchrun
    r"|exits with return code = (-?\d{1,3}+)"  # DeepSpeed
    r"|Child process with PID \d{1,9}+ terminated with code (-?\d{1,3}+)"  # Lightning
)
_MPI_SIGNAL = re.compile(r"noticed that process rank .{1,200}? exited on signal (\d{1,2}+)")
_FAILED_RANK = re.compile(r"  rank      : (\d{1,9}+)")
_SIGNALS = {4: "SIGILL", 6: "SIGABRT", 7: "SIGBUS", 8: "SIGFPE", 9: "SIGKILL", 11: "SIGSEGV"}
_RELAYED_SIGNAL = re.compile(r"terminated with signal (SIG[A-Z]{3,4}+)|died with <Signals\.(SIG[A-Z]{3,4}+)")
_DIGITS = b"0123456789.-+e "


@dataclass(eq=False)
class Printed:
    text: str
    at: datetime | None
    number: int
    position: int
    """How many lines of ordinary output there were up to here."""
    repeats: int
    """How many of those began like an earlier one, as reports of progress do, and did not speak of cleaning up."""
    written: str


@dataclass(eq=False)
class Raised(Printed):
    """An exception. Its text is the line that names it."""

    writer: str = ""
    frames: list[Frame] = field(default_factory=list)
    """The innermost is last."""
    source: str = ""
    """The statement that raised it."""
    message: list[str] = field(default_factory=list)
    """The lines after the first. Without a prefix they cannot be told from what was printed next."""
    earlier: "Raised | None" = None
    """The exception before it in a chain."""
    direct: bool = False
    """Whether that one was its direct cause."""
    later: "Raised | None" = None
    """The exception after it."""
    fatal: bool = False
    """Whether it is certain that a process died of it."""
    by_launcher: bool = False


@dataclass
class _Process:
    """Where one writer has got to in a traceback."""

    frames: list[Frame] = field(default_factory=list)
    source: str = ""
    open: int = 0
    """Tracebacks that still lack their last line. Processes that write without a prefix may have several."""
    quoting: bool = False
    latest: Raised | None = None
    chained: Raised | None = None
    direct: bool = False
    ignored: bool = False


class Transcript:
    def __init__(self, lines: Sequence[Line]) -> None:
        self.raised: list[Raised] = []
        self.printed: list[Printed] = []
        """What the job and its libraries wrote, without the frames and source lines of tracebacks."""
        self.deaths: list[Printed] = []
        """A launcher's report that a signal ended a worker."""
        self.exit: Printed | None = None
        """A launcher's report that a worker failed."""
        self.first_to_exit: str | None = None
        """The prefix of the worker that torchrun saw fail first, unless a signal ended it."""
        self.stop: Printed | None = None
        """A launcher's or Slurm's report that the rank was told to stop."""
        self.signalled: Printed | None = None
        """A process's report that it got a signal, which may have come from its launcher."""
        self.closed: set[str] = set()
        """The workers that torchrun has ended."""
        self.restarted = -1
        """The number of the last line that belongs to a run which the launcher has started again."""
        self.position = self.repeats = 0
        self.ordinary_at: datetime | None = None
        self._processes: defaultdict[str, _Process] = defaultdict(_Process)
        self._wordings: set[bytes] = set()
        self._footer_rank: str | None = None
        self._footer: dict[str, int] = {}
        self._number = 0
        for self._number, line in enumerate(lines):
            self._read(line)

    def _note(self, text: str, line: Line) -> Printed:
        return Printed(text, line.at, self._number, self.position, self.repeats, line.written)

    def _read(self, line: Line) -> None:
        text = line.text
        if "code" in text and (found := _EXIT.search(text)):
            self._worker_ended(line, int(found[1] or found[3] or found[4]), found["pid"])
        elif "exited on signal" in text and (found := _MPI_SIGNAL.search(text)):
            self._worker_ended(line, -int(found[1]), None)
        elif text.startswith("slurmstepd: ") and ("oom_kill" in text or "oom-kill" in text):
            self.deaths.append(self._note(text, line))
        elif " closing signal" in text and (found := _CLOSED.search(text)):
            self.closed.add(found[1])
        elif " death signal, shutting down" in text or ("*** " in text and " CANCELLED AT " in text):
            if self.stop is None or self.stop.position < self.position:
                self.stop = self._note(text, line)
        elif ONE_STACK in text or "Current thread 0x" in text or "Received SIGTERM: " in text:
            if self.signalled is None or self.signalled.position < self.position:
                self.signalled = self._note(text, line)
        elif "(most recent call first)" in text or (line.writer in self._footer and self._read_footer(line)):
            return
        elif not self._read_traceback(line, self._processes[line.writer]) and not _NOISE.match(text):
            self._read_printed(line, self._processes[line.writer])

    def _worker_ended(self, line: Line, code: int, pid: str | None) -> None:
        # torchrun ends the workers that outlive the first failure.
        if pid in self.closed:
            return
        if "failed (exitcode" in line.text and self.exit and self.exit.position < self.position:
            self.restarted = self.exit.number
        self.exit = self._note(f"A worker exited with code {code}", line)
        self.first_to_exit = self._footer_rank if code > 0 else None
        if -code in _SIGNALS:
            self.deaths.append(self._note(f"A worker died of signal {-code} ({_SIGNALS[-code]})", line))

    def _read_footer(self, line: Line) -> bool:
        """With @record, torchrun's footer quotes each traceback. That is the only copy if the output is redirected."""
        text = line.text
        if found := _FAILED_RANK.match(text):
            self._footer_rank = f"[rank{found[1]}]"
        if "traceback : " in text or not text.startswith("  "):
            self._footer[line.writer] = self._number
        if not text.startswith("  "):
            return text.startswith(("=====", "-----", "Failures:", "Root Cause")) or text.endswith((" FAILED", "]:"))
        quoted = Line(f"footer {self._footer[line.writer]}", text[2:], line.at)
        process = self._processes[quoted.writer]
        if not self._read_traceback(quoted, process) and process.latest and not _NOISE.match(quoted.text):
            process.latest.message.append(quoted.text)
        return True

    def _read_traceback(self, line: Line, process: _Process) -> bool:
        """Takes the line if it is part of a traceback."""
        text = line.text
        # A log in JSON has the whole traceback in one line.
        if TRACEBACK in text and f"{TRACEBACK}:\\n" not in text:
            if text.startswith("Original "):
                process.chained, process.direct = process.latest, True
            process.frames, process.source, process.latest = [], "", None
            process.open, process.quoting = process.open + 1, True
        elif frame := _FRAME.match(text) or _RICH_FRAME.match(text):
            process.frames.append(Frame(frame[1], frame[2], frame[3] or "<module>"))
            process.source, process.quoting = "", True
        elif text.startswith(("During handling of the above exception", "The above exception was the direct cause")):
            process.chained, process.direct = process.latest, text.startswith("The")
        elif text.startswith(("Exception ignored ", "Error in atexit", "--- Logging error ---")):
            process.ignored = True
        elif text.startswith(("  what():", " what():")):
            said = self._note(text.partition(":")[2].strip(), line)
            self._add(Raised(**vars(said), writer=f"C++ {self._number}", fatal=True), process)
        elif (process.quoting and text.startswith((" ", "│", "╭", "╰"))) or (process.open and text.startswith("    ")):
            process.source = process.source or text.strip()
        elif (process.quoting or process.open) and _names_exception(text, process.quoting):
            self._exception(line, process)
        else:
            process.quoting = False
            return False
        return True

    def _exception(self, line: Line, process: _Process) -> None:
        frames = process.frames[:6] + process.frames[6:][-100:]
        raised = Raised(**vars(self._note(line.text, line)), writer=line.writer, frames=frames, source=process.source)
        raised.fatal = line.uncaught or line.writer.startswith("footer")
        raised.by_launcher = any(_LAUNCHER_PATH.search(frame.path) for frame in frames[:6])
        if process.chained and (process.chained.by_launcher or not raised.by_launcher):
            raised.earlier, raised.direct, process.chained.later = process.chained, process.direct, raised
        # torchrun logs a failure at its exit barrier, and goes on.
        if not process.ignored and not (frames and frames[0].function == "_exit_barrier"):
            self._add(raised, process)
        process.chained, process.ignored = None, False
        process.open, process.quoting = max(0, process.open - 1), False
        if not process.open:
            process.frames = []
        if "ChildFailedError" in line.text:
            self._footer[line.writer] = self._number
            raised.by_launcher = True
        elif "SIG" in line.text and (found := _RELAYED_SIGNAL.search(line.text)):
            name = found[1] or found[2]
            if name in _SIGNALS.values() and (raised.by_launcher or found[1]):
                self.deaths.append(self._note(f"A worker died of {name}", line))

    def _add(self, raised: Raised, process: _Process) -> None:
        process.latest = raised
        self.raised.append(raised)
        self.printed.append(raised)

    def _read_printed(self, line: Line, process: _Process) -> None:
        latest, process.ignored = process.latest, False
        if not _LIBRARY_LOG.match(line.text):
            if latest and len(latest.message) < _MAX_MESSAGE_LINES:
                latest.message.append(line.text)
            if not (latest and latest.fatal and line.uncaught) and not _CONTINUATION.match(line.text):
                self.position, self.ordinary_at = self.position + 1, line.at
                wording = line.text[:16].encode(errors="replace").translate(None, _DIGITS)[:6]
                self.repeats += wording in self._wordings and not _CLEANUP.search(line.text, 0, 100)
                self._wordings.add(wording)
        self.printed.append(self._note(line.text, line))


def _names_exception(text: str, after_frames: bool) -> bool:
    if not (found := _NAME.match(text)):
        return False
    name = found[1]
    if name.endswith(("Error", "Exception", "Interrupt")):
        return True
    return after_frames and ("." in name or (name[0].isupper() and not name.isupper()))
