"""A compressed body's way through the inflater, the reader of requests, and the audit of replies.

An input is three codings (the innermost first), how many of them the body is in already, how often
to repeat it, a way to cut, and the body. The other codings are applied here.
"""

import gzip
import zlib
from functools import cache, partial
from itertools import product
from unittest.mock import patch

import brotli

from lastword.net.bodies import memory, reader
from lastword.net.compression import PIECE_BYTES, CorruptBodyError, Inflater, inflate_whole, zstd
from lastword.net.downstream import ClientRequest
from lastword.net.errors import LimitError
from lastword.settings import Settings
from lastword.upstream.tap import Tap
from lastword_auditor import FinishCause
from lastword_auditor.audit import Audit
from lastword_auditor.dialects import DIALECTS
from lastword_auditor.options import Options
from tests.fuzz.inputs import bodies, chunked, run, split

MOST_BYTES = 5 * PIECE_BYTES
MOST_VALUES = 500
DIALECT = "openai-chat"
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
WORDS = [b"\x1f\x8b\x08", b"\x78\x9c", ZSTD_MAGIC, b"\x50\x2a\x4d\x18", b"\0\0\0\xff\xff"]
WORDS += [gzip.compress(b"", mtime=0), zstd.compress(b""), b"\x03\0", b"\x3b"]


def whole_stream(bits, data, has_members=False):
    plain = b""
    while True:
        state = zlib.decompressobj(bits)
        plain += state.decompress(data)
        if not state.eof or (state.unused_data and not has_members):
            raise zlib.error
        if not (data := state.unused_data):
            return plain


def raw_deflate(data):
    if data and data[0] & 0x8F == 0x08:  # padding that no compressor sets, and a zlib header has
        raise zlib.error
    return whole_stream(-15, data)


def whole_frames(data):
    rest = data
    while rest:
        size = zstd.get_frame_size(rest)
        if rest.startswith(ZSTD_MAGIC) and not rest[4] & 0x20 and rest[5] > 0x78:
            raise zstd.ZstdError  # its window is over our 32 MiB
        rest = rest[size:]
    return zstd.decompress(data, options={zstd.DecompressionParameter.window_log_max: 25})


def in_halves(pack):
    return lambda data: pack(data[: len(data) // 2]) + pack(data[len(data) // 2 :])


_gzip, _gunzip = partial(gzip.compress, mtime=0), partial(whole_stream, 31, has_members=True)
# The name, and how the library packs and unpacks it in one call.
CODINGS = [
    (b"identity", bytes, bytes),
    (b"gzip", _gzip, _gunzip),
    (b"X-GZip", in_halves(_gzip), _gunzip),
    (b"deflate", zlib.compress, partial(whole_stream, 15)),
    (b"deflate", partial(zlib.compress, wbits=-15), raw_deflate),
    (b"br", partial(brotli.compress, quality=2), brotli.decompress),
    (b"zstd", zstd.compress, whole_frames),
    (b"zstd", in_halves(zstd.compress), whole_frames),
]


def seeds(recorded=False):
    replies = [body for at, _, body in bodies(recorded) if at.dialect.name == DIALECT]
    for index, (inner, outer) in enumerate(product(range(1, len(CODINGS)), range(len(CODINGS)))):
        body, third = replies[index % len(replies)], index % 5 * (index % 2)
        if outer % 4 == 0:
            body = b"a" * (MOST_BYTES + 10_000 - index * 2000)
        yield bytes([inner, outer, third, 1, 0, index]) + CODINGS[inner][1](body)
        if outer == inner:
            yield bytes([inner, outer, third, 0, 3, index]) + body[:1024]


def check(data):
    *choices, given, repeats, cut, body = split(data, 6)
    codings = [CODINGS[choice % len(CODINGS)] for choice in choices]
    encoding = b", ".join(name for name, _, _ in codings)
    body *= (1, 1, 2, 32)[repeats % 4]
    for _, pack, _ in codings[given % 4 :]:
        body = pack(body)
    chunks = chunked(body, cut)

    plain, ending = inflate(encoding, [body])
    in_pieces, ending_in_pieces = inflate(encoding, chunks)
    assert plain.startswith(in_pieces) or in_pieces.startswith(plain)
    if "too large" in (ending, ending_in_pieces):
        assert None not in (ending, ending_in_pieces)
    elif (expected := unpacked(codings, body)) is not None:
        assert (plain, ending) == (in_pieces, ending_in_pieces) == (expected, None)
    else:  # what came just before a fault may be lost with it
        assert ending == ending_in_pieces
        assert ending or plain == in_pieces

    with patch.object(memory, "FREE_BYTES", 16):
        run(check_request(encoding, chunks, b"" if ending else plain, copies=cut % 3))
    if "too large" not in (ending, ending_in_pieces):
        assert inflate_whole(encoding, body, MOST_BYTES) == (None if ending else plain)
        run(check_reply(encoding, chunks, in_pieces, ending_in_pieces))


def inflate(encoding, chunks):
    inflater, plain, made = Inflater(encoding), bytearray(), 0
    try:
        for chunk in chunks:
            for piece in inflater.inflate(chunk):
                step, made = inflater.largest_output - made, inflater.largest_output
                assert step <= 3 * PIECE_BYTES  # Brotli rounds its limit up
                assert len(piece) <= 2 * PIECE_BYTES
                plain += piece
                if max(made, len(plain)) > MOST_BYTES:
                    return bytes(plain), "too large"
    except CorruptBodyError:
        return bytes(plain), "corrupt"
    return bytes(plain), None


def unpacked(codings, body):
    try:
        for _, _, unpack in reversed(codings):
            body = unpack(body)
    except (zlib.error, brotli.error, zstd.ZstdError):
        return None
    return body


async def arriving(chunks):
    for chunk in chunks:
        yield chunk


@cache
def settings():
    return Settings(max_request_bytes=MOST_BYTES, max_json_values=MOST_VALUES)


async def check_request(encoding, chunks, plain, copies):
    total, sent = memory.RequestMemory(MOST_BYTES), b"".join(chunks)
    share = memory.Share(total, patience=0)
    request = ClientRequest(headers=[(b"content-encoding", encoding)])
    try:
        limits = settings()
        reading = reader.BodyReader(limits.max_request_bytes, limits.max_json_values, share, copies)
        body = await reading.read(request, partial(anext, arriving(chunks), None))
    except LimitError as error:
        assert error.status == 413
        if plain and len(sent) <= MOST_BYTES and error.limit != "compressed_parts":
            assert sum(map(plain.count, b",[{")) > MOST_VALUES
    else:
        assert (body.sent, body.plain) == (sent, plain if copies else b"")
        assert total.used + memory.FREE_BYTES >= len(body.sent) + len(body.plain)
    share.release()
    assert total.used == 0


async def check_reply(encoding, chunks, plain, ending):
    direct, inflating, observing = (Tap(Audit(DIALECTS[DIALECT], Options())) for _ in range(3))
    pieces = [piece async for piece in inflating.inflated(arriving(chunks), Inflater(encoding))]
    assert b"".join(pieces) == plain
    assert [c async for c in observing.heard_ahead(arriving(chunks), Inflater(encoding))] == chunks

    direct.hear(plain)
    expected, report = (tap.finish(FinishCause.ITERATOR_END, 200) for tap in (direct, observing))
    assert "auditor_fault" not in [diagnostic.code for diagnostic in report.diagnostics]
    assert not report.successful if ending else report == expected
