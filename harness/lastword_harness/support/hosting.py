"""What a host changes about the turns that it runs. It holds for their delegates too."""

import secrets
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeAlias

RunCode: TypeAlias = Callable[[str, Callable[[], Awaitable[Any]]], Awaitable[Any]]
_THIS_PROCESS = secrets.token_hex(32)


async def _always() -> None:
    pass


@dataclass(frozen=True, slots=True, kw_only=True)
class Hosting:
    # The host's own version of an agent that a tool or a workflow's step asks.
    equip: Callable[[Any], Any] | None = None
    # Whether it has settings for that agent. Any other that a tool asks is the tool's own affair.
    governs: Callable[[Any], bool] = lambda agent: False
    # Runs a user's async function, which has this name, where it can't hold the host's loop.
    run_code: RunCode | None = None
    # Returns once a call with effects may begin.
    attended: Callable[[], Awaitable[None]] = _always
    # Stands around a tool with effects, while that runs.
    at_work: Callable[[], AbstractContextManager[None]] = nullcontext
    # By name: the tools that need an approval in the turn whose tool began this one.
    guarded: Mapping[str, Any] = field(default_factory=dict)
    can_approve: bool = True
    # The first seals obscured values while their call waits. Any of them opens those.
    keys: Sequence[str] = field(default=(_THIS_PROCESS,), repr=False)


UNHOSTED = Hosting()
HOSTING: ContextVar[Hosting] = ContextVar("hosting", default=UNHOSTED)
