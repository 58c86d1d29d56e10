"""Every setting, with its default. docs/settings.md describes them."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import ByteSize, Field, PrivateAttr, ValidationInfo, model_validator

from lastword.settings.agents import AgentSettings
from lastword.settings.certificate import CertFile, KeyFile
from lastword.settings.fields import (
    DEFAULT_SEGMENTS,
    AgentName,
    AwsRegion,
    BaseUrl,
    CaFile,
    Codes,
    Continuation,
    Count,
    DatabaseUrl,
    Days,
    DialectName,
    DialectOrNone,
    Dollars,
    HeaderName,
    HostName,
    JwksUrl,
    JwtSecret,
    Listed,
    ModelTarget,
    Number,
    Origin,
    PathPattern,
    PriceList,
    Profiles,
    RootPath,
    SaidOutcome,
    Seconds,
    SecretFile,
    Section,
    Size,
    Switch,
    Targets,
    Token,
    UpstreamName,
    VariableName,
    one_of,
)
from lastword.settings.text_files import read_secret, secret_in
from lastword_auditor.wire import (
    DEFAULT_DIALECT,
    DIALECTS,
    MAX_RETRY_WAIT_SECONDS,
    PROVIDERS,
    has_version,
)

if TYPE_CHECKING:
    from lastword_harness.models.profile import Profile

MODES = ("observe", "guard", "rescue", "hold")
UNMENDED_MODES = ("observe", "guard")
MENDING_RETRIES = 2  # in `rescue` and `hold`, which are for nothing else
LOG_LEVELS = ("debug", "info", "warning", "error")
DEFAULT_UPSTREAM = DEFAULT_AGENT = "default"
BUILT_IN_UPSTREAMS = {
    name: {"base_url": known.base_url, "dialect": known.dialect, "api_key_env": known.key_variable}
    for name, known in PROVIDERS.items()
}
# Vertex's versions are `@2025…`, and OpenRouter's `@preset/…` can name other models.
_NO_PART_OF_A_NAME = re.compile(r"[^\w.:/@+\[\]-]|\.\.|@preset", re.ASCII | re.IGNORECASE)


class Policy(Section):
    """What can be set at the top for all upstreams, and again for any one of them."""

    mode: Annotated[str, one_of(MODES)] = "guard"
    allow_hold: Switch = False
    keep_alive: Seconds | None = None
    keep_back_timeout: Seconds = 90  # LangChain gives up after 120 s with no event
    max_hold_bytes: Size = ByteSize(128 << 20)

    strict: Switch = False
    fail_on: Codes = ()
    tolerate: Codes = ()
    refuse_unaudited: Switch = False

    capture: Annotated[str, one_of(("off", "failures"))] = "off"
    max_capture_bytes: Size = ByteSize(16 << 20)

    pool_idle_timeout: Seconds = 4  # as in SDKs, since a firewall may forget an older connection
    connect_timeout: Seconds = 10
    first_byte_timeout: Seconds | None = None
    idle_timeout: Seconds | None = None
    progress_timeout: Seconds | None = None
    trailing_timeout: Seconds = 60
    client_timeout: Seconds = 600
    silence_threshold: Seconds = 10
    ca_file: CaFile | None = None

    retries: Annotated[int, Field(ge=0, le=20), Number] | None = None
    retry_empty: Switch = False
    retry_backoff: Seconds = 0.25
    max_retry_wait: Seconds = MAX_RETRY_WAIT_SECONDS
    retry_deadline: Seconds = 900
    retry_budget: Annotated[float, Field(gt=0, le=20), Number] = 0.2
    skip_after: Count = 5
    skip_for: Seconds = 30

    def retries_in(self, mode: str | None) -> int:
        if self.retries is not None:
            return self.retries
        return MENDING_RETRIES if mode in ("rescue", "hold") else 0


class Price(Section):
    """Dollars for a million tokens. Cached input costs what other input does, unless it is said."""

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None
    cache_write_1h: Dollars | None = None


class UpstreamSettings(Policy):
    base_url: BaseUrl
    dialect: DialectName | None = None
    paths: Annotated[dict[PathPattern, DialectOrNone], Field(max_length=100)] = {}
    public: Switch = False
    forward_headers: Annotated[tuple[HeaderName, ...], Listed] = ()
    trust_done: Switch = False
    continuation: Continuation = False
    stop_reasons: dict[str, SaidOutcome] = {}
    api_key_env: VariableName | None = None
    api_key_file: SecretFile | None = None
    aws_region: AwsRegion | None = None
    lend_key: Switch = False
    models: Annotated[tuple[str, ...], Listed] = ()
    fallbacks: Annotated[Targets, Field(max_length=10)] = ()
    profiles: Profiles = {}  # by a pattern for the model
    prices: Annotated[dict[str, Price], Field(max_length=1000)] = {}  # likewise
    price_list: PriceList | None = None

    def key_in(self, environ: Mapping[str, str]) -> str | None:
        """Raises `ValueError` if it is in a file that can't be read."""
        if self.api_key_file is not None:
            return read_secret(self.api_key_file)
        return secret_in(environ, self.api_key_env) if self.api_key_env else None

    def lists(self, model: str) -> bool:
        """A `*` stands for part of one name: a gateway may read `mini-1,big` as two."""
        odd = set(_NO_PART_OF_A_NAME.findall(model))
        return any(
            pattern == "*" or (_matches(model, pattern) and all(mark in pattern for mark in odd))
            for pattern in self.models
        )

    def price(self, model: str) -> Price | None:
        return next((p for pattern, p in self.prices.items() if _matches(model, pattern)), None)

    def profile(self, model: str, dialect: str) -> "Profile":
        # Here, or the workers' supervisor would load the whole harness.
        from lastword_harness.models.profiles import profile_for

        own: Profile = {}
        url = urlsplit(self.base_url)
        for pattern, profile in self.profiles.items():
            if _matches(model, pattern):
                own |= profile
        return profile_for(url.hostname or "", url.path, model, dialect, own)

    def dialect_at(self, path: str) -> str | None:
        """What the first of `paths` that fits says, for a path below the upstream's name."""
        fitting = (p for p in self.paths if _matches(path.rstrip("/"), p.rstrip("/")))
        return self.paths.get(next(fitting, ""))


def _matches(name: str, pattern: str) -> bool:
    """Only `*` is special, since a model's name can hold brackets."""
    return fnmatchcase(name, pattern.replace("[", "[[]").replace("?", "[?]"))


class Settings(Policy):
    host: Annotated[str, Field(min_length=1)] = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535), Number] = 8080
    root_path: RootPath = ""
    tls_cert_file: CertFile | None = None
    tls_key_file: KeyFile | None = None
    workers: Annotated[int, Field(ge=1, le=256), Number] = 1
    max_request_bytes: Size = ByteSize(128 << 20)
    max_request_total_bytes: Size = ByteSize(512 << 20)
    max_json_values: Count = 1_000_000
    max_header_bytes: Size = ByteSize(128 << 10)
    max_connections: Count = 10_000
    header_timeout: Seconds = 75
    # Longer than the 60 s for which most load balancers keep one, so that they close first.
    idle_connection_timeout: Seconds = 75
    queue_timeout: Seconds = 300
    max_hold_total_bytes: Size = ByteSize(1 << 30)
    log_level: Annotated[str, one_of(LOG_LEVELS)] = "warning"
    max_models: Count = 200
    caller_from_user_agent: Switch = False
    shutdown_delay: Annotated[float, Field(ge=0, allow_inf_nan=False), Number] = 0
    shutdown_grace: Annotated[float, Field(ge=0, allow_inf_nan=False), Number] = 30

    access_tokens: Annotated[tuple[Token, ...], Listed] = ()
    access_tokens_file: SecretFile | None = None
    open_access: Switch = False
    allowed_hosts: Annotated[tuple[HostName, ...], Listed] = ()
    allowed_origins: Annotated[tuple[Origin, ...], Listed] = ()
    jwt_secret: JwtSecret | None = None
    jwt_secret_file: SecretFile | None = None
    jwks_url: JwksUrl | None = None
    jwt_audience: str | None = None
    jwt_issuer: str | None = None

    database: Annotated[DatabaseUrl, Field(validate_default=True)] = "lastword.db"  # type: ignore[assignment]
    database_url_file: SecretFile | None = None
    session_retention_days: Days | None = None
    stream_log: Switch = True
    stream_retention_days: Days = 14
    max_stream_records: Count = 1_000_000
    capture_retention_days: Days = 3
    max_captures: Count = 500
    turn_lease: Seconds = 10
    max_chat_bytes: Size = ByteSize(32 << 20)
    max_chat_history_bytes: Size = ByteSize(1 << 30)
    max_chat_fields: Count = 200_000
    max_message_images: Count = 4000
    max_schema_values: Count = 50_000
    schema_check_timeout: Seconds = 20
    max_message_length: Count = 400_000
    max_running_turns: Count | None = None
    max_turns_per_minute: Count | None = None

    model: ModelTarget | None = None  # of the default agent
    upstreams: dict[UpstreamName, UpstreamSettings] = {}
    agents: dict[AgentName, AgentSettings] = {}
    _folder: Path = PrivateAttr(default_factory=Path.cwd)

    @property
    def folder(self) -> Path:
        """The settings file's, to which its paths are relative."""
        return self._folder

    @property
    def configures_access(self) -> bool:
        return bool(self.access_tokens or self.jwt_secret or self.jwks_url)

    @property
    def is_open(self) -> bool:
        return self.open_access and not self.configures_access

    @model_validator(mode="after")
    def _note_folder(self, info: ValidationInfo) -> Self:
        self._folder = Path((info.context or {}).get("folder", "")).absolute()
        return self

    @model_validator(mode="before")
    @classmethod
    def _add_default_agent(cls, given: dict[str, Any]) -> dict[str, Any]:
        agents, model = given.get("agents", {}), given.get("model")
        default = agents.get(DEFAULT_AGENT, {}) if isinstance(agents, dict) else None
        if not (isinstance(model, str) and "/" in model and isinstance(default, dict)):
            return given
        return given | {"agents": agents | {DEFAULT_AGENT: default | {"model": model}}}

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

    def base_path(self, name: str) -> str:
        """What follows Lastword's origin in a client's `base_url` for this upstream."""
        return self.root_path + self._below_root(name)

    def _below_root(self, name: str) -> str:
        upstream = self.upstreams[name]
        dialect = DIALECTS.get(upstream.dialect or "", DEFAULT_DIALECT)
        suffix = "" if upstream.aws_region and not upstream.dialect else dialect.base_suffix
        if name == DEFAULT_UPSTREAM and dialect.root in DEFAULT_SEGMENTS:
            return suffix
        if suffix and (prefix := upstream.profile("", dialect.name)["path_prefix"]) is not None:
            return f"/{name}{prefix}"
        return f"/{name}" if has_version(urlsplit(upstream.base_url).path) else f"/{name}{suffix}"

    def upstream(self, name: str) -> UpstreamSettings:
        """An upstream's settings, with the top level's wherever it has none of its own."""
        own = self.upstreams[name]
        inherited = Policy.model_fields.keys() - own.model_fields_set
        return own.model_copy(update={key: getattr(self, key) for key in inherited})
