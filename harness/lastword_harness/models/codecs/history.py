"""A session's messages, put into a shape that providers accept. The session is not changed.

A message's form depends only on what came before it, so that a provider's cache goes on matching.
"""

import hashlib
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterator

from lastword_auditor.wire import Outcome
from lastword_harness.content.messages import Attachment, Part, SessionMessage, parts_of, text_part
from lastword_harness.models.base import ModelRequest
from lastword_harness.models.codecs.attachments import take_out_files
from lastword_harness.models.codecs.fitting import LONGEST_NAME

NO_TEXT = "(empty)"
NO_OUTPUT = "(no output)"
NO_ANSWER = "(The turn ended here.)"
GO_ON = "Continue."
FILES_FOLLOW = "(The files follow.)"
_NOT_IN_A_NAME = re.compile(r"[^\w-]", re.ASCII)
_SHORT_ID = 9  # what Mistral demands, and all others accept


def history(
    request: ModelRequest,
    valid_id: str,
    alternates: bool = False,
    in_result: Callable[[Attachment], bool] = lambda file: False,
) -> list[SessionMessage]:
    """It begins with the user, and ends with the user, a tool, or a paused reply.

    Nothing in it is blank, and each call has an id of its own that matches `valid_id`. With
    `alternates`, the assistant also speaks between a tool's result and the user. A tool's file
    that can't be `in_result` follows in a user's message.
    """
    shaped: list[SessionMessage] = []
    for message in _cleaned(request, re.compile(valid_id, re.ASCII)):
        role, before = message["role"], shaped[-1]["role"] if shaped else None
        if role == before == "user":
            parts_of(shaped[-1]).extend(parts_of(message))
            continue
        if role == "assistant" and _lacks_a_question(shaped):
            shaped.append(SessionMessage(role="user", content=[text_part(GO_ON)]))
        elif role == "user" and before == "tool" and alternates:
            shaped.append(SessionMessage(role="assistant", content=[text_part(NO_ANSWER)]))
        shaped.append(message)
        if moved := take_out_files(parts_of(message), in_result):
            if alternates:
                shaped.append(SessionMessage(role="assistant", content=[text_part(FILES_FOLLOW)]))
            shaped.append(SessionMessage(role="user", content=moved))
    if _lacks_a_question(shaped):
        shaped.append(SessionMessage(role="user", content=[text_part(GO_ON)]))
    return shaped


def is_paused(message: SessionMessage) -> bool:
    return message.get("outcome") == Outcome.PAUSED


def _lacks_a_question(messages: list[SessionMessage]) -> bool:
    return not messages or (messages[-1]["role"] == "assistant" and not is_paused(messages[-1]))


def _cleaned(request: ModelRequest, valid_id: re.Pattern[str]) -> Iterator[SessionMessage]:
    declared = {tool.name for tool in request.tools}
    taken: set[str] = set()
    unanswered: defaultdict[str, deque[str]] = defaultdict(deque)

    def name(given: str) -> str:
        """A model can make one up that no provider would take back."""
        safe = _NOT_IN_A_NAME.sub("_", given)[:LONGEST_NAME]
        return given if given in declared else safe or "_"

    for message in request.messages:
        parts: list[Part] = []
        for part in parts_of(message):
            if part["type"] == "tool_use":
                sent = part["id"]
                while sent in taken or not valid_id.fullmatch(sent):
                    seed = f"{len(taken)} {sent}".encode(errors="replace")
                    sent = hashlib.sha256(seed).hexdigest()[:_SHORT_ID]
                taken.add(sent)
                unanswered[part["id"]].append(sent)
                parts.append({**part, "id": sent, "name": name(part["name"])})
            elif part["type"] == "tool_result":
                if waiting := unanswered[part["toolUseId"]]:
                    result = part.copy()
                    result["toolUseId"], result["name"] = waiting.popleft(), name(part["name"])
                    result["content"] = part["content"] if part["content"].strip() else NO_OUTPUT
                    parts.append(result)
            elif part["type"] != "text" or part["text"].strip():
                parts.append(part)
        if message["role"] == "user" and not parts:
            parts.append(text_part(NO_TEXT))
        if parts or (is_paused(message) and "native" in message):
            yield {**message, "content": parts}
