"""Cuts recorded replies, and prints the share of the cuts that each mode mends."""

import argparse
import asyncio
import sys
from collections import Counter
from pathlib import Path

from tests.rescue.recordings import Helpers, Recorded
from tests.rescue.rig import relay
from tests.rescue.test_corpus import is_promised
from tests.support import shared
from tests.support.upstream import Upstream

MODES = ("guard", "rescue", "hold")
CUTS = 40  # evenly spaced bytes of each reply
LONGEST_CUT_EVERYWHERE = 50_000
ROWS = {
    "Tool calls": ("tool_use", False),
    "Text": ("completed", False),
    "Text, of a repeatable request": ("completed", True),
}


async def shares(recordings):
    print("| replies | number | " + " | ".join(f"`{mode}`" for mode in MODES) + " |")
    print("|---" * (2 + len(MODES)) + "|")
    for row, (outcome, is_repeatable) in ROWS.items():
        chosen = [Recorded(each, is_repeatable) for each in recordings if each.outcome == outcome]
        mended = [await share_mended(mode, chosen) for mode in MODES]
        print(f"| {row} | {len(chosen)} | " + " | ".join(f"{each:.1%}" for each in mended) + " |")


async def share_mended(mode, chosen):
    """Of the cuts that lose the answer where nothing is retried."""
    lost = mended = 0
    async with relay(mode=mode) as lastword:
        for recorded in chosen:
            for step in range(CUTS):
                got = await recorded.cut(lastword, len(recorded.recording.body) * step // CUTS)
                if not got.is_whole or len(got.record.attempts) > 1:
                    lost, mended = lost + 1, mended + got.is_whole
    return mended / lost


async def every_byte(recordings, helpers):
    """The number of cuts after which the client lacks the uncut message."""
    counts = Counter()
    async with relay() as lastword:
        for recording in filter(is_promised, recordings):
            recorded = Recorded(recording, is_repeatable=recording.outcome != "tool_use")
            cuts = range(len(recording.body))
            if recording.outcome != "tool_use":  # text can have thousands of events
                cuts = recorded.cuts_around_events()
                cuts = cuts[:: 1 + len(cuts) * len(recording.body) // LONGEST_CUT_EVERYWHERE // 100]
            uncut, known = helpers.read(recording.dialect, recording.body), {recording.body: True}
            for cut in cuts:
                got = await recorded.cut(lastword, cut)
                if got.body not in known:
                    known[got.body] = helpers.read(recording.dialect, got.body) == uncut
                is_right = got.is_whole and known[got.body]
                counts.update({recording.outcome: 1, "wrong": not is_right})
                if not is_right:
                    print(f"{recording.name}, cut at {cut}", flush=True)
    print(dict(counts))
    return counts["wrong"]


def main():
    parser = argparse.ArgumentParser("python -m tests.rescue", description=__doc__)
    parser.add_argument("folder", type=Path, help="recordings, listed in its manifest.jsonl")
    parser.add_argument("--every-byte", action="store_true", help="check rescue's promise instead")
    arguments = parser.parse_args()
    recordings = [each.values[0] for each in shared.corpus(arguments.folder) if not each.marks]
    if not recordings:
        sys.exit(f"There are no recordings in {arguments.folder}.")
    if not arguments.every_byte:
        return asyncio.run(shares(recordings))
    with Upstream() as provider:
        return bool(asyncio.run(every_byte(recordings, Helpers(provider))))


sys.exit(main())
