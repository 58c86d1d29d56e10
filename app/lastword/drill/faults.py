"""The ways in which the drill can break a reply, and the outcome that each deserves."""

from enum import StrEnum


class Fault(StrEnum):
    NONE = "none"
    CUT = "cut"
    CUT_MID_EVENT = "cut-mid-event"
    RESET = "reset"
    STALL = "stall"
    PINGS = "pings"
    HANG = "hang"
    ERROR_EVENT = "error-event"
    QUIET_ERROR = "quiet-error"
    RATE_LIMIT = "rate-limit"
    SERVER_ERROR = "server-error"
    UNAVAILABLE = "unavailable"
    TOKEN_LIMIT = "token-limit"
    REFUSAL = "refusal"
    EMPTY = "empty"
    BAD_ARGUMENTS = "bad-arguments"


# What a rate draws from by default. Not `pings`: a plain read timeout would never end it.
TRANSIT_FAULTS = (Fault.CUT, Fault.CUT_MID_EVENT, Fault.RESET, Fault.STALL, Fault.ERROR_EVENT)

# These break a connection, and leave a generation in the background running.
CONNECTION_FAULTS = (Fault.CUT, Fault.CUT_MID_EVENT, Fault.RESET, Fault.STALL, Fault.PINGS)

# A sound reply that calls a tool is `tool_use` instead.
OUTCOMES = {
    Fault.NONE: "completed",
    Fault.CUT: "transport_closed",
    Fault.CUT_MID_EVENT: "transport_closed",
    Fault.RESET: "error",
    Fault.STALL: "timeout",
    Fault.PINGS: "timeout",
    Fault.HANG: "timeout",
    Fault.ERROR_EVENT: "error",
    Fault.QUIET_ERROR: "error",
    Fault.RATE_LIMIT: "error",
    Fault.SERVER_ERROR: "error",
    Fault.UNAVAILABLE: "error",
    Fault.TOKEN_LIMIT: "incomplete",
    Fault.REFUSAL: "refusal",
    Fault.EMPTY: "completed",
    Fault.BAD_ARGUMENTS: "invalid",
}
