"""A TLS context that accepts the certificates that Go accepts."""

import ssl
import tempfile
from pathlib import Path

from dispatch_operator.kube.access import AccessError


def trusting(authority: bytes, field: str, *, insecure: bool = False) -> ssl.SSLContext:
    """With no `authority` it trusts those of the system."""
    try:
        context = ssl.create_default_context(cadata=authority.decode("ascii", "ignore") or None)
    except ssl.SSLError:
        raise AccessError(f"the kubeconfig's {field} holds no certificate in PEM form") from None
    # From 3.13 on Python is strict, and refuses the authority of an older cluster for having no key identifier.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    # The authority may be an intermediate one, or the server's own certificate.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if insecure:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def present(context: ssl.SSLContext, certificate: bytes | str, key: bytes | str) -> None:
    """Each is PEM, or the path of a file."""
    if isinstance(certificate, str) and isinstance(key, str):
        try:
            # With no password given, OpenSSL would prompt for one.
            context.load_cert_chain(certificate, key, password="")
        except OSError:
            raise AccessError("the client certificate and key must be a pair, in PEM form, with no password") from None
        return
    # The ssl module reads only files. The key is on disk no longer than that takes.
    with tempfile.TemporaryDirectory() as folder:
        paths = {Path(folder, "certificate"): certificate, Path(folder, "key"): key}
        for path, part in paths.items():
            path.write_bytes(part if isinstance(part, bytes) else Path(part).read_bytes())
        present(context, *map(str, paths))
