"""Puts Kubeflow and Kueue into the cluster: only their CRDs, or under kind their real controllers too."""

import fcntl
import json
import os
from pathlib import Path

import pytest

from dispatch_sandbox.folder import Folder
from harness.waiting import until

ROOT = Path(__file__).resolve().parents[2]
SERVED_BY = "test.dispatch-operator.dev/upstream"
"""The label of the namespaces that a stand-in or the real Kueue serves."""
REAL = "real"

CRDS = (
    "trainjobs.trainer.kubeflow.org",
    "trainingruntimes.trainer.kubeflow.org",
    "clustertrainingruntimes.trainer.kubeflow.org",
    "pytorchjobs.kubeflow.org",
    "workloads.kueue.x-k8s.io",
    "localqueues.kueue.x-k8s.io",
    "clusterqueues.kueue.x-k8s.io",
    "resourceflavors.kueue.x-k8s.io",
)
_RELEASES = (
    ("kubeflow-system", "-k", "https://github.com/kubeflow/trainer.git/manifests/overlays/manager?ref=v2.3.0"),
    ("kubeflow", "-k", "https://github.com/kubeflow/trainer.git/manifests/overlays/standalone?ref=v1.9.4"),
    ("kueue-system", "-f", "https://github.com/kubernetes-sigs/kueue/releases/download/v0.19.2/manifests.yaml"),
)
_KUEUE_CONFIGURATION = {
    "apiVersion": "config.kueue.x-k8s.io/v1beta2",
    "kind": "Configuration",
    "managedJobsNamespaceSelector": {"matchLabels": {SERVED_BY: REAL}},
    "integrations": {"frameworks": ["pod", "trainer.kubeflow.org/trainjob", "kubeflow.org/pytorchjob"]},
}


def controllers_are_real(kube):
    """DISPATCH_UPSTREAM=real says that someone has started them already."""
    return os.environ.get("DISPATCH_UPSTREAM") == REAL or _under_kind(kube)


def install(kube):
    """Safe to repeat, and to call from several processes at once."""
    with (kube.sandbox.dir / "upstream.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not _served(kube):
            (_install_releases if _under_kind(kube) else _install_crds)(kube)
            until(lambda: _served(kube), "the upstream CRDs")
        runtime = ("apply", "--server-side", "-f", str(ROOT / "runtimes"))
        until(lambda: kube.kubectl(*runtime, check=False).returncode == 0, "our training runtime to be accepted")


def uninstall(kube):
    if not _under_kind(kube):
        _crd_files()  # Skips the test now if the CRDs could not be installed again afterwards.
    kube.kubectl("delete", "crd", "--ignore-not-found", *CRDS)


def _crd_files():
    folder = Path(os.environ.get("DISPATCH_UPSTREAM_CRDS") or ROOT.parent / "shared" / "upstream" / "crds")
    files = [folder / f"{group}_{plural}.yaml" for plural, _, group in (name.partition(".") for name in CRDS)]
    if missing := [file.name for file in files if not file.exists()]:
        pytest.skip(f"{folder} lacks {missing[0]}; set DISPATCH_UPSTREAM_CRDS to a folder of the upstream CRDs")
    return files


def _under_kind(kube):
    return Folder(kube.sandbox.dir).load().provider == "kind"


def _served(kube):
    versions = ("trainer.kubeflow.org/v1alpha1", "kubeflow.org/v1", "kueue.x-k8s.io/v1beta2")
    served = {
        f"{resource['name']}.{version.partition('/')[0]}"
        for version in versions
        for resource in (kube.get(f"/apis/{version}") or {}).get("resources", ())
    }
    return served >= set(CRDS)


def _install_crds(kube):
    kube.kubectl("apply", "--server-side", *(f"--filename={file}" for file in _crd_files()))


def _install_releases(kube):
    for _, flag, source in _RELEASES:
        kube.kubectl("apply", "--server-side", "--force-conflicts", flag, source)
    configuration = {"data": {"controller_manager_config.yaml": json.dumps(_KUEUE_CONFIGURATION)}}
    kube.call("PATCH", "/api/v1/namespaces/kueue-system/configmaps/kueue-manager-config", configuration)
    kube.kubectl("-n", "kueue-system", "rollout", "restart", "deployment")
    for namespace, _, _ in _RELEASES:
        kube.kubectl("-n", namespace, "rollout", "status", "deployment", "--timeout=4m")
