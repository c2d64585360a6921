"""The server's certificate: the administrator's, or else one that it makes and keeps."""

import ssl
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from rota.host.endpoints import pin_of
from rota.host.home import Home, write_private
from rota.model.errors import InputError
from rota.store.store import Store

_SETTING = "certificate"


def own_certificate(home: Home, store: Store, host: str = "") -> Path:
    """The file of the certificate and key. They are in the database, so a standby has them too.

    With a `host`, it is the certificate for services, whose callers check that name.
    """
    setting = f"{_SETTING}-{sha256(host.encode()).hexdigest()[:16]}" if host else _SETTING
    pem = store.lasting_setting(setting, lambda: _self_signed(host))
    write_private(path := home.path / ("services.pem" if host else "tls.pem"), pem.encode())
    return path


def public_part(certificate: Path) -> str:
    """The certificates in the file, without any key."""
    chain = x509.load_pem_x509_certificates(certificate.read_bytes())
    return b"".join(each.public_bytes(serialization.Encoding.PEM) for each in chain).decode()


def checked_pin(certificate: Path, key: Path | None) -> str:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
        leaf = x509.load_pem_x509_certificates(certificate.read_bytes())[0]
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot use {certificate} ({error}); give a PEM certificate and its unencrypted key"
        ) from None
    return pin_of(leaf.public_bytes(serialization.Encoding.DER))


def _self_signed(host: str = "") -> str:
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, host[:64] or "rota")])
    builder = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        # Trust rests on the pin, so a wrong clock or the passing years must not break it.
        not_valid_before=now - timedelta(days=365),
        not_valid_after=now + timedelta(days=365 * 50),
    )
    if host:
        builder = builder.add_extension(x509.SubjectAlternativeName([_named(host)]), False)
        # Whoever trusts it must not thereby trust what its key signs for other hosts.
        builder = builder.add_extension(x509.BasicConstraints(False, None), True)
    certificate = builder.sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return (certificate.public_bytes(pem) + private).decode()


def _named(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host)
