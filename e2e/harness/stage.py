"""A sandbox with an operator on it, for one benchmark or soak. DISPATCH_SANDBOX names one that is already up."""

import os
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from dispatch_sandbox import Sandbox
from harness.jobs import Space
from harness.kube import Kube
from harness.operator import Operator


@dataclass
class Stage:
    kube: Kube
    folder: Path
    space: Space
    """Served by the operator."""
    other: Space
    """Not served, unless the benchmark says so."""
    operator: Operator


@contextmanager
def stage(**options):
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="dispatch-stage-")))
        sandbox = Sandbox(os.environ.get("DISPATCH_SANDBOX", folder))
        if not (borrowed := sandbox.running):
            cleanup.callback(sandbox.down)
            sandbox.up(**options)
        kube = Kube(sandbox)
        spaces = Space(kube), Space(kube)
        for space in spaces if borrowed else ():
            cleanup.callback(space.clear)
        # As an administrator, like its peers: the API server queues the requests of anyone else.
        operator = Operator(kube, spaces[0].name, folder / "operator.log", sandbox.kubeconfig)
        cleanup.callback(operator.kill)
        yield Stage(kube, folder, *spaces, operator.start())
