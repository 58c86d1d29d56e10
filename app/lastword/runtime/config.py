"""The settings, and all that is built from them, as one immutable value.

A request takes the current one once, and uses no other to its end.
"""

import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType

from lastword.runtime.agents.hosted import HostedAgent
from lastword.runtime.agents.loading import load_agents
from lastword.runtime.auth.access import Access
from lastword.runtime.auth.tokens import access_tokens
from lastword.runtime.auth.users import Users
from lastword.settings import Settings
from lastword.settings.certificate import server_context
from lastword.upstream.upstream import Upstream


@dataclass(frozen=True, slots=True, kw_only=True)
class Config:
    settings: Settings
    access: Access
    users: Users
    upstreams: Mapping[str, Upstream]
    agents: Mapping[str, HostedAgent]
    tls: ssl.SSLContext | None
    keys: tuple[str, ...] = field(repr=False)  # the server's secrets, to seal with

    async def aclose(self) -> None:
        for upstream in self.upstreams.values():
            await upstream.transport.aclose()

    async def close_except(self, *in_use: "Config") -> None:
        for name, upstream in self.upstreams.items():
            if all(other.upstreams.get(name) is not upstream for other in in_use):
                await upstream.transport.aclose()
        await self.close_servers()

    async def close_servers(self) -> None:
        """What users' own code has made is shared by every config, and stays open."""
        for hosted in self.agents.values():
            for server in hosted.declared_servers:
                await server.aclose()


def _usable_tokens(settings: Settings) -> list[str]:
    try:
        return access_tokens(settings)
    except ValueError:  # `serve` has said why. The relay goes on, and the rest stays closed
        return []


def build_config(
    settings: Settings, environ: Mapping[str, str], earlier: Config | None = None
) -> Config:
    """What has not changed since `earlier` is taken over, with its connections and its health."""
    tokens, known = _usable_tokens(settings), earlier.upstreams if earlier else {}
    access, jwt_secret = Access(settings, tokens), settings.jwt_secret
    upstreams = {
        name: Upstream(name, settings.upstream(name), environ) for name in settings.upstreams
    }
    unchanged = {name: old for name, old in known.items() if old.is_same_as(upstreams.get(name))}
    cert_file, key_file = settings.tls_cert_file, settings.tls_key_file
    return Config(
        settings=settings,
        access=access,
        users=Users(settings, access, earlier.users if earlier else None),
        upstreams=MappingProxyType(upstreams | unchanged),
        agents=MappingProxyType(load_agents(settings, environ)),
        tls=server_context(cert_file, key_file) if cert_file and key_file else None,
        keys=(*([jwt_secret.get_secret_value()] if jwt_secret else ()), *tokens),
    )
