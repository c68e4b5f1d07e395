"""The credentials and flags of a control plane that we start ourselves. Its programs run in the state folder."""

import base64
import json
import secrets
import socket
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from dispatch_sandbox import settings
from dispatch_sandbox.commands import run
from dispatch_sandbox.folder import Folder, Inventory


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def flags(default_timings: bool, etcd: str, etcd_peer: str) -> dict[str, list[str]]:
    """Those of each program, in the order in which they start. The provider adds where the API server listens."""
    timings = [f"--{flag}={value}" for flag, value in settings.controller_manager_flags(default_timings).items()]
    return {
        "etcd": [
            *("--data-dir=etcd", "--unsafe-no-fsync", "--logger=zap", "--log-level=warn"),
            *(f"--listen-client-urls={etcd}", f"--advertise-client-urls={etcd}"),
            *(f"--listen-peer-urls={etcd_peer}", f"--initial-advertise-peer-urls={etcd_peer}"),
            # With one member, the election timeout only delays the start.
            *(f"--initial-cluster=default={etcd_peer}", "--election-timeout=500"),
        ],
        "kube-apiserver": [
            f"--etcd-servers={etcd}",
            *("--tls-cert-file=tls.crt", "--tls-private-key-file=tls.key"),
            *("--token-auth-file=tokens.csv", "--authorization-mode=Node,RBAC", "--allow-privileged"),
            "--service-account-issuer=https://kubernetes.default.svc.cluster.local",
            *("--service-account-key-file=tls.crt", "--service-account-signing-key-file=tls.key"),
            *("--kubelet-client-certificate=tls.crt", "--kubelet-client-key=tls.key"),
            *("--kubelet-preferred-address-types=InternalIP", "--enable-aggregator-routing"),
            *("--audit-policy-file=audit.json", "--audit-log-path=logs/audit.log", "--audit-log-maxsize=100000"),
        ],
        "kube-controller-manager": [
            *("--kubeconfig=kube-controller-manager.kubeconfig", "--leader-elect=false", "--secure-port=0"),
            # Each controller acts under its own account, as in a kubeadm cluster: admission policies can tell.
            *("--use-service-account-credentials", "--service-account-private-key-file=tls.key"),
            *("--root-ca-file=tls.crt", "--flex-volume-plugin-dir=volume-plugins", *timings),
        ],
        "kube-scheduler": ["--kubeconfig=kube-scheduler.kubeconfig", "--leader-elect=false", "--secure-port=0"],
    }


def on_loopback(port: int) -> list[str]:
    """The flags that make the API server listen there."""
    listening = ["--bind-address=127.0.0.1", f"--secure-port={port}"]
    # An endpoint may not be a loopback address.
    return [*listening, "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"]


def write_files(
    folder: Folder,
    inventory: Inventory,
    openssl: Path,
    *,
    outside: str,
    inside: str,
    addresses: Sequence[str] = (),
    more_users: Sequence[str] = (),
) -> None:
    """`outside` and `inside` are the API server's URL for the user and for the cluster's own programs.

    One self-signed certificate serves as authority, server, client and token signer.
    """
    state = folder.state
    (state / "audit.json").write_text(json.dumps(settings.AUDIT_POLICY))
    # Loopback in any case, for a TCP proxy in front of the API server.
    names = [f"IP:{address}" for address in (*addresses, "127.0.0.1")] + ["DNS:localhost"]
    names += [f"DNS:kubernetes{suffix}" for suffix in ("", ".default", ".default.svc", ".default.svc.cluster.local")]
    run(
        *(openssl, "req", "-x509", "-newkey", "rsa:2048", "-noenc", "-days", "3650"),
        *("-subj", "/CN=dispatch-sandbox", "-keyout", "tls.key", "-out", "tls.crt"),
        *("-addext", f"subjectAltName={','.join(names)}"),
        *("-addext", "keyUsage=critical,digitalSignature,keyEncipherment,keyCertSign"),
        cwd=state,
    )
    authority = base64.b64encode((state / "tls.crt").read_bytes()).decode()
    programs = ("kube-controller-manager", "kube-scheduler", *more_users)
    users = [
        (folder.kubeconfig, outside, "admin", "system:masters"),
        *((state / f"{name}.kubeconfig", inside, f"system:{name}", "system:masters") for name in programs),
        *((state / f"{node}.kubeconfig", inside, f"system:node:{node}", "system:nodes") for node in inventory.nodes),
    ]
    with (state / "tokens.csv").open("w") as tokens:
        for path, server, user, group in users:
            token = secrets.token_hex(16)
            tokens.write(f"{token},{user},{user},{group}\n")
            settings.write_kubeconfig(path, server, authority, token)
