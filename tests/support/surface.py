"""The names that the manual shows, as the code has them today: one line for each.

`python -m tests.support.surface` writes them to the snapshot.
"""

import argparse
import contextlib
import enum
import inspect
import re
import tempfile
import typing
from importlib import import_module
from pathlib import Path
from unittest import mock

import msgspec
from markdown_it import MarkdownIt
from pydantic import BaseModel
from pydantic.alias_generators import to_snake

from lastword import cli
from lastword.records.metrics.registry import Metrics
from lastword.records.summary import AttemptSummary, Stream
from lastword.settings import Settings
from tests.e2e import hosted
from tests.support.upstream import Upstream

ROOT = Path(__file__).parents[2]
SNAPSHOT = ROOT / "tests" / "surface.txt"
MODULES = ("lastword_auditor", "lastword_harness", "lastword_harness.testing")


def _words_in_the_manuals_code():
    pages = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
    blocks = [block for page in pages for block in MarkdownIt().parse(page.read_text("utf-8"))]
    tokens = [token for block in blocks for token in (block, *(block.children or ()))]
    code = " ".join(t.content for t in tokens if t.type in ("code_inline", "code_block", "fence"))
    words = re.findall(r"\b[a-zA-Z]\w*", code)
    return {*words, *map(to_snake, words), *re.findall(r"--?[\w-]+", code)}


SHOWN = _words_in_the_manuals_code()


def libraries():
    for name in MODULES:
        module = import_module(name)
        for export in SHOWN.intersection(module.__all__):
            yield from _described(f"{name}.{export}", getattr(module, export))
    events = import_module("lastword_harness.events")
    for kind in typing.get_args(events.Event):
        yield from _described(f"{events.__name__}.{kind.__name__}", kind)
    for name in ("Usage", "from_json", "to_json"):
        yield from _described(f"{events.__name__}.{name}", getattr(events, name))
    usage = events.to_json(events.Done("", events.Usage(*[1] * 6), "stop"))["usage"]
    yield from (f"event done.usage.{key}" for key in usage)
    errors = import_module("lastword_harness.errors")
    yield from (f"{errors.__name__}.{name}" for name in SHOWN.intersection(vars(errors)))


def _described(name, value):
    if inspect.isfunction(value):
        yield "async " * inspect.iscoroutinefunction(value) + name + _arguments(value)
    elif not inspect.isclass(value):
        yield name
    elif issubclass(value, enum.Enum):
        yield from (f"{name}.{member.name} = {member.value}" for member in value)
    elif typing.is_typeddict(value):
        yield from (f"{name}[{key}]" for key in SHOWN.intersection(value.__annotations__))
    else:
        yield name + (_arguments(value.__init__) if inspect.isfunction(value.__init__) else "")
        ours = [base for base in value.__mro__ if base.__module__.startswith("lastword")]
        for member, found in {k: v for base in ours for k, v in vars(base).items()}.items():
            if member in SHOWN and (inspect.isfunction(found) or isinstance(found, property)):
                yield from _described(f"{name}.{member}", found)


def _arguments(function):
    shown = []
    for given in inspect.signature(function).parameters.values():
        if given.name in SHOWN and given.name != "self":
            is_plain = type(given.default) in (type(None), bool, int, float, str)
            default = given.default if is_plain or given.default is given.empty else ...
            shown.append(given.replace(annotation=given.empty, default=default))
    return str(inspect.Signature(shown)).replace("Ellipsis", "...")


def commands():
    for name in _subcommands([]):
        for action in _subcommands([name])[name]._actions:
            for flag in SHOWN.intersection(action.option_strings):
                yield f"lastword {name} {flag}"


def _subcommands(words):
    """The command builds only the parser that these words need."""
    with (
        mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True) as parse,
        contextlib.suppress(SystemExit),
    ):
        parse.side_effect = SystemExit
        cli.main(words)
    return next(a.choices for a in parse.call_args.args[0]._actions if a.nargs == argparse.PARSER)


def settings(section=Settings, path="setting "):
    for name, field in section.model_fields.items():
        if name in SHOWN:
            default = field.get_default(call_default_factory=True)
            yield f"{path}{name}" + ("" if field.is_required() else f" = {default}")
        for inner in _sections_in(field.annotation):
            yield from settings(inner, f"{path}{name}.")


def _sections_in(annotation):
    if inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        return [annotation]
    return [found for inner in typing.get_args(annotation) for found in _sections_in(inner)]


def routes():
    with (
        Upstream() as up,
        tempfile.TemporaryDirectory() as folder,
        hosted.Site(Path(folder), up).serve("--upstream", up.url) as client,
    ):
        described = client.get("/openapi.json").json()["paths"]
    for path, methods in described.items():
        yield from (f"route {path} {method.upper()}" for method in methods)


def records():
    for family in Metrics((), max_models=1).families:
        yield f"metric {family.name} {family.kind} {' '.join(sorted(family.labels))}"
    for path, kind in (("", Stream), ("attempts.", AttemptSummary)):
        yield from (f"log {path}{field.name}" for field in msgspec.structs.fields(kind))


def lines():
    return sorted({*libraries(), *commands(), *settings(), *routes(), *records()})


if __name__ == "__main__":
    SNAPSHOT.write_text("\n".join([*lines(), ""]), "utf-8")
