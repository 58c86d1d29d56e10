"""A tool is a name, a JSON Schema, and a way to run it."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from lastword_harness.errors import HarnessError
from lastword_harness.models.base import ToolSpec
from lastword_harness.tools.schemas import schema_problems

ApprovalRule = bool | Callable[[dict[str, Any]], Any]  # a function decides from the call's input


@dataclass(frozen=True, slots=True)
class TurnContext:
    session_id: str
    data: Any = None  # what the caller passed as `context`


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolContext:
    session_id: str
    call_id: str
    data: Any = None  # what the caller passed as `context`
    key: str | None = field(default=None, repr=False)  # an integration's
    # Sends one line of generative UI while the tool runs: `surface(surface_id, line)`. It is a
    # plain function, for sync and async tools alike.
    surface: Callable[[str, str], None] = field(default=lambda surface_id, line: None, repr=False)
    # True once the call has timed out, or its turn was stopped. A thread can't be cancelled, so a
    # sync tool asks before it commits.
    is_stopped: Callable[[], bool] = field(default=lambda: False, repr=False)


@dataclass(frozen=True)
class Tool:
    """With no `execute`, it is run by the caller: the turn stops, and resumes with the result."""

    name: str
    input_schema: Mapping[str, Any]
    execute: Callable[[dict[str, Any], ToolContext], Any] | None
    _: KW_ONLY
    description: str = ""
    needs_approval: ApprovalRule = False
    timeout: float | None = None  # seconds, in place of the agent's `tool_timeout`
    read_only: bool = False  # it has no effects, so other branches need not hear of its calls
    # The claims that whoever approves a call must have. It is for the host to hold them to that.
    approvers: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name)):
            raise HarnessError(f"{self.name!r}: a tool's name is 1 to 64 letters, digits, _ and -")
        if not (self.execute is None or callable(self.execute)):
            raise HarnessError(f"tool {self.name}: execute must be a function or None")
        check_timeout(f"tool {self.name}", self.timeout)
        schema = self.input_schema
        if not isinstance(schema, Mapping) or schema.get("type", "object") != "object":
            raise HarnessError(f"tool {self.name}: input_schema must describe an object")
        self._check_schema()

    def _check_schema(self) -> None:
        if problems := schema_problems(self.input_schema):
            raise HarnessError(f"tool {self.name}: {problems[0]}")

    @property
    def spec(self) -> ToolSpec:
        return ToolSpec(self.name, self.description, {"type": "object", **self.input_schema})


class UncheckedTool(Tool):
    """Its schema is our own, or a stranger's, for which its taker asks `checker.check_schema`."""

    def _check_schema(self) -> None:
        pass


class ToolSource(ABC):
    """Tools that are known only at run time, such as an MCP server's. It is asked on every turn."""

    @abstractmethod
    async def tools(self) -> Sequence[Tool]: ...

    async def aclose(self) -> None:  # noqa: B027
        """Let go of connections and processes. It can still be used afterwards."""


def check_timeout(owner: str, seconds: float | None) -> None:
    if seconds is not None and not (type(seconds) in (int, float) and 0 < seconds < math.inf):
        raise HarnessError(f"{owner}: timeout must be a number of seconds above 0")
