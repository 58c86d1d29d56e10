"""One attempt, played to a delivery with no socket and no clock."""

import json

import httpx

from lastword.net.budget import MemoryBudget
from lastword.net.errors import format_error
from lastword.relay.delivery.base import ClientHas, Commit, DeliveryTerms, Fail, Pad, Stop
from lastword.relay.delivery.held import Held
from lastword.upstream.tap import Tap
from lastword_auditor.wire import Audit, Ending, Options, conclude, find_endpoint
from tests.e2e.conftest import CHAT, Received, question
from tests.e2e.delivery import SSE

STREAM_ID = "5f0c"
SILENCE = object()  # among a reply's chunks: it is time for padding
ENDINGS = {
    "close": Ending.END_OF_BODY,
    "reset": Ending.CONNECTION_RESET,
    "stall": Ending.IDLE_TIMEOUT,
}


class Played:
    """Each method gives the delivery's decision. `terms` are those of `DeliveryTerms`."""

    def __init__(
        self,
        mode,
        path=CHAT,
        asked=None,
        *,
        method="POST",
        limit=1 << 30,
        client_has=ClientHas.NOTHING,
        may_be_foreign=False,
        reads_any_form=False,
        options=None,
        **terms,
    ):
        path, _, query = path.partition("?")
        endpoint = find_endpoint(method, path, query)
        info = endpoint.read_request(path, json.dumps(question(**asked or {})).encode())
        form = endpoint.framing_for(info)
        audit = Audit(
            endpoint.dialect,
            options or Options(),
            form,
            info,
            readable=() if reads_any_form else (form,),
            may_be_foreign=may_be_foreign,
        )
        terms = DeliveryTerms(upstream="up", stream_id=STREAM_ID, streamed=info.streamed, **terms)
        self.delivery = mode(audit, terms, Held(MemoryBudget(1 << 30), limit), client_has)
        self.dialect, self.tap, self.status = endpoint.dialect, Tap(audit), None

    def head(self, status=200, headers=SSE):
        self.status = status
        if "content-encoding" in headers:
            self.tap.note_unknown_encoding()
        return self.delivery.on_head(status, httpx.Headers(headers).raw)

    def chunk(self, chunk):
        return self.delivery.on_chunk(chunk, self.tap.hear(chunk))

    def end(self, ending=Ending.END_OF_BODY):
        report = self.tap.finish(ending.cause, self.status)
        self.result = conclude(
            self.tap.audit, report, ending, self.status, [], on_server_key=False, now=0
        )
        return self.delivery.on_end(self.result, self.tap.last_event)

    def reply(self, chunks, status=200, headers=SSE, ending="close", *, is_late=False):
        """What the client gets of it. A late one is padded first, and status None has no head."""
        got, ending = Received(None, None, b"", False), ENDINGS[ending]
        if is_late:
            self._obey(self.delivery.on_silence(), got)
        for decision in self._decisions(chunks, status, headers) if status else ():
            self._obey(decision, got)
            if isinstance(decision, Stop):
                ending = decision.ending
                break
        self._obey(self.end(ending), got)
        return got

    def _decisions(self, chunks, status, headers):
        yield self.head(status, headers)
        for chunk in chunks:
            yield self.delivery.on_silence() if chunk is SILENCE else self.chunk(chunk)

    def _obey(self, decision, got):
        match decision:
            case None:
                pass
            case bytes(data) | Stop(data=data):
                assert got.status or not data, "bytes before a head"
                got.body += data
            case Commit(head=head) | Pad(head=head):
                assert (head is None) != (got.status is None), "no head, or two"
                if head:
                    got.status, got.headers = head[0], httpx.Headers(head[1])
                    got.headers["x-lastword-stream-id"] = STREAM_ID
                got.body += decision.data if isinstance(decision, Pad) else b"".join(decision.body)
            case Fail(error, headers):
                message = format_error(error, STREAM_ID)
                body = json.dumps(self.dialect.error_body(error.status, error.code, message))
                self._obey(Commit((error.status, headers), [body.encode()]), got)
            case _:
                self._obey(decision.commit, got)
                self._obey(decision.data + decision.apart, got)
                got.broke = decision.breaks_off
