"""Guesses from an answer's text: is it a loop, a tool call's markup, or JSON that was left open?

An event only appends its text. That is read a batch at a time, and only its tail is kept.
"""

import re
from itertools import islice

from lastword_auditor.findings import Findings
from lastword_auditor.requests import RequestInfo
from lastword_auditor.values import size_of

BATCH = 512
# A loop is one passage, repeated exactly, at least this often and for at least this long.
MIN_REPEATS, MIN_LOOP = 12, 2048
# A word or two need not go on for so long, if they come this often.
MANY_REPEATS, MIN_SHORT_LOOP = 256, 1024
# Tables, code and JSON repeat themselves with good reason, and so must go on for longer.
MIN_DATA_LOOP = 16_384
MAX_PERIOD = 1024
_PROBE = 128  # characters at the end whose previous occurrence gives the period
_MAX_LOOKS = 64  # at one batch, however large it is

_FENCE = "```"
_DATA = re.compile(r"[|{}\[\]<>=;\t]|^[\W\d]*\d[\W\d]*$|\w,\w|^\W*\w*,\W*\w*$|^\s+$")
_MARKUP = re.compile(
    r"<(?:(?:\w{1,12}:)?(?:tool_?calls?|function_calls?|tool_use)>"  # Hermes, Qwen, GLM, MiniMax
    r"|function=|(?:function|invoke|tool_call) name=|tool_code>|start_function_call>|TOOLCALL>"
    r"|\|(?:python_tag\||tool_call|START_ACTION\|)"  # Llama, Kimi, Granite, Cohere
    r"| ?[|\uff5c]{1,2} ?(?:DSML|tool[\u2581_ ]calls?[\u2581_ ]begin))"  # DeepSeek
    r"|\[TOOL_(?:CALLS|REQUEST)\]"  # Mistral, LM Studio
    r"|to=functions\."  # gpt-oss
)
_LONGEST_MARKUP = 40
_JSON_SLICE = 1 << 16  # bounds the list that is made of a large batch


class JsonNesting:
    """How deep inside a JSON document some text ends. It does not check the syntax."""

    def __init__(self) -> None:
        self.depth = 0
        self.in_string = False
        self._escape = ""  # a backslash whose character has yet to come

    def read(self, new: str) -> None:
        for at in range(0, len(new), _JSON_SLICE):
            text = self._escape + new[at : at + _JSON_SLICE]
            text = text.replace("\\\\", "_").replace('\\"', "_")
            self._escape = "\\" if text.endswith("\\") else ""
            pieces = text.split('"')
            count = "".join(pieces[self.in_string :: 2]).count  # outside strings
            self.depth += count("{") + count("[") - count("}") - count("]")
            self.in_string ^= len(pieces) % 2 == 0


class AnswerText:
    def __init__(self, findings: Findings, request: RequestInfo) -> None:
        self.unread = ""
        self.size = 0  # bytes of what has been read
        self._findings = findings
        self._request = request
        self._has_looped = False
        self.begin()

    def begin(self) -> None:
        """Also anew, where text was withdrawn: nothing is guessed from what came before."""
        self.read()
        self.tail = ""
        self.has_markup = False
        self._fences = 0
        self._opening = ""  # the first character that is not white space
        self._json = JsonNesting() if self._request.asks_for_json else None

    @property
    def is_open_json(self) -> bool:
        """Prose is no JSON at all, whatever brackets it has. A fence may hold some."""
        if self._json is None or self._opening not in ("{", "[", "`", '"'):
            return False
        return self._json.in_string if self._opening == '"' else self._json.depth > 0

    def read(self) -> None:
        new, self.unread = self.unread, ""
        if not new:
            return
        self.size += size_of(new)
        self._opening = self._opening or new.lstrip()[:1]
        # Markup and fences can be cut across batches.
        overlap = self.tail[-_LONGEST_MARKUP:]
        recent, fences = overlap + new, self._fences - overlap.count(_FENCE)
        self._fences = fences + (recent.count(_FENCE) if "`" in recent else 0)  # far quicker
        if self._json is not None:
            self._json.read(new)
        if self._request.offers_tools and not self.has_markup:
            self.has_markup = _has_markup(recent, len(overlap), fences)
        text = self.tail + new
        if not self._has_looped and len(text) >= MIN_SHORT_LOOP:
            self._look_for_loop(text, len(self.tail))
        self.tail = text[-(_LONGEST_MARKUP if self._has_looped else MIN_DATA_LOOP) :]

    def _look_for_loop(self, text: str, start: int) -> None:
        step = max(2 * BATCH, (len(text) - start) // _MAX_LOOKS)
        for end in range(len(text), start, -step):
            if period := _period(text, end):
                in_fence = (self._fences - text.count(_FENCE, end)) % 2
                is_data = (
                    in_fence or self._opening in "{[" or _DATA.search(text[end - period : end])
                )
                if not is_data or _repeats(text, end, period, MIN_DATA_LOOP):
                    self._has_looped = True
                    details = f"the answer repeats a passage of {period} characters over and over"
                    self._findings.warning("repetition", details)
                    return


def _period(text: str, end: int) -> int | None:
    """The length of the passage that the text keeps repeating up to `end`, if it does."""
    probe_at = max(0, end - _PROBE)
    found = text.rfind(text[probe_at:end], max(0, probe_at - MAX_PERIOD), end - 1)
    period = probe_at - found
    length = max(MIN_SHORT_LOOP, min(MIN_LOOP, MANY_REPEATS * period), MIN_REPEATS * period)
    return period if found >= 0 and _repeats(text, end, period, length) else None


def _repeats(text: str, end: int, period: int, length: int) -> bool:
    start = end - length
    return start >= 0 and text.startswith(text[start + period : end], start)


def _has_markup(text: str, new_from: int, fences_before: int) -> bool:
    """Markup in a code span or a fenced block is being quoted, not used."""
    if not ("<" in text or "[TOOL_" in text or "to=functions" in text):
        return False
    for found in islice(_MARKUP.finditer(text), _MAX_LOOKS):
        at = found.start()
        is_quoted = text[at - 1 : at] == "`" or (fences_before + text.count(_FENCE, 0, at)) % 2
        if found.end() > new_from and not is_quoted:
            return True
    return False
