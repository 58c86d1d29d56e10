"""The table `[agents.NAME]`. docs/agents.md describes it."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, model_validator

from lastword.settings.fields import (
    Count,
    Listed,
    ModelTarget,
    Number,
    Seconds,
    Section,
    Size,
    Switch,
    one_of,
)

Schema = dict[str, Any]
NonNegative = Annotated[int, Field(ge=0), Number]
Verbatim = Annotated[str, StringConstraints(strip_whitespace=False)]


def _claim_rule(rule: dict[str, Any]) -> dict[str, Any]:
    """An empty one would let everybody in."""
    if not rule:
        raise ValueError('expected at least one claim, such as { role = "staff" }')
    for name, wanted in rule.items():
        values = wanted if isinstance(wanted, list) else [wanted]
        if isinstance(wanted, dict):
            _claim_rule(wanted)
        elif not (values and all(isinstance(value, str | int) for value in values)):
            raise ValueError(f"{name}: expected text, a whole number, true, or a list of them")
    return rule


ClaimRule = Annotated[dict[str, Any], AfterValidator(_claim_rule)]


class TextSource(Section):
    """Exactly one of these says what it is."""

    text: str | None = None
    file: str | None = None
    function: str | None = None

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if [self.text, self.file, self.function].count(None) != 2:
            raise ValueError("expected exactly one of text, file and function")
        return self


class LayerSettings(TextSource):
    name: str | None = None
    cache: Switch = False


class ResourceSettings(TextSource):
    name: str
    description: str = ""
    mode: Annotated[str, one_of(("attach", "tool"))] = "attach"


class BrowserToolSettings(Section):
    name: str
    description: str = ""
    input_schema: Schema = {"type": "object", "properties": {}}


class HttpToolSettings(BrowserToolSettings):
    url: str
    method: str = "POST"
    headers: dict[str, str] = {}
    timeout: Seconds | None = None


class McpSettings(Section):
    url: str | None = None
    headers: dict[str, str] = {}
    command: list[str] | None = None
    env: dict[str, str] = {}
    prefix: str = ""
    only: list[str] | None = None
    needs_approval: Any = False
    approvers: ClaimRule | None = None
    read_only: Any = False
    optional: Switch = False
    timeout: Seconds | None = None


def _layers(value: Any) -> Any:
    given = value if isinstance(value, list) else [value]
    return [{"text": layer} if isinstance(layer, str) else layer for layer in given]


def _thinking(value: Any) -> Any:
    if not isinstance(value, bool | int | str):
        raise ValueError('expected true, a number of tokens, or an effort such as "low"')
    if not isinstance(value, str):
        return value
    # Any other word goes to the provider as an effort.
    word = value.strip().lower()
    return int(word) if word.isdecimal() else {"true": True, "false": False}.get(word, word)


def _tool_choice(value: Any) -> Any:
    """Anything but these three is a tool's name, whose case matters."""
    word = value.strip().lower() if isinstance(value, str) else None
    return word if word in ("auto", "none", "required") else value


class AgentSettings(Section):
    """What is set here replaces what `object` has, except that tools and resources are added."""

    object: str | None = None
    model: ModelTarget | None = None
    prompt: Annotated[list[LayerSettings], BeforeValidator(_layers)] | None = None
    tools: Annotated[list[str], Listed] = []
    http_tools: list[HttpToolSettings] = []
    browser_tools: list[BrowserToolSettings] = []
    mcp: list[McpSettings] = []
    delegates: Annotated[list[str], Listed] = []
    description: str = ""  # for agents that delegate to it
    public: Switch = False  # clients may ask it although it is another's delegate
    output: str | Schema | None = None
    summarise: Switch | None = None
    resources: list[ResourceSettings] = []
    needs_approval: Annotated[list[str], Listed] = []
    approvers: dict[str, ClaimRule] = {}  # by tool
    read_only: Annotated[list[str], Listed] = []
    require_claims: ClaimRule | None = None
    reset_step: Switch = False
    page_tools: Switch | None = None  # unset, only AG-UI's are taken
    page_context: Switch = False

    # The harness's `ModelOptions`.
    max_tokens: Count | None = None
    temperature: Annotated[float, Field(ge=0, allow_inf_nan=False), Number] | None = None
    top_p: Annotated[float, Field(ge=0, le=1), Number] | None = None
    stop: list[Verbatim] | None = None
    thinking: Annotated[bool | int | str, BeforeValidator(_thinking)] | None = None
    tool_choice: Annotated[str, BeforeValidator(_tool_choice)] | None = None
    extra: dict[str, Any] | None = None

    # The harness's `Limits`.
    max_tool_rounds: Count | None = None
    max_turn_tokens: Count | None = None
    context_tokens: Count | None = None
    tool_timeout: Seconds | None = None
    max_tool_output: Count | None = None
    retries: Annotated[NonNegative, Field(le=20)] | None = None
    max_pauses: NonNegative | None = None
    max_reply_values: Count | None = None
    input_check_timeout: Seconds | None = None
    max_corrections: NonNegative | None = None
    max_tool_file_bytes: Annotated[Size, AfterValidator(int)] | None = None
    max_depth: NonNegative | None = None
    max_delegations: Count | None = None

    @property
    def asks_for_claims(self) -> bool:
        return bool(self.require_claims or self.approvers or any(m.approvers for m in self.mcp))

    @property
    def is_guarded(self) -> bool:
        return self.asks_for_claims or bool(self.needs_approval)

    @model_validator(mode="after")
    def _has_a_model(self) -> Self:
        if self.model is None and self.object is None:
            raise ValueError('expected model = "UPSTREAM/MODEL", or object = "FILE.py:NAME"')
        return self
