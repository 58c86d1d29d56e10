"""Turns a later attempt into the rest of a reply that its reader has begun to get.

A join gives nothing until the attempt has proved to be the same answer, and has a `refusal` once it
has proved not to be.
"""

import json
import re
from abc import ABC, abstractmethod
from collections import deque
from typing import Any, ClassVar
from urllib.parse import quote

from lastword_auditor.audit import Audit, Judged
from lastword_auditor.dialects.base import CALL, CLOSING, PING, Kind
from lastword_auditor.framing.base import Frame
from lastword_auditor.framing.body import BodyDecoder
from lastword_auditor.report import Outcome
from lastword_auditor.rescue.prefill import Prefill
from lastword_auditor.rescue.seams.base import Json, Part, Role, event_in, is_too_long, places_at
from lastword_auditor.rescue.shown import WORDS, Shown, digest
from lastword_auditor.rescue.terms import NotRetried, Rescue, RescueRefused
from lastword_auditor.values import dig, name_of

_FROM_THE_END = re.compile(r"\S*\s*")  # of text in reverse: its last word, and the space before
_HIDDEN_FAULTS = frozenset({"invalid_event", "non_increasing_sequence"})


class Join(ABC):
    method: ClassVar[Rescue]

    def __init__(self, shown: Shown, whole: Audit) -> None:
        """`whole` is the audit of the reply as its reader has it."""
        self.is_proved = False
        self.refusal: NotRetried | None = None
        self._shown = shown
        self._seam = shown.seam
        self._whole = whole
        self._framing = whole.framing or whole.body.expected
        self._body = BodyDecoder(whole.tracker.options.max_event_bytes)  # for the events' names
        self._body.expected = whole.body.expected

    def begin(self, audit: Audit) -> None:
        """With the new attempt's own audit."""
        self._own = audit

    def take(self, chunk: bytes, events: list[Judged]) -> bytes:
        """What the reader gets for the attempt's chunk, in which its audit found these events."""
        return self._joined(self._body.feed(chunk), events)

    def close(self, last_event: Judged | None) -> bytes:
        return self._joined(self._body.close(), [last_event]) if last_event else b""

    def stop_waiting(self) -> None:
        """For the proof: the reader has had no event for too long."""
        self.refusal = self.refusal or NotRetried.KEPT_TOO_LONG

    def _joined(self, frames: list[Frame], events: list[Judged]) -> bytes:
        own, pieces = self._own, []
        # The audit of the whole would not hear of a fault in what is skipped.
        if not self.is_proved and (own.is_broken or own.blind or own.claim is Outcome.ERROR):
            return b""
        is_alike = type(self._body.framing) is type(self._framing)
        # Nor would it of an event that was lost on the way, or came twice and is numbered anew.
        if frames and (not is_alike or own.blind or own.findings.faults & _HIDDEN_FAULTS):
            self.refusal = NotRetried.DIVERGED
            self._whole.findings.error("invalid_event", "the attempt that was joined is not sound")
        try:
            for (name, data, _), (kind, _, _) in zip(frames, events, strict=False):
                if self.refusal is None and (mended := self._take_frame(data, kind)) is not None:
                    pieces.append(self._framing.following(b"" if b"\n" in name else name, mended))
        except RescueRefused as refused:
            self.refusal = refused.why
        return b"".join(pieces)

    def _take_frame(self, data: bytes, kind: Kind) -> bytes | None:
        if (event := event_in(data)) is not None:
            return self._take_event(event, kind, data)
        if kind is PING:
            return None
        if is_too_long(data):
            raise RescueRefused(NotRetried.TOO_LARGE)
        if not self.is_proved and kind is not Kind.DONE:
            raise RescueRefused(NotRetried.DIVERGED)
        return data if self.is_proved else None

    @abstractmethod
    def _take_event(self, event: Json, kind: Kind, data: bytes) -> bytes | None:
        """The event as the reader gets it, if it does."""


class Reconnection(Join):
    """The same generation, from the reader's last event on."""

    method = Rescue.RECONNECT

    def stop_waiting(self) -> None:
        """Nothing is skipped here, so the silence is the provider's own."""

    def address(self, method: str, path: bytes) -> tuple[bytes, dict[bytes, bytes]] | None:
        """The path to get it from, and the parameters. None if the reply has not named them."""
        seam, shown = self._seam, self._shown
        if (
            seam.cursor is None
            or not (cursor := name_of(str(shown.cursor)))
            or shown.cursor is None
        ):
            return None
        if method == "POST":
            if not (reply := name_of(shown.identity.get(seam.reply_id[0]))) or not reply.strip("."):
                return None
            path = b"%b/%b" % (path.rstrip(b"/"), quote(reply, safe="").encode())
        return path, {b"stream": b"true", seam.cursor[1].encode(): quote(cursor, safe="").encode()}

    def _take_event(self, event: Json, kind: Kind, data: bytes) -> bytes | None:
        seam, shown, path = self._seam, self._shown, self._seam.reply_id[0]
        if (named := dig(event, *path)) and shown.identity.get(path, named) != named:
            raise RescueRefused(NotRetried.DIVERGED)
        if not self.is_proved:
            mark = event.get(seam.cursor[0]) if seam.cursor else None
            if mark is not None and str(mark) in shown.cursors:
                return None
            is_next = mark == shown.sequence + 1 if seam.sequence else mark is not None
            if not is_next and (kind is PING or not seam.parts(event)):
                return None
            if not is_next:
                raise RescueRefused(NotRetried.DIVERGED)
        self.is_proved = True
        return data


class Replay(Join):
    """A new attempt, which must repeat all that the reader has. So that ends with its answer."""

    method: ClassVar[Rescue] = Rescue.REPLAY

    def __init__(self, shown: Shown, whole: Audit) -> None:
        super().__init__(shown, whole)
        self._expected = deque(shown.parts)
        self._matched = 0  # characters of the first of those
        self._ids: dict[str, str] = {}  # the reader's, by the new attempt's
        self._sequence = shown.sequence
        self._is_exact = True  # the reader's reply is the new attempt's, so its signatures hold

    def _take_event(self, event: Json, kind: Kind, data: bytes) -> bytes | None:
        if kind is PING:
            return None
        parts = self._seam.parts(event)
        if not self.is_proved:
            is_beyond = kind is CALL or kind in CLOSING  # which its parts need not show
            is_left = [self._skip_repeated(part) for part in parts]
            if is_beyond and self._expected:
                self._diverge(Part(Role.END))
            self.is_proved = not self._expected
            if not (any(is_left) or is_beyond):
                return None
            for holder, key in places_at(event, *self._seam.openings):
                del holder[key]
        if not self._is_exact and any(part.role is Role.SEALED for part in parts):
            self.is_proved = self.is_proved and self._sequence > self._shown.sequence
            raise RescueRefused(NotRetried.BOUND)
        self._mend(event)
        return json.dumps(event, separators=(",", ":")).encode()

    def _skip_repeated(self, part: Part) -> bool:
        """Whether anything is left of it."""
        if not self._expected:
            return True
        expected = self._expected[0]
        if (part.role, part.unit) != (expected.role, expected.unit):
            return self._diverge(part)
        if part.role in WORDS:
            return self._skip_words(part, expected.value)
        if digest(part.value) != expected.value:
            return self._diverge(part)
        for (new, key), (old, its_key) in zip(part.places, expected.places, strict=False):
            self._ids[str(new[key])] = old[its_key]
        self._expected.popleft()
        return False

    def _skip_words(self, part: Part, expected: str) -> bool:
        wanted = expected[self._matched : self._matched + len(part.value)]
        if not part.value.startswith(wanted):
            return self._diverge(part)
        self._matched += len(wanted)
        if self._matched == len(expected):
            self._expected.popleft()
            self._matched = 0
        rest = part.value[len(wanted) :]
        if rest and self._expected:
            return self._diverge(part)
        part.rewrite(rest)
        return bool(rest)

    def _diverge(self, part: Part) -> bool:
        raise RescueRefused(NotRetried.DIVERGED)

    def _mend(self, event: Json) -> None:
        seam = self._seam
        for path, value in self._shown.identity.items():
            for holder, key in places_at(event, path):
                holder[key] = value if holder[key] else holder[key]
        for holder, key in places_at(event, *seam.unit_ids):
            holder[key] = self._ids.get(str(holder[key]), holder[key])
        self._sequence += 1
        if seam.sequence in event:
            event[seam.sequence] = self._sequence


class AfterReasoning(Replay):
    """The reader has only unsigned reasoning. If the new attempt's differs, it gets that too."""

    method = Rescue.AFTER_REASONING
    _is_late = False

    def stop_waiting(self) -> None:
        self._is_late = True

    def _skip_words(self, part: Part, expected: str) -> bool:
        return self._diverge(part) if self._is_late else super()._skip_words(part, expected)

    def _diverge(self, part: Part) -> bool:
        if part.role is Role.THOUGHT:
            part.rewrite(f"\n\n{self._expected[0].value[: self._matched]}{part.value}")
        self._expected.clear()
        self._is_exact = False
        return True


class Continuation(Replay):
    """The server is given the reader's text up to its last whole word, and writes the rest.

    The new text must begin with white space: a server that starts its answer anew does not.
    """

    method = Rescue.CONTINUATION

    def __init__(self, shown: Shown, whole: Audit, prefill: Prefill, at_word_end: bool) -> None:
        super().__init__(shown, whole)
        text = self._expected.pop()
        prefix = prefix_of(text.value, at_word_end)
        self._expected.append(text._replace(value=text.value[len(prefix) :]))
        # An echo is told by its first character, which so must be no white space.
        self.prefix = prefix.lstrip() if prefill.may_echo else prefix
        self.tokens = shown.tokens_in(prefix)
        self._unit, self._text = text.unit, [text.value]  # as the reader has it
        self._echo = self.prefix if prefill.may_echo else ""
        self._echoed = 0
        self._has_begun = self._is_exact = False
        self._completed: set[Any] = set()  # the types of event whose copy has been mended

    def _skip_words(self, part: Part, expected: str) -> bool:
        if self._echo and (self._echoed or not part.value[0].isspace()):
            wanted = self._echo[self._echoed : self._echoed + len(part.value)]
            if not part.value.startswith(wanted):
                raise RescueRefused(NotRetried.RESTARTS)
            self._echoed += len(wanted)
            part = part._replace(value=part.value[len(wanted) :])
            part.rewrite(part.value)
            if not part.value:
                return False
        if not (self._has_begun or part.value[0].isspace()):
            raise RescueRefused(NotRetried.RESTARTS)
        self._has_begun, self._echo = True, ""
        return super()._skip_words(part, expected)

    def _mend(self, event: Json) -> None:
        super()._mend(event)
        seam = self._seam
        if seam.whole_texts:
            self._complete_copy(event)
        for path in seam.usages:
            if isinstance(usage := dig(event, *path), dict):
                self._move_tokens(usage)

    def _complete_copy(self, event: Json) -> None:
        """Of the whole text, in a closing event. Only some servers put the prefix in it."""
        seam, kind = self._seam, str(event.get("type"))
        said = (part for part in seam.parts(event) if part.role is Role.TEXT)
        self._text += [part.value for part in said if part.unit == self._unit]
        copy = next(places_at(event, *seam.whole_texts), None)
        if copy and kind not in self._completed and not kind.endswith(".added"):
            self._completed.add(kind)
            (holder, key), whole = copy, "".join(self._text)
            if not whole.rstrip().endswith(str(holder[key]).strip()):
                raise RescueRefused(NotRetried.DIVERGED)
            holder[key] = whole

    def _move_tokens(self, usage: Json) -> None:
        """The server counts the prefix as input, and the reader as output. The sum stays."""
        tracker, left = self._whole.tracker, self.tokens
        paths = self._seam.usage_paths or tracker.usage_paths
        inputs, outputs, cached = (
            [(h, key) for h, key in places_at(usage, *paths.get(name, ())) if type(h[key]) is int]
            for name in ("input_tokens", "output_tokens", "cache_read_tokens")
        )
        for holder, key in outputs:
            holder[key] += self.tokens
        for holder, key in inputs + (cached if tracker.counts_cache_apart else []):
            holder[key], left = max(0, holder[key] - left), max(0, left - holder[key])
        for holder, key in cached if inputs and not tracker.counts_cache_apart else ():
            holder[key] = min(holder[key], inputs[0][0][inputs[0][1]])


def prefix_of(text: str, at_word_end: bool) -> str:
    """What a server can go on from. Empty for a first word, or a script that has no spaces."""
    if not text[0].isspace():
        return text if at_word_end and not text[-1].isspace() else _less_last_word(text)
    # A new start would begin with white space too, so the last word must be repeated instead.
    prefix = _less_last_word(text.rstrip())
    return "" if text.lstrip().startswith(text[len(prefix) :].strip()) else prefix


def _less_last_word(text: str) -> str:
    last = _FROM_THE_END.match(text[::-1])
    return text[: len(text) - (last.end() if last else 0)]
