"""Recorded replies, cut once and then given whole, and what the official SDKs make of that."""

import re
from dataclasses import dataclass
from functools import cached_property

import anthropic
import openai
from google import genai

from tests.e2e.conftest import PATHS
from tests.rescue.rig import Body
from tests.support.shared import Recording, implied_request
from tests.support.upstream import Reply

TURNS = [{"role": "user", "content": "Hi"}]


@dataclass
class Recorded:
    recording: Recording
    is_repeatable: bool

    @cached_property
    def request(self):
        dialect, asked = self.recording.dialect, {"model": "m", "stream": True, "store": False}
        if self.recording.outcome == "tool_use":
            asked["tools"] = [{"name": "f"}]
        if self.is_repeatable:
            asked |= {"temperature": 0, "generationConfig": {"temperature": 0}}
        return implied_request(dialect, self.recording.body, PATHS[dialect], asked)

    def cuts_around_events(self):
        """Where the end of each event is: just before, at, and just after."""
        ends = [found.end() for found in re.finditer(rb"\n\r?\n", self.recording.body)]
        around = {0, *(end + step for end in ends for step in (-1, 0, 20))}
        return sorted(cut for cut in around if cut < len(self.recording.body))

    async def cut(self, lastword, at):
        (method, path, asked), body = self.request, self.recording.body
        events = re.split(rb"(?<=\n\n)", body[:at]) if at % 3 else [body[:at]]
        replies = Body(*events, is_reset=bool(at % 2)), Body(body)
        return await lastword.ask(path, asked, *replies, method=method)


class Helpers:
    """Each SDK's accumulating helper, reading from a provider on loopback."""

    def __init__(self, provider):
        self._provider = provider
        options = {"base_url": provider.url, "api_key": "unused", "max_retries": 0}
        self._openai, self._anthropic = openai.OpenAI(**options), anthropic.Anthropic(**options)
        self._google = genai.Client(api_key="unused", http_options={"base_url": provider.url})

    def read(self, dialect, body):
        """The message, or the kind of exception: a helper can't read every server's stream."""
        self._provider.requests.clear()
        self._provider.script(Reply([body]))
        try:
            return self._message(dialect)
        except Exception as error:
            return type(error)

    def _message(self, dialect):
        if dialect == "gemini":
            chat = self._google.chats.create(model="m")
            list(chat.send_message_stream("Hi"))
            return [turn.model_dump() for turn in chat.get_history()]
        if dialect == "anthropic-messages":
            with self._anthropic.messages.stream(model="m", max_tokens=9, messages=TURNS) as stream:
                return stream.get_final_message().model_dump(warnings=False)
        if dialect == "openai-responses":
            with self._openai.responses.stream(model="m", input="Hi") as stream:
                return stream.get_final_response().model_dump(warnings=False)
        with self._openai.chat.completions.stream(model="m", messages=TURNS) as stream:
            whole = stream.get_final_completion().model_dump(warnings=False)
        for choice in whole["choices"]:  # it adds up the roles, which some servers always send
            choice["message"]["role"] = choice["message"]["role"].startswith("assistant")
        return whole["id"], whole["choices"]
