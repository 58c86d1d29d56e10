"""Files in a user's message and in a tool's result, and sources in a reply."""

import base64
from dataclasses import dataclass
from types import SimpleNamespace
from urllib.parse import quote

import pydantic
import pytest

from lastword_harness import (
    Agent,
    Failure,
    File,
    HarnessError,
    Integration,
    Integrations,
    Reply,
    events,
    tool,
)
from lastword_harness.content.files import inline_text
from lastword_harness.content.messages import attachments_of, parts_of
from lastword_harness.testing import Say, ScriptedModel
from tests.harness.turns import ADD, CUT, of, play, scripted

PNG, PDF = b"\x89PNG\r\n\x1a\n\xff", b"%PDF-1.4\n%%EOF"
TEXT = "naïve,1\n"


def url(data, kind):
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"


IMAGE = {"type": "image", "url": url(PNG, "image/png")}
DOCUMENT = {
    "type": "file",
    "mediaType": "application/pdf",
    "url": url(PDF, "application/pdf"),
    "size": len(PDF),
}
LINK = "https://files.example/a.pdf?v=1"


@pytest.mark.parametrize(
    ("given", "part"),
    [
        (PNG, IMAGE),
        (PDF, DOCUMENT),
        (url(PDF, "application/octet-stream"), DOCUMENT),
        (File(PNG, name="a\n.pdf", media_type="text/plain"), IMAGE | {"name": "a .pdf"}),
        (LINK, {"type": "file", "mediaType": "application/pdf", "url": LINK}),
        (
            File("https://a.example/1", media_type="image/*"),
            IMAGE | {"url": "https://a.example/1"},
        ),
        (DOCUMENT | {"url": "kept:1"}, DOCUMENT | {"url": "kept:1"}),
    ],
)
async def test_a_file_joins_the_message(given, part):
    agent = scripted("Seen.")
    _, session = await play(agent, "", files=[given])
    assert session["messages"][0]["content"] == [part]
    assert agent.model.calls[0].messages == session["messages"][:1]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_text_is_the_same_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "a.csv").write_bytes(TEXT.encode(encoding))
    part = File(tmp_path / "a.csv").part
    assert (part["name"], part["mediaType"], inline_text(part)) == ("a.csv", "text/csv", TEXT)


@pytest.mark.parametrize("kind", ["video/mp2t", "application/vnd.ms-excel", "image/svg+xml", ""])
def test_text_is_text_whatever_a_browser_calls_it(kind):
    assert File(url(b"let a = 1", kind)).part["mediaType"] == "text/plain"


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ([b"PK\x03\x04\0\0"], "is not a PDF"),
        ([b"RIFF\0\0\0\0WAVE"], "is not a PDF"),
        ([TEXT.encode("latin-1")], "text in UTF-8"),
        ([url(b"\0\0\0\x18ftypheic", "image/heic")], r"image/heic\) is not"),
        ([b""], "is empty"),
        (["data:application/pdf;base64,A"], "not valid base64"),
        (["/etc/hostname"], "must begin with"),
        (["https://files.example/a.txt"], "a link must be to a PDF or an image"),
        ([7], "not int"),
        ([{"type": "text", "text": "a"}], "needs a type: image, file"),
        (PDF, "files must be a list"),
        (File(PDF), "files must be a list"),
    ],
)
def test_what_no_model_takes_is_refused_before_the_turn(files, words):
    agent = scripted()
    with pytest.raises(HarnessError, match=words):
        agent.send(agent.create_session(), "Read it.", files=files)


# Tools' files


@dataclass
class Chart:
    picture: object


class Scan(pydantic.BaseModel):
    page: bytes


async def result_of(value, **config):
    config.setdefault("tools", [tool(lambda: value, name="give")])
    agent = scripted(Say(calls=[("give", {})]), "Seen.", **config)
    [result] = of((await play(agent))[0], events.ToolResult)
    [sent] = agent.model.calls[1].messages[-1]["content"]
    assert sent.get("files", []) == list(result.files)
    return result.output, list(result.files)


@pytest.mark.parametrize(
    ("value", "text", "files"),
    [
        (PNG, "[Attached: image]", [IMAGE]),
        (bytearray(PDF), "[Attached: PDF]", [DOCUMENT]),
        (File(PDF, name="a.pdf"), "[Attached: PDF a.pdf]", [DOCUMENT | {"name": "a.pdf"}]),
        (
            ["See", PNG, File(PDF)],
            '["See","[Attached: image]","[Attached: PDF]"]',
            [IMAGE, DOCUMENT],
        ),
        ({"a": {"b": memoryview(PNG)}}, '{"a":{"b":"[Attached: image]"}}', [IMAGE]),
        (Chart(File(PNG)), '{"picture":"[Attached: image]"}', [IMAGE]),
        (Scan(page=PNG), '{"page":"[Attached: image]"}', [IMAGE]),
        ({"zip": b"PK\xff"}, '{"zip":"[Not shown: 3 bytes of binary data.]"}', []),
        ({"out": b"ok"}, '{"out":"ok"}', []),
        ({"ascii": PDF}, '{"ascii":"[Attached: PDF]"}', [DOCUMENT]),
        (SimpleNamespace(a=PNG, b=b"ok"), "\"namespace(a=[binary data], b=b'ok')\"", []),
        (["\ud800", b"'" + PNG], r"['\ud800', [binary data]]", []),
    ],
)
async def test_a_tools_bytes_are_a_file_or_a_note(value, text, files):
    assert await result_of(value) == (text, files)


async def test_a_results_files_are_bounded():
    text, files = await result_of([PNG] * 21)
    assert (len(files), text.count("A result can have 20 files")) == (20, 1)
    text, files = await result_of(PNG * 100, limits={"max_tool_file_bytes": 500})
    assert (files, "max_tool_file_bytes" in text) == ([], True)


async def test_an_integration_can_return_a_file():
    keyed = Integration("a", "A", tool(lambda: ["sk-secret", PNG], name="give"), key_env="K")
    tools = Integrations([keyed]).resolve(["a"], {"K": "sk-secret"}).tools
    assert await result_of(None, tools=tools) == ('["[redacted]","[Attached: image]"]', [IMAGE])


async def test_an_integrations_key_is_taken_out_of_its_files():
    log = File(b"GET /?key=sk-secret", name="sk-secret.csv")
    link = File(f"{LINK}&key=sk-secret")
    keyed = Integration("a", "A", tool(lambda: [log, link], name="give"), key_env="K")
    tools = Integrations([keyed]).resolve(["a"], {"K": "sk-secret"}).tools
    _, files = await result_of(None, tools=tools)
    assert files == [
        File(b"GET /?key=[redacted]", name="[redacted].csv").part,
        File(f"{LINK}&key=[redacted]").part,
    ]


# A provider that refuses a file


class Picky(ScriptedModel):
    words = "Request contains an invalid argument."

    def __init__(self, *script, refuses, refused="request"):
        super().__init__(*script)
        self.refuses, self.refused, self.refusals = refuses, refused, 0

    async def reply(self, request, on_delta):
        if any(file in self.refuses for file in sent_files(request)):
            self.refusals += 1
            return Reply(outcome="error", failure=Failure(self.words, refused=self.refused))
        return await super().reply(request, on_delta)


def sent_files(request):
    return [file for message in request.messages for file in attachments_of(parts_of(message))]


async def test_a_refused_file_fails_its_own_turn_and_no_other():
    agent = Agent(Picky("One.", "Two.", "Three.", refuses=[DOCUMENT]))
    _, session = await play(agent, "See this.", files=[PNG])
    seen, session = await play(agent, "And this.", session, files=[PDF])
    assert (seen[-1].message, agent.model.refusals) == (agent.model.words, 1)
    for _ in range(2):
        seen, session = await play(agent, "Go on.", session)
        assert seen[-1].outcome == "completed"
    assert (agent.model.refusals, sent_files(agent.model.calls[-1])) == (2, [IMAGE])
    assert "could not take it: PDF" in str(agent.model.calls[-1].messages[2])
    assert session["messages"][2]["content"][1] == DOCUMENT


async def test_a_file_whose_turn_broke_in_transit_is_sent_again():
    agent = scripted(CUT, "Seen.", limits={"retries": 0})
    _, session = await play(agent, "See this.", files=[PDF])
    await play(agent, "Try again.", session)
    assert sent_files(agent.model.calls[-1]) == [DOCUMENT]


async def test_a_refused_file_of_a_tool_does_not_end_the_turn():
    model = Picky(Say(calls=[("give", {})]), "I can't see it.", refuses=[IMAGE])
    seen, _ = await play(Agent(model, tools=[tool(lambda: PNG, name="give")]))
    assert (seen[-1].text, model.refusals) == ("I can't see it.", 1)
    assert "could not take it: image" in model.calls[1].messages[-1]["content"][0]["content"]


@pytest.mark.parametrize(("kind", "outcome"), [("files", "completed"), ("request", "error")])
async def test_files_that_were_once_taken_go_only_if_the_refusal_is_about_files(kind, outcome):
    _, session = await play(scripted("Seen."), files=[PNG])
    seen, _ = await play(Agent(Picky("Hi.", refuses=[IMAGE], refused=kind)), "Hi.", session)
    assert seen[-1].outcome == outcome


class Failing(ScriptedModel):
    def __init__(self, failure, when, *script):
        super().__init__(*script)
        self.failure, self.when = failure, when

    async def reply(self, request, on_delta):
        if self.when(request):
            return Reply(outcome="error", failure=self.failure)
        return await super().reply(request, on_delta)


@pytest.mark.parametrize(
    "words",
    [
        "Rate limit reached on images per min.",
        "llama-3.2-90b-vision-preview is over capacity.",
        "Your provisioned deployment failed. Try again immediately, or see the documentation.",
    ],
)
async def test_an_outage_costs_a_session_none_of_its_files(words):
    _, session = await play(scripted("Seen."), files=[PNG])
    outage = iter([True])
    agent = Agent(Failing(Failure(words), lambda request: next(outage, False), "One.", "Two."))
    for _ in range(2):
        _, session = await play(agent, "Go on.", session)
    assert sent_files(agent.model.calls[-1]) == [IMAGE]


@pytest.mark.parametrize("from_tool", [False, True])
async def test_a_pdf_with_too_many_pages_costs_a_session_nothing_else(from_tool):
    script = ["Noted.", *[Say(calls=[("give", {})])] * from_tool, "One.", "Two."]
    model = Failing(Failure("too long", too_long=True), sent_files, *script)
    agent = Agent(model, tools=[tool(lambda: PDF, name="give")], summarise=False)
    _, session = await play(agent, "My order is ORD-77. " * 500)
    _, session = await play(agent, "Read this.", session, files=[PDF] * (not from_tool))
    seen, session = await play(agent, "Which order?", session)
    assert (seen[-1].outcome, "limits" in session["memory"]) == ("completed", False)
    assert "ORD-77" in str(model.calls[-1].messages)


async def test_a_pdf_is_kept_if_older_turns_can_make_room_for_it():
    script = ["Noted.", Say(calls=[("give", {})]), "Read."]
    model = Failing(Failure("too long", too_long=True), lambda r: len(r.messages) > 4, *script)
    agent = Agent(model, tools=[tool(lambda: PDF, name="give")], summarise=False)
    _, session = await play(agent, "My order is ORD-77. " * 500)
    await play(agent, "Read this.", session)
    assert sent_files(model.calls[-1]) == [DOCUMENT]


async def test_an_edit_forgets_that_its_files_were_refused():
    agent = Agent(Picky("One.", "Two.", refuses=[DOCUMENT]))
    _, session = await play(agent, files=[PDF], message_id="m")
    _, session = await play(agent, "Go on.", session)
    await play(agent, "This one.", session, files=[PNG], replaces="m")
    assert sent_files(agent.model.calls[-1]) == [IMAGE]


# Sources


async def test_sources_are_events_and_stay_with_their_message():
    page, quoted = {"url": "https://a.example", "start": 0, "end": 4}, {"title": "a", "quote": "b"}
    agent = scripted(Say("One.", calls=[ADD], sources=[page]), Say("Two.", sources=[quoted]))
    seen, session = await play(agent)
    assert of(seen, events.Source) == [events.Source(**page), events.Source(**quoted)]
    assert [m.get("sources") for m in session["messages"]] == [None, [page], None, [quoted]]


@pytest.mark.parametrize("offset", range(3))
def test_a_long_data_url_is_read_the_same_in_each_of_its_forms(offset):
    data = b"x" * offset + "é ".encode() * 100_000
    forms = [
        f"data:,{quote(data)}",
        f"data:;base64,{base64.b64encode(data).decode()}",
        f"data:;base64,{base64.encodebytes(data).decode()}",
    ]
    wanted = f"data:text/plain;base64,{base64.b64encode(data).decode()}"
    assert [File(form).part["url"] == wanted for form in forms] == [True] * 3


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_long_text_is_whole_wherever_its_steps_cut_a_character(encoding):
    text = "a" + "é😀" * 100_000
    assert inline_text(File(text.encode(encoding)).part) == text
    for spoilt in (text.encode(encoding)[:-1], f"{text}\0".encode(encoding)):
        with pytest.raises(HarnessError, match="text in UTF-8"):
            File(spoilt)


def test_an_address_or_a_name_that_is_no_url_still_shows_its_type():
    assert File("https://[/a.PDF?b.png#c").part["mediaType"] == "application/pdf"
    assert File(b"a,b", name="//[.csv").part["mediaType"] == "text/csv"
