"""The measured part of docs/sdk-matrix.md."""

import re
from itertools import product

from tests.support.programs import ROOT
from tests.twin.cells import DIRECT, Cell
from tests.twin.clients import HTTP_CLIENTS, SOCKET_CLIENTS

PAGE = ROOT / "docs" / "sdk-matrix.md"
START, END = "<!-- measured -->\n", "<!-- /measured -->\n"
FAULTS = ("cut", "cut-mid-event", "reset", "error-event", "quiet-error")
ROUTES = (DIRECT, "guard", "rescue+retries", "hold")
CUT_CALL = "cut-in-call"
_BREAKS = {
    "A clean close": ("cut-in-first-reply", "cut-once"),
    "A reset": ("reset-in-first-reply", "reset-once"),
    "A stall, with the client's default timeout": ("long-stall-in-first-reply", "long-stall-once"),
    "Status 500, as the first event": ("server-error-in-first-reply", "server-error-once"),
    "`error`, after content": ("lone-error-in-first-reply", "lone-error-once"),
    "`response.failed`, after content": ("quiet-error-in-first-reply", "quiet-error-once"),
}
SOCKET_TROUBLES = {
    **{
        trouble: (label, request)
        for label, pair in _BREAKS.items()
        for trouble, request in zip(pair, ("first", "second"), strict=True)
    },
    "handshake-503-once": ("Status 503", "handshake"),
    "handshake-426-lasting": ("Status 426, every time", "handshake"),
}


def cells_of(client, fault):
    return [Cell(client, f"{fault}-lasting", route) for route in ROUTES]


def cut_calls_of(client):
    return [Cell(client, CUT_CALL, route) for route in (DIRECT, "guard", "rescue+retries")]


def shown_cells():
    lasting = [cell for pair in product(HTTP_CLIENTS, FAULTS) for cell in cells_of(*pair)]
    sockets = [Cell(*words) for words in product(SOCKET_CLIENTS, SOCKET_TROUBLES, ROUTES)]
    return (
        lasting
        + sockets
        + [cell for name in HTTP_CLIENTS if HTTP_CLIENTS[name].tool for cell in cut_calls_of(name)]
    )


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
    pairs = [cells_of(client, fault) for client in HTTP_CLIENTS for fault in FAULTS]
    silent = [
        sum(seen[cell][-1].reaction == "silent" for cell in of_route)
        for of_route in zip(*pairs, strict=True)
    ]
    rows = ([f"`{client}`", *(entry(seen, client, f) for f in FAULTS)] for client in HTTP_CLIENTS)
    table = _table(["client", *(f"`{fault}`" for fault in FAULTS)], rows)
    counts, modes = " / ".join(map(str, silent)), " / ".join(c.mode for c in pairs[0])
    return f"Silent cells of {len(pairs)}, {modes}: **{counts}**.\n\n{table}"


def _cut_calls(seen):
    def row(client):
        runs = (seen[cell][-1] for cell in cut_calls_of(client))
        return [f"`{client}`", *(f"{_word(run)}, {run.requests}" for run in runs)]

    rows = (row(client) for client in HTTP_CLIENTS if HTTP_CLIENTS[client].tool)
    return _table(["client", DIRECT, "`guard`", "`rescue`"], rows)


def of_sockets(seen):
    def words(client, trouble):
        return " / ".join(_word(seen[Cell(client, trouble, route)][-1]) for route in ROUTES)

    rows = (
        [*labels, *(words(client, trouble) for client in SOCKET_CLIENTS)]
        for trouble, labels in SOCKET_TROUBLES.items()
    )
    return _table(["trouble", "in which request", *(f"`{c}`" for c in SOCKET_CLIENTS)], rows)


def rewrite(seen):
    tables = iter([_lasting(seen), _cut_calls(seen), of_sockets(seen)])
    page = PAGE.read_text(encoding="utf-8")
    page = re.sub(f"(?s){START}.*?{END}", lambda _: f"{START}\n{next(tables)}\n{END}", page)
    PAGE.write_text(page, encoding="utf-8")
