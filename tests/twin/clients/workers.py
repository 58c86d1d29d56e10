"""Clients that are libraries. One process makes many calls: a numbered line in, and one out."""

import asyncio
import base64
import itertools
import json
import re
import sys
from pathlib import Path

from lastword.drill.dialects import DIALECTS
from lastword_auditor.wire import parses
from tests.support import node
from tests.twin.clients.turn import KEY, NOTES_TEXT, Result, Runner, name_of

HERE = Path(__file__).parent


class Worker(Runner):
    def command(self):
        raise NotImplementedError

    def line(self, client, url, trouble):
        call = {
            "client": {"language": "", "package": client.package, "dialect": client.dialect},
            "url": url,
            "headers": {},
            "streamed": trouble.streamed,
            "sdk_retries": True,
            "timeout": trouble.client_timeout,
            "follow_up": NOTES_TEXT if trouble.needs_two_replies or client.tool else None,
        }
        return json.dumps(call)

    def result(self, answer):
        seen = json.loads(answer)
        errors = [*seen.get("reported", ()), *seen.get("yielded", ()), seen["raised"]]
        has_failed = bool(seen["raised"] or seen.get("text_rejected") or seen.get("reported"))
        return Result(seen["text"], "\n".join(filter(None, errors)), has_failed)

    async def __aenter__(self):
        await super().__aenter__()
        self._waiting, self._numbers = {}, itertools.count()
        self._process = await self.start(self.command(), stdout=asyncio.subprocess.PIPE)
        self.stack.callback(asyncio.create_task(self._read()).cancel)
        return self

    async def turn(self, client, url, trouble):
        number = str(next(self._numbers))
        self._waiting[number] = answer = asyncio.get_running_loop().create_future()
        self._process.stdin.write(f"{number} {self.line(client, url, trouble)}\n".encode())
        return self.result(await answer)

    async def _read(self):
        async for line in self._process.stdout:
            number, answer = line.decode().split(" ", 1)
            if not (waiting := self._waiting.pop(number)).cancelled():
                waiting.set_result(answer)
        for waiting in self._waiting.values():
            waiting.set_exception(RuntimeError(f"{self.command()} has ended"))


class Python(Worker):
    def command(self):
        return [sys.executable, "-W", "ignore", "-m", "tests.twin.clients.sdks"]


class Connect(Worker):
    def command(self):
        return [sys.executable, "-W", "ignore", "-m", "tests.twin.clients.connect"]


class Node(Worker):
    def command(self):
        return [self.programs["node"], node.FOLDER / "sdk-calls.js"]


class Frameworks(Worker):
    at_once = 120

    def command(self):
        return [self.programs["frameworks"], "-W", "ignore", HERE / "frameworks" / "turns.py"]

    def line(self, client, url, trouble):
        call = json.loads(super().line(client, url, trouble))
        return json.dumps(call | {"uses_socket": client.uses_socket})


class BehindLiteLLM(Python):
    """OpenAI's SDK calls LiteLLM's proxy, where each base URL is a model."""

    at_once = 120
    MODELS = {
        "openai-chat": ("openai/gpt-4o-mini", "/v1"),
        "anthropic-messages": ("anthropic/claude-sonnet-4-5", ""),
        "gemini": ("gemini/gemini-2.5-flash", "/v1beta"),
    }

    async def __aenter__(self):
        await super().__aenter__()
        models = []
        for url, client in self.urls.items():
            model, suffix = self.MODELS[client.dialect]
            params = {"model": model, "api_base": url + suffix, "api_key": KEY}
            models.append({"model_name": name_of(url), "litellm_params": params})
        config, settings = self.folder / "litellm.yaml", {"master_key": f"sk-{KEY}"}
        config.write_text(json.dumps({"model_list": models, "general_settings": settings}))
        program = Path(self.programs["frameworks"]).with_name("litellm")
        command = [program, "--config", config, "--host", "127.0.0.1"]
        self._url = await self.serve(command, "/health/liveliness")
        return self

    def line(self, client, url, trouble):
        call = json.loads(super().line(client, self._url, trouble))
        call["client"] |= {"package": "openai", "dialect": "openai-chat"}
        call["headers"] = {"authorization": f"Bearer sk-{KEY}"}
        return json.dumps(call | {"model": name_of(url)})


class Plain(Worker):
    """An HTTP client with no SDK. Only a status or a broken body tells its program of a failure.

    A line has the URL and the body. Its answer has the status, 1 if the body broke, and the body.
    """

    def line(self, client, url, trouble):
        path, body = DIALECTS[client.dialect].example("drill", trouble.streamed)
        return f"{url}{path} {json.dumps(body)}"

    def result(self, answer):
        status, broke, encoded = answer.rstrip("\n").split(" ")
        body = base64.b64decode(encoded).decode()
        events = [
            line for line in body.splitlines() if parses(line.removeprefix("data: ").encode())
        ]
        text = "".join(re.findall(r'"content":"(.*?)"', "".join(events)))
        return Result(text, body[-300:], status != "200" or broke == "1")


class Java(Plain):
    def command(self):
        return [self.programs["java"], "-XX:TieredStopAtLevel=1", HERE / "plain" / "Plain.java"]


class Go(Plain):
    def command(self):
        return [self.programs["go"], "run", HERE / "plain" / "plain.go"]


class Browser(Plain):
    def command(self):
        script = "tests.twin.clients.plain.browser"
        return [sys.executable, "-m", script, self.programs["chromium"]]
