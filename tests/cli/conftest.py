import pytest


@pytest.fixture(autouse=True)
def kubeconfig(tmp_path, monkeypatch):
    """A file that does not exist yet, so that no test reaches the developer's own cluster."""
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    return tmp_path / "kubeconfig"
