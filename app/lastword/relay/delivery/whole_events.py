"""Cuts a reply at the ends of its events, and keeps back those that would pass it off as sound."""

from lastword_auditor.audit import Audit, Judged
from lastword_auditor.dialects.base import CONTENT, Kind
from lastword_auditor.framing.json_values import JsonSplitter

_ENDINGS = (Kind.LAST_WORD, Kind.DONE)
_BLANK_LINES = (b"\n\n", b"\r\n\r\n", b"\r\r")


class WholeEvents:
    def __init__(self, audit: Audit) -> None:
        self.waiting = bytearray()
        self.given = 0  # the offset in the body up to which it has been let through
        self.doubted_from: int | None = None
        self.lacks_blank_line = False  # as after a comment, or Gemini's bare JSON error
        self._audit = audit
        # The decoder's state after the last chunk, which closing it changes.
        self._settled = 0
        self._missing_end = b""

    @property
    def gave_a_value(self) -> bool:
        """Whether more of a JSON body has been let through than a BOM or leading white space."""
        decoder = self._audit.body.decoder
        return isinstance(decoder, JsonSplitter) and self.given > decoder.start

    def take(self, chunk: bytes, events: list[Judged]) -> bytes:
        """What may go to the client now."""
        audit, given = self._audit, self.given
        until = audit.body.decoder.settled
        if (
            len(events) == 1
            and events[0][0] is CONTENT
            and until - given == len(chunk)
            and not (self.waiting or audit.findings.broken)
        ):
            self.given = until
            return chunk
        self.waiting += chunk
        self.given = until = max(given, self._sound_until(events))
        self._note_decoder()
        ready = bytes(memoryview(self.waiting)[: until - given])
        del self.waiting[: until - given]
        if ready:
            self.lacks_blank_line = not ready.endswith(_BLANK_LINES)
        return ready

    def rest(self, last_event: Judged | None) -> bytes:
        """The end of a sound reply: a last event is closed, and half of one is left out."""
        whole = max(0, self._settled - self.given)
        return bytes(self.waiting[:whole]) + self._mended(bytes(self.waiting[whole:]), last_event)

    def _mended(self, rest: bytes, last_event: Judged | None) -> bytes:
        decoder = self._audit.body.decoder
        if isinstance(decoder, JsonSplitter):
            if decoder.in_array:
                return b"]"
            return b"" if decoder.in_event else rest
        if last_event is not None and last_event[0] is not Kind.PING:
            return rest + self._missing_end
        return rest if rest.isspace() or (rest.startswith(b":") and last_event is None) else b""

    def _sound_until(self, events: list[Judged]) -> int:
        audit = self._audit
        settled = audit.body.decoder.settled
        if audit.blind and not (audit.findings.broken or audit.tracker.failed):
            # We can't tell where its events end, and that is not the client's problem.
            return self.given + len(self.waiting)
        if not audit.in_doubt:
            self.doubted_from = None
            return settled
        # The reply may yet end in a token limit or a refusal, and then all of this goes out.
        if self.doubted_from is None:
            starts = (self.given, *(end for _, end, _ in events))
            suspects = [
                at for at, event in zip(starts, events, strict=False) if event[0] in _ENDINGS
            ]
            if audit.broken_at is not None:
                suspects.append(audit.broken_at)
            self.doubted_from = min(suspects, default=None)
        return settled if self.doubted_from is None else self.doubted_from

    def _note_decoder(self) -> None:
        decoder = self._audit.body.decoder
        self._settled = decoder.settled
        if not isinstance(decoder, JsonSplitter):
            self._missing_end = decoder.missing_end
