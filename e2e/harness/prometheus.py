"""Debian's Prometheus, as a process on loopback."""

import json
import shutil
import subprocess
from contextlib import suppress

import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families

from dispatch_sandbox import programs
from dispatch_sandbox.commands import succeeds
from dispatch_sandbox.control_plane import free_ports
from harness.waiting import until


def program(name):
    """`prometheus` or `promtool`."""
    if found := shutil.which(name):
        return found
    if not shutil.which("apt-get"):
        pytest.skip(f"needs {name}, of which conda-forge has no recent build")
    # Until Debian 13 promtool came with the server.
    package = name if succeeds("apt-cache", "show", name) else "prometheus"
    return programs.from_debian(name, package) / "usr/bin" / name


def free_address():
    return f"127.0.0.1:{free_ports(1)[0]}"


def scrape(address):
    families = text_string_to_metric_families(requests.get(f"http://{address}/metrics", timeout=30).text)
    samples = (sample for family in families for sample in family.samples)
    return {
        (s.name, *(value for name, value in sorted(s.labels.items()) if name != "namespace")): s.value for s in samples
    }


def is_idle(address):
    """Whether the operator there leads, and has no key that waits to be reconciled."""
    depths = [value for (name, *_), value in scrape(address).items() if name == "dispatch_queue_depth"]
    return bool(depths) and not any(depths)


class Prometheus:
    def __init__(self, folder, target):
        self._address, self._log = free_address(), folder / "prometheus.log"
        job = {"job_name": "dispatch-operator", "scrape_interval": "1s", "static_configs": [{"targets": [target]}]}
        (folder / "prometheus.json").write_text(json.dumps({"scrape_configs": [job]}))
        flags = ("--config.file=prometheus.json", "--storage.tsdb.path=data", f"--web.listen-address={self._address}")
        with self._log.open("wb") as output:
            self._process = subprocess.Popen([program("prometheus"), *flags], cwd=folder, stdout=output, stderr=output)

    def await_scrape(self):
        def scraped():
            with suppress(requests.ConnectionError):
                return requests.get(f"http://{self._address}/-/ready", timeout=30).ok and self.query("up == 1")

        until(scraped, "Prometheus to scrape", show=self._log.read_text)

    def get(self, path, **parameters):
        reply = requests.get(f"http://{self._address}/api/v1/{path}", params=parameters, timeout=30)
        assert reply.ok, f"{parameters}: {reply.text}"
        return reply.json()["data"]

    def query(self, query, time=None):
        """Each value by those of its labels."""
        found = self.get("query", query=query, time=time)["result"]
        return {tuple(one["metric"].values()): float(one["value"][1]) for one in found}

    def kill(self):
        self._process.kill()
        self._process.wait()
