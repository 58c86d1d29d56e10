"""What the tests of both pages use."""

from contextlib import contextmanager

TOKEN = "a-token-of-enough-length"
PHONE = {"viewport": {"width": 360, "height": 700}, "is_mobile": True, "has_touch": True}
HOSTILE = '<img src=x onerror="document.title=1"><script>document.title=1</script><b>bold</b>'


@contextmanager
def visit(browser, url, refusals=False, path="/chat", **options):
    """It fails on a console error or an outside request. Chromium logs each refusal as one."""
    faults = []

    def on_console(message):
        expected = refusals and message.text.startswith("Failed to load resource")
        if message.type == "error" and not expected:
            faults.append(message.text)

    with browser.new_context(**options) as context:
        page = context.new_page()
        page.on("console", on_console)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda sent: sent.url.startswith(f"{url}/") or faults.append(sent.url))
        page.goto(url + path)
        yield page
    assert faults == []


def call_as_a_foreign_page(page):
    """A browser lets nobody set `Origin`, so the page's calls are sent on with another."""

    def send_on(route):
        route.fulfill(response=route.fetch(headers={"origin": "https://page.example"}))

    page.route("**/api/**", send_on)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)
