"""What a reply cites. A citation that makes no sense is passed over: it never costs the answer."""

from collections.abc import Iterable, Iterator
from itertools import accumulate, islice, pairwise

from lastword_harness.content.messages import Citation, is_web_url
from lastword_harness.models.codecs.fragments import Json, mapping, mappings, string

MAX_SOURCES = 1000  # of one reply
MAX_CITATIONS = 10 * MAX_SOURCES  # that are looked at, since streams repeat them
MAX_URL, MAX_TITLE, MAX_QUOTE = 8000, 500, 2000  # characters
MAX_SEARCHED = 256 << 10  # bytes of a reply's text, for a passage that is not at its offset


def distinct(found: Iterable[Citation], length: int) -> list[Citation]:
    """Each once, and with a span only if it lies in a text of this length."""
    kept: dict[object, Citation] = {}
    for source in islice(found, MAX_CITATIONS):
        start, end = source.pop("start", 0), source.pop("end", 0)
        if source and len(kept) < MAX_SOURCES:
            if 0 <= start <= end <= length and end:
                source |= {"start": start, "end": end}
            kept.setdefault(tuple(source.items()), source)
    return list(kept.values())


def of_annotation(annotation: Json, offset: int = 0) -> Citation:
    """OpenAI's, whose indexes count from `offset`. Chat nests what Responses does not."""
    cited = mapping(annotation.get("url_citation")) or annotation
    source = _source(
        cited.get("url"), cited.get("title") or cited.get("filename"), cited.get("content")
    )
    start, end = (cited.get(key, cited.get("index")) for key in ("start_index", "end_index"))
    if type(start) is int and type(end) is int and start >= 0 and end > 0:
        source |= {"start": offset + start, "end": offset + end}
    return source


def of_search(urls: object, results: object) -> Iterator[Citation]:
    """Perplexity's, in the order by which its text numbers them."""
    pages = {string(result.get("url")): result for result in mappings(results)}
    for url in urls if isinstance(urls, list) and urls else pages:
        page = pages.get(string(url), {})
        yield _source(url, page.get("title"), page.get("snippet"))


def of_blocks(blocks: Iterable[Json]) -> Iterator[Citation]:
    """Anthropic's. Each supports the whole of its text block."""
    end = 0
    for block in blocks:
        if block.get("type") == "text":
            start, end = end, end + len(block["text"])
            for cited in mappings(block.get("citations")):
                url = cited.get("url") or cited.get("source")
                title = cited.get("title") or cited.get("document_title")
                yield _source(url, title, cited.get("cited_text")) | {"start": start, "end": end}


class Grounding:
    """Gemini's. A stream numbers its pages across all its chunks, and offsets count bytes."""

    def __init__(self) -> None:
        self._pages: list[Json] = []
        self._supports: list[Json] = []
        self._recited: list[Json] = []

    def take(self, candidate: Json) -> None:
        grounding = mapping(candidate.get("groundingMetadata"))
        recited = mapping(candidate.get("citationMetadata"))
        for kept, more in (
            (self._pages, grounding.get("groundingChunks")),
            (self._supports, grounding.get("groundingSupports")),
            (self._recited, recited.get("citationSources") or recited.get("citations")),
        ):
            kept += mappings(more)[: MAX_CITATIONS - len(kept)]

    def sources(self, text: str) -> Iterator[Citation]:
        if not (cited := list(islice(self._cited(), MAX_SOURCES))):
            return
        data = text.encode()
        spans = [_span(segment, data) for _, segment in cited]
        offsets = sorted({0, *(offset for span in spans for offset in span)})
        lengths = (len(data[a:b].decode(errors="ignore")) for a, b in pairwise(offsets))
        characters = dict(zip(offsets, accumulate(lengths, initial=0), strict=True))
        for (page, _), (start, end) in zip(cited, spans, strict=True):
            source = _source(page.get("uri"), page.get("title"), page.get("text"))
            yield source | {"start": characters[start], "end": characters[end]}

    def _cited(self) -> Iterator[tuple[Json, Json]]:
        """Each page, with the segment that it supports."""
        kinds = ("web", "retrievedContext", "maps")
        pages = [mapping(next(filter(None, map(page.get, kinds)), None)) for page in self._pages]
        for support in self._supports:
            indexes = support.get("groundingChunkIndices")
            for at in indexes if isinstance(indexes, list) else ():
                if type(at) is int and 0 <= at < len(pages):
                    yield pages[at], mapping(support.get("segment"))
        if not self._supports:
            yield from ((page, {}) for page in pages)
        yield from ((recited, recited) for recited in self._recited)


def _span(segment: Json, data: bytes) -> tuple[int, int]:
    """Offsets can count from a part that is not the first, so the segment's own words decide."""
    start, end = segment.get("startIndex", 0), segment.get("endIndex")
    fits = type(start) is int and type(end) is int and 0 <= start <= end <= len(data)
    words = string(segment.get("text")).encode(errors="replace")
    if fits and data.startswith(words, start):
        return start, segment["endIndex"]
    at = data.find(words, 0, MAX_SEARCHED)
    return (at, at + len(words)) if at >= 0 else (0, 0)


def _source(url: object, title: object, quote: object) -> Citation:
    """Pages make a link of `url`, so an address of any other kind can only be a title."""
    source, address = Citation(), string(url)
    if len(address) <= MAX_URL and is_web_url(address):
        source["url"], address = address, ""
    if name := string(title) or address:
        source["title"] = name[:MAX_TITLE]
    if words := string(quote):
        source["quote"] = words[:MAX_QUOTE]
    return source
