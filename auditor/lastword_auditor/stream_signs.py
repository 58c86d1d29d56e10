"""How a stream shows in a request or a reply whose format is not known."""

import re

_STREAM_TYPE = re.compile(rb"event-?stream|ndjson|jsonl|stream\+json|json-seq", re.IGNORECASE)
_STREAM_PATH = re.compile(r"(?:[/_-]stream|:stream[A-Z]\w{0,40})/?$")
_STREAM_QUERY = re.compile(rb"(?:^|&)(?:alt=sse|stream=true)(?:&|$)", re.IGNORECASE)
# Inside a string the quotes would be escaped, so a prompt can't match.
_STREAM_KEY = re.compile(rb'"stream"\s{0,32}:\s{0,32}true')
_LONGEST_KEY = 80
# These may carry a whole request, `stream` and all, or stream their progress. No model answers.
_NO_ANSWER = re.compile(
    r"/(?:files|uploads?|batches|blobs)(?:/|$)"
    r"|(?:embeddings|embed|embedcontents?|count.?tokens|input_tokens|tokenize)(?::rawpredict)?/?$"
    r"|/api/(?:pull|push|create)/?$",
    re.IGNORECASE,
)


def may_be_answered(method: str, path: str) -> bool:
    """Whether the reply could be a model's answer, and so is worth a word if nobody audits it."""
    is_download = method == "GET" and path.endswith("/results")  # of a batch, in JSON lines
    return method not in ("HEAD", "OPTIONS") and not is_download and _NO_ANSWER.search(path) is None


def is_stream_type(media_type: bytes) -> bool:
    return _STREAM_TYPE.search(media_type) is not None


class StreamSigns:
    """Whether a request asks for a stream. Its body is read in passing, and is not kept."""

    def __init__(self, path: str, query: bytes, accept: bytes, media_type: bytes) -> None:
        self.is_asked = bool(
            _STREAM_PATH.search(path)
            or _STREAM_QUERY.search(query)
            or (b"," not in accept and is_stream_type(accept))
        )
        # curl calls JSON a form, unless it is told otherwise.
        self.may_be_json = media_type == b"" or bool(re.search(rb"(?i)json|urlencoded", media_type))
        self._tail = b""

    def read(self, piece: bytes) -> None:
        if self.may_be_json and not self.is_asked:
            seam = self._tail + piece[:_LONGEST_KEY]
            self.is_asked = bool(_STREAM_KEY.search(seam) or _STREAM_KEY.search(piece))
            self._tail = (self._tail + piece[-_LONGEST_KEY:])[-_LONGEST_KEY:]
