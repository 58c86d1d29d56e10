"""What providers' stop reasons mean, in lower case.

There is one table for all dialects, because gateways pass one provider's words on in another's
format, and no word means two things.
"""

from lastword_auditor.report import Outcome

_WORDS = {
    Outcome.COMPLETED: (
        "stop end_turn stop_sequence completed",
        "eos eos_token end_of_sequence complete",  # Together, TGI, Cohere
    ),
    Outcome.TOOL_USE: ("tool_calls function_call tool_use", "tool_call"),
    Outcome.PAUSED: ("pause_turn compaction",),
    Outcome.INCOMPLETE: (
        "length max_output_tokens max_messages steered reasoning_deadline_exceeded incomplete",
        "max_tokens model_context_window_exceeded server_timeout",
        "continuation too_many_tool_calls no_image image_other other",  # Gemini
        "model_length repetition",  # Mistral, vLLM
    ),
    Outcome.REFUSAL: (
        "content_filter refusal",
        "safety recitation language blocklist prohibited_content spii model_armor escalation",
        "image_safety image_prohibited_content image_recitation pup_limited_disabled",
        "sensitive content_filtered guardrail_intervened",  # Z.ai, Bedrock
    ),
    Outcome.ERROR: (
        "error failed schema_enforcement_failed",
        "malformed_function_call malformed_response unexpected_tool_call missing_thought_signature",
        "network_error insufficient_system_resource",  # Z.ai, DeepSeek
        "malformed_tool_use malformed_model_output",  # Bedrock
    ),
    Outcome.CANCELLED: ("cancelled canceled abort",),
}

STOP_REASONS = {
    word: outcome for outcome, lines in _WORDS.items() for line in lines for word in line.split()
}
