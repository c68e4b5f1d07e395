"""The way to the server: proxies and TLS. `lab.outcome` checks each against kubectl."""

import asyncio
import ssl

import pytest
from aiohttp import web
from cryptography import x509

from access.certificates import ADDRESSES, AUTHORITY, encoded, issue
from access.lab import Seen, Server
from dispatch_operator.kube.access import AccessError
from dispatch_operator.kube.access.proxies import proxy_to
from dispatch_operator.kube.api import Api

PROXY = "http://proxy.test:3128"
# The server, NO_PROXY, and whether Go's httpproxy package goes round the proxy. Nothing connects to these.
EXCEPTIONS = [
    ("10.0.3.4:6443", "10.0.0.0/16", True),
    ("10.1.3.4:6443", "10.0.0.0/16", False),
    ("10.0.3.4", "a.test, 10.0.9.9/16 ,", True),
    ("10.0.3.4", "10.0.0.0/255.255.0.0", False),
    ("10.0.3.4", "10.0.0.0/99", False),
    ("10.0.3.4", "10.0.3.4", True),
    ("10.0.3.4", ".3.4", False),
    ("10.0.3.4", "10.0.*", False),
    ("10.0.3.4", "10.0.3.4:443", True),
    ("10.0.3.4:6443", "10.0.3.4:443", False),
    ("10.0.3.4", "fd00::/8", False),
    ("[::ffff:10.0.3.4]", "10.0.0.0/16", True),
    ("[fd00::1]:6443", "FD00::/8", True),
    ("[fd00::1]:6443", "fd00:0::1", True),
    ("[fd00::1]:6443", "[fd00::1]:6443", True),
    ("[fd00::1]:6443", "[fd00::1]:443", False),
    ("[fd00::1]:6443", "[fd00::1]", False),
    ("api.corp.test", "corp.test", True),
    ("corp.test", "corp.test", True),
    ("mycorp.test", "corp.test", False),
    ("api.corp.test", ".corp.test", True),
    ("corp.test", ".corp.test", False),
    ("api.corp.test", "*.corp.test", True),
    ("corp.test", "*.corp.test", False),
    ("API.Corp.test", "corp.TEST", True),
    ("api.corp.test:6443", "corp.test:6443", True),
    ("api.corp.test", "corp.test:6443", False),
    ("api.corp.test", "10.0.0.0/8", False),
    ("api.corp.test", "a.test,*", True),
    ("api.corp.test", ":443", False),
    ("api.corp.test", "", False),
    ("localhost:6443", "", True),
    ("127.0.0.2", "", True),
    ("[::1]", "", True),
]


@pytest.mark.parametrize(("server", "exceptions", "direct"), EXCEPTIONS)
def test_no_proxy_is_read_as_go_reads_it(server, exceptions, direct):
    assert proxy_to(f"https://{server}", {"HTTPS_PROXY": PROXY, "NO_PROXY": exceptions}) == (None if direct else PROXY)


@pytest.mark.parametrize(
    ("scheme", "environment", "proxy"),
    [
        ("https", {"https_proxy": PROXY}, PROXY),
        ("https", {"HTTPS_PROXY": PROXY, "https_proxy": "http://other.test"}, PROXY),
        ("https", {"HTTPS_PROXY": "", "https_proxy": "proxy.test:3128"}, PROXY),
        ("https", {"HTTP_PROXY": PROXY, "ALL_PROXY": PROXY}, None),
        ("http", {"HTTP_PROXY": PROXY, "HTTPS_PROXY": "http://other.test"}, PROXY),
        ("https", {"HTTPS_PROXY": PROXY, "no_proxy": "api.test"}, None),
        ("https", {"HTTPS_PROXY": PROXY, "no_proxy": "api.test", "NO_PROXY": "other.test"}, PROXY),
    ],
)
def test_upper_case_variables_come_first(scheme, environment, proxy):
    assert proxy_to(f"{scheme}://api.test", environment) == proxy


def test_a_proxy_of_an_unknown_kind_is_refused_by_name():
    with pytest.raises(AccessError, match="HTTPS_PROXY must be a URL that starts with http://"):
        proxy_to("https://api.test", {"HTTPS_PROXY": "socks4://proxy.test"})


def test_the_environment_chooses_the_proxy_unless_the_kubeconfig_does(lab, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", lab.proxy())
    lab.configure()
    assert lab.outcome() == Seen()
    # The one name of loopback that Go would send to a proxy.
    shouted = Server("main", lab.main.url.replace("127.0.0.1", "LOCALHOST"))
    lab.configure(server=shouted)
    assert lab.outcome() == Seen(through="http")
    monkeypatch.setenv("no_proxy", "localhost")
    assert lab.outcome() == Seen()
    lab.configure(server=shouted, proxy_url=f"socks5://{lab.proxy('socks5')}")
    assert lab.outcome() == Seen(through="socks5")


@pytest.mark.parametrize("scheme", ["http", "https", "socks5"])
def test_proxy_url_is_used_with_its_password(lab, scheme):
    lab.configure(proxy_url=f"{scheme}://me:p%40ss@{lab.proxy(scheme)}")
    assert lab.outcome() == Seen(through=f"me:p@ss@{scheme}")


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_a_proxy_that_refuses_is_blamed_and_its_password_not_shown(lab, scheme):
    lab.configure(proxy_url=f"{scheme}://me:hidden@{lab.proxy(scheme, refuses=True)}")
    assert lab.outcome() is None
    assert "proxy 127.0.0.1" in lab.error()
    assert "hidden" not in lab.error()


def test_the_password_is_not_shown_when_the_proxys_port_is_something_else(lab):
    address = lab.proxy(refuses=True, refusal=b"SSH-2.0-OpenSSH\r\n\r\n")
    lab.configure(proxy_url=f"http://me:hidden@{address}")
    assert lab.ours() is None
    assert "127.0.0.1 gave no usable HTTP answer" in lab.error()
    assert "hidden" not in lab.error()


@pytest.mark.parametrize("through", [None, "http", "socks5"])
def test_tls_server_name_is_the_name_that_the_certificate_must_have(lab, through):
    server = lab.server("main", issue("server", AUTHORITY, hosts=[x509.DNSName("kubernetes.test")]))
    proxy = through and f"{through}://{lab.proxy(through)}"
    lab.configure(server=server, proxy_url=proxy, tls_server_name="kubernetes.test")
    assert lab.outcome() == Seen(through=through)
    lab.configure(server=server, proxy_url=proxy)
    assert lab.outcome() is None
    assert "not valid for '127.0.0.1'" in lab.error()


def test_a_stranger_is_trusted_only_with_insecure_skip_tls_verify(lab):
    stranger = lab.server("main", issue("stranger", hosts=ADDRESSES))
    for trust in ({}, {"certificate_authority_data": None}):
        lab.configure(server=stranger, **trust)
        assert lab.outcome() is None
        assert "certificate verify failed" in lab.error()
    lab.configure(server=stranger, certificate_authority_data=None, insecure_skip_tls_verify=True)
    assert lab.outcome() == Seen()


def test_an_intermediate_authority_is_enough(lab):
    intermediate = issue("intermediate", AUTHORITY, authority=True)
    server = lab.server("main", issue("server", intermediate, hosts=ADDRESSES))
    lab.configure(server=server, certificate_authority_data=encoded(intermediate.pem))
    assert lab.outcome() == Seen()


def test_the_authority_of_an_old_cluster_is_trusted_where_python_is_strict(lab, monkeypatch):
    default = ssl.create_default_context

    def as_from_python_3_13(**options):
        context = default(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", as_from_python_3_13)
    old = issue("kubernetes", authority=True, key_identifiers=False)
    server = lab.server("main", issue("server", old, hosts=ADDRESSES, key_identifiers=False))
    lab.configure(server=server, certificate_authority_data=encoded(old.pem))
    assert lab.outcome() == Seen()


def test_a_redirect_to_another_server_carries_no_token(lab):
    elsewhere = lab.server("elsewhere", tls=False)

    async def redirect(request):
        return web.Response(status=307, headers={"Location": elsewhere.url})

    async def follow():
        async with Api() as api, api.new_session() as session:
            await api.get("/moved")
            (await session.get(f"{api.server}/moved")).release()

    lab.main.pages["/moved"] = redirect
    lab.configure()
    asyncio.run(follow())
    assert lab.seen == [Seen("elsewhere", authorization=None)] * 2
