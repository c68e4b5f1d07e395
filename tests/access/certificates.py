"""Certificate authorities, and what they issue."""

import base64
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM = serialization.Encoding.PEM
ADDRESSES = (x509.IPAddress(ip_address("127.0.0.1")), x509.DNSName("localhost"))


def encoded(text):
    return base64.b64encode(text.encode()).decode()


@dataclass
class Pair:
    certificate: x509.Certificate
    private: ec.EllipticCurvePrivateKey

    @property
    def pem(self):
        return self.certificate.public_bytes(PEM).decode()

    @property
    def key(self):
        return self.private.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()).decode()


def issue(name, by=None, *, hosts=(), authority=False, key_identifiers=True):
    """Without key identifiers it is like those of a cluster that was made before Kubernetes 1.17."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    signer = by.private if by else key
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    issuer = by.certificate.subject if by else subject
    day = timedelta(days=1)
    draft = x509.CertificateBuilder(
        issuer, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
    )
    draft = draft.add_extension(x509.BasicConstraints(authority, None), critical=True)
    draft = draft.add_extension(x509.KeyUsage(True, *[False] * 4, authority, *[False] * 3), critical=True)
    if key_identifiers:
        draft = draft.add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        draft = draft.add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False)
    if hosts:
        draft = draft.add_extension(x509.SubjectAlternativeName(hosts), critical=False)
    return Pair(draft.sign(signer, hashes.SHA256()), key)


AUTHORITY = issue("authority", authority=True)
