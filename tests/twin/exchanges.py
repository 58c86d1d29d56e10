"""Makes up a request and its reply from a seed, in all the forms that HTTP/1 has."""

import gzip
import json
import random
import zlib
from dataclasses import dataclass, field

from tests.e2e.conftest import ANSWER, CHAT, question

METHODS = [b"GET", b"POST", b"POST", b"PUT", b"PATCH", b"DELETE", b"HEAD", b"OPTIONS", b"TRACE"]
METHODS += [b"QUERY", b"PROPFIND", b"M-SEARCH"]
SEGMENTS = [b"v1", b"files", b"", b".", b"...", b"a..b", b"%2F", b"%e2%82%AC", b"%ff", b"%", b"%00"]
SEGMENTS += [b"a:b@c", b"a;b=c", b"*", b"~!$&'()+,=", b"[]", b"{}", b"|^`", b'"<>', b"\\", b"api"]
QUERIES = [b"a=1", b"a=2", b"b", b"=", b"", b"c=%2f+%20", b"d=[../]|?", b"e=%", b'f={"g":1}']
NAMES = [b"x-a", b"X-A", b"X-b", b"x_c", b"Accept", b"etag", b"Range", b"!#$%&'*+.^_`|~", b"Date"]
NAMES += [b"Authorization", b"Cache-Control", b"content-language", b"Retry-After", b"Digest"]
VALUES = [b"", b"1", b"a, b", b'"q\\"', b"a  \tb", b"caf\xe9", "€".encode(), b":", b"a" * 9000]
EXTENSIONS = [b"", b"", b"", b";a", b";a=b", b';a="b; c"', b";a=1;b=2"]
STATUSES = [200] * 6 + [201, 204, 206, 299, 304, 400, 404, 418, 429, 499, 500, 503, 599, 999]
INTERIM = [b"100 Continue", b"102 Processing", b"103 Early Hints\r\nlink: </a>", b"199"]
CODINGS = {b"gzip": gzip.compress, b"deflate": zlib.compress, b"identity": bytes}


@dataclass
class Exchange:
    method: bytes = b"POST"
    target: bytes = CHAT.encode()
    head: bytes = b""  # all that follows the target
    body: bytes = b""
    waits: bool = False  # for a 100, before its body
    reply: bytes = b""
    status: int = 200
    then: str = "stays"  # or the provider closes, or resets
    mode: str = "observe"
    oddities: set[str] = field(default_factory=set)


class Maker:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.pick = self.chance.choice
        self.made = Exchange()

    def make(self):
        self.made.mode = self.pick(["observe", "observe", "guard", "rescue", "hold"])
        is_audited = self.one_in(2)
        self._request(is_audited)
        self._reply(is_audited)
        return self.made

    def one_in(self, count):
        return self.chance.randrange(count) == 0

    def is_odd(self, name, rarity=60):
        if is_so := self.one_in(rarity):
            self.made.oddities.add(name)
        return is_so

    def some(self, things, most):
        return self.chance.choices(things, k=self.chance.randint(0, most))

    def cut(self, data):
        places = sorted(self.some(range(len(data) + 1), 5))
        pieces = (data[a:b] for a, b in zip([0, *places], [*places, len(data)], strict=True))
        return [piece for piece in pieces if piece]

    def _request(self, is_audited):
        made, body = self.made, json.dumps(question()).encode()
        if not is_audited:
            made.method = self.pick([b"FETCH", b"get"] if self.is_odd("a new method") else METHODS)
            made.target = b"/" + b"/".join(self.some(SEGMENTS, 4))
            made.target += b"/../a" * self.is_odd("dots")
            body = self._content()
        if query := b"&".join(self.some(QUERIES, 3)):
            made.target += b"?" + query
        version = self.pick([b"1.1"] * 5 + [b"1.0"])
        fields = [self._field(b"Host", b"localhost"), *self._fields()]
        fields.append(b"x-lastword-mode: " + made.mode.encode())
        if self.one_in(6):
            fields += [
                b"Connection: Upgrade, HTTP2-Settings",
                b"Upgrade: h2c",
                b"HTTP2-Settings: A",
            ]
        if self.one_in(6):
            made.waits = version == b"1.1"
            fields.append(self._field(b"Expect", self.pick([b"100-continue", b"100-Continue"])))
        if is_audited and self.one_in(6):
            fields.append(b"Content-Encoding: gzip")
            body = gzip.compress(body, mtime=0)
        if version == b"1.1" and self.one_in(3):
            fields.append(self._field(b"Transfer-Encoding", self.pick([b"chunked", b"Chunked"])))
            fields += [b"Content-Length: 1"] * self.is_odd("two framings", 20)
            body = self._chunks(
                body, [b" "] if self.is_odd("a loose chunk size", 20) else EXTENSIONS
            )
        elif body or self.one_in(2):
            fields += [self._length(body)] * (1 + self.is_odd("two framings"))
        fields += [b"x-folded: a\r\n\tb"] * self.is_odd("a folded header")
        fields += [b"x-control: a\1b"] * self.is_odd("a control character")
        end = b"\n" if self.is_odd("a bare LF") else b"\r\n"
        made.head, made.body = self._head(b" HTTP/" + version, fields, end), body

    def _reply(self, is_audited):
        made, status, body = self.made, self.pick(STATUSES), self._content()
        fields = [*self._fields(), self.pick([b"x: a\r\n b\r\n\tc", b"x: \1\x7f", *[b"x: y"] * 8])]
        may_break = not is_audited or made.mode == "observe"
        if is_audited:
            body = b"".join(ANSWER) if status < 300 else b'{"error": {"message": "No."}}'
            fields.append(b"content-type: text/event-stream")
            status = status if may_break or status not in (204, 304) else 400
        if self.one_in(4):
            coding = self.pick(list(CODINGS))
            fields.append(self._field(b"Content-Encoding", coding))
            body = CODINGS[coding](body)
        version = self.pick([b"1.1"] * 6 + [b"1.0", b"1.2"])
        framing = self.pick(["chunks", "length", "close"])
        if framing == "chunks":
            fields.append(self._field(b"Transfer-Encoding", self.pick([b"chunked", b"CHUNKED"])))
            fields += [b"Content-Length: 1"] * self.one_in(10)
            if may_break and self.is_odd("a malformed extension", 20):
                body = self._chunks(body, [b"; a", b";a = b", b";a=b ", b";\xe9", b';"'])
            else:
                body = self._chunks(body, [*EXTENSIONS, b" ", b"\t"])
            if may_break and self.is_odd("a folded trailer"):
                body = body[:-2] + b"x: a\r\n b\r\n\r\n"
        elif framing == "length":
            twice = [b"content-length: %d, %d" % (len(body), len(body))]
            fields += self.pick([[self._length(body)]] * 6 + [[self._length(body)] * 2, twice])
        if made.method == b"HEAD" or status in (204, 304):
            body = b""
        if framing == "close" or version == b"1.0" or any(b"close" in f.lower() for f in fields):
            made.then = "closes"
        if may_break and body and self.one_in(4):
            # Before any last word, which would stand whatever followed.
            body = body[: self.chance.randrange(len(body) // (3 if is_audited else 1) + 1)]
            made.then = "resets" if framing == "close" or self.one_in(2) else "closes"
        made.status = status
        phrase = self.pick([b" OK", b" OK", b"", b" ", b" Tr\xe8s  bien\t"])
        start = b"HTTP/%b %d%b" % (version, status, phrase)
        interim = self.some(INTERIM, 2) if self.one_in(4) else []
        made.reply = b"".join(b"HTTP/1.1 %b\r\n\r\n" % head for head in interim)
        made.reply += self._head(start, fields, self.pick([b"\r\n"] * 5 + [b"\n"])) + body

    def _content(self):
        size = self.pick([0, 1, 100, 100, 5000, 300_000])
        return self.pick([self.chance.randbytes(size), (b"0\r\n\r\nGET / " * size)[:size]])

    def _fields(self):
        fields = [self._field(name, self.pick(VALUES)) for name in self.some(NAMES, 5)]
        if self.one_in(3):
            option = self.pick([b"close", b"Close", b"keep-alive", b"X-A", b"x-b , close"])
            fields += [self._field(b"Connection", option), b"Keep-Alive: timeout=5"]
        return fields

    def _field(self, name, value):
        before, after = self.pick([b" ", b" ", b"", b" \t "]), self.pick([b"", b"", b" ", b"\t"])
        name = self.pick([name, name.lower(), name.upper()])
        if after == b"\t" and name.lower() == b"transfer-encoding" and not self.made.head:
            self.made.oddities.add("a tab after chunked")
        return name + b":" + before + value + after

    def _length(self, body):
        return self._field(b"Content-Length", self.pick([b"%d", b"%d", b"00%d"]) % len(body))

    def _chunks(self, body, extensions):
        framed = b""
        for piece in [*self.cut(body), b""]:
            size = self.pick([b"%x", b"%X", b"00%x"]) % len(piece)
            framed += size + self.pick(extensions) + b"\r\n"
            framed += piece + b"\r\n" if piece else b""
        trailers = [self._field(b"x-sum", value) for value in self.some(VALUES, 2)]
        return framed + b"\r\n".join([*trailers, b"\r\n"])

    def _head(self, start, fields, end):
        self.chance.shuffle(fields)
        return end.join([start, *fields, b"", b""])
