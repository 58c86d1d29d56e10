"""Builds the agents that the settings declare."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, cast

from lastword.runtime.agents.hosted import HostedAgent, reached, refuse_ways_round
from lastword.runtime.agents.imports import NotFoundError, find_object
from lastword.settings import Settings, SettingsError
from lastword.settings.agents import AgentSettings, McpSettings, TextSource
from lastword.settings.fields import Target, to_target
from lastword.settings.schema import BUILT_IN_UPSTREAMS, DEFAULT_AGENT
from lastword.settings.text_files import secret_in, to_text
from lastword_auditor.wire import DIALECTS
from lastword_harness import Agent, HarnessError, Layer, McpServer, Resource, Tool, http_tool, tool
from lastword_harness.models.codecs import dialect_for_agents
from lastword_harness.run.delegation import Delegate, delegate
from lastword_harness.tools.base import ToolSource
from lastword_harness.tools.output import Output

_FOR_THE_HOST = ("reset_step", "page_tools", "page_context", "require_claims")
_TOOL_MARKS = ("needs_approval", "read_only")


def load_agents(settings: Settings, environ: Mapping[str, str]) -> dict[str, HostedAgent]:
    """Raises `SettingsError`."""
    agents: dict[str, HostedAgent] = {}
    for name, declared in settings.agents.items():
        agents[name] = _Builder(name, declared, settings, environ, agents).build()
    internal = {other for hosted in agents.values() for other in reached(hosted, agents)}
    for name, declared in settings.agents.items():
        is_public = declared.public or name == DEFAULT_AGENT or name not in internal
        agents[name] = replace(agents[name], is_public=is_public)
    refuse_ways_round(agents)
    return agents


def missing_keys(
    agents: Mapping[str, HostedAgent], settings: Settings, environ: Mapping[str, str]
) -> Iterator[str]:
    for name, hosted in agents.items():
        if hosted.target and hosted.target.upstream in BUILT_IN_UPSTREAMS:
            upstream = settings.upstreams[hosted.target.upstream]
            if upstream.key_in(environ) is None:
                yield f"agent {name} has no key for {hosted.target}: set {upstream.api_key_env}"


def _tool_name(agent: str) -> str:
    return agent.replace(".", "_")


@dataclass(frozen=True)
class _Builder:
    name: str
    declared: AgentSettings
    settings: Settings
    environ: Mapping[str, str]
    agents: Mapping[str, HostedAgent]  # whole by the time that a delegate is called

    def build(self) -> HostedAgent:
        declared, base = self.declared, self._base()
        with self._reading("mcp"):
            servers = list(map(self._mcp_server, declared.mcp))
        tools, resources, prompt = self._tools(base, servers), self._resources(), self._prompt()
        options, limits = self._overridden(base.options), self._overridden(base.limits)
        output = self._output(base)
        with self._reading(None):
            agent = replace(
                base,
                model=str(declared.model) if declared.model else base.model,
                prompt=base.prompt if prompt is None else prompt,
                tools=tools,
                resources=[*base.resources, *resources],
                options=options,
                limits=limits,
                output=output,
                summarise=base.summarise if declared.summarise is None else declared.summarise,
            )
        base.guarded.update({t.name: t for t in agent.declared_tools if t.needs_approval})
        named = {_tool_name(name): name for name in declared.delegates}
        hosted = self._hosted(self.name, agent, named)
        return replace(
            hosted,
            declared_servers=servers,
            source=base,
            is_guarded=declared.is_guarded,
            **{name: getattr(declared, name) for name in _FOR_THE_HOST},
        )

    def _hosted(self, name: str, agent: Agent, named: Mapping[str, str]) -> HostedAgent:
        delegates: dict[str, str | HostedAgent] = {**named}
        for given in agent.tools:
            if isinstance(given, Delegate) and given.name not in named:
                other = cast(Agent, given.find_agent())
                guarded, path = self._guarded_as(other), f"{name}/{given.name}"
                delegates[given.name] = guarded or self._hosted(path, other, {})
        return HostedAgent(name, agent, self._target(agent), delegates=delegates)

    def _guarded_as(self, agent: Agent) -> str | None:
        """The name under which it has rules on who may do what. `as_tool` is no way round those."""
        for name, declared in self.settings.agents.items():
            if declared.is_guarded and replace(self, name=name, declared=declared)._base() is agent:
                return name
        return None

    def _output(self, base: Agent) -> Any:
        wanted = base.output if self.declared.output is None else self.declared.output
        with self._reading("output"):
            if isinstance(wanted, str):
                wanted = find_object(wanted, self.settings.folder)
            if wanted is not None:
                Output(wanted)  # or its mistakes would show only in a turn
        return wanted

    def _delegate(self, name: str) -> Tool:
        if name not in (known := self.settings.agents):
            raise HarnessError(f"expected one of {', '.join(known)}, not {name!r}")
        about = known[name].description or f"Gives a task to the agent {name}."
        return delegate(lambda: self.agents[name].agent, _tool_name(name), about)

    def _base(self) -> Agent:
        if self.declared.object is None:
            return Agent(str(self.declared.model))
        with self._reading("object"):
            found = find_object(self.declared.object, self.settings.folder)
            if not isinstance(found, Agent):
                raise HarnessError(f"expected an Agent, not {type(found).__name__}")
            return found

    def _target(self, agent: Agent) -> Target | None:
        if not isinstance(agent.model, str):
            return None
        with self._reading("model"):
            target = to_target(agent.model)
            if target.upstream not in self.settings.upstreams or not target.model:
                known = ", ".join(self.settings.upstreams)
                raise HarnessError(f"expected UPSTREAM/MODEL, with one of {known}, not {target}")
            if dialect := self.settings.upstreams[target.upstream].dialect:
                dialect_for_agents(DIALECTS[dialect])
            return target

    def _prompt(self) -> list[Layer] | None:
        if self.declared.prompt is None:
            return None
        with self._reading("prompt"):
            return [
                Layer(layer.name or f"layer-{number}", self._source(layer), layer.cache)
                for number, layer in enumerate(self.declared.prompt, 1)
            ]

    def _tools(self, base: Agent, servers: list[McpServer]) -> list[Tool | ToolSource]:
        declared, given = self.declared, list(base.tools)
        with self._reading("tools"):
            for reference in declared.tools:
                found = find_object(reference, self.settings.folder)
                given += found if isinstance(found, list | tuple) else [found]
            # Made here once, and not for every turn.
            tools = [t if isinstance(t, Tool | ToolSource) else tool(t) for t in given]
        with self._reading("http_tools"):
            for http in declared.http_tools:
                secrets: dict[str, Any] = {
                    "url": self._expanded(http.url),
                    "headers": self._all_expanded(http.headers),
                }
                tools.append(http_tool(**http.model_dump() | secrets))
        with self._reading("browser_tools"):
            for t in declared.browser_tools:
                tools.append(Tool(t.name, t.input_schema, None, description=t.description))
        tools += servers
        with self._reading("delegates"):
            tools += map(self._delegate, declared.delegates)
        for mark in _TOOL_MARKS:
            with self._reading(mark):
                tools = self._changed(tools, dict.fromkeys(getattr(declared, mark), True), mark)
        with self._reading("approvers"):
            tools = self._changed(tools, declared.approvers, "approvers")
        # Approvers without an approval would guard nothing.
        return [
            replace(t, needs_approval=t.needs_approval or True)
            if isinstance(t, Tool) and t.approvers
            else t
            for t in tools
        ]

    def _changed(
        self, tools: list[Tool | ToolSource], values: Mapping[str, Any], field: str
    ) -> list[Tool | ToolSource]:
        names = [t.name for t in tools if isinstance(t, Tool)]
        if unknown := [name for name in values if name not in names]:
            hint = ": an MCP server's tools are named in its own table" if self.declared.mcp else ""
            raise HarnessError(f"expected one of {', '.join(names)}, not {unknown[0]!r}{hint}")
        return [
            replace(t, **{field: values[t.name]}) if isinstance(t, Tool) and t.name in values else t
            for t in tools
        ]

    def _mcp_server(self, mcp: McpSettings) -> McpServer:
        for mark in _TOOL_MARKS:
            if not isinstance(getattr(mcp, mark), bool | list):
                raise HarnessError(f"{mark}: expected true, or a list of its tools' names")
        return McpServer(
            mcp.url and self._expanded(mcp.url),
            headers=self._all_expanded(mcp.headers) or None,
            command=mcp.command,
            env=self._all_expanded(mcp.env) or None,
            cwd=self.settings.folder if mcp.command else None,
            prefix=mcp.prefix,
            only=mcp.only,
            needs_approval=mcp.needs_approval or bool(mcp.approvers),
            approvers=mcp.approvers,
            timeout=mcp.timeout,
            optional=mcp.optional,
            read_only=mcp.read_only,
        )

    def _resources(self) -> list[Resource]:
        with self._reading("resources"):
            return [
                Resource(
                    r.name,
                    source if callable(source := self._source(r)) else source.__str__,
                    mode="tool" if r.mode == "tool" else "attach",
                    description=r.description,
                )
                for r in self.declared.resources
            ]

    def _source(self, given: TextSource) -> Any:
        """Text, or the function that makes it."""
        if given.function is not None:
            if not callable(found := find_object(given.function, self.settings.folder)):
                raise HarnessError(f"{given.function} is not a function")
            return found
        if given.file is None:
            return given.text
        path = Path(self.settings.folder, given.file)
        try:
            return to_text(path.read_bytes()).strip()
        except OSError as error:
            raise HarnessError(f"{path}: {error.strerror}") from None
        except UnicodeDecodeError:
            raise HarnessError(f"{path} is not UTF-8: save it as UTF-8") from None

    def _overridden(self, values: Any) -> Any:
        given = {each.name: getattr(self.declared, each.name, None) for each in fields(values)}
        with self._reading(None):  # the harness's message names the key
            return replace(values, **{k: value for k, value in given.items() if value is not None})

    def _all_expanded(self, table: Mapping[str, str]) -> dict[str, str]:
        return {name: self._expanded(value) for name, value in table.items()}

    def _expanded(self, text: str) -> str:
        def value(found: re.Match[str]) -> str:
            try:
                secret = secret_in(self.environ, found[1])
            except ValueError as error:
                raise HarnessError(f"{found[1]}_FILE: {error}") from None
            if secret is None:
                raise HarnessError(f"the variable {found[1]} is not set")
            return secret

        return re.sub(r"\$\{(\w+)\}", value, text)

    @contextmanager
    def _reading(self, key: str | None) -> Iterator[None]:
        try:
            yield
        except (ValueError, NotFoundError) as error:
            where = ".".join(filter(None, ("agents", self.name, key)))
            raise SettingsError(f"{where}: {error}") from None
