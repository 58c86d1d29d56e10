"""The ways to rescue a reply, and the reasons not to."""

from enum import StrEnum


class Rescue(StrEnum):
    """How a later attempt takes over. With the first two, the reader had nothing yet."""

    RETRY = "retry"
    FALLBACK = "fallback"
    RECONNECT = "reconnect"  # to a generation that the provider keeps
    AFTER_REASONING = "after_reasoning"
    REPLAY = "replay"
    CONTINUATION = "continuation"


class NotRetried(StrEnum):
    """Why no attempt followed one that failed, or none that its reader could be given."""

    COMMITTED = "committed"  # the client had part of it already
    NO_RETRIES = "no_retries"
    RETRIES_USED = "retries_used"
    PERMANENT = "permanent"
    HAS_EFFECTS = "has_effects"
    NEEDS_SOCKET = "needs_socket"  # it builds on what the upstream keeps for one WebSocket
    TOO_LATE = "too_late"
    OVER_BUDGET = "over_budget"
    # In `rescue`, these stand in place of COMMITTED.
    TEXT_SHOWN = "text_shown"  # and the request can be neither repeated nor continued
    BOUND = "bound"  # it has signed reasoning, a call, media, or an id that the provider stores
    KEPT_TOO_LONG = "kept_too_long"
    TOO_LARGE = "too_large"
    DIVERGED = "diverged"  # the new attempt was not the same answer
    RESTARTS = "restarts"  # the server begins anew, where it should go on from a prefix


class RescueRefused(Exception):
    def __init__(self, why: NotRetried) -> None:
        super().__init__(why)
        self.why = why
