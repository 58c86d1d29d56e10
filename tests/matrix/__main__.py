import sys

import pytest

from tests.matrix import page
from tests.matrix.measure import measure, serving_modes
from tests.support import node
from tests.support.drill import running_drill

try:
    node.ready()
except (pytest.skip.Exception, pytest.fail.Exception) as missing:
    sys.exit(f"The matrix {missing}")
with running_drill() as drill, serving_modes(drill) as service:
    page.PAGE.write_text(page.rewritten(measure(drill, service)), encoding="utf-8")
print(f"Wrote {page.PAGE}")
