"""Why the reading of a reply stopped."""

from enum import StrEnum

from lastword_auditor.report import FinishCause


class Ending(StrEnum):
    """Where it explains a failure, its value is the record's `error_type`."""

    END_OF_BODY = "end_of_body"

    CLIENT_LEFT = "client_left"
    CLIENT_TIMEOUT = "client_timeout"

    CONNECT_ERROR = "connect_error"
    CONNECTION_RESET = "connection_reset"
    CONNECT_TIMEOUT = "connect_timeout"
    FIRST_BYTE_TIMEOUT = "first_byte_timeout"
    IDLE_TIMEOUT = "idle_timeout"
    PROGRESS_TIMEOUT = "progress_timeout"
    TRAILING_TIMEOUT = "trailing_timeout"

    REPETITION = "repetition"  # `fail_on` rejects the loop that the answer is in
    NOT_JOINED = "not_joined"  # it was to go on from an earlier attempt, and can't

    SHUTDOWN = "shutdown"
    MAX_HOLD_BYTES = "max_hold_bytes"
    MAX_HOLD_TOTAL_BYTES = "max_hold_total_bytes"
    REPLY_TOO_LARGE = "reply_too_large"
    UNKNOWN_ENCODING = "unknown_encoding"
    SIGNING_FAILED = "signing_failed"
    OUT_OF_RESOURCES = "out_of_resources"  # this machine's descriptors, ports or socket memory
    PROXY_REFUSED = "proxy_refused"  # by our forward proxy
    UNAUDITED_STREAM = "unaudited_stream"

    @property
    def cause(self) -> FinishCause:
        return _CAUSES.get(self, FinishCause.TRANSPORT_ERROR)

    @property
    def error_type(self) -> str | None:
        return None if self in (Ending.END_OF_BODY, Ending.CLIENT_LEFT) else self.value


# The trouble is on our side of the way to the upstream.
NOT_CALLED = frozenset({Ending.SIGNING_FAILED, Ending.OUT_OF_RESOURCES, Ending.PROXY_REFUSED})
NOTHING_SENT = NOT_CALLED | {Ending.CONNECT_ERROR, Ending.CONNECT_TIMEOUT}
# Lastword could not keep the reply, so even a last word does not make it an answer.
CAPS = frozenset({Ending.MAX_HOLD_BYTES, Ending.MAX_HOLD_TOTAL_BYTES, Ending.REPLY_TOO_LARGE})
OWN_ENDINGS = (
    CAPS | NOT_CALLED | {Ending.SHUTDOWN, Ending.UNKNOWN_ENCODING, Ending.UNAUDITED_STREAM}
)

_CAUSES = {
    Ending.END_OF_BODY: FinishCause.ITERATOR_END,
    Ending.CLIENT_LEFT: FinishCause.CANCELLED,
    Ending.CLIENT_TIMEOUT: FinishCause.CANCELLED,
    Ending.NOT_JOINED: FinishCause.CANCELLED,
    Ending.REPETITION: FinishCause.CANCELLED,
    Ending.CONNECT_TIMEOUT: FinishCause.TIMEOUT,
    Ending.FIRST_BYTE_TIMEOUT: FinishCause.TIMEOUT,
    Ending.IDLE_TIMEOUT: FinishCause.TIMEOUT,
    Ending.PROGRESS_TIMEOUT: FinishCause.TIMEOUT,
    Ending.TRAILING_TIMEOUT: FinishCause.TIMEOUT,
}
