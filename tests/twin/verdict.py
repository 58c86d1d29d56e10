"""Whether a client ended worse off than its twin, and the trade-offs that are made on purpose."""

import re
from collections.abc import Callable
from typing import NamedTuple

from lastword.drill.faults import Fault
from tests.twin.cells import RETRIES, Cell, Seen
from tests.twin.clients import CLIENTS
from tests.twin.clients.agents import CodingAgent
from tests.twin.troubles import (
    CLIENT_TIMEOUT,
    DEADLINE,
    ENDLESS,
    KEEP_BACK,
    SILENCE,
    TROUBLES,
    Part,
)

LOST, HIDDEN, MORE, SLOWER = "answer lost", "error hidden", "more requests", "much longer wait"
CHANGED, TWICE, SILENT = "answer changed", "tool run again", "break unnoticed"
UNSTREAMED = "streaming given up"  # which a long answer does not survive
TIMED_OUT, OFF_SOCKET = "client timed out", "socket given up"
LONGEST_BACKOFF = 1.5  # with the drill's Retry-After


def _bearable(direct):
    return 2 * direct.seconds + 5


def _timed_out(seen):
    return bool(re.search("timed out|timeout", seen.errors + seen.text, re.IGNORECASE))


def harms(cell: Cell, seen: Seen, direct: Seen):
    trouble, client = TROUBLES[cell.trouble], CLIENTS[cell.client]
    is_whole, was_whole = (one.reaction == "whole" for one in (seen, direct))
    # More requests and a longer wait are well spent on an answer that it would not have had.
    has_no_gain = (was_whole or not is_whole) and direct.reaction != "waits"
    is_exact = trouble.is_honest and client.runner is not CodingAgent  # those print more
    keeps_back = cell.mode == "rescue" and trouble.part is not None
    # A client that was stopped has said nothing.
    is_stuck_in_lull = direct.reaction == "waits" and trouble.lull > CLIENT_TIMEOUT
    times_out_anyway = _timed_out(direct) or is_stuck_in_lull
    found = {
        LOST: was_whole and not is_whole,
        CHANGED: is_exact and is_whole and was_whole and seen.text != direct.text,
        HIDDEN: seen.reaction == "silent" and direct.reaction != "silent",
        SILENT: seen.reaction == direct.reaction == "silent" and cell.mode != "observe",
        UNSTREAMED: seen.unstreamed > 0 and direct.unstreamed == 0,
        OFF_SOCKET: client.uses_socket and seen.posts > 0 and direct.posts == 0,
        TIMED_OUT: keeps_back and _timed_out(seen) and not times_out_anyway,
        TWICE: seen.tool_runs > max(direct.tool_runs, 1),
        # A provider can't count the connections that it refuses.
        MORE: has_no_gain and seen.requests > direct.requests and not trouble.is_down,
        SLOWER: has_no_gain and seen.seconds > _bearable(direct),
    }
    return [harm for harm, is_so in found.items() if is_so]


class TradeOff(NamedTuple):
    reason: str
    harms: tuple[str, ...]
    covers: Callable[[Cell, Seen, Seen], bool]


def _is_our_waiting(cell, seen, direct):
    ours = seen.attempts - seen.requests
    if TROUBLES[cell.trouble].is_down:
        ours = RETRIES * seen.requests * ("retries" in cell.route)
    each = DEADLINE if TROUBLES[cell.trouble].fault in ENDLESS else LONGEST_BACKOFF
    return seen.seconds - ours * each <= _bearable(direct)


def _cuts_beyond_rescue(cell, part):
    trouble = TROUBLES[cell.trouble]
    tries_again = cell.mode in ("rescue", "hold") and "+" in cell.route
    if cell.route == "rescue+fallback" and trouble.part and cell.client.endswith("openai-chat"):
        tries_again = False  # its reasoning is shown live, and no fallback is joined to that
    is_released = cell.mode == "rescue" and trouble.is_slow and trouble.share * SILENCE > KEEP_BACK
    hit = Part.CALL if cell.trouble == "cut-in-first-reply" else trouble.part
    return hit is part and trouble.fault is Fault.CUT and (is_released or not tries_again)


TRADE_OFFS = [
    TradeOff(
        "Retries and fallbacks take time, and where the trouble outlasts them it was in vain.",
        (SLOWER,),
        _is_our_waiting,
    ),
    TradeOff(
        "`observe` can add no bytes, so it keeps back the head while it may retry. A client that "
        "does not declare its timeout may run into it.",
        (LOST, MORE, SLOWER),
        lambda cell, seen, direct: (
            cell.route.startswith("observe+") and cell.trouble == "late-head"
        ),
    ),
    TradeOff(
        "Under `hold` a failure comes before any content, where LiteLLM's proxy, OpenCode and "
        "Claude Code retry more. An error that stopped them would pass for a bad request.",
        (MORE, SLOWER),
        lambda cell, seen, direct: (
            cell.mode == "hold"
            and cell.client.startswith(("litellm-proxy", "opencode", "claude-code"))
            and direct.reaction != "whole"
        ),
    ),
    TradeOff(
        "`hold`'s wait: LangChain's adapter for OpenAI heeds no padding and LiteLLM's proxy passes "
        "none on, so a timeout for a silence becomes one for the whole answer.",
        (LOST, MORE, SLOWER),
        lambda cell, seen, direct: (
            cell.mode == "hold"
            and cell.client.startswith(("litellm-proxy", "langchain-openai"))
            and (TROUBLES[cell.trouble].pause > 0 or TROUBLES[cell.trouble].is_slow)
        ),
    ),
    TradeOff(
        "A deadline ends a stall that LiteLLM's proxy would have sat out, and it retries.",
        (MORE,),
        lambda cell, seen, direct: (
            cell.client.startswith("litellm-proxy") and TROUBLES[cell.trouble].fault in ENDLESS
        ),
    ),
    TradeOff(
        "A cut inside a tool call is an error, even for a framework that would have had the model "
        "write it again: it can't know of the calls that were to follow.",
        (LOST,),
        lambda cell, seen, direct: (
            cell.mode != "observe"
            and cell.client.startswith(("pydantic-ai", "openai-agents"))
            and _cuts_beyond_rescue(cell, Part.CALL)
        ),
    ),
    TradeOff(
        "So is a cut in reasoning that can't be rescued, after which pydantic-ai would have asked "
        "the model for an answer: only a break that went unnoticed would let it.",
        (LOST,),
        lambda cell, seen, direct: (
            cell.mode != "observe"
            and cell.client.startswith("pydantic-ai")
            and _cuts_beyond_rescue(cell, Part.REASONING)
        ),
    ),
    TradeOff(
        "Claude Code and Codex run a whole call as it arrives. Told of a break after that, they go "
        "on from its result, as they do directly.",
        (SILENT,),
        lambda cell, seen, direct: (
            cell.client.startswith(("claude-code", "codex"))
            and cell.trouble == "cut-after-slow-call"
        ),
    ),
    TradeOff(
        "Gemini CLI and LiteLLM's proxy retry a break that they would have taken for an answer.",
        (MORE, SLOWER),
        lambda cell, seen, direct: (
            cell.client.startswith(("gemini-cli", "litellm-proxy")) and direct.reaction == "silent"
        ),
    ),
    TradeOff(
        "Claude Code gets a broken connection for a cut, which it retries for longer. An error "
        "event would make it give up streaming, and a clean end might pass for an answer.",
        (MORE, SLOWER),
        lambda cell, seen, direct: (
            cell.client == "claude-code"
            and cell.mode != "observe"
            and TROUBLES[cell.trouble].fault in (Fault.CUT, Fault.CUT_MID_EVENT)
        ),
    ),
    TradeOff(
        "boto3 retries half of a Converse reply but not of InvokeModel's, and looks alike in both.",
        (MORE,),
        lambda cell, seen, direct: (
            cell.client == "python/boto3/anthropic-bedrock"
            and cell.trouble in ("unstreamed-reset-lasting", "unstreamed-stall-lasting")
        ),
    ),
]


def unexcused(cell, seen, direct):
    def is_excused(harm):
        return any(harm in t.harms and t.covers(cell, seen, direct) for t in TRADE_OFFS)

    return [harm for harm in harms(cell, seen, direct) if not is_excused(harm)]
