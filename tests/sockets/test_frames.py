"""Our reading and sending of frames, against the library's whole protocol."""

import random
import zlib

import pytest
from websockets.exceptions import ProtocolError
from websockets.extensions.permessage_deflate import PerMessageDeflate
from websockets.frames import Frame, Opcode
from websockets.protocol import Protocol, Side

from lastword.net.websocket.reading import PIECE_BYTES, plain_fragments
from lastword.net.websocket.sending import FRAGMENT_BYTES, Sender

DEFLATED = [(b"sec-websocket-extensions", b"permessage-deflate")]
SIZES = [0, 1, 4, 125, 126, PIECE_BYTES - 1, PIECE_BYTES, PIECE_BYTES + 1, 3 * PIECE_BYTES + 2]


def frames_of(data, rng, is_masked=False, agreed=DEFLATED):
    stream, found, at = bytearray(), [], 0
    frames = plain_fragments(stream, is_masked, agreed)
    while at < len(data):
        stream.extend(data[at : (at := at + rng.choice([1, 3, 1000, 100_000]))])
        found += iter(frames.__next__, None)
    return found


def joined(frames):
    messages, parts = [], []
    for frame in frames:
        if frame.opcode is not Opcode.PING:
            assert (frame.opcode is Opcode.CONT) == bool(parts)
            parts.append(bytes(frame.data))
            if frame.fin:
                messages.append(b"".join(parts))
                parts = []
    return messages


@pytest.mark.parametrize("seed", range(40))
def test_any_messages_in_any_chunks_come_in_small_pieces(seed):
    rng = random.Random(seed)
    side, deflates = rng.choice(list(Side)), seed % 2
    peer = Protocol(side)
    if deflates:
        peer.extensions = [PerMessageDeflate(False, seed % 4 == 1, 15, rng.choice([9, 15]))]
    sizes = rng.choices(SIZES, k=8)
    messages = [rng.choice([rng.randbytes, bytes])(size) for size in sizes]
    for message in messages:
        cut = rng.choice([None, rng.randint(0, len(message))])
        peer.send_binary(message[:cut], fin=cut is None)
        peer.send_ping(b"ping")
        if cut is not None:
            peer.send_continuation(message[cut:], fin=True)
    wire = b"".join(peer.data_to_send())
    frames = frames_of(wire, rng, side is Side.CLIENT, DEFLATED * deflates)
    assert joined(frames) == messages
    assert max(len(frame.data) for frame in frames) <= PIECE_BYTES
    assert sum(frame.opcode is Opcode.PING for frame in frames) == len(messages)


def test_a_message_may_end_in_a_final_block():
    payload = zlib.compress(b"Hello", wbits=-15) + b"\0"
    wire = (bytes([0xC1, len(payload)]) + payload) * 2
    assert joined(frames_of(wire, random.Random(0))) == [b"Hello"] * 2


@pytest.mark.parametrize(
    ("wire", "agreed"),
    [
        (b"\x80\x00", []),
        (b"\x01\x00\x81\x00", []),
        (b"\xc1\x01\x00", []),
        (b"\xc9\x00", DEFLATED),
        (b"\x89\x7f" + (1 << 20).to_bytes(8), []),
        (b"\xc1\x01\xff", DEFLATED),
        (b"\xc1\x7f" + (1 << 20).to_bytes(8) + b"\x03\0" + bytes(1 << 19), DEFLATED),
    ],
    ids=range(7),
)
def test_what_breaks_the_protocol_raises(wire, agreed):
    with pytest.raises(ProtocolError):
        frames_of(wire, random.Random(0), agreed=agreed)


async def test_only_a_ping_overtakes_a_long_message_and_nothing_follows_a_close():
    peer, long = Protocol(Side.SERVER, max_size=None), bytes(2 * FRAGMENT_BYTES + 1)

    class Outlet:
        def write(self, data):
            peer.receive_data(data)
            return True

        async def drain(self):
            pass

    sender = Sender(Outlet(), masks=True)
    assert not sender.send(Opcode.BINARY, long)
    for opcode in (Opcode.TEXT, Opcode.PING, Opcode.CLOSE, Opcode.TEXT):
        sender.send(opcode, b"")
    await sender.drain()
    ping, *frames, close = peer.events_received()
    assert (ping, close) == (Frame(Opcode.PING, b""), Frame(Opcode.CLOSE, b""))
    assert joined(frames) == [long, b""]
