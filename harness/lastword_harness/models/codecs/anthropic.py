"""Anthropic's Messages.

A signature covers all that came before its block, so a reply's own blocks go back only while that
is unchanged.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator
from typing import assert_never

from lastword_harness.content.files import PDF, inline_data, inline_text
from lastword_harness.content.messages import (
    Attachment,
    Part,
    SessionMessage,
    attachments_of,
    calls_of,
    parts_of,
    text_part,
)
from lastword_harness.models.base import ModelOptions, ModelRequest
from lastword_harness.models.codecs.anthropic_reply import THINKING_BLOCKS, MessagesAssembler
from lastword_harness.models.codecs.attachments import file_as_text
from lastword_harness.models.codecs.base import Codec, WireRequest, in_words, with_extra
from lastword_harness.models.codecs.fitting import BUDGETS, fitted_thinking, is_on, takes_efforts
from lastword_harness.models.codecs.fragments import Json, given, mapping
from lastword_harness.models.codecs.history import GO_ON, history, is_paused
from lastword_harness.models.profile import Profile
from lastword_harness.support.large_json import pieces

ADAPTIVE_MAX_TOKENS = 16384  # unless the profile has more. The API demands a limit
SMALLEST_BUDGET = 1024
_SORTED = json.JSONEncoder(sort_keys=True)  # a database may reorder keys


class Conversation:
    """The messages as they are sent, and a running digest of the request up to their end."""

    def __init__(self, body: Json) -> None:
        self.messages: list[Json] = []
        self._hash = hashlib.sha256()
        self._note([body.get("system"), body.get("tools")])

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()[:32]

    def add(self, role: str, blocks: Iterable[Json]) -> None:
        for block in blocks:
            if not self.messages or self.messages[-1]["role"] != role:
                self.messages.append({"role": role, "content": []})
            self.messages[-1]["content"].append(block)
            self._note([role, block])

    def _note(self, value: object) -> None:
        for piece in pieces(value, _SORTED):
            self._hash.update(piece.encode())


class MessagesCodec(Codec):
    dialect = "anthropic-messages"
    assembler = MessagesAssembler
    thinking_at = (("thinking", "type"),)

    def _encode(
        self, request: ModelRequest, model: str, source: str, stream: bool, profile: Profile
    ) -> WireRequest:
        options = request.options
        body = given(
            model=model,
            system=[
                {"type": "text", "text": block.text}
                | ({"cache_control": {"type": "ephemeral"}} if block.ends_cache else {})
                for block in request.system
                if block.text.strip()
            ],
            tools=[
                {"name": tool.name, **given(description=tool.description)}
                | {"input_schema": {"type": "object", **tool.input_schema}}
                for tool in request.tools
            ],
            tool_choice=_tool_choice(options.tool_choice),
            temperature=options.temperature,
            top_p=options.top_p,
            stop_sequences=list(options.stop),
            stream=stream or None,
        )
        body = with_extra(body | _thinking_and_limit(options, profile), options.extra)
        conversation, turn_can_think = self._conversation(request, body, source, profile)
        is_forced = mapping(body.get("tool_choice")).get("type") in ("any", "tool")
        thinking = mapping(body.get("thinking")).get("type")
        if thinking == "enabled" and (is_forced or not turn_can_think):
            del body["thinking"]  # the API refuses a budget in both cases
        return WireRequest(
            path="/messages",
            headers={"anthropic-version": "2023-06-01"},
            body=body | {"messages": conversation.messages},
            prefix=conversation.digest,
        )

    def _conversation(
        self, request: ModelRequest, body: Json, source: str, profile: Profile
    ) -> tuple[Conversation, bool]:
        """Also whether the turn under way, if there is one, begins with its thinking."""
        messages = history(request, r"[\w-]{1,64}", in_result=lambda _: profile["files_in_results"])
        conversation = Conversation(body)
        has_tools = bool(body.get("tools"))
        opening: list[Json] = []
        for message, native in zip(messages, self._natives(messages, source), strict=True):
            parts = parts_of(message)
            is_bound = "native" in message and message["native"]["prefix"] == conversation.digest
            if native and is_bound and (has_tools or not calls_of(parts)):
                calls = iter(calls_of(parts))
                blocks = [
                    block | _block(next(calls), profile) if block["type"] == "tool_use" else block
                    for block in native
                ]
            else:
                native = None
                blocks = [
                    _block(p, profile) for p in (parts if has_tools else _without_tools(parts))
                ]
            if is_paused(message) and blocks and blocks[-1]["type"] == "text":
                last = blocks.pop()  # a request can't end in the assistant's white space
                blocks += [last | {"text": last["text"].rstrip()}] if last["text"].strip() else []
            conversation.add("assistant" if message["role"] == "assistant" else "user", blocks)
            if message["role"] != "tool":
                opening = [] if message["role"] == "user" else opening or blocks
            if is_paused(message) and "native" in message and not native:
                conversation.add("user", [_block(text_part(GO_ON), profile)])  # nothing to resume
                opening = []
        return conversation, not opening or opening[0]["type"] in THINKING_BLOCKS

    def _natives(self, messages: list[SessionMessage], source: str) -> list[list[Json] | None]:
        """A server tool's call may lack its result only in the turn that is under way."""
        natives: list[list[Json] | None] = []
        answered: set[str | None] = set()
        is_over = False
        for message in reversed(messages):
            is_over = is_over or message["role"] == "user"
            blocks = self.native_items(message, source) or []
            results = {block.get("tool_use_id") for block in blocks}
            served = {block.get("id") for block in blocks if block["type"].endswith("_tool_use")}
            calls = sum(block["type"] == "tool_use" for block in blocks)
            fits = calls == len(calls_of(parts_of(message)))
            if fits and not (is_over and served - results - answered):
                answered |= results
                natives.append(blocks)
            else:
                natives.append(None)
        return natives[::-1]


def _block(part: Part, profile: Profile) -> Json:
    if part["type"] == "text":
        return {"type": "text", "text": part["text"]}
    if part["type"] == "image":
        return {"type": "image", "source": _source(part)}
    if part["type"] == "file":
        if part["mediaType"] != PDF and not profile["cites_documents"]:
            return {"type": "text", "text": file_as_text(part)}
        citations = {"enabled": True} if profile["cites_documents"] else None
        more = given(title=part.get("name"), citations=citations)
        return {"type": "document", "source": _source(part), **more}
    if part["type"] == "tool_use":
        return {"type": "tool_use", "id": part["id"], "name": part["name"], "input": part["input"]}
    if part["type"] == "tool_result":
        files = [_block(file, profile) for file in part.get("files", ())]
        content = [text_part(part["content"]), *files] if files else part["content"]
        block = {"type": "tool_result", "tool_use_id": part["toolUseId"], "content": content}
        return block | given(is_error=part.get("isError") or None)
    assert_never(part)


def _source(part: Attachment) -> Json:
    if part["type"] == "file" and part["mediaType"] != PDF:
        return {"type": "text", "media_type": "text/plain", "data": inline_text(part)}
    if inline := inline_data(part):
        return {"type": "base64", "media_type": inline[0], "data": inline[1]}
    return {"type": "url", "url": part["url"]}


def _without_tools(parts: list[Part]) -> Iterator[Part]:
    """A request that declares no tools can be refused for having tool blocks."""
    for part in parts:
        if part["type"] == "tool_use" or part["type"] == "tool_result":
            yield text_part(in_words(part))
            yield from attachments_of([part])
        else:
            yield part


def _thinking_and_limit(options: ModelOptions, profile: Profile) -> Json:
    thinking, limit = fitted_thinking(options.thinking, profile), options.max_tokens
    default = profile["default_max_tokens"]
    if thinking is None or thinking is False:
        off = "between_tools" if profile["thinking_off"] == "between_tools" else "disabled"
        said = None if thinking is None else {"type": off}
        return given(max_tokens=limit or default, thinking=said)
    if thinking is True and not takes_efforts(profile):  # then it is not adaptive either
        thinking = BUDGETS["medium"]
    if thinking is True or isinstance(thinking, str):
        is_shown = profile["thinking_display"] and is_on(options.thinking)
        return given(
            max_tokens=limit or max(default, ADAPTIVE_MAX_TOKENS),
            thinking=given(type="adaptive", display="summarized" if is_shown else None),
            output_config=None if thinking is True else {"effort": thinking},
        )
    budget = max(thinking, SMALLEST_BUDGET)
    limit = limit or default + budget
    if budget >= limit:  # the limit counts thinking too, and the answer needs room
        budget = limit // 2
    enabled = {"type": "enabled", "budget_tokens": budget}
    return given(max_tokens=limit, thinking=enabled if budget >= SMALLEST_BUDGET else None)


def _tool_choice(choice: str | None) -> Json | None:
    if choice is None:
        return None
    mode = {"auto": "auto", "none": "none", "required": "any"}.get(choice)
    return {"type": mode} if mode else {"type": "tool", "name": choice}
