"""Every way to declare an agent, and how each mistake is told."""

import re
import sys
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest

from lastword.runtime.agents.loading import load_agents, missing_keys
from lastword.settings import SettingsError, load_settings
from lastword.settings.checks import find_surprises
from lastword_harness import HttpModel, create_session
from tests.e2e.hosted import calls, says
from tests.support.upstream import Reply, Upstream

ROOT = Path(__file__).parents[2]
AGENT = '[agents.default]\nmodel = "openai/m"\n'
CODE = """
from lastword_harness import Agent, Limits, ModelOptions

def lookup(label: str): return "found"
def refund(label: str): return "refunded"
def today(): return "It is Friday."
both = [lookup, refund]
number = 7
base = Agent(
    "anthropic/m", prompt="Old.", tools=[lookup],
    options=ModelOptions(max_tokens=5, temperature=1), limits=Limits(retries=7),
)
lost = Agent("nowhere/m")
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The settings are not in the working directory, and what they import is forgotten."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
    (site := tmp_path / "site").mkdir()
    (site / "shop_tools.py").write_text(CODE)
    (site / "broken.py").write_text("\nraise KeyError('oops')")
    (site / "prompt.md").write_text("From a file.\r\n")
    (site / "latin.md").write_bytes(b"bl\xe5")
    yield
    sys.modules.pop("shop_tools", None)


def settings_of(text, **flags):
    Path("site/lastword.toml").write_text(text)
    return load_settings(flags, {"LASTWORD_CONFIG": "site/lastword.toml"})


def load(text, **flags):
    return load_agents(settings_of(text, **flags), {"SHOP_KEY": "secret"})["default"]


async def sent_by(hosted, *replies):
    """What the model is sent in one turn."""
    with Upstream() as up:
        up.script(*replies, says("Hi."))
        async with replace(hosted.agent, model=HttpModel("m", base_url=up.url)) as agent:
            await agent.send(create_session(), "x").result()
        return up.requests[-1].json()


async def test_prompt_layers_and_resources_come_from_text_files_and_functions():
    hosted = load(f"""{AGENT}
        prompt = [
            "Plain.", {{ file = "prompt.md", cache = true }}, {{ function = "shop_tools:today" }}
        ]
        resources = [
            {{ name = "policy", text = "No returns." }},
            {{ name = "manual", file = "prompt.md", mode = "tool" }},
        ]""")
    sent = await sent_by(hosted)
    expected = r"Plain\.\s+From a file\.\s+It is Friday\..*No returns\."
    assert re.match(expected, sent["messages"][0]["content"], re.DOTALL)
    assert ["manual" in tool["function"]["name"] for tool in sent["tools"]] == [True]


@pytest.mark.parametrize(
    "tools", [["shop_tools.py:both"], ["shop_tools:lookup", "shop_tools.py:refund"]]
)
def test_tools_are_named_by_file_or_module(tools):
    hosted = load(f'{AGENT}tools = {tools}\nneeds_approval = ["refund"]')
    found = [(tool.name, tool.needs_approval) for tool in hosted.agent.declared_tools]
    assert found == [("lookup", False), ("refund", True)]


async def test_an_http_tool_gets_its_secret_from_a_variable():
    with Upstream() as shop:
        shop.script(Reply(["In Oslo."], headers={"content-type": "text/plain"}))
        hosted = load(f"""{AGENT}[[agents.default.http_tools]]
            name = "track"
            url = "{shop.url}/track"
            headers = {{ authorization = "Bearer ${{SHOP_KEY}}" }}""")
        sent = await sent_by(hosted, calls("track"))
        assert shop.requests[0].headers["authorization"] == "Bearer secret"
    assert sent["messages"][-1]["content"] == "In Oslo."


@pytest.mark.slow
async def test_an_mcp_server_is_started():
    command = [sys.executable, str(ROOT / "tests/harness/mcp_shop.py")]
    hosted = load(f'{AGENT}mcp = [{{ command = {command}, prefix = "shop_", only = ["add"] }}]')
    assert [tool["function"]["name"] for tool in (await sent_by(hosted))["tools"]] == ["shop_add"]


def test_keys_replace_an_objects_settings_and_add_to_its_tools():
    hosted = load("""[agents.default]
        object = "shop_tools.py:base"
        tools = ["shop_tools.py:refund"]
        browser_tools = [{ name = "locate" }]
        max_tokens = 9
        max_tool_rounds = 3""")
    agent = hosted.agent
    assert (str(hosted.target), agent.prompt) == ("anthropic/m", "Old.")
    assert [tool.name for tool in agent.declared_tools] == ["lookup", "refund", "locate"]
    assert hosted.runs_in_browser == {"locate"}
    assert (agent.options.max_tokens, agent.options.temperature) == (9, 1)
    assert (agent.limits.max_tool_rounds, agent.limits.retries) == (3, 7)


def test_the_model_flag_beats_the_file_and_keeps_the_rest():
    hosted = load(f"{AGENT}max_tokens = 9", model="gemini/org/big")
    assert (hosted.target.model, hosted.agent.options.max_tokens) == ("org/big", 9)


def test_a_missing_key_is_warned_of():
    settings = settings_of(AGENT)
    (warning,) = missing_keys(load_agents(settings, {}), settings, {})
    assert "set OPENAI_API_KEY" in warning


MISTAKES = {
    'tools = ["shop_tools.py"]': r"default\.tools: expected \"FILE.py:NAME\"",
    'tools = ["none.py:x"]': r"default\.tools: there is no file .*none\.py",
    'tools = ["no_such_module:x"]': r"default\.tools: .*No module named",
    'tools = ["shop_tools.py:x"]': r"default\.tools: shop_tools.py has nothing called x",
    'tools = ["broken.py:x"]': r"default\.tools: .*KeyError.*broken\.py, line 2",
    'tools = ["shop_tools.py:number"]': r"default\.tools: .*function",
    'tools = ["shop_tools:both", "shop_tools:lookup"]': r"default: two tools are called 'lookup'",
    'needs_approval = ["refnud"]': r"default\.needs_approval: .*'refnud'",
    'approvers = { refnud = { role = "a" } }': r"default\.approvers: .*'refnud'",
    'approvers = { role = "staff" }': r"default\.approvers\.role",
    'read_only = ["lookpu"]': r"default\.read_only: .*'lookpu'",
    "require_claims = {}": r"default\.require_claims: expected at least one claim",
    "require_claims = { role = [] }": r"default\.require_claims: role: expected text",
    'object = "shop_tools.py:number"': r"default\.object: expected an Agent, not int",
    'prompt = { file = "none.md" }': r"default\.prompt: .*none\.md: No such file",
    'prompt = { file = "latin.md" }': r"default\.prompt: .*not UTF-8",
    'prompt = { text = "a", file = "b" }': r"prompt.*exactly one of text, file and function",
    'prompt = { function = "shop_tools:number" }': r"default\.prompt: .*function",
    'resources = [{ name = "a", function = "shop_tools:number" }]': r"resources: .*function",
    'resources = [{ name = "a", text = "b", mode = "x" }]': r"resources.*mode.*attach",
    'http_tools = [{ name = "a" }]': r"http_tools.*url",
    'http_tools = [{ name = "a", url = "ftp://x" }]': r"default\.http_tools: .*http",
    'http_tools = [{ name = "a", url = "${UNSET}" }]': r"http_tools: the variable UNSET is not",
    'browser_tools = [{ name = "a b" }]': r"default\.browser_tools: .*name",
    "mcp = [{}]": r"default\.mcp: .*command",
    'mcp = [{ command = ["x"], needs_approval = "all" }]': r"default\.mcp: needs_approval",
    "thinking = 0.5": r"default\.thinking: expected true",
    "max_tokens = 0": r"default\.max_tokens",
    'promt = "a"': r"promt.*prompt",
}


@pytest.mark.parametrize(("line", "told"), MISTAKES.items())
def test_a_mistake_is_named(line, told):
    with pytest.raises(SettingsError, match=told):
        load(AGENT + line)


@pytest.mark.parametrize(
    ("line", "told"),
    [
        ("", r"expected model = .* or object ="),
        ('model = "gpt-5"', r"default\.model: .*UPSTREAM/MODEL"),
        ('model = "nowhere/m"', r"default\.model: .*openai, anthropic, gemini"),
        ('object = "shop_tools.py:lost"', r"default\.model: .*not nowhere/m"),
    ],
)
def test_a_mistake_in_the_model_is_named(line, told):
    with pytest.raises(SettingsError, match=told):
        load(f"[agents.default]\n{line}")


@pytest.mark.parametrize(
    ("line", "told"),
    [
        ('delegates = ["billing"]', r"default\.delegates: expected one of default, not 'billing'"),
        ('output = { type = "objet" }', r"default\.output: .*objet"),
        ('output = "shop_tools.py:Absent"', r"default\.output: .*Absent"),
    ],
)
def test_a_mistake_in_a_delegate_or_a_result_is_named(line, told):
    with pytest.raises(SettingsError, match=told):
        load(AGENT + line)


def test_an_agent_cannot_be_given_an_upstream_that_it_has_no_codec_for():
    upstream = 'upstreams.co = { base_url = "http://127.0.0.1:1", dialect = "cohere-chat" }'
    with pytest.raises(SettingsError, match=r"default\.model: .*not cohere-chat"):
        load(f'{upstream}\n[agents.default]\nmodel = "co/m"')


def test_the_manuals_example_is_accepted():
    manual = (ROOT / "docs/agents.md").read_text()
    example = re.search(r"```toml\n(.*?)```", manual, re.DOTALL)[1]
    assert settings_of(example).agents.keys() == tomllib.loads(example)["agents"].keys()


@pytest.mark.parametrize(
    ("fallback", "told"),
    [
        ("gemini/flash", "it speaks gemini, so only agents will"),
        ("local/m", "agents will call local/m in openai-chat: if it speaks another dialect"),
    ],
)
def test_an_agents_fallback_may_speak_another_dialect(fallback, told):
    settings = settings_of(f"""
        upstreams.anthropic.fallbacks = ["{fallback}"]
        upstreams.local.base_url = "http://127.0.0.1:1"
        agents.default.model = "anthropic/m"
    """)
    (surprise,) = find_surprises(settings, {})
    assert told in surprise


SALES = """
tools = ["shop_tools:lookup"]
approvers = { lookup = { role = "staff" } }

[agents.clerk]
model = "openai/m"
tools = ["shop_tools:lookup"]

[agents.sales]
model = "openai/m"
delegates = ["clerk"]
"""


def test_no_other_agent_runs_a_reserved_tool_for_anyone():
    with pytest.raises(SettingsError, match=r"agents\.sales: any user could run lookup"):
        load(AGENT + SALES)
    assert load(AGENT + SALES + 'require_claims = { role = "staff" }').approvers
