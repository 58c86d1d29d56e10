"""What a tool returned or raised, as a model reads it."""

import functools
import inspect
import re
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pydantic
import pydantic_core

from lastword_harness.content.files import (
    File,
    inline_text,
    label_of,
    media_type_of,
    named,
    type_by_signature,
)
from lastword_harness.content.messages import Attachment
from lastword_harness.errors import HarnessError, ToolError
from lastword_harness.support.redaction import redact
from lastword_harness.tools.records import as_data
from lastword_harness.tools.schemas import MAX_PROBLEMS, shortened

MAX_FILES = 20  # in one result
_BYTES_LITERAL = re.compile(r"""\bb'(?:[^'\\]++|\\.)*+'|\bb"(?:[^"\\]++|\\.)*+\"""")
_ADDRESS = re.compile(r"<([\w.]++)(?:[^<>]|<\w+>){0,300} at 0x[0-9A-Fa-f]+>")
_ANYTHING: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(Any)


@dataclass(frozen=True, slots=True)
class ToolOutput:
    text: str  # it names each file where that stood
    files: Sequence[Attachment] = ()


class RedactedError(ToolError):
    """Stands for an exception whose words held a secret. Its note is that one's traceback."""

    def __init__(self, words: str, type_name: str, trace: str) -> None:
        super().__init__(words)
        self.type_name = type_name
        self.add_note(trace)


def as_output(value: Any) -> ToolOutput:
    if isinstance(value, ToolOutput):
        return value
    files: list[Attachment] = []
    text = _as_text(as_data(value), files)
    return ToolOutput(text, tuple(files))


def giving_output(
    function: Callable[..., Any],
    arguments: Callable[..., tuple[Sequence[Any], Mapping[str, Any]]] = lambda *given: (given, {}),
) -> Callable[..., Any]:
    """Its arguments are made, and its result is read, where it runs.

    A validator or a generator may block, and a cursor belongs to its thread.
    """

    @functools.wraps(function)
    def run(*given: Any) -> Any:
        args, kwargs = arguments(*given)
        value = function(*args, **kwargs)
        return once_awaited(value) if inspect.isawaitable(value) else as_output(value)

    async def once_awaited(value: Awaitable[Any]) -> ToolOutput:
        return as_output(await value)

    @functools.wraps(function)
    async def run_async(*given: Any) -> Any:
        return await run(*given)

    return run_async if inspect.iscoroutinefunction(function) else run


def redacted(output: ToolOutput, secrets: Collection[str]) -> ToolOutput:
    """It may decode large files, so it is not for the event loop."""
    files = tuple(_redacted_file(file, secrets) for file in output.files)
    return ToolOutput(redact(output.text, secrets), files)


def mention(file: Attachment, files: list[Attachment]) -> str:
    """Adds it to a result's files, and gives the words that stand for it in the text."""
    if len(files) >= MAX_FILES:
        return f"[Not shown: {label_of(file)}. A result can have {MAX_FILES} files.]"
    files.append(file)
    return f"[Attached: {label_of(file)}]"


def is_fault(error: BaseException) -> bool:
    """Whether its words were never meant for the model."""
    return isinstance(error, RedactedError) or not isinstance(error, ToolError)


def type_name(error: BaseException) -> str:
    return error.type_name if isinstance(error, RedactedError) else type(error).__name__


def failure_text(name: str, error: BaseException) -> str:
    """Any other exception's words are for the log. They have held a database's password."""
    return str(error) if isinstance(error, ToolError) else f"{name} failed: {type(error).__name__}"


def invalid_input(problems: Iterable[str]) -> str:
    return f"Invalid input: {'; '.join(map(shortened, islice(problems, MAX_PROBLEMS)))}"


def _redacted_file(file: Attachment, secrets: Collection[str]) -> Attachment:
    text = inline_text(file) if file["type"] == "file" else None
    if text and (hidden := redact(text, secrets)) != text:
        file = File(hidden.encode(), name=file.get("name"), media_type=media_type_of(file)).part
    elif not file["url"].startswith("data:"):
        file = file.copy()
        file["url"] = redact(file["url"], secrets)
    return named(file, redact(file.get("name", ""), secrets))


def _as_text(value: Any, files: list[Attachment]) -> str:
    if isinstance(value, str):
        return value
    try:
        if (plain := _without_files(value, files)) is not value and isinstance(plain, str):
            return plain
        text = pydantic_core.to_json(value, fallback=_refuse_files, inf_nan_mode="null").decode()
    except ValueError:  # it holds a file, or bytes that are no text, or can't be JSON at all
        return _as_text_with_files(value, files)
    if '"%PDF-' not in text:  # a PDF's bytes can be valid text
        return text
    lifted = _as_text_with_files(value, files)
    return lifted if files else text


def _as_text_with_files(value: Any, files: list[Attachment]) -> str:
    """The tool did its work, so nothing here may look like a failure."""
    try:
        plain = _lifted(_ANYTHING.dump_python(value, warnings=False), files)
        return pydantic_core.to_json(plain, fallback=_stand_in, inf_nan_mode="null").decode()
    except (ValueError, RecursionError):
        try:
            return _described(value, repr)
        except RecursionError:
            return "The tool ran, but its result is nested too deeply to show."


def _refuse_files(value: Any) -> Any:
    if isinstance(value, File | memoryview):
        raise ValueError
    return _stand_in(value)


def _stand_in(value: Any) -> Any:
    """For what JSON has no form for. A row may be inside a dataclass or a model."""
    data = as_data(value, in_object=True)
    return _described(value) if data is value else data


def _described(value: Any, show: Callable[[Any], str] = str) -> str:
    """An object's own words, such as a database row's, can spell out the bytes that it holds."""
    words = _BYTES_LITERAL.sub(lambda m: "[binary data]" if "\\x" in m[0] else m[0], show(value))
    return _ADDRESS.sub(r"[The tool ran, but this \1 can't be shown as data.]", words)


def _lifted(value: Any, files: list[Attachment]) -> Any:
    if isinstance(value, Mapping):
        return {key: _lifted(item, files) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_lifted(item, files) for item in value]
    return _without_files(value, files)


def _without_files(value: Any, files: list[Attachment]) -> Any:
    if isinstance(value, File):
        return mention(value.part, files)
    if not isinstance(value, bytes | bytearray | memoryview):
        return value
    data = bytes(value)
    try:
        return mention(File(data).part, files) if type_by_signature(data) else data.decode()
    except (HarnessError, UnicodeDecodeError):
        return f"[Not shown: {len(data)} bytes of binary data.]"
