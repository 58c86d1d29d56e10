"""A registry of tools that need a key which the server holds."""

import os
import traceback
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from lastword_harness.errors import HarnessError, NoResultError, NotRunError, ToolError
from lastword_harness.support.calling import call, is_interruption
from lastword_harness.support.redaction import hidden_from_logs, redact
from lastword_harness.tools.base import Tool, ToolContext
from lastword_harness.tools.results import (
    RedactedError,
    ToolOutput,
    failure_text,
    giving_output,
    is_fault,
    redacted,
    type_name,
)

MAX_INTEGRATIONS = 16


@dataclass(frozen=True, slots=True)
class Integration:
    id: str  # what settings enable; the tool's name is for the model, and the label for people
    label: str
    tool: Tool
    key_env: str | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.id, str) and self.id):
            raise HarnessError("an integration needs an id")
        if not isinstance(self.tool, Tool) or self.tool.execute is None:
            raise HarnessError(f"integration {self.id!r} needs a Tool that runs: tool(function)")
        if self.key_env is not None and not (isinstance(self.key_env, str) and self.key_env):
            raise HarnessError(f"integration {self.id!r}: key_env must name a variable")


class Resolved(NamedTuple):
    tools: list[Tool]
    dropped: dict[str, str]  # the reason, by id


class Integrations:
    def __init__(self, integrations: Iterable[Integration] = ()) -> None:
        self._by_id: dict[str, Integration] = {}
        for integration in integrations:
            self.register(integration)

    def register(self, integration: Integration) -> Integration:
        if integration.id in self._by_id:
            raise HarnessError(f"two integrations have the id {integration.id!r}")
        for other in self._by_id.values():
            if other.tool.name == integration.tool.name:
                both = f"integrations {other.id!r} and {integration.id!r}"
                raise HarnessError(f"{both} both have a tool called {other.tool.name}")
        self._by_id[integration.id] = integration
        return integration

    def get(self, id: str) -> Integration | None:
        return self._by_id.get(id)

    def list(self) -> list[Integration]:
        return list(self._by_id.values())

    def resolve(self, enabled: Iterable[str], env: Mapping[str, str] | None = None) -> Resolved:
        """The tools for an agent. `env`, by default the process's, is read again on each call."""
        if isinstance(enabled, str):
            raise HarnessError("enabled must be a list of ids")
        env = os.environ if env is None else env
        resolved, places = Resolved([], {}), MAX_INTEGRATIONS
        for id in dict.fromkeys(enabled):
            found = self.get(id)
            if found is None:
                resolved.dropped[id] = "it is not registered"
            elif (places := places - 1) < 0:
                resolved.dropped[id] = f"only {MAX_INTEGRATIONS} integrations can be enabled"
            elif found.key_env is None:
                resolved.tools.append(found.tool)
            elif env.get(found.key_env, "").strip():
                resolved.tools.append(_with_key(found.tool, found.key_env, env))
            else:
                resolved.dropped[id] = f"{found.key_env} is not set"
        return resolved


def _with_key(tool: Tool, key_env: str, env: Mapping[str, str]) -> Tool:
    """The key goes in here, and is taken out of all that comes back, before anything is cut."""

    async def execute(given: dict[str, Any], context: ToolContext) -> ToolOutput:
        assert tool.execute is not None
        if not (key := env.get(key_env, "").strip()):
            raise NotRunError(f"{tool.name} is not available: its key is no longer set.")

        def hide(text: str) -> str:
            return redact(text, [key]) if isinstance(text, str) else text

        def surface(surface_id: str, line: str) -> None:
            context.surface(hide(surface_id), hide(line))

        keyed = replace(context, key=key, surface=surface)
        try:
            with hidden_from_logs([key]):
                value = await call(giving_output(tool.execute), given, keyed)
            output: ToolOutput = await call(redacted, value, [key])
            return output
        except BaseException as error:
            if is_interruption(error):
                raise
            words = hide(failure_text(tool.name, error))
            kind = next(
                (k for k in (NotRunError, NoResultError) if isinstance(error, k)), ToolError
            )
            hidden = kind(words)
            if is_fault(error):
                hidden = RedactedError(words, type_name(error), hide(traceback.format_exc()))
        raise hidden  # out here, it keeps no link to the exception that has the key

    return replace(tool, execute=execute)
