"""What a turn is asked to do, and what it hands down to the turns that its calls begin."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from lastword_harness import events
from lastword_harness.context.omissions import Omissions
from lastword_harness.events import Usage
from lastword_harness.limits import Limits
from lastword_harness.models.base import Reply
from lastword_harness.sessions.obscured import Secrets, unseal
from lastword_harness.sessions.session import Session, open_rounds, unanswered
from lastword_harness.support.calling import call
from lastword_harness.support.hosting import HOSTING
from lastword_harness.tools.base import ApprovalRule, Tool, TurnContext
from lastword_harness.tools.output import Output


@dataclass(frozen=True, slots=True, kw_only=True)
class Assignment:
    opening: Sequence[events.Event] = ()  # a message, and the way to its place
    workflow: dict[str, Any] | None = None  # its name and input, if that answers the message
    approvals: Sequence[events.Approval] = ()
    results: Mapping[str, Any] = field(default_factory=dict)  # of calls that the caller ran
    output: Any = None
    data: Any = None
    secrets: Secrets = field(default_factory=dict, repr=False)

    def output_or(self, default: Any) -> Output | None:
        wanted = default if self.output is None else self.output
        return None if wanted is None else Output(wanted)


@dataclass(slots=True)
class Spending:
    """What a turn has cost and left out, with the turns of all the agents that it delegated to."""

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


@dataclass(frozen=True, slots=True, kw_only=True)
class Scope:
    context: TurnContext
    spending: Spending
    secrets: Secrets = field(repr=False)
    guarded: Mapping[str, Tool]  # by name: the tools that need approval, here or above
    can_approve: bool


def guard(tool: Tool, guarded: Mapping[str, Tool]) -> Tool:
    """An approval belongs to the tool, so another agent that has it is no way round."""
    if (other := guarded.get(tool.name)) is None:
        return tool
    rule = _either(tool.needs_approval, other.needs_approval)
    return replace(tool, needs_approval=rule, approvers=tool.approvers or other.approvers)


def _either(one: ApprovalRule, other: ApprovalRule) -> ApprovalRule:
    if not (callable(one) and callable(other)) or one is other:
        return other is True or one or other

    async def either(given: dict[str, Any]) -> Any:
        return await call(one, copy.deepcopy(given)) or await call(other, given)

    return either


def scope_of(
    session: Session, asked: Assignment, tools: Sequence[Tool], limits: Limits, above: Scope | None
) -> Scope:
    """A turn that goes on has what it carried when it began to wait."""
    answered = {*asked.results, *(approval.id for approval in asked.approvals)}
    rounds = [r for r in open_rounds(session) if any(c["id"] in answered for c in unanswered(r))]
    tokens = sum(round.get("tokens", 0) for round in rounds if "at" not in round)
    sealed = unseal((round.get("sealed", "") for round in rounds), HOSTING.get().keys)
    guarded = {tool.name: tool for tool in tools if tool.needs_approval}
    return Scope(
        context=TurnContext(session["id"], asked.data),
        spending=Spending(limits, above.spending if above else None, carried=tokens),
        secrets={**(above.secrets if above else {}), **sealed, **asked.secrets},
        guarded={**(above.guarded if above else {}), **guarded},
        can_approve=above.can_approve if above else HOSTING.get().can_approve,
    )
