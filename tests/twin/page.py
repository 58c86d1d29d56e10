"""The measured part of docs/sdk-matrix.md."""

import re

from tests.support.programs import ROOT
from tests.twin.cells import DIRECT, Cell
from tests.twin.clients import CLIENTS

PAGE = ROOT / "docs" / "sdk-matrix.md"
START, END = "<!-- measured -->\n", "<!-- /measured -->\n"
FAULTS = ("cut", "cut-mid-event", "reset", "error-event", "quiet-error")
ROUTES = (DIRECT, "guard", "hold")


def cells_of(client, fault):
    return [Cell(client, f"{fault}-lasting", route) for route in ROUTES]


def entry(seen, client, fault):
    reactions = (seen[cell][-1].reaction for cell in cells_of(client, fault))
    return " / ".join(f"**{word}**" if word == "silent" else word for word in reactions)


def entries():
    """What the page says, by client and fault."""
    rows = re.findall(r"(?m)^\| `(\S+)` \| (.*) \|$", PAGE.read_text(encoding="utf-8"))
    said = ((client, row.split(" | ")) for client, row in rows)
    return {(c, fault): word for c, row in said for fault, word in zip(FAULTS, row, strict=True)}


def rewrite(seen):
    before, rest = PAGE.read_text(encoding="utf-8").split(START)
    pairs = [cells_of(client, fault) for client in CLIENTS for fault in FAULTS]
    silent = [
        sum(seen[cell][-1].reaction == "silent" for cell in of_route)
        for of_route in zip(*pairs, strict=True)
    ]
    rows = [
        ["client", *(f"`{fault}`" for fault in FAULTS)],
        ["---"] * (len(FAULTS) + 1),
        *([f"`{client}`", *(entry(seen, client, f) for f in FAULTS)] for client in CLIENTS),
    ]
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    counts = " / ".join(map(str, silent))
    summary = f"Silent cells of {len(pairs)}, {' / '.join(ROUTES)}: **{counts}**."
    text = f"{before}{START}\n{summary}\n\n{table}\n{END}{rest.split(END)[1]}"
    PAGE.write_text(text, encoding="utf-8")
