"""What each official SDK makes of one streamed answer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import anthropic
import ollama
import openai

ERRORS = (openai.APIError, anthropic.APIError, ollama.ResponseError)


class Question(NamedTuple):
    model: str
    text: str
    limit: int = 60
    temperature: float = 0

    @property
    def messages(self) -> list[dict[str, str]]:
        return [{"role": "user", "content": self.text}]


@dataclass
class Heard:
    """A reader fills it in as it goes, so that it holds what came before an error."""

    text: str = ""
    reason: str | None = None
    tokens: tuple[int, int] | None = None  # input, cached or not, and output


Reader = Callable[[str, Question, Heard], None]


def chat(url: str, question: Question, heard: Heard) -> None:
    with openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0) as client:
        stream = client.chat.completions.create(
            model=question.model,
            messages=question.messages,
            max_tokens=question.limit,
            temperature=question.temperature,
            stream=True,
            stream_options={"include_usage": True},
        )
        ids = set()
        for chunk in stream:
            ids.add(chunk.id)
            for choice in chunk.choices:
                heard.text += choice.delta.content or ""
                heard.reason = choice.finish_reason
    assert len(ids) == 1, ids
    heard.tokens = chunk.usage.prompt_tokens, chunk.usage.completion_tokens
    assert sum(heard.tokens) == chunk.usage.total_tokens, chunk.usage


def messages(url: str, question: Question, heard: Heard) -> None:
    with (
        anthropic.Anthropic(base_url=url, api_key="unused", max_retries=0) as client,
        client.messages.stream(
            model=question.model,
            messages=question.messages,
            max_tokens=question.limit,
            extra_body={"temperature": question.temperature},
        ) as stream,
    ):
        for text in stream.text_stream:
            heard.text += text
        message = stream.get_final_message()
    assert [block.text for block in message.content] == [heard.text], message
    heard.reason, usage = message.stop_reason, message.usage
    heard.tokens = usage.input_tokens + (usage.cache_read_input_tokens or 0), usage.output_tokens


def responses(url: str, question: Question, heard: Heard) -> None:
    with openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0) as client:
        stream = client.responses.create(  # its `stream()` helper crashes on llama.cpp's events
            model=question.model,
            input=question.text,
            max_output_tokens=question.limit,
            temperature=question.temperature,
            store=False,
            stream=True,
        )
        ids = set()
        for event in stream:
            if event.type == "response.output_text.delta":
                heard.text += event.delta
            elif response := getattr(event, "response", None):
                ids.add(response.id)
    assert (len(ids), response.output_text) == (1, heard.text), (ids, response.output_text)
    heard.reason, usage = response.status, response.usage
    heard.tokens = usage.input_tokens, usage.output_tokens
    assert sum(heard.tokens) == usage.total_tokens, usage


def ollama_chat(url: str, question: Question, heard: Heard) -> None:
    options = {"temperature": question.temperature, "num_predict": question.limit}
    with ollama.Client(url) as client:
        for part in client.chat(question.model, question.messages, stream=True, options=options):
            heard.text += part.message.content or ""
    heard.reason, heard.tokens = part.done_reason, (part.prompt_eval_count, part.eval_count)
