"""The docs' links lead somewhere, and no setting, flag or metric is missing from them."""

import re
import tomllib
from dataclasses import asdict
from pathlib import Path

import pytest
from pydantic import ByteSize, TypeAdapter

from lastword.records.metrics.registry import Metrics
from lastword.settings import agents, schema
from lastword.settings.fields import Section
from lastword.settings.sources import TABLES
from lastword_harness import Limits

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("examples/*/README.md")]
TEXT = "\n".join(page.read_text("utf-8") for page in PAGES)
GUIDES = sorted(ROOT.glob("docs/guides/*.md"))
ALL_PAGES = [*PAGES, ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *GUIDES]


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text("utf-8"))


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", prose(page))
    return [target for target in targets if not re.match(r"\w+:", target)]


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.+)$", prose(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def in_source(folder, pattern):
    source = "\n".join(path.read_text("utf-8") for path in ROOT.glob(f"app/**/{folder}/*.py"))
    names = set(re.findall(pattern, source))
    assert names
    return names


@pytest.mark.parametrize("page", ALL_PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_leads_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in links(ROOT / "README.md")}
    assert set(ROOT.glob("docs/*.md")) - linked == set()


def test_every_setting_is_named():
    values = [*vars(schema).values(), *vars(agents).values()]
    sections = [v for v in values if isinstance(v, type) and issubclass(v, Section)]
    names = {name for section in sections for name in section.model_fields}
    assert {"port", "base_url", "max_pauses"} <= names
    assert {name for name in names if not re.search(rf"`\[?{name}[`. ]", TEXT)} == set()


def settings_table():
    """Each row's keys, as (where, key, the default's cell)."""
    rows = re.findall(r"(?m)^\| (`.*?) \| (\w+) \|(.*?)\|", prose(ROOT / "docs/settings.md"))
    return [
        (where, key.strip("`"), default.strip())
        for keys, where, default in rows
        for key in keys.split(", ")
    ]


def settings_fields():
    both = schema.Policy.model_fields
    top, upstream = schema.Settings.model_fields, schema.UpstreamSettings.model_fields
    return {
        **{("both", key): both[key] for key in both},
        **{("top", key): top[key] for key in top.keys() - both.keys() - TABLES},
        **{("upstream", key): upstream[key] for key in upstream.keys() - both.keys()},
        **{("agent", key): field for key, field in agents.AgentSettings.model_fields.items()},
    }


def test_the_settings_table_has_each_setting_once():
    assert sorted((where, key) for where, key, _ in settings_table()) == sorted(settings_fields())


def test_the_settings_table_has_the_real_defaults():
    """A default is TOML in backticks. A setting with no fixed default has words, or nothing."""
    fields, limits = settings_fields(), asdict(Limits())
    for where, key, cell in settings_table():
        field = fields[where, key]
        default = limits[key] if where == "agent" and key in limits else field.default
        if not cell.startswith("`"):
            assert field.is_required() or default in (None, "", (), [], {}), key
            continue
        written = tomllib.loads(f"value = {cell.strip('`')}")["value"]
        if key.endswith("_bytes"):
            written = TypeAdapter(ByteSize).validate_python(written)
        assert written == default, key


def test_every_flag_is_named():
    flags = in_source("cli", r'"(--[a-z-]+)"') - {"--help"}
    assert {flag for flag in flags if not re.search(rf"{flag}(?![\w-])", TEXT)} == set()


def test_the_metrics_page_lists_exactly_the_metrics_and_their_labels():
    # A metric that has no series yet shows its labels nowhere else.
    families = Metrics(upstreams=(), max_models=1).families
    made = {family.name.removesuffix("_total"): set(family.labels) for family in families}
    page = (ROOT / "docs/metrics.md").read_text("utf-8")
    tables = "".join(re.findall(r"(?s)\| `lastword_…`.*?\n\n", page))
    rows = re.findall(r"(?m)^\| `(\w+?)(?:_total)?` \|(.*?)\|", tables)
    assert {f"lastword_{name}": set(re.findall(r"\w+", labels)) for name, labels in rows} == made


def test_the_readmes_count_of_silent_failures_is_the_measured_one():
    matrix = (ROOT / "docs/sdk-matrix.md").read_text("utf-8")
    pairs, silent = re.search(r"Silent cells of (\d+).*?\*\*(\d+) / 0 / 0", matrix).groups()
    assert re.search(rf"Of {pairs} pairs [^.]*\[{silent} pass", prose(ROOT / "README.md"))
