"""The operator as a real process."""

import os
import subprocess
from pathlib import Path

from harness.kube import BIN
from harness.waiting import until


class Operator:
    def __init__(self, kube, namespace, log, kubeconfig=None, program=BIN / "dispatch-operator"):
        self._command = [program, "run", "--namespace", namespace]
        self._env = kube.env | ({"KUBECONFIG": str(kubeconfig)} if kubeconfig else {})
        self.log = log
        self.process = None

    def start(self, *flags):
        with self.log.open("ab") as log:
            offset = log.tell()
            self.process = subprocess.Popen(
                [*self._command, *flags], env=self._env, stdout=log, stderr=log, cwd=self.log.parent
            )
        until(
            lambda: b"Watching" in self.log.read_bytes()[offset:] or self.process.poll() is not None,
            "the operator to start",
            show=self.log.read_text,
        )
        return self

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def restart(self, *flags):
        self.kill()
        self.start(*flags)

    @property
    def cpu_seconds(self):
        user, system = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    @property
    def peak_megabytes(self):
        return int(Path(f"/proc/{self.process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
