"""PYTHONPATH=e2e python -m capture COMMIT FOLDER"""

import json
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from capture import checkpoints, scenarios
from capture.history import History
from dispatch_sandbox import Sandbox
from harness.jobs import Space
from harness.kube import Kube
from harness.operator import Operator
from harness.proxy import Proxy
from harness.released import Released
from harness.upstream import Upstream
from slurm.site import Site

NAMESPACE = "team"
"""The one that the in-memory API server of the tests has."""


def main(commit, output):
    output.mkdir(parents=True, exist_ok=True)
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="dispatch-capture-")))
        released = Released(commit, folder / "release")
        checkpoints.capture(released.helpers, folder / "volume", output / "checkpoints.tar")

        sandbox = Sandbox(folder / "sandbox")
        cleanup.callback(sandbox.down)
        sandbox.up()
        kube = Kube(sandbox)
        released.install_crds(kube)
        space, proxy = Upstream(kube).serve(Space(kube, NAMESPACE)), Proxy(kube, folder / "kubeconfig")
        cleanup.callback(proxy.close)
        scenarios.refuse_on_kubernetes(proxy)
        site = Site(kube)
        slurm = scenarios.refusing_slurm(site, space)
        operator = Operator(kube, NAMESPACE, folder / "operator.log", proxy.kubeconfig, released.program)
        cleanup.callback(operator.kill)
        operator.start()

        for backend, fields in scenarios.BACKENDS.items():
            kube.kubectl("delete", "dispatchbatches,dispatchjobs", "--all", "-n", NAMESPACE, "--timeout=3m")
            plays = list(scenarios.on(backend, fields))
            with History(space) as history, ThreadPoolExecutor(len(plays)) as pool:
                for playing in [pool.submit(play.run, space) for play in plays]:
                    playing.result()
            lines = history.selection([slurm] if backend == "slurm" else [], scenarios.wide_ranks(backend, space, site))
            text = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)
            (output / f"{backend}.jsonl").write_text(text)
            print(f"{backend}: {len(lines)} resources", flush=True)


main(sys.argv[1], Path(sys.argv[2]))
