"""The guides' commands and code run, and so do the README's first requests."""

import re

import pytest

from lastword.settings.schema import BUILT_IN_UPSTREAMS
from tests.support import isolation
from tests.support.programs import ROOT, require

GUIDES = sorted((ROOT / "docs" / "guides").glob("*.md"))


@pytest.mark.slow
@pytest.mark.parametrize("guide", GUIDES, ids=lambda path: path.stem)
def test_a_guide_prints_what_it_says(guide):
    require("curl")
    checked = isolation.run("tests.guides.reader", str(guide), timeout=170)
    assert checked == guide.read_text().count("```text") > 0


@pytest.mark.slow
def test_the_readmes_first_requests_take_one_command_each(tmp_path):
    require("curl")
    blocks = re.findall(r"(?ms)^```sh\n(.*?)\n```", (ROOT / "README.md").read_text("utf-8"))
    relay, chat = (block for block in blocks if block.startswith("curl"))
    (host,) = (block for block in blocks if "serve --model" in block)
    drills = " ".join(f"{name}=http://127.0.0.1:8090" for name in BUILT_IN_UPSTREAMS)
    steps = [
        ("sh", f"export OPENAI_API_KEY=unused LASTWORD_UPSTREAM='{drills}'"),
        ("sh server", "lastword drill"),
        ("sh server", "lastword serve"),
        ("sh", relay),
        ("text", '"finish_reason":"stop"'),
        ("sh server", host.replace("…", "unused")),
        ("sh", chat),
        ("text", '"type":"done"…"outcome":"completed"'),
    ]
    guide = tmp_path / "readme.md"
    guide.write_text("\n".join(f"```{kind}\n{code}\n```\n" for kind, code in steps))
    assert isolation.run("tests.guides.reader", str(guide), timeout=170) == 2
