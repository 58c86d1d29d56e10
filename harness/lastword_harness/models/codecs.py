"""The codecs, by the name of their dialect."""

from lastword_harness.models.anthropic import MessagesCodec
from lastword_harness.models.codec import Codec
from lastword_harness.models.gemini import GeminiCodec
from lastword_harness.models.openai_chat import ChatCodec
from lastword_harness.models.openai_responses import ResponsesCodec

CODECS: dict[str, Codec] = {
    codec.dialect: codec
    for codec in (ChatCodec(), ResponsesCodec(), MessagesCodec(), GeminiCodec())
}
