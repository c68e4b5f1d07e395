"""The keeper: a separate process that runs one rank and writes down how it ended, so the rank outlives the operator.

The keeper and the operator communicate only through files in the rank's folder:

    rank.json   its job, and what to run         open, stop   the operator's requests
    started     made when the command starts     hold         someone else's hold: create it to keep a rank gated
    output      what the command prints          end.json     how it ended
    lock        locked while the keeper runs
"""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

GRACE_SECONDS = 5
POLL_SECONDS = 0.05


def write(path, value):
    temporary = path.with_suffix(".draft")
    temporary.write_text(json.dumps(value))
    temporary.replace(path)


def should_stop(folder):
    return (folder / "stop").exists() or not folder.exists()


def signal_group(process, number):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, number)


def run(folder):
    rank = json.loads((folder / "rank.json").read_text())
    while not (folder / "open").exists() and not should_stop(folder):
        time.sleep(POLL_SECONDS)
    if should_stop(folder):
        return "unknown", "stopped before it started", None
    try:
        with (folder / "output").open("wb") as output:
            process = subprocess.Popen(
                rank["argv"], env=rank["env"], cwd=rank["cwd"], stdout=output, stderr=output, start_new_session=True
            )
    except (OSError, ValueError) as error:
        return "launch-failed", str(error), None
    (folder / "started").touch()
    try:
        return wait_for_end(folder, process)
    finally:
        signal_group(process, signal.SIGKILL)  # This ends its child processes too.
        process.wait()


def wait_for_end(folder, process):
    while process.poll() is None:
        if should_stop(folder):
            signal_group(process, signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                process.wait(GRACE_SECONDS)
            return "unknown", "stopped", None
        time.sleep(POLL_SECONDS)
    code = process.returncode if process.returncode >= 0 else 128 - process.returncode
    return "non-zero-exit" if code else "none", f"exit code {code}", code


if __name__ == "__main__":
    here = Path(sys.argv[1])
    cause, detail, exit_code = run(here)
    with suppress(FileNotFoundError):
        write(here / "end.json", {"cause": cause, "detail": detail, "exit_code": exit_code})
