"""What providers' stop reasons mean.

There is one table for all dialects, because gateways pass one provider's words on in another's
format, and no word means two things.
"""

import re

from lastword_auditor.report import SUCCESSES, Outcome, worst

_WORDS = {
    Outcome.COMPLETED: (
        "stop end_turn stop_sequence completed",
        "eos eos_token end_of_sequence complete",  # Together, TGI, Cohere
        "end normal end_of_turn end_of_text eot stop_word stop_token",
    ),
    Outcome.TOOL_USE: (
        "tool_calls function_call tool_use",
        "tool_call function_calls requires_action",
    ),
    Outcome.PAUSED: ("pause_turn compaction requires_continuation",),
    Outcome.INCOMPLETE: (
        "length max_output_tokens max_messages steered reasoning_deadline_exceeded incomplete",
        "max_tokens model_context_window_exceeded server_timeout",
        "continuation too_many_tool_calls no_image image_other other",  # Gemini
        "model_length repetition",  # Mistral, vLLM
        "max_length max_token max_new_tokens max_completion_tokens token_limit error_limit",
        "context_length context_length_exceeded budget_exceeded",
    ),
    Outcome.REFUSAL: (
        "content_filter refusal",
        "safety recitation language blocklist prohibited_content spii model_armor escalation",
        "image_safety image_prohibited_content image_recitation pup_limited_disabled",
        "sensitive content_filtered guardrail_intervened",  # Z.ai, Bedrock
        "error_toxic blacklist",  # Cohere, GigaChat
    ),
    Outcome.ERROR: (
        "error failed server_error internal_error schema_enforcement_failed",
        "malformed_function_call malformed_response unexpected_tool_call missing_thought_signature",
        "network_error insufficient_system_resource",  # Z.ai, DeepSeek
        "malformed_tool_use malformed_model_output",  # Bedrock
    ),
    Outcome.CANCELLED: ("cancelled canceled abort aborted user_cancel",),
}

_NONE_YET = "null none nil n/a undefined unspecified in_progress pending generating not_finished"
_LONGEST = 200
_SPELLING = re.compile(r"^\s*(?:finish|stop|blocked)_?reason[._]|[\s_-]")


def _fold(word: str) -> str:
    """`end_turn`, `endTurn` and `StopReason.END_TURN` are one word."""
    return _SPELLING.sub("", word[:_LONGEST].lower())


STOP_REASONS = {
    word: outcome for outcome, lines in _WORDS.items() for line in lines for word in line.split()
}
_FOLDED = {_fold(word): outcome for word, outcome in STOP_REASONS.items()}
_FOLDED_NONE_YET = frozenset(map(_fold, ("", *_NONE_YET.split())))


def means_none_yet(reason: str) -> bool:
    return reason not in STOP_REASONS and _fold(reason) in _FOLDED_NONE_YET


def may_hide_a_limit(reason: str | None) -> bool:
    """A plain stop may. A stop sequence was matched, and any other reason has said what it is."""
    found = look_up(reason or "")
    return not found or (found[1] is Outcome.COMPLETED and _fold(found[0]) != "stopsequence")


def look_up(reason: str) -> tuple[str, Outcome] | None:
    """The word that decides, and its meaning. Gateways join words: `filter: SAFETY`."""
    if outcome := STOP_REASONS.get(reason.lower()):
        return reason, outcome
    words = [word.strip() for word in re.split("[:,/|]", reason[:_LONGEST])]
    known = {_FOLDED.get(_fold(word)): word for word in words}
    if not any(known):
        return None
    outcome = worst(*filter(None, known))
    # A word that we don't know may be what qualifies the success.
    return None if outcome in SUCCESSES and None in known else (known[outcome], outcome)
