"""Citations become a reply's sources, whether it is streamed or whole."""

import anthropic
import openai
import pytest
from google import genai

from lastword_auditor.report import ANSWERS
from lastword_harness.content.messages import text_of
from lastword_harness.models.codecs.sources import MAX_QUOTE, MAX_SOURCES
from tests.harness.replies import ALL, CHAT, GEMINI, MESSAGES, RESPONSES, read
from tests.support import shared
from tests.support.upstream import Reply, Upstream

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
HELLO = [{"role": "user", "content": "Hello"}]
FIRST, SECOND = "Süß 😀. ", "Zürich is dry."
URL = "https://a.example/1"
SPAN = {"start": len(FIRST), "end": len(FIRST + SECOND)}


def chat(cited, streamed):
    """`cited` is a list of (url, title), each for the second sentence."""
    span = {"start_index": SPAN["start"], "end_index": SPAN["end"]}
    notes = [
        {"type": "url_citation", "url_citation": {"url": u, "title": t, **span}} for u, t in cited
    ]
    message = {"content": FIRST + SECOND, "annotations": notes}
    if not streamed:
        return {"choices": [{"message": message, "finish_reason": "stop"}]}
    deltas = [{"content": FIRST}, {"annotations": notes}, {"content": SECOND}]
    return [
        *({"choices": [{"delta": d}]} for d in deltas),
        {"choices": [{"finish_reason": "stop"}]},
    ]


def responses(cited, streamed):
    span = {"start_index": 0, "end_index": len(SECOND)}
    notes = [{"type": "url_citation", "url": url, "title": title, **span} for url, title in cited]
    parts = [{"type": "output_text", "text": text} for text in (FIRST, SECOND)]
    item = {"type": "message", "id": "m", "content": parts}
    if not streamed:
        parts[1]["annotations"] = notes
        return {"status": "completed", "output": [item]}
    added = {"type": "response.output_text.annotation.added", "output_index": 0, "content_index": 1}
    return [
        {"type": "response.created", "response": {}},
        {"type": "response.output_item.added", "output_index": 0, "item": item | {"content": []}},
        *(added | {"annotation": note} for note in notes),
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": {"status": "completed", "output": []}},
    ]


def messages(cited, streamed):
    notes = [{"type": "web_search_result_location", "url": u, "title": t} for u, t in cited]
    first, second = ({"type": "text", "text": text} for text in (FIRST, SECOND))
    if not streamed:
        content = [first, second | {"citations": notes}]
        return {"type": "message", "content": content, "stop_reason": "end_turn"}
    delta = {"type": "content_block_delta", "index": 1}
    return [
        {"type": "message_start", "message": {"content": []}},
        {"type": "content_block_start", "index": 0, "content_block": first},
        {"type": "content_block_stop", "index": 0},
        {"type": "content_block_start", "index": 1, "content_block": second | {"text": ""}},
        *(delta | {"delta": {"type": "citations_delta", "citation": note}} for note in notes),
        delta | {"delta": {"type": "text_delta", "text": SECOND}},
        {"type": "content_block_stop", "index": 1},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
        {"type": "message_stop"},
    ]


def gemini(cited, streamed):
    """A stream's offsets count from its start, and a whole reply's from their part's."""
    start = len(FIRST.encode()) if streamed else 0
    segment = {"startIndex": start, "endIndex": start + len(SECOND.encode()), "text": SECOND}
    pages = {"groundingChunks": [{"web": {"uri": url, "title": title}} for url, title in cited]}
    support = {"segment": segment, "groundingChunkIndices": list(range(len(cited)))}
    last = {"groundingSupports": [support]}

    def chunk(texts, grounding, **more):
        content = {"parts": [{"text": text} for text in texts]}
        return {"candidates": [{"content": content, "groundingMetadata": grounding, **more}]}

    if not streamed:
        return chunk([FIRST, SECOND], pages | last, finishReason="STOP")
    return [chunk([FIRST], pages), chunk([SECOND], last, finishReason="STOP")]


REPLIES = {CHAT: chat, RESPONSES: responses, MESSAGES: messages, GEMINI: gemini}


@pytest.fixture(params=[(d, s) for d in ALL for s in ("streamed", "whole")], ids=" ".join)
def sources_of(request):
    dialect, form = request.param

    def read_sources(*cited):
        reply, _ = read(dialect, REPLIES[dialect](cited, form == "streamed"))
        assert (reply.outcome, text_of(reply.parts)) == ("completed", FIRST + SECOND)
        return list(reply.sources)

    return read_sources


def test_a_citation_is_a_source_with_the_characters_that_it_supports(sources_of):
    assert sources_of((URL, "A"), (URL, "A")) == [{"url": URL, "title": "A", **SPAN}]
    assert sources_of() == []


def test_only_a_web_address_is_a_url(sources_of):
    assert sources_of(("javascript:alert(1)", "A"), ("gs://b/c.pdf", None)) == [
        {"title": "A", **SPAN},
        {"title": "gs://b/c.pdf", **SPAN},
    ]


def test_a_senseless_citation_does_not_cost_the_answer(sources_of):
    assert sources_of((7, {"a": 1}), (None, []), (URL, 1.5)) == [{"url": URL, **SPAN}]


def test_sources_are_bounded(sources_of):
    assert len(sources_of(*((f"{URL}{n}", "") for n in range(MAX_SOURCES + 1)))) == MAX_SOURCES


@pytest.mark.parametrize(("start", "end"), [(0, 0), (3, 2), (-1, 2), (0, 99), ("0", 2), (0, [])])
def test_a_span_outside_the_text_is_left_off(start, end):
    body = chat([(URL, "")], streamed=False)
    [note] = body["choices"][0]["message"]["annotations"]
    note["url_citation"] |= {"start_index": start, "end_index": end}
    assert read(CHAT, body)[0].sources == ({"url": URL},)
    body = gemini([(URL, "")], streamed=False)
    [support] = body["candidates"][0]["groundingMetadata"]["groundingSupports"]
    support["segment"] = {"startIndex": start, "endIndex": end}
    assert read(GEMINI, body)[0].sources == ({"url": URL},)


def test_a_document_is_cited_by_its_name_and_its_words():
    body = messages([], streamed=False)
    cited = {"type": "page_location", "document_title": "a.pdf", "cited_text": "x" * 9999}
    body["content"][1]["citations"] = [cited]
    assert read(MESSAGES, body)[0].sources == (
        {"title": "a.pdf", "quote": "x" * MAX_QUOTE, **SPAN},
    )


def test_a_list_of_pages_beside_the_choices_keeps_its_order():
    found = [{"url": URL, "title": "A", "snippet": "a"}]
    pages = {"citations": ["https://b.example", URL], "search_results": found}
    reply, _ = read(CHAT, [chunk | pages for chunk in chat([], streamed=True)])
    assert reply.sources == ({"url": "https://b.example"}, {"url": URL, "title": "A", "quote": "a"})


# Recordings, against the official SDKs. Each reader gives (url, title, quote, the text supported).


def from_chat(url):
    """The SDK's accumulator raises on annotations, so its chunks are read one by one."""
    with openai.OpenAI(base_url=url, api_key="unused") as client:
        chunks = list(client.chat.completions.create(model="m", messages=HELLO, stream=True))
    for delta in (choice.delta for chunk in chunks for choice in chunk.choices):
        for note in getattr(delta, "annotations", None) or ():
            cited = note["url_citation"]
            yield cited["url"], cited["title"] or None, cited["content"], ""
    pages = {page["url"]: page for page in getattr(chunks[-1], "search_results", ())}
    for link in getattr(chunks[-1], "citations", ()):
        yield link, pages.get(link, {}).get("title"), pages.get(link, {}).get("snippet"), ""


def from_responses(url):
    with (
        openai.OpenAI(base_url=url, api_key="unused") as client,
        client.responses.stream(model="m", input="Hello") as stream,
    ):
        output = stream.get_final_response().output
    for part in (part for item in output if item.type == "message" for part in item.content):
        for note in part.annotations:
            if note.type == "file_citation":
                yield None, note.filename, None, ""
            else:
                yield note.url, note.title, None, part.text[note.start_index : note.end_index or 0]


def from_messages(url):
    with (
        anthropic.Anthropic(base_url=url, api_key="unused") as client,
        client.messages.stream(model="m", messages=HELLO, max_tokens=9) as stream,
    ):
        blocks = stream.get_final_message().content
    for block in blocks:
        for note in block.citations or ():
            yield None, note.document_title, note.cited_text, block.text


def from_gemini(url):
    with genai.Client(api_key="unused", http_options={"base_url": url}) as client:
        chunks = list(client.models.generate_content_stream(model="m", contents="Hello"))
    grounding = chunks[-1].candidates[0].grounding_metadata
    for support in grounding.grounding_supports:
        for page in (grounding.grounding_chunks[at] for at in support.grounding_chunk_indices):
            found = page.web or page.retrieved_context
            yield found.uri, found.title, getattr(found, "text", None), support.segment.text


READERS = {CHAT: from_chat, RESPONSES: from_responses, MESSAGES: from_messages, GEMINI: from_gemini}
SIGNS = (b"url_citation", b"file_citation", b'"citations":["', b"cited_text", b"groundingSupports")


def is_cited(param):
    [recording] = param.values
    return recording is None or (
        recording.outcome in ANSWERS and any(sign in recording.body for sign in SIGNS)
    )


@pytest.mark.parametrize("recording", list(filter(is_cited, shared.corpus())))
def test_a_recording_gives_the_citations_that_the_sdk_reads(recording):
    with Upstream() as up:
        up.script(Reply([recording.body], framing="eof"))
        theirs = list(dict.fromkeys(READERS[recording.dialect](up.url)))
    reply, _ = read(recording.dialect, recording.body, trust_done=True)
    text = text_of(reply.parts)
    ours = [
        (s.get("url"), s.get("title"), s.get("quote"), text[s.get("start", 0) : s.get("end", 0)])
        for s in reply.sources
    ]
    assert theirs
    assert ours == [(u, t, quote[:MAX_QUOTE] if quote else None, s) for u, t, quote, s in theirs]
