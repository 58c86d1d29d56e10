"""A private certificate authority for servers on loopback."""

import ssl

import trustme


class Authority:
    def __init__(self):
        self._ca = trustme.CA()

    def server_context(self, *names):
        """A server's context, with a certificate for `names` (loopback by default)."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._ca.issue_cert(*(names or ("127.0.0.1", "localhost"))).configure_cert(context)
        return context

    def write(self, path):
        """Save the certificate that a client must trust, and return `path`."""
        self._ca.cert_pem.write_to_path(path)
        return path
