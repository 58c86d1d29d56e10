"""Whom to trust, and TLS without I/O.

The event loops' own TLS layers can drop received bytes when a connection breaks while reading is
paused, and asyncio's holds a 256 kB buffer for each connection. So we drive `ssl` ourselves.
"""

import contextlib
import functools
import os
import ssl
from collections.abc import Callable
from pathlib import Path

import httpx

_MAX_RECORD_BYTES = 16 * 1024


def make_ssl_context(ca_file: Path | None) -> ssl.SSLContext:
    """The shared, verifying context that trusts the default authorities and those in `ca_file`.

    The defaults are those in SSL_CERT_FILE and SSL_CERT_DIR, or certifi's if neither is set.
    """
    written = ca_file.stat().st_mtime_ns if ca_file and ca_file.exists() else 0
    return _load_context(ca_file, written, os.getenv("SSL_CERT_FILE"), os.getenv("SSL_CERT_DIR"))


@functools.lru_cache(maxsize=64)
def _load_context(
    ca_file: Path | None, written: int, cert_file: str | None, cert_dir: str | None
) -> ssl.SSLContext:
    """`written` is for the cache, so that a reload finds a file that was replaced."""
    try:
        if cert_file or cert_dir:
            context = ssl.create_default_context(cafile=cert_file or None, capath=cert_dir or None)
        else:
            context = httpx.create_ssl_context(trust_env=False)
    except OSError as error:
        raise ValueError(f"cannot load SSL_CERT_FILE ({cert_file}): {error}") from error
    if ca_file is not None:
        try:
            context.load_verify_locations(ca_file)
        except OSError as error:
            raise ValueError(f"cannot load PEM certificates from {ca_file}: {error}") from error
    context.set_alpn_protocols(["http/1.1"])
    return context


class TlsSession:
    """One side of one TLS connection. `shake_hands` and `write` raise `ssl.SSLError`."""

    def __init__(
        self, context: ssl.SSLContext, host: str | None, send: Callable[[bytes], None]
    ) -> None:
        """`host` is the server that we call, or None if we are the server."""
        self.has_ended = False  # the peer will send no more
        self.failure: ssl.SSLError | None = None  # what ended it, if not the peer's notice
        self._incoming = ssl.MemoryBIO()
        self._outgoing = ssl.MemoryBIO()
        self._ssl = context.wrap_bio(self._incoming, self._outgoing, host is None, host)
        # The object below it, where there is one: its wrapper would cost every token a frame.
        self._read = getattr(self._ssl, "_sslobj", self._ssl).read
        self._send = send

    def shake_hands(self, received: bytes) -> bool:
        """Advance the handshake, and say whether it is complete."""
        self._incoming.write(received)
        try:
            self._ssl.do_handshake()
        except ssl.SSLWantReadError:
            return False
        finally:
            self._flush()
        return True

    def write(self, data: bytes) -> None:
        self._ssl.write(data)
        self._flush()

    def decrypt(self, received: bytes) -> bytes:
        """What the whole records hold, up to any that ends the session."""
        incoming, plain = self._incoming, []
        incoming.write(received)
        try:
            # One read takes one whole record. A read for nothing would cost an exception.
            while incoming.pending:
                if not (record := self._read(_MAX_RECORD_BYTES)):
                    self.has_ended = True
                    break
                plain.append(record)
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLZeroReturnError:
            self.has_ended = True
        except ssl.SSLError as error:
            self.has_ended, self.failure = True, error.with_traceback(None)
        if self._outgoing.pending:  # a key update needs an answer
            self._send(self._outgoing.read())
        return b"".join(plain)

    def notify_close(self) -> None:
        """Say that we will send no more, and wait for no answer."""
        with contextlib.suppress(ssl.SSLError):
            self._ssl.unwrap()
        self._flush()

    def _flush(self) -> None:
        if self._outgoing.pending:
            self._send(self._outgoing.read())
