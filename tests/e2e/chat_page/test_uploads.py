"""Which files can be attached, and how they travel."""

import base64
import json

import pytest
from playwright.sync_api import expect

from lastword_harness import File, HarnessError
from tests.e2e.chat_page.steps import attach, finished, says, send, slow_down
from tests.e2e.pages import button
from tests.e2e.shop_agent import PIXEL

pytestmark = pytest.mark.slow
CSV = "name;price\r\nMüller’s café;5 €\r\n"  # noqa: RUF001


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_a_csv_from_excel_arrives_as_its_text(page, up, encoding):
    up.script(says("Read."))
    attach(page, {"prices.csv": CSV.encode(encoding)}, "application/vnd.ms-excel")
    send(page)
    finished(page)
    assert json.dumps(CSV)[1:-1] in json.dumps(up.requests[0].json())


def test_a_file_is_refused_when_attached_if_the_server_would_refuse_it(page):
    def is_taken(data):
        try:
            return bool(File(data))
        except HarnessError:
            return False

    encodings = ["utf-8", *(f"utf-{bits}{end}" for bits in (16, 32) for end in ("", "be", "le"))]
    files = {
        **{encoding: CSV.encode(encoding) for encoding in encodings},
        "picture": base64.b64decode(PIXEL),
        "report": b"%PDF-1.4\n\0\xff",
        "archive": b"PK\3\4\0\0\xff",
        "empty": b"",
        "late zero": b"a" * 5000 + b"\0",
        "half a pair": b"\xff\xfea\0\0\xd8",
        "noise": bytes(range(1, 256)),
        "cyrillic": "товар; цена; Москва; пять".encode("cp1251"),
        "damaged": CSV.encode() + b"\xff",
    }
    attach(page, files)
    taken = [name for name, data in files.items() if is_taken(data)]
    expect(page.locator("#attached span")).to_have_text(taken)
    for words in ("“archive” is not a PDF", "“empty” is empty"):
        expect(page.get_by_role("alert")).to_contain_text(words)


def test_a_slow_upload_shows_its_progress_and_can_be_cancelled(rough_page, up, gate):
    page = rough_page
    up.script(says("one ", gate, "two"))
    attach(page, {"long.txt": b"words " * 200_000})
    restore = slow_down(page)
    send(page, "Read it")
    bar = page.get_by_role("progressbar", name="Uploading")
    expect(bar).not_to_have_js_property("value", 0)
    assert bar.evaluate("(bar) => bar.value") < 1
    button(page, "Cancel upload").click()
    expect(bar).to_be_hidden()
    expect(page.locator("#notice")).to_be_empty()
    expect(page.locator("#message")).to_have_value("Read it")
    restore()
    button(page, "Send").click()
    expect(page.locator(".markdown")).to_have_text("one")
    gate.set()
    finished(page)
    expect(page.locator("#turns a")).to_have_text(["long.txt"])
    assert len(up.requests) == 1
