"""Runs every cell, and rewrites docs/sdk-matrix.md.

Given a pattern, it runs only those cells. Given `--table`, it runs those that the page shows.
"""

import re
import sys
from collections import Counter

import pytest

from tests.twin import page
from tests.twin.cells import all_cells
from tests.twin.runs import Runs
from tests.twin.verdict import TRADE_OFFS, harms

pattern = " ".join(sys.argv[1:])
cells = [cell for cell in all_cells() if re.search(pattern, str(cell))]
if pattern == "--table":
    cells = [cell for cell in page.shown_cells() if cell != cell.twin]
if not cells:
    sys.exit(f"No cell matches {pattern!r}. One is called {str(all_cells()[0])!r}.")
try:
    runs = Runs(cells)
except (pytest.skip.Exception, pytest.fail.Exception) as missing:
    sys.exit(f"The twin test {missing}")
if pattern in ("", "--table"):
    page.rewrite(runs.seen)

traded = Counter()
for cell in cells:
    seen, direct = runs.seen[cell][-1], runs.seen[cell.twin][-1]
    found = set(harms(cell, seen, direct))
    traded.update(t for t in TRADE_OFFS if found & set(t.harms) and t.covers(cell, seen, direct))
    if len(runs.seen[cell]) > 1 and cell not in runs.worse:
        print(f"Looked worse at first: {cell}: {runs.harms_at_first(cell)}")
for trade_off in TRADE_OFFS:
    print(f"{traded[trade_off]} cells: {trade_off.reason}")
for cell in runs.worse:
    print(runs.explain(cell))
print(f"{len(runs.worse)} of {len(cells)} cells are worse than direct.")
sys.exit(bool(runs.worse))
