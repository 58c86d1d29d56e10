"""One-call audits of iterables. Their items are decoded events, or chunks of bytes."""

from collections.abc import AsyncIterable, AsyncIterator, Collection, Iterable, Iterator, Mapping
from typing import Any, TypedDict, TypeVar, Unpack, overload

from lastword_auditor.auditor import StreamAuditor
from lastword_auditor.errors import BrokenStreamError
from lastword_auditor.options import misuse
from lastword_auditor.report import Report

T = TypeVar("T")


class AuditorOptions(TypedDict, total=False):
    max_events: int
    max_open_units: int
    max_diagnostics: int
    max_event_bytes: int
    max_argument_bytes: int
    trust_done: bool
    stop_reasons: Mapping[str, str] | None
    strict: bool
    fail_on: Collection[str]
    tolerate: Collection[str]
    streamed: bool | None
    choices: int | None
    token_limit: int | None
    offers_tools: bool | None
    resumes: bool | None
    asks_for_audio: bool | None
    asks_for_json: bool | None


def audit_stream(
    stream: Iterable[object], dialect: str, **options: Unpack[AuditorOptions]
) -> Report:
    """Read a stream to its end, and give the verdict. An exception from the stream propagates."""
    auditor = StreamAuditor(dialect, **options)
    if _is_one_item(stream):
        stream = [stream]
    if not isinstance(stream, Iterable):
        raise misuse("stream", "an iterable (audit_async_stream takes async ones)", type(stream))
    for item in stream:
        _take(auditor, item)
    return auditor.finish()


async def audit_async_stream(
    stream: AsyncIterable[object], dialect: str, **options: Unpack[AuditorOptions]
) -> Report:
    """`audit_stream` for an async iterable."""
    auditor = StreamAuditor(dialect, **options)
    if not isinstance(stream, AsyncIterable):
        raise misuse("stream", "an async iterable (audit_stream takes others)", type(stream))
    async for item in stream:
        _take(auditor, item)
    return auditor.finish()


@overload
def ensure_whole(
    stream: AsyncIterable[T], dialect: str, **options: Unpack[AuditorOptions]
) -> AsyncIterator[T]: ...
@overload
def ensure_whole(
    stream: Iterable[T], dialect: str, **options: Unpack[AuditorOptions]
) -> Iterator[T]: ...
def ensure_whole(stream: Any, dialect: str, **options: Unpack[AuditorOptions]) -> Any:
    """Yield a stream's items unchanged, and raise `BrokenStreamError` at its end unless the reply
    was successful. A loop that leaves early raises nothing."""
    auditor = StreamAuditor(dialect, **options)
    if isinstance(stream, AsyncIterable):
        return _watch_async(stream, auditor)
    if isinstance(stream, Iterable) and not _is_one_item(stream):
        return _watch(stream, auditor)
    raise misuse("stream", "a stream (audit_stream takes a whole reply)", type(stream))


def _watch(stream: Iterable[T], auditor: StreamAuditor) -> Iterator[T]:
    for item in stream:
        _take(auditor, item)
        yield item
    _insist(auditor.finish())


async def _watch_async(stream: AsyncIterable[T], auditor: StreamAuditor) -> AsyncIterator[T]:
    async for item in stream:
        _take(auditor, item)
        yield item
    _insist(auditor.finish())


def _is_one_item(value: object) -> bool:
    """A whole body or reply. These are iterable too, but not over events."""
    whole = isinstance(value, bytes | bytearray | memoryview | Mapping)
    return whole or hasattr(value, "model_dump")


def _take(auditor: StreamAuditor, item: object) -> None:
    if isinstance(item, bytes | bytearray | memoryview):
        auditor.feed(item)
    else:
        auditor.push(item)


def _insist(report: Report) -> None:
    if not report.successful:
        raise BrokenStreamError(report)
