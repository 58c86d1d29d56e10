"""The further models that a request can run on its key, such as an advisor or an image tool."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from lastword.net.bodies.long_json import JsonSpan, members_of, parser

UNNAMED = ""  # the provider chooses
MAX_SETTING_KEYS = 300_000  # in a long body. It is a `logit_bias` for a whole vocabulary
_MODEL_KEYS = ("model", "models", "modelid", "modelname", "deploymentid")
_TOOLS_WITH_A_MODEL = ("image_generation", "advisor")
# A conversation quotes models that ran before. Only a tool that it defines can run another.
_CONVERSATIONS = frozenset({"messages", "contents", "input"})
_TOOLS = frozenset({"tools", "tool"})
# What the caller writes for itself or for the model, in words of its own.
_FREE_FORM = (
    *("schema", "parameters", "examples", "toolchoice"),
    *("metadata", "labels", "variables", "documents", "headers"),
)

# A long body's values are sent as they are, so a key counts each time that it comes.
_as_pairs = parser("replace", object_pairs_hook=tuple)
_TOO_LONG_A_NAME = "…" * 2048


def further_models(fields: Mapping[str, Any]) -> Iterator[str]:
    """Wherever a key says so, since providers add such places faster than we could list them."""
    for key, value in fields.items():
        if (name := _folded(key)) in _CONVERSATIONS:
            yield from _in_conversation(_read(value))
        elif key.casefold() != "model":
            yield from _in_setting(name, _read(value))


def _in_conversation(holder: Any) -> Iterator[str]:
    for key, value in _members(holder):
        if (name := key.casefold()) in _TOOLS:
            yield from _in_setting(name, value)
        elif name in ("", "content"):
            yield from _in_conversation(value)


def _in_setting(name: str, setting: Any) -> Iterator[str]:
    if name.endswith(_FREE_FORM):
        return
    if isinstance(setting, str):
        if setting and name.endswith(_MODEL_KEYS):
            yield setting
        return
    needs_model = has_model = False
    for key, value in _members(setting):
        inner = _folded(key)
        if isinstance(value, str):
            needs_model |= inner == "type" and value.startswith(_TOOLS_WITH_A_MODEL)
            has_model |= key == "model" and value != ""
        yield from _in_setting(inner if key else name, value)
    if needs_model and not has_model:
        yield UNNAMED


def _members(tree: Any) -> Iterable[tuple[str, Any]]:
    if not isinstance(tree, JsonSpan):
        return members_of(tree)
    return ((key, _read(value)) for key, value in tree.in_runs(_as_pairs, MAX_SETTING_KEYS))


def _read(value: Any) -> Any:
    if not isinstance(value, JsonSpan) or value.first in b"{[":
        return value
    return value.value() if len(value.view) <= len(_TOO_LONG_A_NAME) else _TOO_LONG_A_NAME


def _folded(key: str) -> str:
    """Servers read a key in any letter case, Go's even with a long s, and in camel or snake."""
    return key.casefold().replace("_", "").replace("-", "")
