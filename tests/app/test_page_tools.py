"""Which of a page's schemas are checked again."""

import pytest

from lastword.chat import page_tools
from lastword.settings import Settings
from lastword_harness import HarnessError
from lastword_harness.tools.base import UncheckedTool
from lastword_harness.tools.checker import check_schema


async def test_only_the_latest_schemas_that_passed_are_spared(monkeypatch):
    checked = []

    async def noting(schema, seconds):
        checked.append(schema["title"])
        return await check_schema(schema, seconds)

    async def declare(title):
        await page_tools.check_page_tools([UncheckedTool("t", {"title": title}, None)], Settings())

    monkeypatch.setattr(page_tools, "check_schema", noting)
    monkeypatch.setattr(page_tools, "REMEMBERED_SCHEMAS", 2)
    for title in "abacab":
        await declare(title)
    for _ in range(2):
        with pytest.raises(HarnessError):
            await declare(1)
    assert checked == [*"abcb", 1, 1]
