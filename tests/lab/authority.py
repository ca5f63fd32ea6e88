"""A throwaway certificate authority."""

import ipaddress
import secrets
import ssl
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID


@dataclass(frozen=True)
class Certificate:
    cert: Path
    key: Path

    def server_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.cert, self.key)
        return context


class CA:
    """Issues certificates that pass strict verification. Its own is the file `cert`, and the text `pem`."""

    def __init__(self, folder: Path):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _name(f"lab-ca-{secrets.token_hex(4)}")
        self.pem = self._sign(
            self._name,
            self._key,
            critical=[x509.BasicConstraints(ca=True, path_length=0), _key_usage(signs_certificates=True)],
            optional=[],
        )
        self.cert = self.folder / "ca.crt"
        self.cert.write_text(self.pem)

    def issue(self, *hosts: str) -> Certificate:
        """A serving certificate for `hosts`, by default localhost and 127.0.0.1."""
        hosts = hosts or ("localhost", "127.0.0.1")
        stem = f"server-{secrets.token_hex(4)}"
        issued = Certificate(self.folder / f"{stem}.crt", self.folder / f"{stem}.key")
        pem = self._sign(
            _name(stem),
            write_private_key(issued.key),
            critical=[
                x509.BasicConstraints(ca=False, path_length=None),
                _key_usage(signs_certificates=False),
            ],
            optional=[
                x509.SubjectAlternativeName([_alternative_name(host) for host in hosts]),
                x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
            ],
        )
        issued.cert.write_text(pem)
        return issued

    def client_context(self) -> ssl.SSLContext:
        """Trusts this authority alone, as strictly as Python 3.13 does by default."""
        context = ssl.create_default_context(cadata=self.pem)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    def _sign(self, subject, key, *, critical, optional) -> str:
        now = datetime.now(UTC)
        builder = (
            x509.CertificateBuilder()
            .subject_name(subject)
            .issuer_name(self._name)
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(hours=1))
            .not_valid_after(now + timedelta(days=7))
        )
        identifiers = [
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        ]
        for extension in critical:
            builder = builder.add_extension(extension, critical=True)
        for extension in identifiers + optional:
            builder = builder.add_extension(extension, critical=False)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()


def write_private_key(path: Path) -> ec.EllipticCurvePrivateKey:
    key = ec.generate_private_key(ec.SECP256R1())
    path.touch(mode=0o600)
    # The API server finds the public half of an EC key only in this format, not in PKCS#8.
    path.write_bytes(
        key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
    )
    return key


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _key_usage(*, signs_certificates: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=True,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=signs_certificates,
        crl_sign=signs_certificates,
        encipher_only=False,
        decipher_only=False,
    )
