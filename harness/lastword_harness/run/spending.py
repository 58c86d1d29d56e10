"""What a turn has cost and left out, with the turns of all the agents that it delegated to."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from lastword_harness.context.omissions import Omissions
from lastword_harness.events import Usage
from lastword_harness.limits import Limits
from lastword_harness.models.base import Reply


@dataclass(slots=True)
class Spending:
    limits: Limits
    above: "Spending | None" = None  # of the turn that delegated to this one
    usage: Usage = Usage()  # noqa: RUF009
    carried: int = 0  # the tokens of the turn before it waited
    delegations: int = 0
    omissions: Omissions = field(default_factory=Omissions)  # of the requests that were answered

    def add(self, reply: Reply) -> None:
        for turn in self._chain():
            turn.usage += reply.usage

    def omit(self, omissions: Omissions) -> None:
        for turn in self._chain():
            turn.omissions.include(omissions)

    def take_delegation(self) -> bool:
        """False if there is none left."""
        if any(turn.delegations >= turn.limits.max_delegations for turn in self._chain()):
            return False
        for turn in self._chain():
            turn.delegations += 1
        return True

    @property
    def tokens(self) -> int:
        return self.carried + self.usage.input + self.usage.output

    @property
    def tokens_left(self) -> int | None:
        capped = ((turn.limits.max_turn_tokens, turn.tokens) for turn in self._chain())
        return min((cap - tokens for cap, tokens in capped if cap is not None), default=None)

    @property
    def may_delegate(self) -> bool:
        return all(depth < turn.limits.max_depth for depth, turn in enumerate(self._chain()))

    def _chain(self) -> Iterator["Spending"]:
        turn: Spending | None = self
        while turn:
            yield turn
            turn = turn.above
