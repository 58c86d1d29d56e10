"""A codec writes a dialect's requests and assembles its replies. The auditor judges them."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from lastword_auditor.wire import Endpoint, RequestInfo, dig, find_endpoint, has_version
from lastword_harness.content.messages import SessionMessage, ToolResultPart, ToolUsePart
from lastword_harness.models.base import ModelRequest
from lastword_harness.models.codecs.assembler import Assembler
from lastword_harness.models.codecs.attachments import with_files_taken
from lastword_harness.models.codecs.fitting import fitted, takes_sampling, warn_once
from lastword_harness.models.codecs.fragments import Json
from lastword_harness.models.profile import ALL_FILES, UNKNOWN, FileKind, Profile
from lastword_harness.support.large_json import write

# Providers refuse half a surrogate pair, even escaped.
AS_UTF_8 = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


@dataclass(frozen=True, slots=True, kw_only=True)
class WireRequest:
    path: str  # after the API's version
    query: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)  # the dialect's own, with no key
    body: dict[str, Any]
    source: str = ""  # the upstream and model
    prefix: str = ""  # a digest of what the reply will be bound to, where the provider binds it
    # Our tools' names, by those that were sent in their place.
    tool_names: Mapping[str, str] = field(default_factory=dict)
    files_left_out: Sequence[str] = ()  # their labels

    def content(self) -> bytes:
        return write(self.body, AS_UTF_8)

    def as_audited(self, content: bytes) -> tuple[Endpoint, RequestInfo]:
        """Its endpoint and what it asks for, read from `content()` as a relayed request's are."""
        endpoint = find_endpoint("POST", self.path, self.query)
        assert endpoint is not None, "a codec writes only generation requests"
        return endpoint, endpoint.read_request(self.path, content)


class Codec(ABC):
    dialect: ClassVar[str]
    version: ClassVar[str] = "v1"  # the path's first segment, unless the base URL has one
    assembler: ClassVar[type[Assembler]]
    thinking_at: ClassVar[tuple[tuple[str, ...], ...]]  # where a body can turn it on or off
    files: ClassVar[Sequence[FileKind]] = ALL_FILES  # those that it has a part for

    def encode(
        self,
        request: ModelRequest,
        model: str,
        source: str,
        stream: bool = True,
        profile: Profile = UNKNOWN,
    ) -> WireRequest:
        """`source` names the upstream and model, and decides which native data may go back."""
        kinds = self.files if profile["files"] is None else profile["files"]
        request, left_out = with_files_taken(request, kinds)
        request, names = fitted(request, profile)
        wire = self._encode(request, model, source, stream, profile)
        options = request.options
        if (options.temperature, options.top_p) != (None, None):
            # Only the body tells whether the model will think, since `extra` has a say.
            said = (dig(wire.body, *path) for path in self.thinking_at)
            if not takes_sampling(profile, next((one for one in said if one is not None), None)):
                warn_once()
                request = replace(request, options=replace(options, temperature=None, top_p=None))
                wire = self._encode(request, model, source, stream, profile)
        return replace(wire, source=source, tool_names=names, files_left_out=left_out)

    @abstractmethod
    def _encode(
        self, request: ModelRequest, model: str, source: str, stream: bool, profile: Profile
    ) -> WireRequest: ...

    def native_items(self, message: SessionMessage, source: str) -> list[Any] | None:
        native = message.get("native")
        if native and (native["dialect"], native["source"]) == (self.dialect, source):
            return native["items"]
        return None


def with_extra(body: Json, extra: Mapping[str, Any]) -> Json:
    """Objects are merged, `tools` are added to ours, and None takes a field out."""
    merged = dict(body)
    for key, value in extra.items():
        ours = merged.get(key)
        if value is None:
            merged.pop(key, None)
        elif isinstance(ours, dict) and isinstance(value, Mapping):
            merged[key] = with_extra(ours, value)
        else:
            merged[key] = [*ours, *value] if key == "tools" and ours else value
    return merged


def arguments_text(call: ToolUsePart) -> str:
    return AS_UTF_8.encode(call["input"])


def in_words(part: ToolUsePart | ToolResultPart) -> str:
    """For where a call or a result can't stand."""
    if part["type"] == "tool_use":
        return f"[Called {part['name']} with {arguments_text(part)}]"
    verb = "failed" if part.get("isError") else "returned"
    return f"[The tool {part['name']} {verb}: {part['content']}]"


def path_below(base_path: str, codec: Codec, wire: WireRequest, profile: Profile) -> str:
    """People give a base URL with or without a version."""
    if (prefix := profile["path_prefix"]) is None:
        prefix = "" if has_version(base_path) else f"/{codec.version}"
    return prefix + wire.path


def query_of(base_query: str, wire: WireRequest, profile: Profile) -> str:
    is_wanted = profile["api_version"] and "api-version=" not in base_query
    version = f"api-version={profile['api_version']}" if is_wanted else ""
    return "&".join(filter(None, (base_query, version, wire.query)))
