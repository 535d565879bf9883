"""A federation's folder: the schema, the certificates, and a key for each site."""

import ipaddress
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from stayfit.atomic import refuse_existing, write_whole
from stayfit.errors import InputError
from stayfit.federation.declaration import Declaration

VALID_DAYS = 825
_SITE_NAME = re.compile(r"\w[\w.-]{0,63}")
_HOST_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9.-]*[A-Za-z0-9])?")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


@dataclass(frozen=True)
class Folder:
    """Where each file is. A site's copy needs only the schema, the authority and its own key."""

    root: Path

    @property
    def schema(self) -> Path:
        return self.root / "schema.json"

    @property
    def authority(self) -> Path:
        return self.root / "ca.crt"

    @property
    def certificate(self) -> Path:
        return self.root / "moderator.crt"

    @property
    def moderator_key(self) -> Path:
        return self.root / "moderator.key"

    @property
    def checkpoint(self) -> Path:
        return self.root / "checkpoint.json"

    def site_file(self, site: str, suffix: str) -> Path:
        if not _SITE_NAME.fullmatch(site):
            raise InputError(
                f'"{site}" cannot name a site. Use up to 64 letters, digits, "_", "-" and ".".'
            )
        return self.root / "sites" / f"{site}{suffix}"

    def site_key(self, site: str) -> ec.EllipticCurvePrivateKey:
        path = self.site_file(site, ".key")
        load = partial(serialization.load_ssh_private_key, password=None)
        return _read_key(path, load, ec.EllipticCurvePrivateKey)

    def public_keys(self) -> dict[str, ec.EllipticCurvePublicKey]:
        """The sites that may join: those with a public key in the folder."""
        paths = sorted((self.root / "sites").glob("*.pub"))
        if not paths:
            raise InputError(f"{self.root} has no sites/NAME.pub. Run `stayfit federate init`.")
        load = serialization.load_ssh_public_key
        keys = {path.stem: _read_key(path, load, ec.EllipticCurvePublicKey) for path in paths}
        if len({key.public_numbers() for key in keys.values()}) < len(keys):
            raise InputError(f"Two sites in {self.root} share a key. Give each its own.")
        return keys


def create(
    folder: Folder,
    declaration: Declaration,
    sites: Sequence[str],
    hosts: Sequence[str] = (),
    *,
    overwrite: bool = False,
) -> None:
    """Write a new federation's files. The certificate holds for ``hosts`` and for loopback."""
    if len({site.casefold() for site in sites}) < len(sites):
        raise InputError("Two sites have the same name. Rename one.")
    public = {folder.schema: declaration.to_json().encode()}
    secret, unlocked = {}, serialization.NoEncryption()
    for site in sites:
        key = _new_key()
        secret[folder.site_file(site, ".key")] = key.private_bytes(
            Encoding.PEM, PrivateFormat.OpenSSH, unlocked
        )
        line = key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
        public[folder.site_file(site, ".pub")] = line + b"\n"
    key = _new_key()
    secret[folder.moderator_key] = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, unlocked)
    public[folder.authority], public[folder.certificate] = _certificates(key, [*hosts, *_LOOPBACK])
    former = {path for kind in ("pub", "key") for path in folder.root.glob(f"sites/*.{kind}")}
    refuse_existing([*public, *secret, *former], overwrite=overwrite)
    for path in former:  # a site that is no longer named must not stay admitted
        path.unlink()
    for path, content in (public | secret).items():
        write_whole(path, content, mode=0o600 if path in secret else 0o666)


def _new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP384R1())


def _read_key[Key](path: Path, load: Callable[[bytes], object], kind: type[Key]) -> Key:
    try:
        key = load(path.read_bytes())
        if isinstance(key, kind):
            return key
        cause = "it is no ECDSA key"
    except (OSError, ValueError, TypeError, UnsupportedAlgorithm) as error:
        cause = getattr(error, "strerror", None) or "it is damaged or has a passphrase"
    raise InputError(
        f"Cannot use the key {path}: {cause}. Copy it from the folder that init wrote."
    )


def _certificates(key: ec.EllipticCurvePrivateKey, hosts: Sequence[str]) -> tuple[bytes, bytes]:
    """An authority's certificate and the moderator's. The authority's key is then forgotten."""
    signer, now = _new_key(), datetime.now(UTC)
    issuer, subject = (
        x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"stayfit {role}")])
        for role in ("authority", "moderator")
    )

    def signed(
        name: x509.Name, owner: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType
    ) -> bytes:
        valid = now - timedelta(days=1), now + timedelta(days=VALID_DAYS)
        builder = x509.CertificateBuilder(
            issuer, name, owner.public_key(), x509.random_serial_number(), *valid
        ).add_extension(x509.BasicConstraints(owner is signer, None), critical=True)
        for extension in (
            x509.SubjectKeyIdentifier.from_public_key(owner.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()),
            *extensions,
        ):
            builder = builder.add_extension(extension, isinstance(extension, x509.KeyUsage))
        return builder.sign(signer, hashes.SHA384()).public_bytes(Encoding.PEM)

    signs_certificates = x509.KeyUsage(
        key_cert_sign=True,
        crl_sign=True,
        digital_signature=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    names = x509.SubjectAlternativeName([_host_name(host) for host in dict.fromkeys(hosts)])
    serves = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
    return signed(issuer, signer, signs_certificates), signed(subject, key, names, serves)


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        if _HOST_NAME.fullmatch(host):
            return x509.DNSName(host)
        raise InputError(f'"{host}" is no host name or IP address. Leave out any port.') from None
