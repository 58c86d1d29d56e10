"""The certificate and key with which Lastword serves TLS."""

import ssl
from contextlib import suppress
from pathlib import Path
from typing import Annotated, NoReturn

from pydantic import AfterValidator, ValidationInfo

from lastword.settings.fields import CaFile, Trimmed, located


def server_context(cert_file: Path, key_file: Path) -> ssl.SSLContext:
    """Raises `ValueError`, which says what was expected of the key."""

    def refuse_password() -> NoReturn:  # or OpenSSL would ask for one at the terminal
        raise ValueError(f"expected a key with no password at {key_file}: `openssl pkey` drops it")

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.options |= ssl.OP_NO_RENEGOTIATION
    context.set_alpn_protocols(["http/1.1"])
    try:
        context.load_cert_chain(cert_file, key_file, refuse_password)
    except ssl.SSLError as error:
        why = _WHY.get(error.reason or "", "it holds none")
        raise ValueError(f"expected the certificate's PEM key at {key_file}: {why}") from None
    except OSError as error:
        raise ValueError(f"expected a PEM key at {key_file}: {error.strerror}") from None
    return context


def untimely(cert_file: Path, key_file: Path) -> str | None:
    """What is wrong with its dates. `ssl` tells them only to a client, so this plays one."""
    trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trusting.check_hostname, trusting.verify_flags = False, ssl.VERIFY_X509_PARTIAL_CHAIN
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    try:
        trusting.load_verify_locations(cert_file)
        client = trusting.wrap_bio(down, up)
        server = server_context(cert_file, key_file).wrap_bio(up, down, server_side=True)
        for side in (client, server) * 3:
            with suppress(ssl.SSLWantReadError):
                side.do_handshake()
    except (OSError, ValueError) as error:
        return _UNTIMELY.get(getattr(error, "verify_code", 0))
    return None


def _key_file(path: Path, info: ValidationInfo) -> Path:
    path = located(path, info)
    if cert_file := info.data.get("tls_cert_file"):
        server_context(cert_file, path)
    return path


_UNTIMELY = {9: "is not yet valid", 10: "has expired"}  # by OpenSSL's code
_WHY = {
    "KEY_VALUES_MISMATCH": "it does not match the first certificate in tls_cert_file",
    "NO_CERTIFICATE_ASSIGNED": "it does not match the first certificate in tls_cert_file",
    "EE_KEY_TOO_SMALL": "the certificate's key is too short to be safe",
    "CA_MD_TOO_WEAK": "the certificate's signature is too weak to be safe",
}
CertFile = CaFile
KeyFile = Annotated[Path, Trimmed, AfterValidator(_key_file)]
