"""What one model at one host needs of a request. docs/profiles.md describes each key."""

from collections.abc import Sequence
from typing import Annotated, Literal, TypeAlias, TypedDict, get_args

import msgspec

from lastword_auditor.wire import Dialect

FileKind: TypeAlias = Literal["image", "pdf", "pdf_link"]  # every model takes text
ALL_FILES: tuple[FileKind, ...] = get_args(FileKind)
Effort: TypeAlias = Literal["minimal", "low", "default", "medium", "high", "xhigh", "max"]
_Word: TypeAlias = Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z0-9._-]{0,100}\Z")]
_Segments: TypeAlias = Annotated[str, msgspec.Meta(pattern=r"\A(/[A-Za-z0-9][A-Za-z0-9._-]*)*\Z")]


class Profile(TypedDict, total=False):
    """A key that is left out stays as Lastword's own table has it."""

    # What to look up in place of an alias, or of a gateway's address.
    like_model: str
    like_host: _Word

    path_prefix: _Segments | None  # None: the dialect's version, unless the base URL has one
    api_version: _Word
    key_header: _Word

    efforts: Sequence[Effort] | None  # None: any word is passed on
    takes_budget: bool
    thinking_off: Literal["usual", "disabled", "between_tools", "never"]
    thinking_display: bool
    reasoning_summaries: bool
    echoes_reasoning: bool

    limit_field: Literal["max_tokens", "max_completion_tokens"]
    default_max_tokens: Annotated[int, msgspec.Meta(ge=1)]
    context_window: Annotated[int, msgspec.Meta(ge=1)] | None  # None: as the price list has it
    stream_options: bool
    sampling: Literal["always", "unless_thinking", "if_thinking_off", "never"]

    forces_tools: Literal["always", "without_thinking", "never"]
    effort_with_tools: Literal["any", "unset", "none"]
    plain_schemas: bool
    names_begin_with_letter: bool
    short_call_ids: bool

    files: Sequence[FileKind] | None  # None: all that the dialect has a part for
    pdf_part: Literal["file", "document_url"]
    files_in_results: bool
    cites_documents: bool


# For a model of which nothing is known: no field that only some servers have, and options as given.
UNKNOWN = Profile(
    path_prefix=None,
    api_version="",
    key_header="",
    efforts=None,
    takes_budget=True,
    thinking_off="usual",
    thinking_display=False,
    reasoning_summaries=True,
    echoes_reasoning=False,
    limit_field="max_tokens",
    default_max_tokens=4096,
    context_window=None,
    stream_options=True,  # without it most servers give no usage, and no token cap would hold
    sampling="always",
    forces_tools="always",
    effort_with_tools="any",
    plain_schemas=True,
    names_begin_with_letter=False,
    short_call_ids=False,
    files=None,
    pdf_part="file",
    files_in_results=False,
    cites_documents=False,
)


def credential(profile: Profile, dialect: Dialect, key: str) -> tuple[bytes, bytes]:
    """The header that carries a key."""
    if not (name := profile["key_header"].lower()):
        return dialect.credential(key)
    return name.encode(), (f"Bearer {key}" if name == "authorization" else key).encode()
