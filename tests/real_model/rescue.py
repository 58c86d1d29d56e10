"""Cuts real answers at many points, in `rescue`, and compares each with the uncut answer."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tests.real_model.cutter import Cut, Cutter, cutting
from tests.real_model.readers import (
    ERRORS,
    Heard,
    Question,
    Reader,
    chat,
    messages,
    ollama_chat,
    responses,
)
from tests.real_model.steps import LONG, Steps
from tests.support.service import Service, eventually

SENTENCE = "Describe a lighthouse in one short sentence."
LIMIT = 12
# Not repeatable, yet steady enough that every answer reaches its limit, and so each cut.
NEARLY_ZERO = 0.001
CONFIG = """
mode = "rescue"
upstreams.continued = {{ base_url = "{url}", continuation = true }}
upstreams.plain = {{ base_url = "{url}" }}
"""
_NEXT_WORD = re.compile(rb'"(content|text|delta)": ?" \w')
_WORDS = re.compile(rb'"(?:content|text|delta)": ?("(?:[^"\\]|\\.)*")')
_LAST_WORD = re.compile(rb'"finish_reason": ?"|"done": ?true|message_delta|response\.(in)?complete')


class Result(NamedTuple):
    answer: str  # whole, error, or how it is wrong
    how: str  # the record's method of rescue, or its reason for none


CONTINUED, REPLAYED = Result("whole", "continuation"), Result("whole", "replay")
RETRIED, REFUSED = Result("whole", "retry"), Result("error", "restarts")


def cuts_in_text(events: list[bytes], count: int) -> list[Cut]:
    """From where the client has a word, into the last word. Every third is between two events."""
    first, last = (
        next(at for at, event in enumerate(events) if sign.search(event))
        for sign in (_NEXT_WORD, _LAST_WORD)
    )
    points = [first + 1 + (last - first - 0.5) * n / (count - 1) for n in range(count)]
    return [Cut(at if n % 3 else int(at), resets=n % 2 == 1) for n, at in enumerate(points)]


class Check(Steps):
    def __init__(self, service: Service, cutter: Cutter) -> None:
        self.service, self.cutter = service, cutter

    def cut(
        self,
        read: Reader,
        question: Question,
        count: int,
        wanted: Result,
        upstream: str = "continued",
    ) -> None:
        """`count` cuts in the text, and at temperature 0 two before the client has any."""
        uncut = Heard()
        read(self.cutter.url, question, uncut)
        name = f"{upstream}, {read.__name__}, {question.model} at {question.temperature}"
        print(f"     {name}: {uncut}")
        rounds = [("in", cuts_in_text(self.cutter.events, count), wanted)]
        if question.temperature == 0:
            rounds.append(("before", [Cut(0), Cut(0.5, resets=True)], RETRIED))
        for place, cuts, right in rounds:
            seen: Counter[str] = Counter()
            for cut in cuts:
                result, heard = self._result(read, question, upstream, cut, uncut)
                seen[" by ".join(result)] += 1
                if result != right:
                    print(f"     {cut}: {result}, {heard}")
            self.expect(f"cut {place} the text", dict(seen), {" by ".join(right): len(cuts)})

    def _result(
        self, read: Reader, question: Question, upstream: str, cut: Cut, uncut: Heard
    ) -> tuple[Result, Heard]:
        self.cutter.next_cut, heard, before = cut, Heard(), len(self.service.records())
        try:
            read(f"{self.service.url}/{upstream}", question, heard)
            is_same = (heard.text, heard.reason) == (uncut.text, uncut.reason)
            answer = "whole" if heard == uncut else "other usage" if is_same else "other answer"
        except ERRORS:
            written = "".join(map(json.loads, _WORDS.findall(b"".join(self.cutter.before_cut))))
            answer = "error" if written.startswith(heard.text) else "garbled"
        except AssertionError as mismatch:
            answer = f"inconsistent ({mismatch})"
        (record,) = eventually(lambda: self.service.records()[before:])
        methods = "+".join(attempt["rescue"] for attempt in record["attempts"][1:])
        return Result(answer, record["not_retried"] or methods), heard

    def continuing(self, model: str, main: tuple[Reader, ...]) -> None:
        for read in (*main, messages, responses):
            self.cut(read, Question(model, SENTENCE), 30 if read in main else 10, CONTINUED)
            self.cut(read, Question(model, LONG, LIMIT), 6, CONTINUED)
        self.cut(chat, Question(model, SENTENCE), 10, REPLAYED, upstream="plain")

    def restarting(self, model: str) -> None:
        for read, count in ((chat, 30), (ollama_chat, 30), (messages, 6), (responses, 6)):
            self.cut(read, Question(model, SENTENCE), count, REPLAYED)
            self.cut(read, Question(model, SENTENCE, 20, NEARLY_ZERO), count, REFUSED)


@contextmanager
def checking(url: str) -> Iterator[Check]:
    with (
        cutting(url) as cutter,
        Service(upstream=cutter.url, config=CONFIG.format(url=cutter.url)) as service,
    ):
        yield Check(service, cutter)


def run_llama_cpp(url: str, model: str) -> int:
    with checking(url) as check:
        check.continuing(model, (chat,))
    return check.failures


def run_ollama(url: str, stock_model: str, open_model: str | None) -> int:
    with checking(url) as check:
        if open_model:
            check.continuing(open_model, (chat, ollama_chat))
        else:
            print("not run: a model that continues a prefix (give --open-model NAME)")
        check.restarting(stock_model)
    return check.failures
