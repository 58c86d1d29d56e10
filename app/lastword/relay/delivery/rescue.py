"""The `rescue` mode: `guard`, behind a gate. A reply that is mended reaches it as one stream."""

from lastword.relay.delivery.base import ClientHas, Commit, DeliveryTerms, Fail, Finish
from lastword.relay.delivery.guard import Guard
from lastword.relay.delivery.held import Held
from lastword_auditor.wire import AttemptResult, Gate, GatedEvents, Judged


class Rescuing(Guard):
    _events: GatedEvents

    def __init__(self, gate: Gate, terms: DeliveryTerms, held: Held, client_has: ClientHas) -> None:
        super().__init__(gate.audit, terms, held, client_has, GatedEvents(gate))
        self._gate = gate

    def go_on(self, gate: Gate) -> None:
        self._gate, self._audit, self._events = gate, gate.audit, GatedEvents(gate)

    def on_end(self, result: AttemptResult, last_event: Judged | None) -> Finish | Fail:
        """A client that has part of a broken reply gets the rest of it too, as in `guard`."""
        kept = self._as_body(self._events.take_kept()) if self.committed else b""
        decision = super().on_end(result, last_event)
        if isinstance(decision, Finish):
            decision.data = kept + decision.data
        return decision

    def _commit_if_due(self, events: list[Judged]) -> Commit | bytes:
        if self._gate.has_shown:
            return self._commit()
        return super()._commit_if_due(events) if self._gate.is_open else b""
