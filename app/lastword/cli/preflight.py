"""Finds mistakes before any worker starts. Here each is one clear line; there, a traceback."""

import os
from contextlib import closing

import httpx

from lastword.database import DatabaseError, NewerDatabaseError
from lastword.database.connection import Database
from lastword.net.transport import make_ssl_context, open_transport
from lastword.records.stream_log import writer
from lastword.records.traces.variables import trace_warnings
from lastword.runtime.auth.tokens import access_tokens
from lastword.settings import Settings, SettingsError
from lastword.settings.checks import find_surprises


def prepare(settings: Settings) -> list[str]:
    """Raises `SettingsError`, or gives warnings. It migrates the database, and keeps a token."""
    return check(settings) + keep_token(settings) + _migrate(settings)


def keep_token(settings: Settings) -> list[str]:
    try:
        access_tokens(settings)
    except ValueError as error:
        return [f"only the relay will work, until you set access_tokens: {error}"]
    return []


def check(settings: Settings) -> list[str]:
    """The same, but it changes nothing."""
    for upstream in settings.upstreams.values():
        try:
            open_transport(httpx.URL(upstream.base_url), make_ssl_context(None))
        except ValueError as error:
            raise SettingsError(str(error)) from None
    warnings = [*find_surprises(settings, os.environ), *trace_warnings(os.environ)]
    if settings.agents:
        from lastword.runtime.agents.loading import load_agents, missing_keys

        warnings += missing_keys(load_agents(settings, os.environ), settings, os.environ)
    return warnings


def _migrate(settings: Settings) -> list[str]:
    databases = {}
    if settings.agents:
        databases["only the relay will work"] = Database(
            settings.database.get_secret_value(), "sessions"
        )
    if settings.stream_log:
        databases["the stream log will drop its records"] = writer.open_database(settings)
    for consequence, database in databases.items():
        with closing(database):
            try:
                database.transact(lambda connection: None, writes=False)
            except NewerDatabaseError as error:
                raise SettingsError(f"{database}: {error}") from None
            except DatabaseError as error:
                return [f"{consequence} until the database can be used: {error}"]
    return []
