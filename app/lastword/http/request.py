"""A client's request, up to its body."""

from dataclasses import dataclass, field

from lastword.http.headers import Headers


@dataclass(slots=True, kw_only=True)
class Request:
    method: str = "GET"
    path: str = "/"  # percent-decoded
    raw_path: bytes = b"/"
    query: bytes = b""
    headers: Headers
    http_version: str = "1.1"
    scheme: str = "http"
    _last_values: dict[bytes, bytes] = field(init=False)

    def __post_init__(self) -> None:
        self._last_values = dict(self.headers)

    def header(self, name: bytes) -> bytes:
        """Its last value, or nothing."""
        return self._last_values.get(name, b"")

    def take_off(self, root: str) -> None:
        """For serving below a path such as /llm, which a proxy in front may have taken off already.

        Of the root alone nothing is left, which FastAPI redirects to the one with a slash.
        """
        raw_root = root.encode()
        if self.raw_path == raw_root or self.raw_path.startswith(raw_root + b"/"):
            self.raw_path = self.raw_path.removeprefix(raw_root)
            self.path = self.path.removeprefix(root)

    @property
    def has_body(self) -> bool:
        return bool(self.header(b"transfer-encoding") or int(self.header(b"content-length") or 0))
