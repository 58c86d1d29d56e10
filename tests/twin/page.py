"""The measured part of docs/sdk-matrix.md."""

import re
from itertools import product

from tests.support.programs import ROOT
from tests.twin.cells import DIRECT, Cell
from tests.twin.clients import CLIENTS

PAGE = ROOT / "docs" / "sdk-matrix.md"
START, END = "<!-- measured -->\n", "<!-- /measured -->\n"
FAULTS = ("cut", "cut-mid-event", "reset", "error-event", "quiet-error")
ROUTES = (DIRECT, "guard", "rescue+retries", "hold")
CUT_CALL = "cut-in-call"


def cells_of(client, fault):
    return [Cell(client, f"{fault}-lasting", route) for route in ROUTES]


def cut_calls_of(client):
    return [Cell(client, CUT_CALL, route) for route in (DIRECT, "guard", "rescue+retries")]


def shown_cells():
    lasting = [cell for pair in product(CLIENTS, FAULTS) for cell in cells_of(*pair)]
    return lasting + [cell for name in CLIENTS if CLIENTS[name].tool for cell in cut_calls_of(name)]


def _word(seen):
    return "**silent**" if seen.reaction == "silent" else seen.reaction


def entry(seen, client, fault):
    return " / ".join(_word(seen[cell][-1]) for cell in cells_of(client, fault))


def entries():
    """What the page says, by client and fault."""
    rows = re.findall(r"(?m)^\| `(\S+)` \| (.* / .*) \|$", PAGE.read_text(encoding="utf-8"))
    said = ((client, row.split(" | ")) for client, row in rows)
    return {(c, fault): word for c, row in said for fault, word in zip(FAULTS, row, strict=True)}


def _table(head, rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in [head, ["---"] * len(head), *rows])


def _lasting(seen):
    pairs = [cells_of(client, fault) for client in CLIENTS for fault in FAULTS]
    silent = [
        sum(seen[cell][-1].reaction == "silent" for cell in of_route)
        for of_route in zip(*pairs, strict=True)
    ]
    rows = ([f"`{client}`", *(entry(seen, client, f) for f in FAULTS)] for client in CLIENTS)
    table = _table(["client", *(f"`{fault}`" for fault in FAULTS)], rows)
    counts, modes = " / ".join(map(str, silent)), " / ".join(c.mode for c in pairs[0])
    return f"Silent cells of {len(pairs)}, {modes}: **{counts}**.\n\n{table}"


def _cut_calls(seen):
    def row(client):
        runs = (seen[cell][-1] for cell in cut_calls_of(client))
        return [f"`{client}`", *(f"{_word(run)}, {run.requests}" for run in runs)]

    rows = (row(client) for client in CLIENTS if CLIENTS[client].tool)
    return _table(["client", DIRECT, "`guard`", "`rescue`"], rows)


def rewrite(seen):
    tables = iter([_lasting(seen), _cut_calls(seen)])
    page = PAGE.read_text(encoding="utf-8")
    page = re.sub(f"(?s){START}.*?{END}", lambda _: f"{START}\n{next(tables)}\n{END}", page)
    PAGE.write_text(page, encoding="utf-8")
