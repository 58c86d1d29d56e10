"""What a reply says, in the same words for every dialect, for whoever asks to hear it.

Only the tracker knows which call a fragment extends, or that a summary repeats its deltas. A
listener gets its reading of each event, and so needs no copy of a server's quirks. It is told what
came, whether or not the reply turns out to be sound.
"""

from typing import Any, Literal, TypeAlias

import msgspec

from lastword_auditor.units import Key

# `native` is whatever else the provider sends, such as a signature or its own tool's work.
# `unreadable` is an event that could not be decoded, and may have held any of these.
PieceKind: TypeAlias = Literal["text", "reasoning", "call", "native", "unreadable"]
Stage: TypeAlias = Literal[
    "start",  # of its unit, with what that begins with. Not every unit is announced
    "delta",  # more of it
    "whole",  # all of it so far, which repeats any deltas and may go further
    "summary",  # likewise, in a copy of the whole reply, whose units have keys of their own
    "end",  # of a choice
    "withdrawn",  # the unit is no part of the reply after all
]


class Piece(msgspec.Struct, gc=False):
    kind: PieceKind
    stage: Stage
    unit: Key  # the same for all pieces of one block, item, part or call
    value: Any  # text, reasoning or arguments, as sent: nearly always a string, or None
    native: dict[str, Any]  # the provider's own object. Empty unless the listener decoded it
    call_id: Any
    name: Any  # of the tool
    choice: int  # as the server numbered it
