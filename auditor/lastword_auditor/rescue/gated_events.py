"""Whole events, as far as a gate lets them through."""

from lastword_auditor.audit import Judged
from lastword_auditor.rescue.gate import Gate
from lastword_auditor.whole_events import TAIL_BYTES, WholeEvents


class GatedEvents(WholeEvents):
    def __init__(self, gate: Gate) -> None:
        """Its reader has what the gate has let through so far."""
        super().__init__(gate.audit)
        self._gate = gate
        self._kept = bytearray()
        if gate.has_shown:
            self.given, self._has_begun = gate.until, True
            self._tail = bytes(gate.body[-TAIL_BYTES:])

    def take(self, chunk: bytes, events: list[Judged]) -> bytes:
        sound = WholeEvents.take(self, chunk, events)
        if (beyond := self.given - self._gate.until) <= 0 and not self._kept:
            return sound
        if beyond == len(sound):  # as when a word is kept in another's place
            ready, self._kept[:] = bytes(self._kept), sound
            return ready
        self._kept += sound
        size = max(0, len(self._kept) - max(0, beyond))
        ready = bytes(memoryview(self._kept)[:size])
        del self._kept[:size]
        return ready

    def take_kept(self) -> bytes:
        kept, self._kept = bytes(self._kept), bytearray()
        return kept

    def rest(self, last_event: Judged | None) -> bytes:
        return self.take_kept() + super().rest(last_event)
