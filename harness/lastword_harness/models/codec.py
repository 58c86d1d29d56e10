"""A codec writes a dialect's requests and assembles its replies. The auditor judges them."""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from lastword_auditor.wire import Endpoint, RequestInfo, dig, find_endpoint
from lastword_harness.json_writing import write
from lastword_harness.messages import Message, Part, Source
from lastword_harness.models.attachments import files_not_taken
from lastword_harness.models.base import DeltaKind, ModelRequest
from lastword_harness.models.fitting import fitted
from lastword_harness.models.profile import ALL_FILES, UNKNOWN, FileKind, Profile
from lastword_harness.models.sampling import takes_sampling, warn_once

# Providers refuse half a surrogate pair, even escaped.
AS_UTF_8 = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


@dataclass(frozen=True, slots=True, kw_only=True)
class WireRequest:
    path: str  # after the API's version
    query: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)  # the dialect's own, with no key
    body: dict[str, Any]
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


@dataclass(frozen=True, slots=True, kw_only=True)
class Assembled:
    parts: list[Part]  # text, and the calls that the client must run, in order
    thinking: str = ""
    # The whole reply in the provider's form, if any of it must go back verbatim.
    native: list[Any] | None = None
    has_cut_call: bool = False  # it is not among the parts
    sources: Iterable[Source] = ()  # as they came, repeats too


class Assembler(ABC):
    """Builds one reply. It is given whatever came, so it must not assume a sound stream.

    Where it can't take all that the reply says, it raises `Unreadable`.
    """

    max_values: float = math.inf  # in the arguments of its calls

    def __init__(self, only_one_asked: bool = False) -> None:  # noqa: B027
        """Unless exactly one choice was asked for, only the first is read."""

    @abstractmethod
    def take(self, event: dict[str, Any]) -> Iterable[tuple[DeltaKind, str]]:
        """The thinking, text and parts of calls in one event, or in a whole unstreamed reply."""

    @abstractmethod
    def finish(self) -> Assembled:
        """A call whose arguments are not whole JSON is left out. They are never repaired."""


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
        left_out = files_not_taken(request.messages, self.files_taken(profile))
        return replace(wire, tool_names=names, files_left_out=left_out)

    def files_taken(self, profile: Profile) -> Sequence[FileKind]:
        return self.files if profile["files"] is None else profile["files"]

    @abstractmethod
    def _encode(
        self, request: ModelRequest, model: str, source: str, stream: bool, profile: Profile
    ) -> WireRequest: ...

    def native_items(self, message: Message, source: str) -> list[Any] | None:
        native = message.get("native")
        if native and (native["dialect"], native["source"]) == (self.dialect, source):
            return native["items"]
        return None
