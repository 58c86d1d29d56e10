"""Coding agents, with their telemetry and their updates off."""

import asyncio
import json
import os
import platform
import tempfile
from pathlib import Path

import httpx

from tests.support.node import AGENTS
from tests.twin.clients.turn import (
    FURTHER_PROMPT,
    KEY,
    NOTE,
    NOTES_TEXT,
    Result,
    Runner,
    kill,
    name_of,
)

PROMPT = f"Read {NOTE}"
MODULES = AGENTS / "node_modules"
# Their install scripts would link the programs of this processor.
PLATFORM = "linux-arm64" if platform.machine() == "aarch64" else "linux-x64"


def _write(path, text):
    path.parent.mkdir()
    path.write_text(text)


def codex(url, home, timeout, **options):
    provider = {"name": "lastword", "base_url": f"{url}/v1", "env_key": "CODEX_API_KEY"}
    provider |= options
    if timeout:
        provider["stream_idle_timeout_ms"] = timeout * 1000
    features = ("plugins", "apps", "daemon_auto_start", "daemon_updates")
    config = {
        "model": "gpt-5",
        "model_provider": "lastword",
        "check_for_update_on_startup": False,
        "analytics.enabled": False,
        "feedback.enabled": False,
        **{f"features.{name}": False for name in features},
        **{f"model_providers.lastword.{key}": value for key, value in provider.items()},
    }
    lines = "".join(f"{key} = {json.dumps(value)}\n" for key, value in config.items())
    _write(home / ".codex" / "config.toml", lines)
    command = [MODULES / ".bin" / "codex", "exec", "--skip-git-repo-check", "-s", "read-only"]
    return (
        [*command, PROMPT],
        [*command, "resume", "--last", FURTHER_PROMPT],
        {"CODEX_API_KEY": KEY},
    )


def gemini_cli(url, home, timeout):
    config = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": False},
        "telemetry": {"enabled": False},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "tools": {"useRipgrep": False},
    }
    _write(home / ".gemini" / "settings.json", json.dumps(config))
    variables = {
        "GEMINI_API_KEY": KEY,
        "GOOGLE_GEMINI_BASE_URL": url,
        "GEMINI_CLI_TRUST_WORKSPACE": "true",
        "NODE_COMPILE_CACHE": home.parents[1] / "compiled",
        "GEMINI_CLI_NO_RELAUNCH": "true",  # it would start a second Node, with a larger heap
    }
    command = [MODULES / ".bin" / "gemini", "-m", "gemini-2.5-flash"]
    return [*command, "-p", PROMPT], [*command, "-r", "latest", "-p", FURTHER_PROMPT], variables


def claude_code(url, home, timeout):
    off = ("TELEMETRY", "AUTOUPDATER", "ERROR_REPORTING")
    variables = {f"DISABLE_{name}": "1" for name in off}
    variables |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    variables |= {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": KEY}
    program = MODULES / "@anthropic-ai" / f"claude-code-{PLATFORM}" / "claude"
    command = [program, "--model", "sonnet", "-p"]
    return [*command, PROMPT], [*command, FURTHER_PROMPT, "--continue"], variables


# Each gives the commands of a turn and of a further one, and their variables.
SET_UPS = {
    "@anthropic-ai/claude-code": claude_code,
    "@google/gemini-cli": gemini_cli,
    "@openai/codex": codex,
}


class CodingAgent(Runner):
    """A process for each turn."""

    at_once = 24

    async def turn(self, client, url, trouble):
        with tempfile.TemporaryDirectory(dir=self.folder, ignore_cleanup_errors=True) as folder:
            home, work, out = (Path(folder, name) for name in ("home", "work", "out"))
            home.mkdir()
            _write(work / NOTE, NOTES_TEXT)
            set_up = SET_UPS[client.package]
            options = {"supports_websockets": True} if client.uses_socket else {}
            command, further, variables = set_up(url, home, trouble.client_timeout, **options)
            path = os.pathsep.join([str(Path(self.programs["node"]).parent), os.defpath])
            variables |= {
                "HOME": home,
                "PWD": work,
                "TMPDIR": folder,
                "PATH": path,
                "NO_COLOR": "1",
            }
            result = await _run(command, work, variables, out)
            if trouble.has_further_turn and not result.has_failed:
                return await _run(further, work, variables, out)
            return result


async def _run(command, work, variables, out):
    with out.open("wb") as output:
        streams = {"stdin": asyncio.subprocess.DEVNULL, "stdout": output, "stderr": output}
        process = await asyncio.create_subprocess_exec(
            *command, cwd=work, env=variables, process_group=0, **streams
        )
    try:
        status = await process.wait()
    finally:
        kill(process)
    printed = out.read_text(errors="replace")
    return Result(printed, printed if status else "", status != 0)


class OpenCode(Runner):
    """Its own server, which `opencode run` starts too, with a provider for each base URL."""

    at_once = 40
    ADAPTERS = {
        "openai-chat": "@ai-sdk/openai-compatible",
        "anthropic-messages": "@ai-sdk/anthropic",
    }

    async def __aenter__(self):
        await super().__aenter__()
        providers = {
            name_of(url): {
                "npm": self.ADAPTERS[client.dialect],
                "models": {"m": {}},
                "options": {"baseURL": f"{url}/v1", "apiKey": KEY},
            }
            for url, client in self.urls.items()
        }
        config = {"autoupdate": False, "share": "disabled", "enabled_providers": list(providers)}
        (self.folder / "opencode.json").write_text(json.dumps(config | {"provider": providers}))
        (self.folder / NOTE).write_text(NOTES_TEXT)
        off = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "CLAUDE_CODE")
        variables = {f"OPENCODE_DISABLE_{name}": "1" for name in off} | {
            "npm_config_offline": "true"
        }
        program = MODULES / f"opencode-{PLATFORM}" / "bin" / "opencode"
        url = await self.serve([program, "serve", "--hostname", "127.0.0.1"], "/session", variables)
        self._http = await self.stack.enter_async_context(
            httpx.AsyncClient(base_url=url, timeout=None)
        )
        return self

    async def turn(self, client, url, trouble):
        session = (await self._http.post("/session", json={"title": "t"})).json()["id"]
        result = await self._ask(session, url, PROMPT)
        if trouble.has_further_turn and not result.has_failed:
            return await self._ask(session, url, FURTHER_PROMPT)
        return result

    async def _ask(self, session, url, prompt):
        model = {"providerID": name_of(url), "modelID": "m"}
        asked = {"model": model, "parts": [{"type": "text", "text": prompt}]}
        try:
            reply = (await self._http.post(f"/session/{session}/message", json=asked)).json()
        except asyncio.CancelledError:
            await self._http.post(f"/session/{session}/abort")
            raise
        error = reply["info"].get("error")
        text = "".join(part["text"] for part in reply["parts"] if part["type"] == "text")
        return Result(text, json.dumps(error) if error else "", bool(error))
