"""Throwaway certificates and keys for servers on this machine."""

import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

from berth.localstack.ports import LOOPBACK

_AUTHORITY = "berth-local-ca"
_SIGNS_CERTIFICATES = x509.KeyUsage(
    digital_signature=True,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    key_cert_sign=True,
    crl_sign=False,
    encipher_only=False,
    decipher_only=False,
)


@dataclass(frozen=True)
class Certificate:
    ca_file: Path
    cert_file: Path
    key_file: Path


def issue_certificate(directory: Path, hosts: Sequence[str] = (LOOPBACK, "localhost")) -> Certificate:
    """A server certificate from a new authority, whose key is forgotten so that it signs nothing else."""
    authority_key, key = _new_key(), _new_key()
    authority = (
        _draft(_AUTHORITY, authority_key, authority_key)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_SIGNS_CERTIFICATES, critical=True)
    )
    names = x509.SubjectAlternativeName([_host_name(host) for host in hosts])
    server = _draft("berth-local", key, authority_key).add_extension(names, critical=False)

    directory.mkdir(parents=True, exist_ok=True)
    files = Certificate(directory / "ca.crt", directory / "tls.crt", directory / "tls.key")
    for path, draft in ((files.ca_file, authority), (files.cert_file, server)):
        path.write_bytes(draft.sign(authority_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM))
    write_secret(files.key_file, _pem(key, serialization.PrivateFormat.PKCS8))
    return files


def write_signing_key(path: Path) -> None:
    write_secret(path, _pem(_new_key(), serialization.PrivateFormat.TraditionalOpenSSL))


def write_secret(path: Path, text: str) -> None:
    path.touch(mode=0o600)
    path.write_text(text)


def _new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def _pem(key: ec.EllipticCurvePrivateKey, form: serialization.PrivateFormat) -> str:
    return key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption()).decode()


def _draft(
    subject: str, key: ec.EllipticCurvePrivateKey, signer: ec.EllipticCurvePrivateKey
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, subject)]))
        .issuer_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, _AUTHORITY)]))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + timedelta(days=365))
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False
        )
    )


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
