"""`lastword check`, with settings files as people save and type them."""

import argparse
import codecs
import os

import pytest

from lastword.cli import check as command
from lastword.runtime.agents.loading import load_agents
from lastword.settings import load_settings

CLEAN = """\
port = 9000
mode = "guard"
open_access = false
max_request_bytes = "64MiB"
idle_timeout = 30
database = "sqlite:///kept.db"
allowed_origins = ["https://app.example.com"]

[upstreams.local]
base_url = "http://localhost:8081/v1"
dialect = "openai-chat"
trust_done = true
retries = 2
stop_reasons = { eos = "completed" }
fallbacks = ["spare/small"]

[upstreams.spare]
base_url = "http://localhost:8082"
mode = "hold"

[agents.default]
model = "local/smollm2"
prompt = '''
Be brief.
Café.'''
tools = ["tools.py:refund"]
needs_approval = ["refund"]
thinking = "low"
tool_choice = "required"
stop = ["\\n\\n", " END"]
reset_step = true

[[agents.default.http_tools]]
name = "track"
url = "http://localhost:8083/track"
method = "GET"

[agents.quick]
model = "spare/small"
thinking = false

[agents.deep]
model = "spare/large"
thinking = 2000
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tools.py").write_text("def refund(order: str) -> str:\n    return order\n")
    return tmp_path


@pytest.fixture
def check(folder, capsys):
    def check(saved, *flags):
        data = saved.encode() if isinstance(saved, str) else saved
        (folder / "lastword.toml").write_bytes(data)
        parser = argparse.ArgumentParser()
        command.add_arguments(parser)
        return command.run(parser.parse_args(flags)), *capsys.readouterr()

    return check


def understood():
    """All that the file came to mean. `check` prints only a part of it."""
    settings = load_settings({}, {})
    agents = [hosted.agent for hosted in load_agents(settings, {}).values()]
    return repr(settings).replace("'get'", "'GET'"), settings.database, [a.options for a in agents]


def changed(old, new):
    assert old in CLEAN
    return CLEAN.replace(old, new, 1)


def test_it_prints_each_base_url_and_agent_and_creates_nothing(check, folder):
    status, out, err = check(CLEAN)
    rows = [" ".join(line.split()) for line in out.splitlines()]
    assert (status, err) == (0, "")
    assert {
        "openai http://127.0.0.1:9000/openai/v1 https://api.openai.com guard 0",
        "anthropic http://127.0.0.1:9000/anthropic https://api.anthropic.com guard 0",
        "local http://127.0.0.1:9000/local http://localhost:8081/v1 guard 2",
        "spare http://127.0.0.1:9000/spare/v1 http://localhost:8082 hold 2",
        "default local/smollm2 refund, track",
        "quick spare/small none",
    } <= set(rows)
    assert "With no dialect set (spare), the /v1 is for OpenAI's SDKs" in out
    assert not [*folder.glob("*.db"), *folder.glob("*.token")]


def test_flags_and_variables_count_and_no_secret_is_printed(check, monkeypatch):
    monkeypatch.setitem(os.environ, "LASTWORD_DATABASE", "postgresql://me:hush@localhost:1/x")
    status, out, err = check("", "--port", "7", "--model", "openai/gpt-5")
    assert status == 0 and "http://127.0.0.1:7/openai/v1" in out
    assert "set OPENAI_API_KEY" in err
    assert "hush" not in out + err


def test_a_stop_sequence_keeps_its_white_space(check):
    check(CLEAN)
    assert list(understood()[2][0].stop) == ["\n\n", " END"]


SAVED = {
    "bom": codecs.BOM_UTF8 + CLEAN.encode(),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "padded": CLEAN.replace(" = ", "\t=  ").replace('"\n', '"  \n').rstrip(),
}
TYPED = [
    ("9000", '" 9000 "'),
    ('"guard"', '" Guard "'),
    ("false", '"False"'),
    ("true", '" TRUE "'),
    ("true", '"yes"'),
    ("reset_step = true", 'reset_step = "true "'),
    ('"64MiB"', '" 64 mib "'),
    ("30", '"30 "'),
    ('"sqlite:///kept.db"', '" SQLite:///kept.db "'),
    ('"https://app.example.com"', '" HTTPS://App.Example.com/ "'),
    ('"http://localhost:8081/v1"', '" HTTP://LocalHost:8081/v1/ "'),
    ('"openai-chat"', '"OpenAI-Chat "'),
    ('eos = "completed"', '" eos " = " Completed"'),
    ('["spare/small"]', '[" spare / small "]'),
    ('["spare/small"]', '"spare/small"'),
    ('"local/smollm2"', '" local/smollm2 "'),
    ('"tools.py:refund"', '" tools.py:refund "'),
    ('["refund"]', '["refund "]'),
    ('"low"', '" Low"'),
    ("thinking = false", 'thinking = "False"'),
    ("2000", '"2000"'),
    ('"required"', '"Required "'),
    ('"GET"', '" get "'),
]


@pytest.mark.parametrize(
    "saved",
    [*SAVED.values(), *(changed(*pair) for pair in TYPED)],
    ids=[*SAVED, *(new for _, new in TYPED)],
)
def test_it_means_the_same_as_a_clean_file(check, saved):
    clean = check(CLEAN), understood()
    assert (check(saved), understood()) == clean


@pytest.mark.parametrize(
    ("old", "new", "told"),
    [
        ("false", "False", "not valid TOML: Invalid value (at line 3"),
        ('"guard"', "\u201cguard\u201d", "not valid TOML: Invalid value (at line 2"),
        ("false", '"nope"', "open_access: expected a valid boolean, not 'nope'"),
        ("mode", "Mode", "Mode: no such setting here: did you mean mode?"),
        ('"local/', '"Local/', "local, spare, not Local/smollm2"),
        ('["spare/', '["Spare/', "local, spare, not 'Spare'"),
        ("upstreams.spare", "upstreams.OpenAI", "OpenAI: only its case differs from openai"),
        ('["refund"]', '["Refund"]', "needs_approval: expected one of refund, track, not 'Refund'"),
        ("py:refund", "py:Refund", "Refund"),
        ('"GET"', '"FETCH"', "method must be one of"),
    ],
)
def test_or_else_the_cause_is_named(check, old, new, told):
    status, out, err = check(changed(old, new))
    assert (status, out) == (2, "")
    assert told in err


def test_a_proxy_in_force_is_shown_without_its_password(check, monkeypatch):
    assert "proxy" not in check(CLEAN)[1]
    monkeypatch.setenv("HTTP_PROXY", "http://user:secret@127.0.0.1:3128")
    monkeypatch.setenv("NO_PROXY", "localhost:8082")
    assert "Through the proxy http://127.0.0.1:3128, with a password: local.\n" in check(CLEAN)[1]


def test_another_encoding_is_named(check):
    status, _, err = check(CLEAN.encode("cp1252"))
    assert status == 2 and "line 25 is not UTF-8" in err
