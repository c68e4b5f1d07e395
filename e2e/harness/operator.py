"""The operator as a real process, with only the rights that the chart gives it."""

import os
import subprocess
from itertools import pairwise
from pathlib import Path

import yaml

from harness.account import Account
from harness.chart import SLURM_SECRETS
from harness.kube import BIN
from harness.waiting import until


class Operator:
    def __init__(self, kube, namespace, log, kubeconfig=None, program=BIN / "dispatch-operator", proxy=None):
        """With a `kubeconfig`, it has the rights of that file's user instead."""
        self._command = [program, "run", "--namespace", namespace]
        self._kube, self._kubeconfig, self._proxy = kube, kubeconfig, proxy
        self.account = None if kubeconfig else Account(kube, namespace)
        self.log = log
        self.process = None

    def start(self, *flags):
        command = [*self._command, *flags]
        env = self._kube.env | {"KUBECONFIG": str(self._kubeconfig or self._log_in(command))}
        with self.log.open("ab") as log:
            offset = log.tell()
            self.process = subprocess.Popen(command, env=env, stdout=log, stderr=log, cwd=self.log.parent)
        until(
            lambda: b"Watching" in self.log.read_bytes()[offset:] or self.process.poll() is not None,
            "the operator to start",
            show=self.log.read_text,
        )
        return self

    def _log_in(self, command):
        """Grants what the chart would with these flags, and gives a kubeconfig that acts as the account."""

        def given(flag):
            return [value for word, value in pairwise(command) if word == flag]

        delivery = "".join(given("--delivery-secret"))
        self.account.grant(namespaces=given("--namespace"), deliverySecret=delivery, backendSecrets=SLURM_SECRETS)
        if self._proxy:
            self._proxy.headers = {"Authorization": f"Bearer {self.account.token()}"}
            return self._proxy.kubeconfig
        config = yaml.safe_load(self._kube.sandbox.kubeconfig.read_text())
        for entry in config["users"]:
            entry["user"] = {"token": self.account.token()}
        path = self.log.with_suffix(".kubeconfig")
        path.write_text(yaml.safe_dump(config))
        return path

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
