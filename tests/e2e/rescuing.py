"""Replies that break, one for each way and each end of a rescue, and a service that meets them."""

import json
from typing import NamedTuple

from tests.e2e.conftest import CHAT, DONE, JSON, chunk, event, question
from tests.e2e.retrying import failure
from tests.support.upstream import Reply

# A token costs $1.
_UPSTREAM = """
[upstreams.{name}]
base_url = "{url}"
prices.m = {{ input = 1000000, output = 1000000 }}
{more}
"""
_UPSTREAMS = {
    "priced": "",
    "backed": 'retries = 0\nfallbacks = ["priced"]',
    "continuing": 'continuation = "plain"',
    "restarting": 'continuation = "plain"',
    "hasty": "idle_timeout = 0.5",
}


def config(url):
    head = 'mode = "rescue"\nretry_backoff = 0.01\nretry_budget = 20\nskip_after = 1000\n'
    return head + "".join(_UPSTREAM.format(name=n, url=url, more=m) for n, m in _UPSTREAMS.items())


def usage(prompt, answer):
    return {"prompt_tokens": prompt, "completion_tokens": answer}


def whole(*words, prompt=100):
    return Reply([*map(chunk, words), chunk(finish="stop", usage=usage(prompt, len(words))), DONE])


def probed(prompt):
    choice = {"index": 0, "message": {"content": "a"}, "finish_reason": "length"}
    return Reply([json.dumps({"choices": [choice], "usage": usage(prompt, 1)})], headers=JSON)


def _kept_generation():
    item = {"id": "msg_1", "type": "message", "role": "assistant", "content": []}
    place = {"item_id": "msg_1", "output_index": 0, "content_index": 0}
    text = {"type": "output_text", "text": "One two"}
    done = item | {"content": [text]}
    response = {"id": "resp_1", "object": "response", "model": "m", "status": "in_progress"}
    ending = {"status": "completed", "usage": {"input_tokens": 100, "output_tokens": 2}}
    events = [
        ("created", {"response": response}),
        ("output_item.added", {"output_index": 0, "item": item}),
        ("content_part.added", place | {"part": text | {"text": ""}}),
        ("output_text.delta", place | {"delta": "One"}),
        ("output_text.delta", place | {"delta": " two"}),
        ("content_part.done", place | {"part": text}),
        ("output_item.done", {"output_index": 0, "item": done}),
        ("completed", {"response": response | ending | {"output": [done]}}),
    ]
    return [
        event({"type": f"response.{name}", "sequence_number": number, **fields})
        for number, (name, fields) in enumerate(events)
    ]


class Case(NamedTuple):
    replies: list[Reply]
    fields: dict = {}
    upstream: str = "priced"
    path: str = CHAT

    def play(self, service, up, send, **headers):
        """Gives the request's record."""
        up.script(*self.replies)
        body = question(**{"messages": [{"role": "user", "content": "Count."}]} | self.fields)
        url = f"{service.url}/{self.upstream}{self.path}"
        return service.record(send("POST", url, json=body, headers=headers))


KEPT = _kept_generation()
THOUGHT = event({"choices": [{"index": 0, "delta": {"reasoning_content": "Hm."}}]})
CUT = Reply([chunk("One"), chunk(" two")])
WHOLE = whole("One", " two", " three")
REPEATABLE = {"temperature": 0}
IN_BACKGROUND = {"background": True}

RESCUED = {
    "retry": Case([Reply([]), WHOLE]),
    "fallback": Case([failure(503), WHOLE], upstream="backed"),
    "reconnect": Case([Reply(KEPT[:4]), Reply(KEPT[4:])], IN_BACKGROUND, path="/v1/responses"),
    "after_reasoning": Case([Reply([THOUGHT]), WHOLE]),
    "replay": Case([CUT, WHOLE], REPEATABLE),
    "continuation": Case(
        [CUT, probed(9), probed(10), whole(" two", " three", prompt=101)], upstream="continuing"
    ),
}
NOT_RESCUED = {
    "text_shown": Case([CUT]),
    "bound": Case([Reply(KEPT[:4])], REPEATABLE, path="/v1/responses"),
    "diverged": Case([CUT, Reply([chunk("Uno")], ending="stall")], REPEATABLE),
    "restarts": Case([CUT, probed(9), probed(14)], upstream="restarting"),
    "retries_used": Case([CUT, failure(503)], REPEATABLE),
}
