"""A session as UI messages: one assistant's message for each exchange, and a step for a round.

Some of their parts have the same form as chunks, so the stream takes those from here.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import Any

from lastword_auditor.wire import Outcome
from lastword_harness.content.files import media_type_of
from lastword_harness.content.messages import (
    Attachment,
    Citation,
    Part,
    ToolResultPart,
    ToolUsePart,
    is_web_url,
    parts_of,
)
from lastword_harness.frontends.base import Note, StreamStart, dump
from lastword_harness.frontends.exchanges import (
    WAITS_FOR_OTHERS,
    ChatExchange,
    ShownRound,
    approval_of,
    exchanges,
    is_browsers,
    stand_in_id,
    structured,
    waits_in,
)
from lastword_harness.frontends.integers import exact, exact_json

REPLY = ":reply"  # after the exchange's key


class UiHistory:
    def __init__(self, view: StreamStart, is_assistant_ui: bool) -> None:
        self._view = view
        self._waits = waits_in(view.session, view.runs_in_browser)
        self._is_assistant_ui = is_assistant_ui

    def messages(self, notes: Sequence[Note]) -> Iterator[dict[str, Any]]:
        found = exchanges(self._view.session, notes)
        for exchange in found:
            parts = [_user_part(part) for part in parts_of(exchange.asked)]
            yield {"id": exchange.id, "role": "user", "parts": parts}
            parts = list(self._reply(exchange, exchange is found[-1]))
            if parts or exchange.failure:
                reply = {"role": "assistant", "metadata": _metadata(exchange), "parts": parts}
                yield {"id": exchange.key + REPLY, **reply}

    def _reply(self, exchange: ChatExchange, is_last: bool) -> Iterator[dict[str, Any]]:
        waits, sources = self._waits, count()
        # `useChat` sends only the answers in its last step, so deferred calls are repeated there.
        wanted = (waits.asked | waits.due).values() if is_last else ()
        repeated = [call for call in wanted if call["id"] in waits.deferred]
        is_shared = has_browser_call(repeated, self._view)
        for number, round in exchange.numbered_rounds():
            yield from _said(round)
            yield from (source_part(each, exchange.key, next(sources)) for each in round.sources)
            is_shared = has_browser_call([*round.calls, *repeated], self._view)
            for call in round.calls:
                if result := round.results.get(call["id"]):
                    yield self._call(call, number is None) | _ended(result)
                elif call["id"] in waits.others or call["id"] in waits.deferred:
                    yield self._call(call) | _output(WAITS_FOR_OTHERS, "waiting")
                else:
                    yield self._open(call, call["id"], exchange, is_shared)
            yield from (surface_part(each["surfaceId"], each["line"]) for each in round.surfaces)
            for id, result in round.results.items():
                yield from tool_files(id, result.get("files", ()))
        if exchange.output is not None:
            yield output_part(exchange.output)
        for call in repeated:
            id = stand_in_id(call["id"], exchange.key, len(exchange.rounds))
            yield self._open(call, id, exchange, is_shared)

    def _call(self, call: ToolUsePart, is_earlier: bool = False) -> dict[str, Any]:
        marks = call_marks(call, is_earlier)
        return {
            "type": f"tool-{call['name']}",
            "toolCallId": call["id"],
            "input": exact(call["input"]),
            "providerExecuted": is_earlier or not is_browsers(call, self._view.runs_in_browser),
            **({"callProviderMetadata": marks} if marks else {}),
        }

    def _open(
        self, call: ToolUsePart, id: str, exchange: ChatExchange, is_shared: bool
    ) -> dict[str, Any]:
        if call["id"] not in self._waits.asked:
            return self._call({**call, "id": id}) | {"state": "input-available"}
        if self._is_assistant_ui and is_browsers(call, self._view.runs_in_browser):
            call = approval_of(call, exchange.key, len(exchange.rounds))
        else:
            call = {**call, "id": id}
        state = {"state": "approval-requested", "approval": {"id": call["id"]}}
        return self._call(call) | state | ({"providerExecuted": False} if is_shared else {})


def has_browser_call(calls: Iterable[ToolUsePart], view: StreamStart) -> bool:
    """Then a call that awaits approval must not count as the server's.

    `lastAssistantMessageIsCompleteWithToolCalls` overlooks the server's calls. It would take the
    step for complete once the browser's have results, and send it again and again.
    """
    return any(is_browsers(call, view.runs_in_browser) for call in calls)


def _file_part(file: Attachment) -> dict[str, Any]:
    return {"type": "file", "mediaType": media_type_of(file) or "image/*", "url": file["url"]}


def tool_files(call_id: str, files: Iterable[Attachment]) -> Iterator[dict[str, Any]]:
    """A stream's file has no `filename` of its own."""
    for file in files:
        about = {"toolCallId": call_id, **_filename(file)}
        yield {**_file_part(file), "providerMetadata": {"lastword": about}}


def _filename(file: Attachment) -> dict[str, str]:
    return {"filename": file["name"]} if "name" in file else {}


def source_part(source: Citation, exchange_key: str, number: int) -> dict[str, Any]:
    """A page will make a link of a `source-url`, so only the web's addresses become one."""
    id, url = f"{exchange_key}:source:{number}", source.get("url", "")
    part: dict[str, Any] = {"sourceId": id, "title": source.get("title", url)}
    if rest := {key: value for key, value in source.items() if key not in ("url", "title")}:
        part["providerMetadata"] = {"lastword": rest}
    if is_web_url(url):
        return {"type": "source-url", "url": url, **part}
    return {"type": "source-document", "mediaType": "application/octet-stream", **part}


def output_part(output: Any) -> dict[str, Any]:
    data = structured(dump(output).decode()) if isinstance(output, dict | list) else exact(output)
    return {"type": "data-output", "data": data}


def surface_part(surface_id: str, line: str) -> dict[str, Any]:
    return {"type": "data-surface", "data": {"surfaceId": surface_id, "line": exact_json(line)}}


def call_marks(call: ToolUsePart, is_earlier: bool) -> dict[str, Any] | None:
    marks = {"earlier": is_earlier, "via": call.get("via")}
    return {"lastword": ours} if (ours := {k: v for k, v in marks.items() if v}) else None


def result_marks(status: str | None) -> dict[str, Any]:
    return {"lastword": {"status": status}}


def _metadata(exchange: ChatExchange) -> dict[str, Any]:
    left_out = {"leftOut": exchange.left_out} if exchange.left_out else {}
    return exchange.failure or {"outcome": str(exchange.outcome or _outcome(exchange)), **left_out}


def _outcome(exchange: ChatExchange) -> str:
    if not exchange.rounds:
        return Outcome.INCOMPLETE
    if not (last := exchange.rounds[-1]).calls:
        return last.message.get("outcome", Outcome.COMPLETED)
    is_waiting = len(last.results) < len(last.calls)  # or else a limit ended the turn
    return Outcome.TOOL_USE if is_waiting else Outcome.INCOMPLETE


def _user_part(part: Part) -> dict[str, Any]:
    if part["type"] == "image" or part["type"] == "file":
        return _file_part(part) | _filename(part)
    return dict(part)


def _said(round: ShownRound) -> Iterator[dict[str, Any]]:
    yield {"type": "step-start"}
    if thinking := round.message.get("thinking"):
        yield {"type": "reasoning", "text": thinking, "state": "done"}
    if round.text:
        yield {"type": "text", "text": round.text, "state": "done"}


def _output(output: Any, status: str) -> dict[str, Any]:
    marks = result_marks(status)
    return {"state": "output-available", "output": output, "resultProviderMetadata": marks}


def _ended(result: ToolResultPart) -> dict[str, Any]:
    said, status = result["content"], result["status"]
    if not result.get("isError"):
        return _output(structured(said), status)
    if status != "denied":
        marks = result_marks(status)
        return {"state": "output-error", "errorText": said, "resultProviderMetadata": marks}
    reason = {"reason": result["reason"]} if "reason" in result else {}
    approval = {"id": result["toolUseId"], "approved": False, **reason}
    return {"state": "output-denied", "approval": approval}
