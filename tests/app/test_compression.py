"""Inflating gives the same bytes however they are cut, in bounded pieces."""

import gzip
import itertools
import random
import zlib

import brotli
import pytest

from lastword.net.compression import (
    PIECE_BYTES,
    CorruptBodyError,
    Inflater,
    UnknownEncodingError,
    inflate_whole,
    zstd,
)

TEXT = b"".join(b"data: %d\n\n" % number for number in range(500))


def halves(pack):
    return lambda data: pack(data[:99]) + pack(data[99:])


def quick_brotli(data):
    return brotli.compress(data, quality=4)


FORMS = {
    "gzip": (b"gzip", gzip.compress),
    "gzip-members": (b"X-GZip", halves(gzip.compress)),
    "gzip-padded": (b"gzip", lambda data: gzip.compress(data) + bytes(9)),
    "deflate": (b"deflate", zlib.compress),
    "deflate-raw": (b"deflate", lambda data: zlib.compress(data, wbits=-15)),
    "br": (b"br", quick_brotli),
    "zstd": (b"zstd", zstd.compress),
    "zstd-frames": (b"zstd", halves(zstd.compress)),
    "layers": (b"gzip, identity,br", lambda data: quick_brotli(gzip.compress(data))),
}
each_form = pytest.mark.parametrize(("encoding", "pack"), FORMS.values(), ids=FORMS)


def pieces(encoding, packed, size):
    inflater = Inflater(encoding)
    for start in range(0, len(packed), size):
        yield from inflater.inflate(packed[start : start + size])
        yield from inflater.inflate(b"")


@each_form
@pytest.mark.parametrize("size", [1, 7, 1 << 20])
def test_chunking_changes_nothing(encoding, pack, size):
    assert b"".join(pieces(encoding, pack(TEXT), size)) == TEXT


@each_form
@pytest.mark.parametrize("length", [PIECE_BYTES, 8 * PIECE_BYTES + 1])
def test_a_bomb_comes_in_bounded_pieces(encoding, pack, length):
    sizes = [len(piece) for piece in Inflater(encoding).inflate(pack(bytes(length)))]
    assert sum(sizes) == length
    assert max(sizes) <= 2 * PIECE_BYTES  # Brotli rounds its limit up


@each_form
def test_a_large_body_that_does_not_shrink(encoding, pack):
    data = random.Random(0).randbytes(3 * PIECE_BYTES)
    assert zlib.crc32(inflate_whole(encoding, pack(data), len(data))) == zlib.crc32(data)


def flushers():
    z, b, s = zlib.compressobj(wbits=31), brotli.Compressor(quality=1), zstd.ZstdCompressor()
    return {
        b"gzip": lambda data: z.compress(data) + z.flush(zlib.Z_SYNC_FLUSH),
        b"br": lambda data: b.process(data) + b.flush(),
        b"zstd": lambda data: s.compress(data, s.FLUSH_BLOCK),
    }


@pytest.mark.parametrize("encoding", flushers())
def test_what_was_flushed_comes_out_at_once(encoding):
    flush, inflater = flushers()[encoding], Inflater(encoding)
    for data in itertools.islice(itertools.cycle([TEXT, bytes(2 * PIECE_BYTES), b"x"]), 6):
        assert len(b"".join(inflater.inflate(flush(data)))) == len(data)


@pytest.mark.parametrize("encoding", [b"gzip", b"deflate", b"br", b"zstd"])
def test_a_corrupt_body_raises_one_error(encoding):
    with pytest.raises(CorruptBodyError):
        list(Inflater(encoding).inflate(b"\xff" * 99))
    assert inflate_whole(encoding, b"\xff" * 99, 1000) is None


@pytest.mark.parametrize("encoding", [b"novel", b"gzip, novel", b"gzip," * 9])
def test_an_unknown_encoding(encoding):
    with pytest.raises(UnknownEncodingError):
        Inflater(encoding)
    assert inflate_whole(encoding, TEXT, len(TEXT)) is None


@each_form
def test_a_whole_body_has_a_limit(encoding, pack):
    assert inflate_whole(encoding, pack(TEXT), len(TEXT)) == TEXT
    assert inflate_whole(encoding, pack(TEXT), len(TEXT) - 1) is None
