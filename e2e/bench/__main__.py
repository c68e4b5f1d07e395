"""`make bench [ONLY=name]`. DISPATCH_SANDBOX names a sandbox that is already up; otherwise one is started."""

import os
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from bench import batches
from dispatch_sandbox import Sandbox
from harness.jobs import Space
from harness.kube import Kube
from harness.operator import Operator

BENCHMARKS = {"planning": batches.planning, "short-tasks": batches.short_tasks}


def main(names):
    if unknown := set(names) - BENCHMARKS.keys():
        sys.exit(f"there is no benchmark {unknown.pop()}; choose from {', '.join(BENCHMARKS)}")
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="dispatch-bench-")))
        sandbox = Sandbox(os.environ.get("DISPATCH_SANDBOX", folder))
        if not sandbox.running:
            cleanup.callback(sandbox.down)
            sandbox.up()
        kube = Kube(sandbox)
        for name in names or BENCHMARKS:
            space = Space(kube)
            operator = Operator(kube, space.name, folder / "operator.log")
            try:
                operator.start()
                BENCHMARKS[name](space)
                print(f"The operator's peak memory: {peak_megabytes(operator.process.pid):.0f} MB\n")
            finally:
                operator.kill()
                space.clear()


def peak_megabytes(pid):
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


main(sys.argv[1:])
