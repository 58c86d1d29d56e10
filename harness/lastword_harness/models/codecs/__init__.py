"""Each dialect has a `Codec` for its requests, and in `*_reply` an `Assembler` for its replies."""

from lastword_auditor.wire import DIALECTS, Dialect
from lastword_harness.errors import HarnessError
from lastword_harness.models.codecs.anthropic import MessagesCodec
from lastword_harness.models.codecs.base import Codec
from lastword_harness.models.codecs.gemini import GeminiCodec
from lastword_harness.models.codecs.openai_chat import ChatCodec
from lastword_harness.models.codecs.openai_responses import ResponsesCodec

CODECS: dict[str, Codec] = {
    codec.dialect: codec
    for codec in (ChatCodec(), ResponsesCodec(), MessagesCodec(), GeminiCodec())
}


def dialect_for_agents(served: Dialect) -> Dialect:
    """The one in which an agent calls a server of this dialect."""
    for name in (served.name, *served.implies):
        if name in CODECS:
            return DIALECTS[name]
    raise HarnessError(f"agents speak {', '.join(CODECS)}, and not {served.name}")
