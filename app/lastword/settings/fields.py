"""The kinds of value that settings take. Each check says what it expected."""

import importlib.util
import re
import ssl
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import httpx
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    SecretStr,
    ValidationInfo,
)

from lastword.net.headers import TOKEN, can_cross
from lastword.settings.text_files import expand_home
from lastword_auditor.wire import DIALECTS, PREFILLS, SAYABLE, mistake_in

# The first path segments of the service's own routes.
OWN_SEGMENTS = frozenset(
    {"api", "chat", "docs", "favicon.ico", "healthz", "metrics", "openapi.json", "readyz", "static"}
)
DEFAULT_SEGMENTS = frozenset({"v1", "v1beta"})


MIN_TOKEN_LENGTH = 16
NO_LIST = "none"  # for `price_list`


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True)


@dataclass(frozen=True, slots=True)
class Target:
    """An upstream, and perhaps a model there. It is written `upstream` or `upstream/model`."""

    upstream: str
    model: str | None = None

    def __str__(self) -> str:
        return f"{self.upstream}/{self.model}" if self.model else self.upstream


def one_of(words: Iterable[str]) -> BeforeValidator:
    return BeforeValidator(lambda value: _word(value, words))


def _word(value: Any, words: Iterable[str]) -> str:
    word = value.strip().lower() if isinstance(value, str) else None
    if word is None or word not in words:
        raise ValueError(f"expected one of {', '.join(words)}, not {value!r}")
    return word


def _continuation(value: Any) -> bool | str:
    word = _word(str(value), ("true", "false", *PREFILLS))
    return word if word in PREFILLS else word == "true"


def _code(value: Any, info: ValidationInfo) -> Any:
    code = value.strip().lower() if isinstance(value, str) else value
    if mistake := mistake_in(info.field_name or "", code):
        raise ValueError(mistake)
    return code


def _not_a_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"expected a number, not {str(value).lower()}")
    return value


def _price_list(name: str) -> str:
    from lastword_harness.models.catalogue import listed_providers  # late, as in `_profile`

    if (name := name.lower()) == NO_LIST:
        return name
    return _word(name, [NO_LIST, *(each.id for each in listed_providers())])


def _name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", name, re.ASCII):
        raise ValueError("expected a name of up to 64 letters, digits, '-', '_' and '.'")
    return name


def _upstream_name(name: str) -> str:
    if _name(name) in OWN_SEGMENTS | DEFAULT_SEGMENTS:
        raise ValueError(f"/{name} is one of Lastword's own routes: choose another name")
    return name


def _base_url(text: str) -> str:
    # These messages never quote the value, which may hold a key.
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        url = httpx.URL()
    usable = url.host and " " not in text and (url.port or 0) <= 65535
    if url.scheme not in ("http", "https") or not usable:
        raise ValueError("expected a URL such as https://api.example.com")
    if url.userinfo or url.query or url.fragment:
        raise ValueError("expected a URL with no user name, password, query or fragment")
    return str(url).rstrip("/")


def located(path: Path, info: ValidationInfo) -> Path:
    if "-----BEGIN" in str(path):  # a message would quote it, and it may be a key
        raise ValueError("expected a file's path, not its content")
    return Path((info.context or {}).get("folder", ""), expand_home(path)).absolute()


def _ca_file(path: Path, info: ValidationInfo) -> Path:
    path = located(path, info)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
    except OSError as error:
        why = "it holds none" if isinstance(error, ssl.SSLError) else error.strerror
        raise ValueError(f"expected a file of PEM certificates at {path}: {why}") from None
    return path


def _as_list(value: Any) -> Any:
    """A variable gives its items with commas or spaces between them."""
    if isinstance(value, str):
        return value.replace(",", " ").split()
    if not isinstance(value, list | tuple):
        raise ValueError('expected a list, such as ["a", "b"]')
    return value


def to_target(value: Any) -> Target:
    if not isinstance(value, str) or not value.strip():
        raise ValueError('expected "UPSTREAM" or "UPSTREAM/MODEL"')
    upstream, _, model = value.partition("/")
    return Target(upstream.strip(), model.strip() or None)


def _model_target(value: Any) -> Target:
    if not isinstance(value, str) or not all(part.strip() for part in value.partition("/")):
        raise ValueError(f'expected "UPSTREAM/MODEL", such as "openai/gpt-5-mini", not {value!r}')
    return to_target(value)


def _database(text: str, info: ValidationInfo) -> SecretStr:
    """A URL, in the one spelling that the store takes. It may hold a password."""
    scheme, separator, rest = text.partition("://")
    backend = scheme.lower().partition("+")[0]
    if separator and backend in ("postgres", "postgresql"):
        if re.fullmatch(r"([^@/]*(:[^@]*)?@)?(\[[^]]*\]|[^:/?@]*)(:\d+)?([/?].*)?", rest):
            return SecretStr(f"postgresql://{rest}")
    elif not separator or (backend == "sqlite" and rest.startswith("/")):
        name = rest[1:] if separator else text
        if name and ":memory:" not in name and not re.search(r"[?=@]", name):
            folder = (info.context or {}).get("database_folder", "")
            return SecretStr(f"sqlite:///{Path(folder, expand_home(name)).absolute()}")
    raise ValueError("expected sqlite:///FILE, or postgresql://USER:PASSWORD@HOST/NAME")


def _jwt_secret(value: Any) -> SecretStr:
    if not isinstance(value, str) or len(value.strip()) < 32:
        raise ValueError("expected at least 32 characters")
    return SecretStr(value.strip())


def _jwks_url(text: str) -> str:
    loopback = r"http://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?/"
    if not re.match(rf"https://[\w.-]+(:\d+)?/|{loopback}", text, re.IGNORECASE):
        raise ValueError("expected an https:// URL: whoever can change the keys can be any user")
    return text


def _path_pattern(path: str) -> str:
    if not re.fullmatch(r"[/*][^\s?#]{0,299}", path):
        raise ValueError("expected a path with no query, such as /generate or /models/*/run")
    return path


def _variable_name(name: str) -> str:
    # Capitals alone, so that a key which was put here by mistake is never quoted as a name.
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
        raise ValueError("expected a variable's name in capitals, such as MY_KEY, not its value")
    return name


def _aws_region(name: str) -> str:
    if not re.fullmatch(r"[a-z]+(-[a-z]+)+-\d+", name, re.ASCII):
        raise ValueError("expected a region such as us-east-1")
    if importlib.util.find_spec("botocore") is None:
        raise ValueError("signing needs botocore: install Lastword with its extra, lastword[aws]")
    return name


def to_token(value: Any) -> SecretStr:
    token = value.strip() if isinstance(value, str) else ""
    if len(token) < MIN_TOKEN_LENGTH or not re.fullmatch(r"[\w.~+/=-]+", token, re.ASCII):
        raise ValueError(
            f"expected at least {MIN_TOKEN_LENGTH} letters, digits or . _ ~ + / = -, "
            "such as the output of `lastword token --new`"
        )
    return SecretStr(token)


def _root_path(text: str) -> str:
    path = "/" + text.strip("/")
    if path == "/":
        return ""
    if not re.fullmatch(r"(/\.*[\w~-][\w.~-]*)+", path, re.ASCII):
        raise ValueError(f"expected a path such as /llm, not {text!r}")
    return path


def _origin(text: str) -> str:
    origin = text.lower().rstrip("/")
    if not re.fullmatch(r"[a-z][a-z0-9+.-]*://[\w.:\[\]-]+", origin, re.ASCII):
        raise ValueError(f"expected an origin such as https://app.example.com, not {text!r}")
    return re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", origin)


def _host(text: str) -> str:
    if not re.fullmatch(r"\*|[\w.-]+|\[[0-9a-fA-F:.]+\]", text, re.ASCII):
        raise ValueError(f"expected a host's name with no scheme or port, or *, not {text!r}")
    return text.lower()


def _header_name(text: str) -> str:
    name = text.lower().encode()
    if not (re.fullmatch(TOKEN, name) and can_cross(name)):
        raise ValueError(f"expected the name of a header that a proxy can pass on, not {text!r}")
    return text.lower()


def _profile(given: Any) -> Any:
    from lastword_harness.models.profiles import checked_profile  # see `UpstreamSettings.profile`

    return checked_profile(given)


def _profiles(given: dict[str, Any]) -> dict[str, Any]:
    if any("key_header" in profile for pattern, profile in given.items() if pattern != "*"):
        raise ValueError('key_header is the same for all models: expected it under "*"')
    return given


Listed = BeforeValidator(_as_list)
Number = BeforeValidator(_not_a_boolean)
Trimmed = BeforeValidator(lambda value: value.strip() if isinstance(value, str) else value)
Switch = Annotated[bool, Trimmed]
Continuation = Annotated[bool | str, BeforeValidator(_continuation)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False), Number]
Days = Seconds
Count = Annotated[int, Field(ge=1), Number]
Size = Annotated[ByteSize, Field(gt=0), Number]
UpstreamName = Annotated[str, AfterValidator(_upstream_name)]
BaseUrl = Annotated[str, AfterValidator(_base_url)]
CaFile = Annotated[Path, Trimmed, AfterValidator(_ca_file)]
SecretFile = Annotated[Path, Trimmed, AfterValidator(located)]
DialectName = Annotated[str, one_of(DIALECTS)]
PathPattern = Annotated[str, AfterValidator(_path_pattern)]
DialectOrNone = Annotated[str, one_of((*DIALECTS, "none"))]
Targets = Annotated[tuple[Annotated[Target, BeforeValidator(to_target)], ...], Listed]
VariableName = Annotated[str, AfterValidator(_variable_name)]
AwsRegion = Annotated[str, AfterValidator(_aws_region)]
Token = Annotated[SecretStr, BeforeValidator(to_token)]
RootPath = Annotated[str, AfterValidator(_root_path)]
Origin = Annotated[str, AfterValidator(_origin)]
HostName = Annotated[str, AfterValidator(_host)]
HeaderName = Annotated[str, AfterValidator(_header_name)]
ModelTarget = Annotated[Target, BeforeValidator(_model_target)]
DatabaseUrl = Annotated[SecretStr, BeforeValidator(lambda v, info: _database(str(v).strip(), info))]
JwtSecret = Annotated[SecretStr, BeforeValidator(_jwt_secret)]
JwksUrl = Annotated[str, AfterValidator(_jwks_url)]
AgentName = Annotated[str, AfterValidator(_name)]
Codes = Annotated[tuple[Annotated[str, BeforeValidator(_code)], ...], Listed]
Profiles = Annotated[
    dict[str, Annotated[Any, AfterValidator(_profile)]],
    Field(max_length=100),
    AfterValidator(_profiles),
]
PriceList = Annotated[str, AfterValidator(_price_list)]
Dollars = Annotated[float, Field(ge=0, le=1_000_000), Number]
SaidOutcome = Annotated[str, one_of(SAYABLE)]
