"""Keeps back whatever would bind a reader to one attempt, for as long as that can pay off."""

import re
import sys
from enum import Enum, auto

from lastword_auditor.audit import Audit, Judged
from lastword_auditor.dialects.base import CALL, CONTENT, OUTPUT, PING, Kind
from lastword_auditor.rescue.prospects import OPENING_BYTES, Prospects
from lastword_auditor.rescue.seams import seam_of
from lastword_auditor.rescue.seams.base import Part, Role, Seam
from lastword_auditor.rescue.terms import NotRetried
from lastword_auditor.values import parse, size_of

LAST_WORD = Kind.LAST_WORD
OPENING_SECONDS = 2
MAX_KEPT_BYTES = 16 << 20
LONGEST_WORD = 40  # characters. Beyond that it is a link or the like, and not waited for
_NO_SPACES = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2e80-\u9fff]")  # Thai to Chinese


class Wait(Enum):
    """What the output that is kept back waits for."""

    CALL = auto()  # it is an opening, and `OPENING_SECONDS` will tell
    MORE = auto()  # text, the next word, or the verdict


def parts_in(seam: Seam, event: Judged) -> list[Part]:
    kind, _, data = event
    if kind is PING:
        return []
    plain = parse(data)
    return seam.parts(plain) if isinstance(plain, dict) else [Part(Role.OTHER, data)]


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
        self.is_at_word_end = False  # white space follows the text that was shown
        self._prospects = prospects
        self._seam = seam_of(audit.dialect)
        self._tracker = audit.tracker
        self._end = 0  # of the latest event
        self._is_keeping = False  # more than the opening events
        self._has_call = self._binds = self._has_text = self._shows_text = False
        self._is_word_behind = prospects.continues
        self._opening = 0  # bytes of it
        self._word = 0  # characters of the word that is kept
        self._after_space = True

    def take(self, chunk: bytes, events: list[Judged]) -> None:
        if self.is_open:
            return
        self.body += chunk
        audit, tracker = self.audit, self._tracker
        if (
            self.has_shown
            and len(events) == 1
            and events[0][0] is CONTENT
            and not (self._is_keeping or self._is_word_behind or audit.findings.faults)
            and (self._shows_text or not tracker.answered)
            and not (audit.blind or tracker.has_checkpoint)
        ):  # more of the same. If it is not, a break will find that out
            self.until = self._end = events[0][1]
        elif audit.blind or tracker.has_checkpoint:
            self.open(NotRetried.BOUND)
        elif len(self.body) - self.until > MAX_KEPT_BYTES:
            self.open(NotRetried.TOO_LARGE)
        elif audit.in_doubt:
            self._take_doubtful()
        else:
            for event in events:
                self._take_event(event)
            if audit.claim is not None and not audit.is_provisional:
                self.open(None)

    def go_on_from(self, shown: bytearray, has_text: bool) -> None:
        """For a joined reply, whose audit has had these bytes."""
        self.body = shown
        self.until = self._end = len(shown)
        self.has_shown, self._has_text, self._shows_text = True, has_text, has_text
        self._is_word_behind &= has_text
        self._after_space = False

    def give_up_waiting(self) -> None:
        if self.waits is Wait.CALL and not self.audit.in_doubt:
            self._show(self._end)
        else:
            self.open(NotRetried.KEPT_TOO_LONG)

    def open(self, refusal: NotRetried | None) -> None:
        if not self.is_open:
            self.has_shown = self.has_shown or self.waits is not None
            self.is_open, self.refusal, self.until, self.waits = True, refusal, sys.maxsize, None
            self.body = bytearray()

    def _take_doubtful(self) -> None:
        """The reader must not hear of a failure that may yet be mended."""
        if self._prospects.reconnects:  # the generation itself has failed
            self.open(NotRetried.HAS_EFFECTS)
        else:  # whatever it has brought is not looked at
            self._has_call = self._is_keeping = True
            self.waits = Wait.MORE if self.waits or self.has_shown else None

    def _take_event(self, event: Judged) -> None:
        start, (kind, self._end, _), tracker = self._end, event, self._tracker
        if self.is_open:
            return
        if self._prospects.reconnects:
            self.until, self._shows_text = self._end, True
            self.has_shown = self.has_shown or kind is not PING
        elif self._has_call or kind is CALL or (kind is LAST_WORD and tracker.calls_a_tool):
            self._has_call = self._is_keeping = True
            self.waits = Wait.MORE
        else:
            self._take_parts(parts_in(self._seam, event), kind in OUTPUT, start)

    def _take_parts(self, parts: list[Part], is_output: bool, start: int) -> None:
        roles = {part.role for part in parts}
        text = "".join([part.value for part in parts if part.role is Role.TEXT])
        is_answer = bool(text.strip()) or (is_output and bool(roles & {Role.OTHER, Role.FRAME}))
        is_held = Role.SEALED in roles or Role.END in roles
        self._binds |= Role.SEALED in roles or (is_held and self._tracker.request.choices == 1)
        self._has_text |= bool(text) or is_answer or Role.OTHER in roles
        self._is_word_behind &= roles <= {Role.TEXT, Role.FRAME, Role.END}
        if is_answer or (text and self._shows_text and not is_held):
            self._take_answer(text, start)
        elif is_held or self._is_keeping or (self._has_text and not self._shows_text):
            self._is_keeping = True
            self.waits = self.waits or (Wait.MORE if is_output or self.has_shown else None)
        elif is_output or self.has_shown:
            self._show(self._end)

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
        if text[:1].isspace() and self._word and not self._binds:
            self._show(start)
            self.is_at_word_end = not self._after_space
        self._word += len(text)
        if text:
            self._after_space = text[-1].isspace()
        if self._after_space or self._word > LONGEST_WORD or _NO_SPACES.search(text):
            self._show(self._end)
        else:
            self._is_keeping, self.waits = True, Wait.MORE

    def _show(self, until: int) -> None:
        prospects = self._prospects
        self.until, self.has_shown, self._shows_text = until, True, self._has_text
        self._is_keeping, self.is_at_word_end, self.waits, self._word = False, False, None, 0
        if self._has_text and not (prospects.replays or self._is_word_behind):
            self.open(prospects.refusal)
        elif self._binds:
            self.open(NotRetried.BOUND)
