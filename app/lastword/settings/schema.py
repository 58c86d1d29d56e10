"""Every setting, with its default. docs/settings.md describes them."""

from typing import Annotated, Any

from pydantic import BaseModel, ByteSize, ConfigDict, Field, model_validator

from lastword.settings.fields import (
    BaseUrl,
    CaFile,
    Count,
    DialectName,
    Number,
    SaidOutcome,
    Seconds,
    Size,
    UpstreamName,
    one_of,
)

MODES = ("observe",)
DEFAULT_UPSTREAM = "default"
BUILT_IN_UPSTREAMS = {
    "openai": {"base_url": "https://api.openai.com", "dialect": "openai-responses"},
    "anthropic": {"base_url": "https://api.anthropic.com", "dialect": "anthropic-messages"},
    "gemini": {"base_url": "https://generativelanguage.googleapis.com", "dialect": "gemini"},
}


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True)


class Policy(Section):
    """What can be set at the top for all upstreams, and again for any one of them."""

    mode: Annotated[str, one_of(MODES)] = "observe"
    connect_timeout: Seconds = 10
    first_byte_timeout: Seconds | None = None
    idle_timeout: Seconds = 600
    trailing_timeout: Seconds = 60
    client_timeout: Seconds = 600
    ca_file: CaFile | None = None


class UpstreamSettings(Policy):
    base_url: BaseUrl
    dialect: DialectName | None = None
    trust_done: bool = False
    stop_reasons: dict[str, SaidOutcome] = {}


class Settings(Policy):
    host: Annotated[str, Field(min_length=1)] = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535), Number] = 8080
    workers: Annotated[int, Field(ge=1, le=256), Number] = 1
    max_request_bytes: Size = ByteSize(128 << 20)
    max_models: Count = 200
    upstreams: dict[UpstreamName, UpstreamSettings] = {}

    @model_validator(mode="before")
    @classmethod
    def _add_built_in_upstreams(cls, given: dict[str, Any]) -> dict[str, Any]:
        upstreams = given.get("upstreams", {})
        if not isinstance(upstreams, dict):
            return given
        merged = {**BUILT_IN_UPSTREAMS, **upstreams}
        for name, built_in in BUILT_IN_UPSTREAMS.items():
            if isinstance(merged[name], dict):
                merged[name] = built_in | merged[name]
        return given | {"upstreams": merged}

    def upstream(self, name: str) -> UpstreamSettings:
        """An upstream's settings, with the top level's wherever it has none of its own."""
        own = self.upstreams[name]
        inherited = Policy.model_fields.keys() - own.model_fields_set
        return own.model_copy(update={key: getattr(self, key) for key in inherited})
