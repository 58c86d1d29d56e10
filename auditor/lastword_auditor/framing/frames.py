"""What every decoder gives out."""

from typing import TypeAlias

# The event's name (empty if it has none), its data, and the offset in the body where it ends.
# A plain tuple, because one is made for every token.
Frame: TypeAlias = tuple[bytes, bytes, int]

# Names that no SSE event can have, since they hold a line break.
STRAY = b"\nstray"  # text that is no part of the framing: a bare JSON error, an HTML page
OVERSIZE = b"\noversize"  # an event that passed the size limit, and was dropped
