"""Runs the checkpoint helpers as real processes, and can stop one before each listing, link and removal."""

import os
import shutil
import socket
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import dispatch_operator.runner

HELPERS = Path(dispatch_operator.runner.__file__).parent
PYTHON = os.getenv("CHECKPOINT_TEST_PYTHON", sys.executable)
SHELLS = {
    name: [program, *arguments]
    for name, arguments in {"dash": [], "busybox": ["ash"]}.items()
    if (program := shutil.which(name))
} or {"sh": ["sh"]}
KINDS = ["python", *SHELLS]

PYTHON_CALL = """
import os, sys, dispatch_checkpoint as helper
def pause(event, args):
    verb = {"os.link": "ln", "os.listdir": "ls", "os.scandir": "ls", "os.remove": "rm"}.get(event)
    target = str(args[verb == "ln"]) if verb else ""
    if target.startswith("/") and "/.tmp." not in target:
        os.write(2, os.fsencode(f"@{verb} {target}\\n"))
        os.read(0, 1)
    if verb == "ln" and os.getenv("NO_LINKS", "\\n") in target:
        raise PermissionError("Operation not permitted")
sys.addaudithook(pause)
words = sys.argv[2:]
options = {"pin": [words[at + 1] for at, word in enumerate(words) if word == "--pin"]} if words[2:] else {}
try:
    found = getattr(helper, sys.argv[1])(*words[:2], **options)
except helper.CheckpointError as error:
    sys.exit(str(error))
if found:
    os.write(1, os.fsencode(found + "\\n"))
"""

# Functions, because busybox runs its own applets whatever PATH says.
SHELL_CALL = """
exec 8<&0 9>&2
pause() { case $2 in */.tmp.*) ;; *) printf '@%s %s\\n' "$1" "$2" >&9; read -r _ <&8 ;; esac; }
allowed() { case $1 in *"${NO_LINKS:-//}"*) echo 'Operation not permitted' >&2; false ;; esac; }
ln() { pause ln "$2"; allowed "$2" && command ln "$@"; }
cp() { pause ln "$3"; { [ "$1" != -al ] || allowed "$3"; } && command cp "$@"; }
ls() { pause ls "$1"; command ls "$@"; }
rm() { pause rm "$2"; command rm "$@"; }
. "$0"
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def path(self) -> Path | None:
        assert self.code == 0, self.err
        return Path(self.out.removesuffix("\n")) if self.out else None

    @property
    def text(self) -> str | None:
        return self.path.read_text() if self.path else None

    def refused(self, words: str) -> bool:
        return self.code != 0 and not self.out and words in self.err


class Call:
    """One run of a helper, which moves only when told to."""

    def __init__(self, kind: str, arguments: list[str], env: dict[str, str]) -> None:
        if kind == "python":
            command = [PYTHON, "-Sc", PYTHON_CALL]
        else:
            command = [*SHELLS[kind], "-c", SHELL_CALL, str(HELPERS / "dispatch-checkpoint")]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen([*command, *arguments], env=env, stdin=pipe, stdout=pipe, stderr=pipe)
        self.err = ""
        self.next: str | None = None

    def step(self) -> bool:
        """Run up to the next pause. False if the helper ended instead."""
        if self.next:
            os.write(self.process.stdin.fileno(), b"\n")
        for line in map(os.fsdecode, iter(self.process.stderr.readline, b"")):
            if line.startswith("@"):
                self.next = line[1:]
                return True
            self.err += line
        self.next = None
        return False

    def until(self, verb: str, place: str) -> "Call":
        while self.step():
            if self.next.startswith(verb) and place in self.next:
                return self
        raise AssertionError(f"ended before {verb} {place}: {self.err}")

    def release(self) -> "Call":
        self.process.stdin.close()
        return self

    def finish(self) -> Result:
        self.release()
        with self.process:
            lines = os.fsdecode(self.process.stderr.read()).splitlines(keepends=True)
            out = os.fsdecode(self.process.stdout.read())
        err = self.err + "".join(line for line in lines if not line.startswith("@"))
        return Result(self.process.returncode, out, err)


@dataclass
class Job:
    """A job's folder. Each call goes to the next of `kinds`, so several kinds make a mixed job."""

    folder: Path
    kinds: list[str]
    env: dict[str, str] = field(default_factory=dict)
    calls: int = 0

    def sibling(self, name: str, **env: str) -> "Job":
        return Job(self.folder.parent / name, self.kinds, env)

    def own(self, epoch: int) -> Path:
        return self.folder / "exec" / f"a{epoch}"

    def call(self, epoch: int, *arguments: object, **env: str) -> Call:
        self.calls += 1
        base = {
            "PATH": os.environ["PATH"],
            "PYTHONPATH": str(HELPERS),
            "DISPATCH_ATTEMPT": f"a{epoch}",
            "DISPATCH_EPOCH": str(epoch),
            "DISPATCH_CHECKPOINT_DIR": str(self.own(epoch)),
        }
        return Call(self.kinds[self.calls % len(self.kinds)], list(map(str, arguments)), base | self.env | env)

    def resume(self, epoch: int, **env: str) -> Result:
        return self.call(epoch, "resume", **env).finish()

    def publish(self, epoch: int, step: object, path: object, **env: str) -> Result:
        return self.call(epoch, "publish", step, path, **env).finish()

    def pin(self, epoch: int, step: int, *names: str) -> Result:
        options = [word for name in names for word in ("--pin", name)]
        return self.call(epoch, "publish", step, self.write(epoch, step), *options).finish()

    def pinned(self, epoch: int, name: str) -> str | None:
        return self.call(epoch, "pinned", name).finish().text

    def write(self, epoch: int, step: int, name: str = "") -> Path:
        path = self.own(epoch) / (name or f"step-{step}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{epoch}-{step}")
        return path

    def save(self, epoch: int, *steps: int) -> None:
        for step in steps:
            result = self.publish(epoch, step, self.write(epoch, step))
            assert result.code == 0, result.err

    def names(self, folder: str) -> set[str]:
        return {entry.name for entry in (self.folder / folder).iterdir()}

    def stored(self) -> set[str]:
        return {path.read_text() for path in (self.folder / "exec").rglob("*") if path.is_file()}
