"""Files in each dialect's request, valid for the official SDKs' types."""

import base64
import json
import mimetypes

import pytest

from lastword_harness import Agent, File, HarnessError, HttpModel, tool
from lastword_harness.content.messages import attachments_of, parts_of
from tests.harness.replies import ALL, CHAT, GEMINI, MESSAGES, RESPONSES, sse
from tests.harness.requests import TOOLS, TURNS, body_of, encode, text, tool_round, user, values
from tests.harness.turns import play
from tests.support.upstream import Reply, Upstream

PNG, PDF = b"\x89PNG....", b"%PDF-1.4"
PNG_64, PDF_64 = (base64.b64encode(data).decode() for data in (PNG, PDF))
PNG_URL, PDF_URL = f"data:image/png;base64,{PNG_64}", f"data:application/pdf;base64,{PDF_64}"
LINK = "https://files.example/a.pdf"
FILES = [File(PNG).part, File(PDF, name="bill").part, File("é,1".encode(), name="a.csv").part]
WRAPPED = '<file name="a.csv">\né,1\n</file>'
CITED = {"citations": {"enabled": True}}
KNOWN = {CHAT: "gpt-5", RESPONSES: "gpt-5", MESSAGES: "claude-opus-5", GEMINI: "gemini-2.5-pro"}
SENT = {
    CHAT: [
        {"type": "image_url", "image_url": {"url": PNG_URL}},
        {"type": "file", "file": {"filename": "bill.pdf", "file_data": PDF_URL}},
        text(WRAPPED),
    ],
    RESPONSES: [
        {"type": "input_image", "image_url": PNG_URL, "detail": "auto"},
        {"type": "input_file", "filename": "bill.pdf", "file_data": PDF_URL},
        {"type": "input_text", "text": WRAPPED},
    ],
    MESSAGES: [
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG_64}},
        {"type": "document", "title": "bill", **CITED}
        | {"source": {"type": "base64", "media_type": "application/pdf", "data": PDF_64}},
        {"type": "document", "title": "a.csv", **CITED}
        | {"source": {"type": "text", "media_type": "text/plain", "data": "é,1"}},
    ],
    GEMINI: [
        {"inlineData": {"mimeType": "image/png", "data": PNG_64}},
        {"inlineData": {"mimeType": "application/pdf", "data": PDF_64}},
        {"text": WRAPPED},
    ],
}


def with_a_tools_files(*files):
    messages = [user(), *tool_round("a", "b")]
    messages[-1]["content"][0]["files"] = list(files)
    return messages


@pytest.mark.parametrize("dialect", ALL)
def test_a_users_files(dialect):
    [turn] = body_of(dialect, [user([text("Read"), *FILES])], model=KNOWN[dialect])[TURNS[dialect]]
    assert turn.get("content", turn.get("parts"))[1:] == SENT[dialect]


@pytest.mark.parametrize(
    ("dialect", "sent"),
    [
        (RESPONSES, {"type": "input_file", "file_url": LINK}),
        (MESSAGES, {"type": "document", "source": {"type": "url", "url": LINK}, **CITED}),
        (GEMINI, {"fileData": {"mimeType": "application/pdf", "fileUri": LINK}}),
    ],
)
def test_a_link_to_a_pdf(dialect, sent):
    [turn] = body_of(dialect, [user([File(LINK).part])], model=KNOWN[dialect])[TURNS[dialect]]
    assert turn.get("content", turn.get("parts")) == [sent]


@pytest.mark.parametrize(
    ("name", "kind"),
    [("a.webp", "image/webp"), ("a.PNG?size=2#top", "image/png"), ("latest", "image/jpeg")],
)
def test_gemini_is_told_the_type_of_a_linked_image(name, kind, monkeypatch):
    # Without the system's own table, which a slim image lacks.
    monkeypatch.setattr(mimetypes, "guess_type", mimetypes.MimeTypes().guess_type)
    url = f"https://example.com/{name}"
    [turn] = body_of(GEMINI, [user([{"type": "image", "url": url}])])["contents"]
    assert turn["parts"] == [{"fileData": {"mimeType": kind, "fileUri": url}}]


def test_a_text_file_alone_is_a_string_in_chat():
    [message] = body_of(CHAT, [user([text("Read"), FILES[2]])])["messages"]
    assert message["content"] == f"Read\n\n{WRAPPED}"


@pytest.mark.parametrize("dialect", [RESPONSES, MESSAGES])
def test_a_tools_files_are_in_its_result(dialect):
    body = body_of(dialect, with_a_tools_files(*FILES), model=KNOWN[dialect])
    results = body["input"][-2:] if dialect == RESPONSES else body["messages"][-1]["content"]
    first, second = (result.get("output", result.get("content")) for result in results)
    assert (first[0]["text"], first[1:], second) == ("ok", SENT[dialect], "ok")


def test_gemini_3_takes_a_tools_images_and_pdfs_in_its_result():
    contents = body_of(GEMINI, with_a_tools_files(*FILES), model="gemini-3-flash")["contents"]
    assert contents[2]["parts"][0]["functionResponse"]["parts"] == SENT[GEMINI][:2]
    assert contents[-1]["parts"][1:] == SENT[GEMINI][2:]


def test_an_unknown_model_gets_a_tools_files_as_a_users():
    assert (
        body_of(RESPONSES, with_a_tools_files(*FILES))["input"][-1]["content"][1:]
        == SENT[RESPONSES]
    )
    blocks = body_of(MESSAGES, with_a_tools_files(*FILES))["messages"][-1]["content"]
    kinds = ["tool_result", "tool_result", "text", "image", "document", "text"]
    assert ([block["type"] for block in blocks], values(blocks, "citations")) == (kinds, [])


@pytest.mark.parametrize("url", [PDF_URL, LINK])
def test_chat_hosts_that_take_pdfs_in_their_own_way(url):
    messages = [user([File(url).part])]
    [mistral] = encode(CHAT, messages, host="api.mistral.ai").body["messages"][0]["content"]
    assert mistral == {"type": "document_url", "document_url": url, "document_name": "document.pdf"}
    assert values(body_of(CHAT, messages, host="openrouter.ai"), "file_data") == [url]


@pytest.mark.parametrize("dialect", ALL)
def test_a_model_for_text_alone(dialect):
    with pytest.raises(HarnessError, match=r"can't take the PDF bill: it takes only text$"):
        encode(dialect, [user(FILES[1:])], profile={"files": []})
    sent = json.dumps(body_of(dialect, with_a_tools_files(*FILES), profile={"files": []}))
    assert ("take it: image, PDF bill" in sent, PNG_64 in sent, ",1" in sent) == (True, False, True)


@pytest.mark.parametrize("dialect", [CHAT, GEMINI])
def test_a_tools_files_follow_all_the_results(dialect):
    *earlier, between, last = body_of(dialect, with_a_tools_files(*FILES))[TURNS[dialect]]
    assert earlier == body_of(dialect, with_a_tools_files())[TURNS[dialect]]
    assert (between["role"] in ("assistant", "model"), last["role"]) == (True, "user")
    label, *files = last.get("content", last.get("parts"))
    assert label["text"] == "[From the tool f: image, PDF bill, text a.csv]"
    assert files == SENT[dialect]


@pytest.mark.parametrize("dialect", ALL)
@pytest.mark.parametrize("tools", [TOOLS, ()], ids=["tools", "no tools"])
def test_a_tools_files_are_sent_once_in_later_turns(dialect, tools):
    body = body_of(dialect, [*with_a_tools_files(*FILES), user("And?")], tools=tools)
    assert [json.dumps(body).count(data) for data in (PNG_64, PDF_64, "And?")] == [1, 1, 1]


def says(delta, reason="stop"):
    chunk = {"choices": [{"delta": delta, "finish_reason": reason}]}
    return Reply([sse([chunk]), "data: [DONE]\n\n"])


async def test_a_file_that_the_model_cannot_take_fails_only_its_own_turn():
    with Upstream() as up:
        up.script(says({"content": "Hi"}))
        async with Agent(HttpModel("m", base_url=up.url)) as agent:
            seen, session = await play(agent, "Read it.", files=[LINK])
            assert "can't take the link to the PDF: it takes only text, " in seen[-1].message
            assert not up.requests
            seen, session = await play(agent, "Never mind.", session)
    assert seen[-1].text == "Hi"
    assert "could not take it: PDF" in up.requests[0].json()["messages"][0]["content"]
    assert attachments_of(parts_of(session["messages"][0])) == [File(LINK).part]


async def test_a_tools_file_that_the_model_cannot_take_is_a_note():
    call = {"index": 0, "id": "a", "function": {"name": "give", "arguments": "{}"}}
    give = tool(lambda: [File(LINK), PNG], name="give")
    with Upstream() as up:
        up.script(says({"tool_calls": [call]}, "tool_calls"), says({"content": "Hi"}))
        async with Agent(HttpModel("m", base_url=up.url), tools=[give]) as agent:
            assert (await agent.ask("Go")).text == "Hi"
    _, _, result, _, files = up.requests[1].json()["messages"]
    assert result["content"].endswith("[Left out, because the model could not take it: PDF]")
    assert files["content"][1:] == SENT[CHAT][:1]
