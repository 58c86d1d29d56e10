"""What goes wrong at the provider."""

import math
from dataclasses import dataclass, replace
from enum import Enum

from lastword.drill.faults import Fault
from lastword.settings.schema import Policy

# Time is scaled down. Lastword's deadlines lie beyond a healthy silence, as its defaults do.
CLIENT_TIMEOUT, SILENCE, DEADLINE = 3, 5, 8
PING_SECONDS = 0.2
SHORTEST_GAP_LIMIT = 120  # between events, among the clients' defaults. It is LangChain's
KEEP_BACK = Policy().keep_back_timeout * CLIENT_TIMEOUT / SHORTEST_GAP_LIMIT
HONEST = (Fault.NONE, Fault.TOKEN_LIMIT, Fault.REFUSAL, Fault.EMPTY)
ENDLESS = (Fault.STALL, Fault.PINGS, Fault.HANG)
Part = Enum("Part", "START REASONING TEXT CALL END")  # of a reasoning model's reply


@dataclass(frozen=True)
class Trouble:
    fault: Fault = Fault.NONE
    tries: float = math.inf  # that it spoils
    seconds: float = math.inf  # that it lasts, from the first of those
    after: int | None = None  # events, or else half of them
    is_down: bool = False  # the first connection is dropped, and further ones are refused
    delay: float = 0  # before the head
    silence: float = 0  # after the head, in a sound reply
    is_padded: bool = False  # that silence, or the lull
    pause: float = 0  # between events
    has_checkpoint: bool = False  # from which a stream can be resumed
    # A turn of two replies is hit at its second, unless this says otherwise.
    hits_first: bool = False
    needs_two_replies: bool = False
    fallbacks_status: int = 200
    streamed: bool = True
    # With a part, the first reply is a reasoning model's.
    part: Part | None = None
    is_slow: bool = False  # that part, in every attempt
    lull: float = 0  # after the first event of that part, in an attempt that is not cut
    share: float = 1  # of that part, that comes before a cut
    has_further_turn: bool = False  # for test_coding_agents.py, which has no twins
    # The rest is for clients on a WebSocket.
    needs_socket: bool = False
    handshake_status: int | None = None
    close_code: int = 1000  # of a cut
    error_status: int | None = None  # an error event has it, and no `response.failed` follows
    is_last_on_socket: bool = False  # the reply is whole, and then the socket is closed
    forgets: bool = False  # each previous response
    cuts_warm_up: bool = False
    keeps_default_timeout: bool = False  # so Lastword's deadline comes first

    @property
    def is_honest(self):
        """The provider gives an answer, though perhaps not the whole text."""
        return self.fault in HONEST and not self.is_down

    @property
    def client_timeout(self):
        """For the clients that can be given one."""
        drags = self.is_slow or self.is_padded or self.pause or self.delay
        is_hasty = (drags or self.fault in ENDLESS) and not self.keeps_default_timeout
        return CLIENT_TIMEOUT if is_hasty else None


def _troubles():
    yield "healthy", Trouble()
    for fault in list(Fault)[1:]:
        yield f"{fault}-once", Trouble(fault, tries=1)
        yield f"{fault}-lasting", Trouble(fault)
    for fault in (Fault.CUT, Fault.RESET, Fault.ERROR_EVENT):
        yield f"{fault}-at-start", Trouble(fault, tries=1, after=0)
    for seconds in (1, 5):
        yield f"503-for-{seconds}s", Trouble(Fault.UNAVAILABLE, seconds=seconds)
        yield f"429-for-{seconds}s", Trouble(Fault.RATE_LIMIT, seconds=seconds)
        yield f"overload-for-{seconds}s", Trouble(Fault.ERROR_EVENT, seconds=seconds, after=0)
        yield f"refused-for-{seconds}s", Trouble(is_down=True, seconds=seconds)
    yield "silence", Trouble(silence=SILENCE)
    yield "padded-silence", Trouble(silence=SILENCE, is_padded=True)
    for status in (404, 429):
        blip = Trouble(Fault.UNAVAILABLE, tries=1, fallbacks_status=status)
        yield f"503-and-{status}-at-the-fallback", blip


def _of_streams():
    yield "late-head", Trouble(delay=2, silence=2)
    yield "slow-answer", Trouble(pause=0.2)
    for fault in (Fault.CUT, Fault.RESET):
        yield f"{fault}-after-checkpoint", Trouble(fault, tries=1, has_checkpoint=True)
    first = Trouble(tries=1, hits_first=True, needs_two_replies=True)
    for fault in (Fault.CUT, Fault.RESET, Fault.BAD_ARGUMENTS):
        yield f"{fault}-in-first-reply", replace(first, fault=fault)
    # A fallback rescues the first reply, and the second builds on it.
    yield "503-in-first-reply", replace(first, fault=Fault.UNAVAILABLE)
    yield "503-in-second-reply", replace(first, fault=Fault.UNAVAILABLE, hits_first=False)


def _of_reasoning_models():
    cut = Trouble(Fault.CUT, tries=1, hits_first=True)
    for part in (Part.REASONING, Part.CALL):
        name, slow = part.name.lower(), replace(cut, part=part, is_slow=True)
        yield f"slow-{name}", replace(slow, fault=Fault.NONE)
        yield f"cut-after-slow-{name}", slow
        # Neither attempt is kept back for too long, but the two together would be.
        yield f"cut-early-in-slow-{name}", replace(slow, share=0.35)
    early = replace(cut, part=Part.REASONING, is_slow=True, share=0.35)
    yield "cut-early-and-then-a-lull", replace(early, lull=1.6)
    yield "hidden-reasoning", Trouble(part=Part.REASONING, lull=SILENCE, is_padded=True)
    in_call = replace(cut, part=Part.CALL, share=0.5)
    yield "cut-in-call", in_call
    yield "cut-in-call-and-a-further-turn", replace(in_call, has_further_turn=True)


def _of_sockets():
    once = Trouble(tries=1)
    met_by_all = (Fault.CUT, Fault.RESET, Fault.BAD_ARGUMENTS, Fault.UNAVAILABLE)
    for fault in Fault:
        if fault not in HONEST + met_by_all:
            yield f"{fault}-in-first-reply", replace(once, fault=fault, hits_first=True)
    for fault in (Fault.CUT, Fault.STALL, Fault.UNAVAILABLE):
        yield f"{fault}-lasting-in-first-reply", Trouble(fault, hits_first=True)
    for suffix, some in (("once", once), ("in-first-reply", replace(once, hits_first=True))):
        yield f"close-1012-{suffix}", replace(some, fault=Fault.CUT, close_code=1012)
        yield f"lone-error-{suffix}", replace(some, fault=Fault.ERROR_EVENT, error_status=500)
        yield f"long-stall-{suffix}", replace(some, fault=Fault.STALL, keeps_default_timeout=True)
    for status in (401, 426, 503):
        yield f"handshake-{status}-lasting", Trouble(handshake_status=status)
    yield "handshake-503-once", replace(once, handshake_status=503)
    yield "close-between-replies", replace(once, hits_first=True, is_last_on_socket=True)
    yield "state-lost", Trouble(forgets=True)
    yield "cut-in-warm-up", Trouble(cuts_warm_up=True)


TROUBLES = {
    **dict(_troubles()),
    **dict(_of_streams()),
    **dict(_of_reasoning_models()),
    **{name: replace(trouble, needs_socket=True) for name, trouble in _of_sockets()},
    **{f"unstreamed-{name}": replace(trouble, streamed=False) for name, trouble in _troubles()},
}
