"""The cluster's network: a bridge in the control plane's namespace, with no route out.

Only /30 links appear on the host. Every other address is private to the sandbox's namespaces,
so all sandboxes use the same ones.
"""

import json
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Network

from dispatch_sandbox.commands import SandboxError, run, succeeds
from dispatch_sandbox.folder import ProcessId

CONTROL_PLANE = "10.200.0.254"
SERVICES = "10.96.0.0/16"
API_SERVICE = "10.96.0.1"
DNS_SERVICE = "10.96.0.10"
# Reserved for network testing (RFC 2544), so unlikely to shadow anything that the host needs.
HOST_LINKS = IPv4Network("198.19.192.0/22")


def node_address(number: int) -> str:
    return f"10.200.0.{number}"


def pod_subnet(number: int) -> str:
    return f"10.244.{number}.0/24"


def wire_bridge(bridge_host: ProcessId, address: str) -> None:
    _ip(
        bridge_host,
        "link set lo up",
        "link add cluster type bridge",
        # A bridge otherwise takes its lowest port's address, which changes as nodes join.
        "link set cluster address 02:00:00:00:00:fe up",
        f"address add {address}/24 dev cluster",
    )


def join_bridge(bridge_host: ProcessId, machine: ProcessId, name: str, address: str) -> None:
    _ip(
        bridge_host,
        f"link add {name} type veth peer name eth0 netns {machine.pid}",
        f"link set {name} master cluster up",
    )
    # A machine keeps its MAC address across a reboot, so that its neighbours' ARP entries stay right.
    mac = _mac(f"00{IPv4Address(address).packed.hex()}")
    _ip(machine, "link set lo up", f"link set eth0 address {mac} up", f"address add {address}/24 dev eth0")


def wire_control_plane(control: ProcessId, nodes: int) -> None:
    wire_bridge(control, CONTROL_PLANE)
    _ip(
        control,
        # There is no kube-proxy: the two Services that every pod expects are plain addresses.
        f"address add {API_SERVICE}/32 dev cluster",
        f"address add {DNS_SERVICE}/32 dev cluster",
        *(_route_to_pods(number) for number in range(1, nodes + 1)),
    )


def wire_node(control: ProcessId, node: ProcessId, name: str, number: int, nodes: int) -> None:
    join_bridge(control, node, name, node_address(number))
    _ip(
        node,
        *(f"route add {service} via {CONTROL_PLANE}" for service in (API_SERVICE, DNS_SERVICE)),
        *(_route_to_pods(other) for other in range(1, nodes + 1) if other != number),
    )


def set_link(control: ProcessId, node: str, connected: bool) -> None:
    # Change the bridge's end of the link. Taking the node's end down would delete the node's routes.
    _ip(control, f"link set {node} {'up' if connected else 'down'}")


def remove_link(control: ProcessId, node: str) -> None:
    """The kernel removes a dead node's link too, but only after a while. So it may be gone already."""
    with suppress(SandboxError):
        _ip(control, f"link delete {node}")


def wire_store(store: ProcessId) -> None:
    _ip(store, "link set lo up")
    # A new namespace may inherit forwarding from the host. Nodes must not reach each other through the store.
    run("nsenter", f"--net=/proc/{store.pid}/ns/net", "tee", "/proc/sys/net/ipv4/ip_forward", stdin="0")


def link_to_store(
    store: ProcessId, store_address: str, machine: ProcessId, name: str, address: str, pods: str | None = None
) -> None:
    """Gives a machine, and the subnet of its pods, a link to the S3 store that a partition does not cut."""
    # An earlier link, of which one end has died, may not be gone yet.
    remove_link(store, name)
    remove_link(machine, "s3")
    _ip(
        store,
        f"link add {name} type veth peer name s3 netns {machine.pid}",
        f"address add {store_address} peer {address} dev {name}",
        f"link set {name} up",
        *([f"route add {pods} via {address} dev {name}"] if pods else []),
    )
    _ip(machine, f"address add {address} peer {store_address} dev s3", "link set s3 up")


def link_to_host(control: ProcessId, sandbox_id: str) -> str:
    """Joins the control plane to the host on a free subnet, and returns its address there."""
    routes = json.loads(run("ip", "-json", "-4", "route", "show", "table", "all") or "[]")
    routed = [IPv4Network(route["dst"]) for route in routes if route["dst"] != "default"]
    for slot, subnet in enumerate(HOST_LINKS.subnets(new_prefix=30)):
        # Skip a subnet that is in use. Routes wider than our whole range, such as a VPN's, do not count as use.
        if any(subnet.overlaps(other) for other in routed if other.prefixlen >= HOST_LINKS.prefixlen):
            continue
        # Each subnet has one link name, so if two sandboxes race for it the kernel refuses the second.
        name = f"dispatch{slot}"
        link = f"link add {name} address {_mac(sandbox_id)} type veth peer name host netns {control.pid}"
        try:
            _ip(None, link)
        except SandboxError as error:
            if "File exists" in str(error):
                continue
            raise
        outer, inner = subnet.hosts()
        _ip(None, f"address add {outer}/30 dev {name}", f"link set {name} up")
        _ip(control, f"address add {inner}/30 dev host", "link set host up")
        return str(inner)
    raise SandboxError(f"no subnet of {HOST_LINKS} is free for the link to the API server")


def remove_host_link(sandbox_id: str) -> bool:
    """Deletes our link, found by its MAC address. The kernel would too, but only some time after `down`."""
    links = json.loads(run("ip", "-json", "link", "show"))
    ours = [link["ifname"] for link in links if link.get("address") == _mac(sandbox_id)]
    return all(succeeds("ip", "link", "delete", name) for name in ours)


def _mac(ten_hex_digits: str) -> str:
    return bytes.fromhex(f"02{ten_hex_digits}").hex(":")


def _route_to_pods(number: int) -> str:
    return f"route add {pod_subnet(number)} via {node_address(number)}"


def _ip(machine: ProcessId | None, *commands: str) -> None:
    enter = ("nsenter", f"--net=/proc/{machine.pid}/ns/net") if machine else ()
    run(*enter, "ip", "-batch", "-", stdin="\n".join(commands) + "\n")
