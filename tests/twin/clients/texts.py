"""Where an application finds the text in each Python SDK's event or whole reply."""

import json


def chat(item, streamed):
    return (item.choices[0].delta if streamed else item.choices[0].message).content


def responses(item, streamed):
    if streamed:
        return item.delta if item.type == "response.output_text.delta" else None
    return item.output_text


def messages(item, streamed):
    if streamed:
        return getattr(item.delta, "text", None) if item.type == "content_block_delta" else None
    return "".join(getattr(block, "text", "") for block in item.content)


def converse(item, streamed):
    if streamed:
        return item.get("contentBlockDelta", {}).get("delta", {}).get("text")
    return "".join(block.get("text", "") for block in item["output"]["message"]["content"])


def invoke(item, streamed):
    if streamed:
        return json.loads(item["chunk"]["bytes"]).get("delta", {}).get("text")
    return "".join(block.get("text", "") for block in item["content"])


def interactions(item, streamed):
    if streamed:
        return getattr(item.delta, "text", None) if item.event_type == "step.delta" else None
    return item.output_text


def cohere_chat(item, streamed):
    if streamed:
        return item.delta.message.content.text if item.type == "content-delta" else None
    return "".join(content.text for content in item.message.content or ())


def error_in(item):
    """Cohere's SDK and Google's for Interactions yield an error like any other event."""
    if getattr(item, "type", None) == "message-end":
        return item.delta.error
    return item.error.message if getattr(item, "event_type", None) == "error" else None


TEXTS = {
    ("openai", "openai-chat"): chat,
    ("openai", "openai-responses"): responses,
    ("anthropic", "anthropic-messages"): messages,
    ("google-genai", "gemini"): lambda item, _: item.text,
    ("boto3", "bedrock-converse"): converse,
    ("boto3", "anthropic-bedrock"): invoke,
    ("anthropic", "anthropic-bedrock"): messages,
    ("anthropic", "anthropic-vertex"): messages,
    ("ollama", "ollama"): lambda item, _: item.message.content,
    ("ollama", "ollama-generate"): lambda item, _: item.response,
    ("openai", "openai-completions"): lambda item, _: item.choices[0].text,
    ("google-genai", "gemini-interactions"): interactions,
    ("cohere", "cohere-chat"): cohere_chat,
}
