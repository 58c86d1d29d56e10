"""Where a request comes from, as its headers say: a program, and a trace."""

import re
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Literal, NamedTuple, Protocol, TypeAlias

from lastword.net.downstream import ClientRequest
from lastword.net.headers import Headers

Kind: TypeAlias = Literal["SERVER", "CLIENT", "INTERNAL"]
Attributes: TypeAlias = Mapping[str, str | float | tuple[str, ...] | None]  # None is left out
# The first product, without its version. The official SDKs have a language there: `OpenAI/JS`.
_PROGRAM = re.compile(rb"@?[A-Za-z][\w.+-]{0,63}(?:/[A-Za-z][A-Za-z-]{1,31}(?=[/ ]|$))?")
_TRACEPARENT = re.compile(  # of W3C Trace Context, whose later versions may add fields
    rb"(?!ff|00.{54})[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}(?:-|$)"
)


class Span(Protocol):
    """A span, as the rest of Lastword knows one. With traces off there is none, and no SDK.

    Times are in Unix nanoseconds, and are the present unless they are given.
    """

    @property
    def is_sampled(self) -> bool: ...

    def child(self, kind: Kind, attributes: Attributes, at: int | None = None) -> "Span": ...

    def propagate(self, headers: Headers) -> Headers:
        """With this span as the parent. A provider hears of a trace only if the client sent one."""

    def stop(self, at: int | None = None) -> None:
        """It is over, though a sink's thread may describe it later."""

    def send(self, name: str, attributes: Attributes) -> None:
        """The attribute `error.type` makes it an error."""


class Origin(NamedTuple):
    client: str | None = None
    trace_id: str | None = None
    traceparent: bytes = b""  # valid if it gave a `trace_id`
    span: Span | None = None  # of the work that it is passed to, while traces are on


def origin_of(request: ClientRequest) -> Origin:
    program = _PROGRAM.match(request.header(b"user-agent"))
    parent = _TRACEPARENT.match(header := request.header(b"traceparent"))
    return Origin(
        program[0].decode() if program else None, parent[1].decode() if parent else None, header
    )


NOWHERE = Origin()
# Of the request to the API that is being served, for the turn that it starts.
ORIGIN = ContextVar("origin", default=NOWHERE)
