"""Keeps back whatever would bind a reader to one attempt, for as long as that can pay off."""

import re
import sys
from enum import Enum, auto

from lastword_auditor.audit import Audit, Judged
from lastword_auditor.dialects.base import CALL, CONTENT, FILLER, OUTPUT, PING, Kind
from lastword_auditor.rescue.prospects import OPENING_BYTES, Prospects
from lastword_auditor.rescue.seams import seam_of
from lastword_auditor.rescue.seams.base import END, SIGNED, Part, Role, event_in
from lastword_auditor.rescue.terms import NotRetried
from lastword_auditor.values import size_of

LAST_WORD = Kind.LAST_WORD
OPENING_SECONDS = 2
MAX_KEPT_BYTES = 16 << 20
LONGEST_WORD = 40  # characters. Beyond that it is a link or the like, and not waited for
_NO_SPACES = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2e80-\u9fff]")  # Thai to Chinese


class Wait(Enum):
    """What the events that are kept back wait for."""

    CALL = auto()  # it is an opening, and `OPENING_SECONDS` will tell
    MORE = auto()  # text, the next word, or the verdict


_FOR_A_CALL, _FOR_MORE = Wait.CALL, Wait.MORE  # quicker to look up
_OF_A_CALL, _OF_TEXT, _OF_REASONING = (CALL,), (CONTENT, FILLER), (CONTENT,)


class Gate:
    """Follows one body, after its audit. The reader may have it up to `until`."""

    def __init__(self, audit: Audit, prospects: Prospects) -> None:
        self.audit = audit
        self.until = 0
        self.body = bytearray()  # all of it, while a rescue is possible
        self.has_shown = False  # something that the next attempt would have to go on from
        self.is_open = False  # for good
        self.refusal: NotRetried | None = None  # why, if it was not the verdict
        self.waits: Wait | None = None
        self.is_late = False  # the reader has waited a while, so even an empty event is news to it
        self.is_at_word_end = False  # white space follows the text that was shown
        self.prospects = prospects
        self._seam = seam_of(audit.dialect)
        self._tracker = audit.tracker
        self._end = 0  # of the latest event
        self._is_keeping = False  # more than the opening events
        self._has_call = False  # or a doubt: either way, the rest waits for the verdict
        self._binds = False  # once it is shown, no other attempt could go on from it
        self._has_text = self._shows_text = False  # or anything else that is not reasoning
        self._is_word_behind = prospects.continues
        self._words: list[str] = []  # of the chunk in hand
        self._tracker.words = self._words if prospects.continues else None
        self._opening = 0  # bytes of text
        self._word = 0  # characters of the word that is kept

    def take(self, chunk: bytes, events: list[Judged]) -> None:
        if self.is_open:
            return
        self.body += chunk
        audit = self.audit
        if audit.blind or self._tracker.has_checkpoint:
            self.open(NotRetried.BOUND)
        elif len(self.body) - self.until > MAX_KEPT_BYTES:
            self.open(NotRetried.TOO_LARGE)
        elif self._word and self._takes_next_word(events):
            pass
        elif not audit.findings.faults and self._is_more_of_the_same(events):
            if self._is_word_behind:
                self._take_words(events)
            else:
                self._end = events[-1][1]
                self.until = self.until if self._is_keeping else self._end
        elif audit.in_doubt:
            self._take_doubtful()
        else:
            for event in events:
                self._take_event(event)
            if audit.claim is not None and not audit.is_provisional:
                self.open(None)
        if self._words:
            self._words.clear()

    def following(self, audit: Audit) -> "Gate":
        """The gate of a joined reply, whose audit has had what this one let through."""
        gate = Gate(audit, self.prospects)
        del self.body[self.until :]
        gate.body, gate.until, gate._end, gate.has_shown = self.body, self.until, self.until, True
        gate._has_text = gate._shows_text = self._shows_text
        gate._is_word_behind &= self._shows_text
        gate.is_at_word_end = self.is_at_word_end
        return gate

    def give_up_waiting(self) -> None:
        if self.waits is Wait.CALL and not self.audit.in_doubt:
            self._show(self._end)
        else:
            self.open(NotRetried.KEPT_TOO_LONG)

    def open(self, refusal: NotRetried | None) -> None:
        if not self.is_open:
            self.has_shown = self.has_shown or bool(self.waits and refusal)
            self.is_open, self.refusal, self.until, self.waits = True, refusal, sys.maxsize, None
            self.body, self._tracker.words = bytearray(), None

    def _takes_next_word(self, events: list[Judged]) -> bool:
        """What `_keep_last_word` comes to for most events: one word goes, and the next is kept."""
        if len(events) != 1 or len(self._words) != 1 or events[0][0] is not CONTENT:
            return False
        word, is_plain = self._words[0], self._is_word_behind and self._shows_text
        if not (is_plain and word[:1] == " " and word[1:].isalpha() and word.isascii()):
            return False
        if self._binds or self.audit.findings.faults:
            return False
        self.until, self._end = self._end, events[0][1]
        self._word, self.is_at_word_end = len(word), True
        return True

    def _is_more_of_the_same(self, events: list[Judged]) -> bool:
        """Such events are not decoded again. If one is not as it seems, a break will show that."""
        if self._has_call:
            usual: tuple[Kind, ...] = _OF_A_CALL
        elif self._is_word_behind:
            usual = _OF_TEXT if self._shows_text and len(self._words) == len(events) else ()
        elif self.waits is _FOR_A_CALL:
            return False
        elif self._shows_text and not self._is_keeping:
            usual = _OF_TEXT
        elif (self.has_shown or (self._is_keeping and self.waits)) and not (
            self._has_text or self._tracker.answered
        ):
            usual = _OF_REASONING
        else:
            return False
        for kind, _, _ in events:
            if kind not in usual:
                return False
        return bool(events)

    def _take_doubtful(self) -> None:
        """The reader must not hear of a failure that may yet be mended."""
        if self.prospects.reconnects:  # the generation itself has failed
            self.open(NotRetried.HAS_EFFECTS)
        else:  # whatever it has brought is not looked at
            self._keep_the_rest(self.has_shown or self.waits is not None)

    def _take_event(self, event: Judged) -> None:
        start, (kind, self._end, data), tracker = self._end, event, self._tracker
        if self.is_open:
            return
        if self.prospects.reconnects:
            self.until, self._shows_text = self._end, True
            self.has_shown = self.has_shown or kind is not PING
        elif self._has_call or kind is CALL or (kind is LAST_WORD and tracker.calls_a_tool):
            self._keep_the_rest(is_news=True)
        elif kind is PING:
            self.until = self._end if self.has_shown and not self._is_keeping else self.until
        else:
            plain = event_in(data)
            parts = [Part(Role.OTHER)] if plain is None else self._seam.parts(plain)
            self._take_parts(parts, kind in OUTPUT, start)

    def _keep_the_rest(self, is_news: bool) -> None:
        self._has_call = self._is_keeping = True
        self._is_word_behind, self.waits = False, _FOR_MORE if is_news else None

    def _take_words(self, events: list[Judged]) -> None:
        """Each of them is a piece of text, and only those of the last word matter."""
        words, first = self._words, len(events) - 1
        while first and not words[first][:1].isspace():
            first -= 1
        for at in range(first, len(events)):
            start, self._end = events[at - 1][1] if at else self._end, events[at][1]
            self._keep_last_word(words[at], start)

    def _take_parts(self, parts: list[Part], is_output: bool, start: int) -> None:
        roles = {part.role for part in parts}
        text = "".join([part.value for part in parts if part.role is Role.TEXT])
        is_answer = bool(text.strip()) or (is_output and bool(roles & {Role.OTHER, Role.FRAME}))
        is_held = Role.SEALED in roles or Role.END in roles
        self._binds |= SIGNED in parts or (END in parts and self._tracker.request.choices == 1)
        self._has_text |= bool(text) or is_answer or Role.OTHER in roles
        self._is_word_behind &= roles <= {Role.TEXT, Role.FRAME, Role.END}
        if is_answer or (text and self._shows_text and not is_held):
            self._take_answer(text, start)
            return
        self._is_keeping = is_held or self._is_keeping or self._may_end_text(roles)
        is_news = is_output or self.has_shown
        if is_news and not self._is_keeping:
            self._show(self._end)
        elif is_news or self.is_late:  # else a stall can still be retried, as in `guard`
            self.waits = self.waits or Wait.MORE

    def _may_end_text(self, roles: set[Role]) -> bool:
        """White space before any text waits for some, and a text that is closed can't go on."""
        return self._has_text and (not self._shows_text or (self._is_word_behind and bool(roles)))

    def _take_answer(self, text: str, start: int) -> None:
        self._opening += size_of(text)
        is_opening = self._tracker.request.offers_tools and not self._shows_text
        if is_opening and self._opening <= OPENING_BYTES:
            self._is_keeping, self.waits = True, Wait.CALL
        elif self._is_word_behind:
            self._keep_last_word(text, start)
        else:
            self._show(self._end)

    def _keep_last_word(self, text: str, start: int) -> None:
        """A model goes on well only from the end of a word."""
        if text[:1].isspace() and (self._word or self._shows_text) and not self._binds:
            self._show(start)
            self.is_at_word_end = True
        self._word += len(text)
        has_no_words = self._word > LONGEST_WORD or (not text.isascii() and _NO_SPACES.search(text))
        if has_no_words or text[-1:].isspace():
            self._show(self._end)
        elif not self.is_open:
            self._is_keeping, self.waits = True, _FOR_MORE

    def _show(self, until: int) -> None:
        if self.is_open:
            return
        prospects = self.prospects
        self.until, self.has_shown, self._shows_text = until, True, self._has_text
        self._is_keeping, self.is_at_word_end, self.waits, self._word = False, False, None, 0
        if self._has_text and not (prospects.replays or self._is_word_behind):
            self.open(prospects.refusal)
        elif self._binds:
            self.open(NotRetried.BOUND)
