"""The public face of an audit: it checks its caller, so that the audit need only check the peer."""

from collections.abc import Collection, Mapping
from typing import Any, Self

from lastword_auditor import options
from lastword_auditor.audit import Audit
from lastword_auditor.dialects import DIALECTS
from lastword_auditor.endpoints import framings_of
from lastword_auditor.errors import AuditorError
from lastword_auditor.options import Options, misuse
from lastword_auditor.report import FinishCause, Report
from lastword_auditor.requests import RequestInfo, count_of

_BYTES = (bytes, bytearray, memoryview)


class StreamAuditor:
    """Judges one reply, streamed or not.

    `dialect` is `openai-chat`, `openai-responses`, `openai-completions`, `anthropic-messages`,
    `gemini`, `gemini-interactions`, `bedrock-converse`, `ollama` or `cohere-chat`. A reply that
    passes a limit can't be vouched for, and is never successful. `trust_done` takes `[DONE]` as
    the last word, and `stop_reasons` maps a server's own words to outcomes.

    `strict` makes loose framing an error. `fail_on` and `tolerate` list diagnostic codes that are
    to be errors and warnings.

    The rest say what the request asked for, and each allows a more exact verdict: a stream or not,
    how many `choices`, its `token_limit`, and whether it `offers_tools`, `asks_for_audio`,
    `asks_for_json` or `resumes` a stream. Leave `streamed` out if your code reads any form.
    """

    def __init__(
        self,
        dialect: str,
        *,
        max_events: int = options.MAX_EVENTS,
        max_open_units: int = options.MAX_OPEN_UNITS,
        max_diagnostics: int = options.MAX_DIAGNOSTICS,
        max_event_bytes: int = options.MAX_EVENT_BYTES,
        max_argument_bytes: int = options.MAX_ARGUMENT_BYTES,
        trust_done: bool = False,
        stop_reasons: Mapping[str, str] | None = None,
        strict: bool = False,
        fail_on: Collection[str] = (),
        tolerate: Collection[str] = (),
        streamed: bool | None = None,
        choices: int | None = None,
        token_limit: int | None = None,
        offers_tools: bool | None = None,
        resumes: bool | None = None,
        asks_for_audio: bool | None = None,
        asks_for_json: bool | None = None,
    ) -> None:
        if not isinstance(dialect, str) or dialect not in DIALECTS:
            raise misuse("dialect", f"one of {', '.join(DIALECTS)}", dialect)
        chosen = Options(
            max_events=max_events,
            max_open_units=max_open_units,
            max_diagnostics=max_diagnostics,
            max_event_bytes=max_event_bytes,
            max_argument_bytes=max_argument_bytes,
            trust_done=trust_done,
            stop_reasons={} if stop_reasons is None else stop_reasons,
            strict=strict,
            fail_on=fail_on,
            tolerate=tolerate,
        )
        switches = {
            "streamed": streamed,
            "offers_tools": offers_tools,
            "resumes": resumes,
            "asks_for_audio": asks_for_audio,
            "asks_for_json": asks_for_json,
        }
        for name, switch in switches.items():
            if not isinstance(switch, bool | None):
                raise misuse(name, "True, False or None", switch)
        for name, count in {"choices": choices, "token_limit": token_limit}.items():
            if count is not None and count_of(count) is None:
                raise misuse(name, "a whole number of at least 1", count)
        request = RequestInfo(
            None,
            bool(streamed),
            choices,
            token_limit,
            bool(offers_tools),
            resumes,
            asks_for_audio=bool(asks_for_audio),
            asks_for_json=bool(asks_for_json),
        )
        readable = () if streamed is None else framings_of(DIALECTS[dialect], streamed)
        expected = readable[0] if streamed else None
        self._audit: Audit | None = Audit(
            DIALECTS[dialect], chosen, expected, request, readable=readable
        )

    def push(self, event: object) -> Self:
        """Take one decoded event or whole reply: a dict, or an official SDK's object."""
        self._running().push(_plain(event))
        return self

    def feed(self, data: bytes | bytearray | memoryview) -> Self:
        """Take the next bytes of the body, uncompressed. They may be cut anywhere."""
        audit = self._running()
        if not isinstance(data, _BYTES):
            raise misuse("feed's argument", "bytes", type(data))
        audit.feed(bytes(data))
        return self

    def finish(self, cause: str = "iterator_end", *, status: int | None = None) -> Report:
        """Give the verdict. `cause` says why the reading stopped, and `status` is HTTP's."""
        audit = self._running()
        if cause not in tuple(FinishCause):
            raise misuse("cause", f"one of {', '.join(FinishCause)}", cause)
        if status is not None and not (isinstance(status, int) and 100 <= status <= 999):
            raise misuse("status", "an HTTP status", status)
        self._audit = None
        return audit.finish(FinishCause(cause), status)

    def _running(self) -> Audit:
        if self._audit is None:
            raise AuditorError(
                "already_finished", "this auditor is finished: use one for each reply"
            )
        return self._audit


def _plain(event: Any) -> Any:
    if isinstance(event, Mapping):
        return dict(event)
    if hasattr(event, "model_dump"):
        return event.model_dump(mode="json", by_alias=True, exclude_none=True, warnings=False)
    if event is None or isinstance(event, list | int | float):
        return event  # JSON that a provider can send: its fault, not the caller's
    raise misuse("push's argument", "a dict or an SDK's event (feed takes bytes)", type(event))
