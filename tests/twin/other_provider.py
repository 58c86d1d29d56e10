"""A healthy provider of all that the official SDKs call, apart from generation."""

import gzip
import hashlib
import json
import re

from tests.support.upstream import Reply

CONTENT = bytes(range(256)) * 4000
FILE = {"id": "f1", "object": "file", "type": "file", "name": "files/f1"}
SPOKEN = [
    {"type": "transcript.text.delta", "delta": "Hello"},
    {"type": "transcript.text.done", "text": "Hello"},
]


def whole(body, status=200, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    if not isinstance(body, bytes):
        body, headers = json.dumps(body).encode(), {"content-type": "application/json", **headers}
    return Reply([body], status, headers, framing="length")


def answer(request):
    """As the real ones do, it names itself in some replies, and sends some calls elsewhere."""
    asked, origin = (
        f"{request.method} {request.target.decode()}",
        f"http://{request.headers['host']}",
    )
    batch = {"id": "b1", "processing_status": "ended", "status": "completed"}
    batch["results_url"] = f"{origin}/v1/messages/batches/b1/results"
    vectors = {"data": [{"embedding": [0.5] * 3000}], "embeddings": [{"values": [0.5] * 3000}]}
    replies = {
        r"POST /upload/.*upload_id": lambda: _take_part(request),
        r"POST /upload/": lambda: whole(
            b"", x_goog_upload_url=f"{origin}{request.target.decode()}?upload_id=u1"
        ),
        r"GET /v1.*:download": lambda: whole(
            b"", 302, location=f"{origin}/download{request.target.decode()}"
        ),
        r"/download/|/content|/speech": lambda: Reply(
            [CONTENT[:1000], CONTENT[1000:]], headers={"content-type": "audio/mpeg"}
        ),
        r"/results": lambda: whole(b'{"custom_id": "a"}\n{"custom_id": "b"}\n'),
        r"/transcriptions": lambda: (
            Reply([f"data: {json.dumps(event)}\n\n" for event in SPOKEN])
            if b'name="stream"' in request.body
            else whole({"text": "Hello"})
        ),
        r"(?i)embed(dings|Contents)": lambda: whole(
            gzip.compress(json.dumps(vectors).encode(), mtime=0),
            content_type="application/json",
            content_encoding="gzip",
        ),
        r"(?i)tokens": lambda: whole({"input_tokens": 7, "totalTokens": 7}),
        r"batchGenerateContent": lambda: whole({"name": "batches/b1"}),
        r"/batches": lambda: whole(batch),
        r"/models\?.*(after_id|pageToken)": lambda: whole(_page("m2") | {"has_more": False}),
        r"/models(\?|$)": lambda: whole(_page("m1") | {"has_more": True, "nextPageToken": "2"}),
        r"/models/": lambda: whole({"id": "m1", "name": "models/m1"}),
        r"/v1/(files|uploads)": lambda: whole(FILE),
    }
    return next(make for pattern, make in replies.items() if re.search(pattern, asked))()


def _page(model):
    return {"data": [{"id": model}], "last_id": model, "models": [{"name": f"models/{model}"}]}


def _take_part(request):
    if "finalize" not in request.headers["x-goog-upload-command"]:
        return whole(b"", x_goog_upload_status="active")
    digest = hashlib.sha256(request.body).hexdigest()
    made = {"name": "files/f1", "file": {"name": "files/f1", "sha256Hash": digest}}
    return whole(made, x_goog_upload_status="final")
