"""Writes the credentials and configuration files that the machines' scripts read.

Paths inside the files are as a machine sees them: the state folder is /run/state there, wherever it
is on the host.
"""

import json
from pathlib import Path

from dispatch_sandbox import control_plane, settings
from dispatch_sandbox.folder import Folder, Inventory
from dispatch_sandbox.namespaces import images, network

REGISTRY_PORT = 5000

# No cache plugin and a TTL of zero: a rank's name resolves as soon as its endpoint exists.
COREFILE = f"""\
. {{
    bind {network.DNS_SERVICE}
    errors
    kubernetes cluster.local in-addr.arpa {{
        kubeconfig /run/state/coredns.kubeconfig dispatch-sandbox
        pods insecure
        ttl 0
    }}
}}
"""

CONTAINERD = f"""\
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{images.PAUSE}"
restrict_oom_score_adj = true
disable_hugetlb_controller = true
# Loading a profile would change the host's kernel.
disable_apparmor = true
cni = {{ bin_dir = "/run/kubernetes-programs/lib/cni", conf_dir = "/run/node/cni" }}
registry = {{ config_path = "/run/state/registries" }}
"""


def write(folder: Folder, inventory: Inventory, openssl: Path, api_address: str) -> None:
    state = folder.state
    _write_control_plane(folder, inventory, openssl, api_address)
    (state / "Corefile").write_text(COREFILE)
    (state / "containerd.toml").write_text(CONTAINERD)
    # Whichever registry an image names, only ours is asked.
    for host in ("_default", "docker.io"):
        (state / "registries" / host).mkdir(parents=True)
        server = f"http://{network.CONTROL_PLANE}:{REGISTRY_PORT}"
        (state / "registries" / host / "hosts.toml").write_text(f'server = "{server}"\n[host."{server}"]\n')
    (state / "kubelet.json").write_text(json.dumps(_kubelet(inventory.default_timings)))
    for number, node in enumerate(inventory.nodes, 1):
        (state / node / "cni").mkdir(parents=True)
        (state / node / "cni" / "pods.conflist").write_text(json.dumps(_cni(number)))


def _write_control_plane(folder: Folder, inventory: Inventory, openssl: Path, api_address: str) -> None:
    control_plane.write_files(
        folder,
        inventory,
        openssl,
        outside=f"https://{api_address}:443",
        inside=f"https://{network.CONTROL_PLANE}:443",
        addresses=(api_address, network.CONTROL_PLANE, network.API_SERVICE),
        more_users=("coredns",),
    )
    flags = control_plane.flags(inventory.default_timings, "http://127.0.0.1:2379", "http://127.0.0.1:2380")
    flags["kube-apiserver"] += [
        *(f"--advertise-address={network.CONTROL_PLANE}", "--secure-port=443"),
        f"--service-cluster-ip-range={network.SERVICES}",
    ]
    for program, words in flags.items():
        (folder.state / f"{program}.flags").write_text("\n".join(words))


def _kubelet(default_timings: bool) -> dict[str, object]:
    return settings.kubelet(default_timings) | {
        "authentication": {"x509": {"clientCAFile": "/run/state/tls.crt"}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "cgroupDriver": "cgroupfs",
        "clusterDNS": [network.DNS_SERVICE],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        "failSwapOn": False,
        "makeIPTablesUtilChains": False,
        "oomScoreAdj": 0,
        # If the kubelet wants a sysctl that node.sh does not cover, it fails instead of changing the host.
        "protectKernelDefaults": True,
        "volumePluginDir": "/var/lib/kubelet/volume-plugins",
        "registryPullQPS": 0,
        "serializeImagePulls": False,
    }


def _cni(number: int) -> dict[str, object]:
    addresses = {"type": "host-local", "subnet": network.pod_subnet(number), "routes": [{"dst": "0.0.0.0/0"}]}
    return {"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": addresses}]}
