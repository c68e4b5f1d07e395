"""Kubernetes settings that the providers share, so that tests see the same cluster from each."""

from pathlib import Path
from typing import Any

import yaml

AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {"level": "Metadata", "verbs": ["create", "update", "patch", "delete", "deletecollection"]},
        # Also what installed programs read, to show a right that one of them lacks.
        {"level": "None", "userGroups": ["system:serviceaccounts:kube-system"]},
        {"level": "Metadata", "userGroups": ["system:serviceaccounts"]},
    ],
}


def controller_manager_flags(default_timings: bool) -> dict[str, str]:
    if default_timings:
        return {}
    quick_loss = {"node-monitor-grace-period": "10s", "node-monitor-period": "2s", "node-eviction-rate": "10"}
    # By default, ended pods are deleted once there are 12,500, which a benchmark exceeds.
    return quick_loss | {"kube-api-qps": "-1", "terminated-pod-gc-threshold": "0"}


def kubelet(default_timings: bool) -> dict[str, Any]:
    quick = {"nodeStatusUpdateFrequency": "2s", "nodeLeaseDurationSeconds": 8}
    # Nodes see the host's disk and memory. A full host must not make them evict pods or remove images.
    signals = ("memory.available", "nodefs.available", "nodefs.inodesFree", "imagefs.available")
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "maxPods": 250,
        # Hundreds of pods that start at once on a busy host take longer than the default two minutes.
        "runtimeRequestTimeout": "10m",
        "evictionHard": dict.fromkeys(signals, "0%"),
        "imageGCHighThresholdPercent": 100,
        **({} if default_timings else quick),
    }


def write_kubeconfig(path: Path, server: str, authority: str, token: str) -> None:
    """`authority` is a base64 PEM certificate. We use a token, since a proxy cannot pass a client certificate on."""
    name = "dispatch-sandbox"
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": name, "cluster": {"server": server, "certificate-authority-data": authority}}],
        "users": [{"name": name, "user": {"token": token}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": "default"}}],
        "current-context": name,
    }
    path.touch(mode=0o600)
    path.write_text(yaml.safe_dump(config))
