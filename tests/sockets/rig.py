"""Both ends of a relayed WebSocket, for a test to speak at each."""

import json
import queue
import socket
import struct
import threading
import uuid
from contextlib import contextmanager, suppress

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.frames import Frame, Opcode
from websockets.sync.client import connect
from websockets.sync.server import serve

from tests.support.service import PATIENCE, eventually

RESPONSES = "/v1/responses"
PADDING = '{"type":"keepalive"'  # how it begins
KEY = "sk-the-clients-own-secret-key"


class Peer:
    """One end."""

    def __init__(self, connection):
        self.connection = connection

    def send(self, *messages):
        for message in messages:
            self.connection.send(json.dumps(message) if isinstance(message, dict) else message)

    def send_at_once(self, *events):
        """In one read of the relay's."""
        frames = (Frame(Opcode.TEXT, json.dumps(event).encode()) for event in events)
        self.connection.socket.sendall(b"".join(frame.serialize(mask=False) for frame in frames))

    def read_raw(self):
        while (message := self.connection.recv(PATIENCE))[:19] in (PADDING, PADDING.encode()):
            pass
        return message

    def read(self):
        return json.loads(self.read_raw())

    def read_many(self, count):
        return [self.read() for _ in range(count)]

    def read_to_close(self):
        """What still comes, and the close frame, or None."""
        events = []
        with pytest.raises(ConnectionClosed) as closed:
            while True:
                events.append(self.read())
        return events, closed.value.rcvd

    def catch_up(self):
        """A ping goes from end to end, so the relay has then seen all that this end has sent."""
        assert self.connection.ping().wait(PATIENCE)

    def has_nothing(self):
        with suppress(TimeoutError):
            self.connection.recv(0)
            return False
        return True

    def close(self, code=1000, reason=""):
        self.connection.close(code, reason)

    def reset(self):
        sock = self.connection.socket
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        sock.shutdown(socket.SHUT_RD)  # which wakes its reader, who closes it. A FIN may go first


class SocketProvider:
    """It accepts every upgrade, unless it has a `refusal`, and leaves the talking to the test."""

    def __init__(self, tls=None):
        self.refusal = None
        self.accepted = queue.Queue()
        self._done = threading.Event()
        self._server = serve(
            self._hold,
            "127.0.0.1",
            0,
            ssl=tls,
            max_size=None,
            ping_interval=None,
            process_request=self._refuse,
            select_subprotocol=lambda _, offered: offered[0] if offered else None,
        )
        port = self._server.socket.getsockname()[1]
        self.url = f"https://localhost:{port}" if tls else f"http://127.0.0.1:{port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *exc):
        self._done.set()
        self._server.shutdown()

    def next(self):
        return Peer(self.accepted.get(timeout=PATIENCE))

    def _refuse(self, connection, request):
        if self.refusal:
            reply = connection.respond(*self.refusal)
            reply.headers["retry-after"] = "7"
            return reply
        return None

    def _hold(self, connection):
        self.accepted.put(connection)
        self._done.wait()


class Ends:
    def __init__(self, service, client, up, caller):
        self.client, self.up = client, up
        self._service, self._caller = service, caller

    def ask(self, **fields):
        """A request, as far as the upstream."""
        self.client.send(request := create(**fields))
        assert self.up.read() == request

    def responses(self, count):
        """Their records, in the order in which they began."""
        found = eventually(lambda: len(r := self._records("WEBSOCKET")) >= count and r)
        assert len(found) == count
        return sorted(found, key=lambda record: record["id"])

    def own_record(self):
        return eventually(lambda: self._records("GET"))[0]

    def _records(self, method):
        records = self._service.records()
        return [r for r in records if (r["caller"], r["method"]) == (self._caller, method)]


def dial(service, path, headers=None, **options):
    headers = {"authorization": f"Bearer {KEY}"} | (headers or {})
    options = {"max_size": None, "max_queue": None, "proxy": None, "ping_interval": None} | options
    sent = {name: value for name, value in headers.items() if value is not None}
    return connect("ws" + service.url[4:] + path, additional_headers=sent, **options)


@contextmanager
def opened(service, provider, upstream="openai", path=RESPONSES, mode="", headers=None, **options):
    caller = uuid.uuid4().hex
    headers = {"x-lastword-caller": caller, "x-lastword-mode": mode or None} | (headers or {})
    with dial(service, f"/{upstream}{path}" if upstream else path, headers, **options) as client:
        yield Ends(service, Peer(client), provider.next(), caller)


def create(**fields):
    return {"type": "response.create", "model": "gpt-4o", "input": "Hello"} | fields


def answer(name="resp_1", words=("Hel", "lo"), **fields):
    """A whole response's events. Its fifth is its second word."""
    text, at = "".join(words), {"output_index": 0, "item_id": "msg_1"}
    part, item = {"type": "output_text", "text": text}, {"type": "message", "id": "msg_1"}
    in_part = at | {"content_index": 0}
    return _response(
        name,
        fields,
        {"type": "response.output_item.added", "item": item, **at},
        {"type": "response.content_part.added", "part": part | {"text": ""}, **in_part},
        *({"type": "response.output_text.delta", "delta": word, **in_part} for word in words),
        {"type": "response.content_part.done", "part": part, **in_part},
        {"type": "response.output_item.done", "item": item | {"content": [part]}, **at},
    )


def tool_call(name="resp_1", **fields):
    item = {"type": "function_call", "id": "fc_1", "call_id": f"call_{name}", "name": "f"}
    at = {"output_index": 0, "item_id": "fc_1"}
    return _response(
        name,
        fields,
        {"type": "response.output_item.added", "item": item, **at},
        {"type": "response.function_call_arguments.delta", "delta": "{}", **at},
        {"type": "response.output_item.done", "item": item | {"arguments": "{}"}, **at},
    )


def empty(name="resp_0", **fields):
    return _response(name, fields)


def error(status, code, **fields):
    cause = {"type": "server_error" if status >= 500 else "invalid_request_error", "code": code}
    return {"type": "error", "status": status, "error": cause | {"message": "No."}} | fields


def failure(**fields):
    """How OpenAI ends a response that has begun."""
    cause = {"code": "server_error", "message": "No."}
    return [
        {"type": "error", "sequence_number": 50, "error": cause} | fields,
        {"type": "response.failed", "response": {"status": "failed", "error": cause}} | fields,
    ]


def _response(name, fields, *events):
    about, usage = {"id": name, "model": "gpt-4o"}, {"input_tokens": 1000, "output_tokens": 100}
    whole = [
        {"type": "response.created", "response": about | {"status": "in_progress"}},
        *events,
        {"type": "response.completed", "response": about | {"status": "completed", "usage": usage}},
    ]
    return [event | {"sequence_number": at} | fields for at, event in enumerate(whole)]
