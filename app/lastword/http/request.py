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

    @property
    def has_body(self) -> bool:
        return bool(self.header(b"transfer-encoding") or int(self.header(b"content-length") or 0))
