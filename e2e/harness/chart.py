"""The chart, and the programs that render and install it. Run as a module, it writes what is generated."""

import json
import os
import shutil
import signal
import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path

import yaml

from dispatch_sandbox import programs
from dispatch_sandbox.commands import run
from dispatch_sandbox.slurm.site import SECRET
from harness import forbidden
from harness.jobs import unique

ROOT = Path(__file__).parents[2]
CHART = ROOT / "charts" / "dispatch-operator"
BASE = ROOT / "kustomize" / "base"
# Without the CRDs, or `kubectl delete -k` would delete every record.
BASE_VALUES = {"crds": {"install": False}}
# A chart can read only its own folder, and Flux drops symbolic links, so it holds copies of these.
COPIED = ("crds", "runtimes")
SLURM_SECRETS = ["{namespace}/{name}".format(**SECRET)]
PACKAGES = ("kubernetes-helm=4", "kustomize", "lua=5.4")


@cache
def program(name):
    return programs.from_conda_forge("chart", *PACKAGES) / "bin" / name


@cache
def _helm_3():
    return programs.from_conda_forge("helm3", "kubernetes-helm=3") / "bin" / "helm"


def helm(*arguments, values=None, env=None, check=True, major=4):
    command = [_helm_3() if major == 3 else program("helm"), *arguments, *(() if values is None else ("--values", "-"))]
    done = subprocess.run(command, input=json.dumps(values), env=env, capture_output=True, text=True)
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


def template(values, **options):
    flags = ("--namespace", "dispatch-system", "--kube-version", programs.KUBERNETES)
    return helm("template", "dispatch-operator", CHART, *flags, values=values, **options)


def render(**values):
    return list(filter(None, yaml.safe_load_all(template(values).stdout)))


def kustomized(folder):
    return list(yaml.safe_load_all(run(program("kustomize"), "build", folder)))


def argo_health(document):
    """Runs the health check as Argo CD does: with the object as `obj`, and without most of Lua's library."""
    checks = yaml.safe_load((ROOT / "kustomize" / "argocd" / "health.yaml").read_text())["data"]
    check = checks[f"resource.customizations.health.{document['apiVersion'].partition('/')[0]}_{document['kind']}"]
    script = f"""
        local health = assert(load({_lua(check)}, "check", "t", {{obj = {_lua(document)}, ipairs = ipairs}}))()
        io.write(health.status, " ", health.message or "")
    """
    printed = subprocess.run([program("lua"), "-"], input=script, stdout=subprocess.PIPE, text=True, check=True).stdout
    return tuple(printed.split(" ", 1))


def _lua(value):
    match value:
        case dict():
            return "{" + ",".join(f"[{_lua(key)}]={_lua(item)}" for key, item in value.items()) + "}"
        case list():
            return "{" + ",".join(map(_lua, value)) + "}"
        case str():
            return '"' + "".join(f"\\{byte:03}" for byte in value.encode()) + '"'
    return "nil" if value is None else json.dumps(value)


def stop_operator(kube, namespace):
    """Before its roles are deleted, or its last requests would count as forbidden."""
    kube.kubectl("delete", "deployments", "--all", "--cascade=foreground", "-n", namespace)


class Release:
    """In a namespace of its own, which admits only pods of the restricted level."""

    def __init__(self, kube, helm_major=4, **values):
        self._major = helm_major
        # By default everyone may read backends, which would hide that the operator's own roles do not let it.
        self.kube, self.values = kube, {"backendReaders": []} | values
        self.namespace = unique("dispatch")
        forbidden.watch(self.namespace, "dispatch-operator")
        self.prefix = f"dispatch-operator.{self.namespace}"
        metadata = {"name": self.namespace, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
        kube.call("POST", "/api/v1/namespaces", {"metadata": metadata})

    def helm(self, *arguments, **options):
        return helm(*arguments, "--namespace", self.namespace, env=self.kube.env, major=self._major, **options).stdout

    def install(self, chart=CHART, **values):
        """Or upgrades."""
        self.values |= values
        flags = ("--install", "--wait", "--timeout=4m")
        self.helm("upgrade", "dispatch-operator", chart, *flags, values=self.values)

    def manifest(self):
        return self.helm("get", "manifest", "dispatch-operator", check=False)

    def uninstall(self):
        # Other tests share these CRDs, so a chart that would delete them must fail before it does.
        for document in filter(None, yaml.safe_load_all(self.manifest())):
            if document["kind"] == "CustomResourceDefinition":
                assert document["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep"
        stop_operator(self.kube, self.namespace)
        self.helm("uninstall", "dispatch-operator", "--ignore-not-found")

    def remove(self):
        self.uninstall()
        self.kube.call("DELETE", f"/api/v1/namespaces/{self.namespace}")

    def pods(self):
        return self.kube.items(f"/api/v1/namespaces/{self.namespace}/pods")

    def leader(self):
        """The name of the pod that holds the Lease, if one does."""
        leases = self.kube.items(f"/apis/coordination.k8s.io/v1/namespaces/{self.namespace}/leases")
        latest = max((lease["spec"] for lease in leases), key=lambda spec: spec["renewTime"], default={})
        return latest.get("holderIdentity", "").partition("_")[0]

    def container(self, name):
        """The status of the operator's container in this pod."""
        (only,) = self.kube.get(f"/api/v1/namespaces/{self.namespace}/pods/{name}")["status"]["containerStatuses"]
        return only

    def kill(self, name):
        """With SIGKILL. Deleting the pod, even by force, would first let it hand over."""
        container = self.container(name)["containerID"].rpartition("/")[2]
        assert len(container) == 64

        def inside(process):
            with suppress(OSError):
                return container in (process / "cgroup").read_text()

        (process,) = filter(inside, Path("/proc").glob("[0-9]*"))
        os.kill(int(process.name), signal.SIGKILL)

    def logs(self):
        flags = ("--selector=app.kubernetes.io/name=dispatch-operator", "--tail=-1")
        return self.kube.kubectl("logs", "-n", self.namespace, *flags, check=False).stdout


if __name__ == "__main__":
    for folder in COPIED:
        shutil.rmtree(CHART / "files" / folder, ignore_errors=True)
        shutil.copytree(ROOT / folder, CHART / "files" / folder)
    header = "# Generated from the chart by `make generate`.\n"
    (BASE / "operator.yaml").write_text(header + yaml.safe_dump_all(render(**BASE_VALUES), sort_keys=False, width=116))
