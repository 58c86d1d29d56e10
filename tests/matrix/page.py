"""The measured part of docs/sdk-matrix.md."""

from tests.matrix.calls import CLIENTS
from tests.matrix.measure import COMMON_FAULTS, OTHER_FAULTS, ROUTES
from tests.support import node
from tests.support.programs import ROOT

PAGE = ROOT / "docs" / "sdk-matrix.md"
START, END = "<!-- measured -->\n", "<!-- /measured -->\n"
AI_PROVIDERS = ("@ai-sdk/openai", "@ai-sdk/anthropic", "@ai-sdk/google")


def rewritten(matrix):
    """The page as it should be. What lies outside the markers is kept."""
    before, rest = PAGE.read_text(encoding="utf-8").split(START)
    _, after = rest.split(END)
    providers = ", ".join(f"`{name}` {node.version(name)}" for name in AI_PROVIDERS)
    parts = [
        _section("Cuts, resets and error events", matrix, COMMON_FAULTS),
        _section("Quiet failures and stalls", matrix, OTHER_FAULTS),
        f"`ai` runs with {providers}.\n",
    ]
    return before + START + "\n".join(["", *parts, END]) + after


def _section(title, matrix, faults):
    cells = [(client, fault) for client in CLIENTS for fault in faults]

    def silent_cells(route):
        return sum(matrix[*cell, route].reaction == "silent" for cell in cells)

    def cell(client, fault):
        reactions = (matrix[client, fault, route].reaction for route in ROUTES)
        return " / ".join(f"**{word}**" if word == "silent" else word for word in reactions)

    silent = " / ".join(str(silent_cells(route)) for route in ROUTES)
    rows = [
        ["SDK", "dialect", *(f"`{fault}`" for fault in faults)],
        ["---"] * (len(faults) + 2),
        *(
            [f"{c.language} `{c.package}` {c.version}", c.dialect, *(cell(c, f) for f in faults)]
            for c in CLIENTS
        ),
    ]
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    summary = f"Silent cells of {len(cells)}, {' / '.join(ROUTES)}: **{silent}**."
    return f"## {title}\n\n{summary}\n\n{table}"
