"""The SSE decoder and the JSON splitter. An input is a limit, a way to cut, and a body."""

from lastword_auditor.framing.body import BodyDecoder
from tests.fuzz.inputs import bodies, chunked, split

WORDS = [b"data: ", b"event: ", b"error: ", b"id:", b"\r\n\r\n", b"\n\n", b"\r\r", b"\xef\xbb\xbf"]


def seeds(recorded=False):
    for index, (_, body) in enumerate(bodies(recorded)):
        line_end = (b"\n", b"\r\n", b"\r")[index % 3]
        yield bytes([index * 7 % 256, index % 256]) + body.replace(b"\n", line_end)[:600]


def check(data):
    limit, cut, body = split(data, 2)
    limit = limit if 0 < limit < 128 else 1 << 20
    whole, pieces = decode([body], limit), decode(chunked(body, cut), limit)
    assert [frame[:2] for frame in whole] == [frame[:2] for frame in pieces]
    for (*_, one), (*_, other) in zip(whole, pieces, strict=True):
        # An event ends at its CR if the LF has not come, and so does leading white space.
        assert not body[min(one, other) : max(one, other)].strip()


def decode(chunks, limit):
    body, frames, fed, settled = BodyDecoder(limit), [], 0, 0
    for chunk in chunks:
        frames += body.feed(chunk)
        fed += len(chunk)
        assert settled <= (settled := body.decoder.settled) <= fed
        kept = [value for value in vars(body.decoder).values() if type(value) in (bytes, bytearray)]
        assert sum(map(len, kept)) <= 2 * limit  # line ends are kept, but not counted
    frames += body.close()
    ends = [end for *_, end in frames]
    assert ends == sorted(ends)
    assert all(end <= fed and len(data) <= 2 * limit for _, data, end in frames)
    return frames
