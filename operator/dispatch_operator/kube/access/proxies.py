"""Which proxy leads to a server, as Go decides it. urllib knows no CIDRs, and prefers the lower-case variables."""

import re
from collections.abc import Mapping
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import urlsplit

from dispatch_operator.kube.access import AccessError


def checked_proxy(proxy: str) -> str:
    with suppress(ValueError):
        url = urlsplit(proxy)
        if url.scheme in ("http", "https", "socks5", "socks5h") and url.hostname and url.port != 0:
            return proxy
    raise ValueError("must be a URL that starts with http://, https:// or socks5://")


def proxy_to(server: str, environment: Mapping[str, str]) -> str | None:
    url = urlsplit(server)
    variable = f"{url.scheme.upper()}_PROXY"
    proxy, exceptions = (environment.get(name) or environment.get(name.lower(), "") for name in (variable, "NO_PROXY"))
    host, port = url.hostname or "", str(url.port or (443 if url.scheme == "https" else 80))
    address = _address(host)
    # Go knows this name in lower case only.
    local = address.is_loopback if address else host == "localhost" and host in url.netloc
    if not proxy or local or any(_covers(rule.strip().lower(), host, port) for rule in exceptions.split(",")):
        return None
    try:
        return checked_proxy(proxy if "://" in proxy else f"http://{proxy}")
    except ValueError as error:
        raise AccessError(f"{variable} {error}") from None


def _covers(rule: str, host: str, port: str) -> bool:
    """Whether one entry of NO_PROXY applies."""
    if rule == "*":
        return True
    address = _address(host)
    if re.fullmatch(r".+/\d+", rule):
        with suppress(ValueError):
            return address is not None and address in ip_network(rule, strict=False)
    if with_port := re.fullmatch(r"(?:\[(.*)\]|([^:]*)):([^:]*)", rule):
        if with_port[3] not in ("", port):
            return False
        rule = with_port[1] or with_port[2] or ""
    if address or not rule:
        return address is not None and address == _address(rule)
    if rule.startswith((".", "*.")):
        return host.endswith(rule.removeprefix("*"))
    return host == rule or host.endswith(f".{rule}")


def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(host)
    except ValueError:
        return None
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address
