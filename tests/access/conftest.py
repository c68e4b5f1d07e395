import os

import pytest

from access.lab import Lab
from dispatch_operator.kube.access import kubeconfig
from dispatch_sandbox import programs


@pytest.fixture(scope="session")
def kubectl():
    return programs.from_conda_forge("kubectl", f"kubernetes-client={programs.KUBERNETES}") / "bin" / "kubectl"


@pytest.fixture
def lab(kubectl, tmp_path, monkeypatch):
    """A home of its own, so that no test reaches the developer's cluster or proxy."""
    for name in list(os.environ):
        if name.upper().endswith("_PROXY") or name.startswith("KUBE") or name == "POD_NAMESPACE":
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path / "account")
    lab = Lab(tmp_path, kubectl)
    # Where kubectl goes when it has no cluster, instead of localhost:8080.
    monkeypatch.setenv("KUBERNETES_MASTER", lab.server("nowhere", tls=False).url)
    yield lab
    lab.close()
