"""What a provider is scripted with, and what a user does on the chat page."""

import json
import select
import socket
import time

import httpx
import jwt
from playwright.sync_api import expect

from tests.e2e.conftest import DONE, chunk, event, unique
from tests.e2e.pages import button
from tests.support.upstream import LoopbackServer, Reply

SECRET = "s" * 32


def delta(**fields):
    return event({"choices": [{"index": 0, "delta": fields}]})


def says(*pieces, finish="stop"):
    chunks = [chunk(piece) if isinstance(piece, str) else piece for piece in pieces]
    return Reply([*chunks, chunk(finish=finish), DONE])


def calls(name, **arguments):
    return calls_each((name, arguments))


def calls_each(*wanted):
    functions = [{"name": name, "arguments": json.dumps(given)} for name, given in wanted]
    made = [
        {"index": at, "id": unique(), "type": "function", "function": function}
        for at, function in enumerate(functions)
    ]
    return says(delta(tool_calls=made), finish="tool_calls")


def token_of(sub, role, seconds=600):
    return jwt.encode({"sub": sub, "role": role, "exp": time.time() + seconds}, SECRET)


def give_token(page, token):
    page.get_by_label("Access token").fill(token)
    button(page, "Continue").click()


def waiting(page):
    return page.get_by_role("region", name="Waiting for you")


def send(page, text="Hello"):
    page.locator("#message").fill(text)
    button(page, "Send").click()


def verdict(page):
    return page.locator(".verdict").last


def finished(page):
    expect(verdict(page)).to_have_text("Finished")


def before_and_after_a_reload(page):
    yield
    page.reload()
    yield


def post(site, message, token=None, **fields):
    body = {"message": message, "stream": False, **fields}
    headers = {"x-lastword-token": token} if token else {}
    reply = httpx.post(f"{site.url}/api/chat", json=body, headers=headers, timeout=60)
    return reply.json()["sessionId"]


class Cable(LoopbackServer):
    """Carries connections to the site, until it is pulled."""

    def __init__(self, site):
        super().__init__()
        self.is_pulled = False
        self._address = ("127.0.0.1", httpx.URL(site.url).port)

    def pull(self):
        self.is_pulled = True
        self.drop_connections()

    def serve(self, sock, number):
        with socket.create_connection(self._address) as far:
            while not self.is_pulled:
                for source in select.select([sock, far], [], [])[0]:
                    if not (data := source.recv(1 << 16)):
                        return
                    (far if source is sock else sock).sendall(data)


def session_of(page):
    return httpx.URL(page.url).params["session"]


def second_tab(page):
    other = page.context.new_page()
    other.goto(page.url)
    return other


def attach(page, files, media_type=""):
    with page.expect_file_chooser() as chooser:
        button(page, "Attach").click()
    given = [{"name": name, "mimeType": media_type, "buffer": data} for name, data in files.items()]
    chooser.value.set_files(given)


def slow_down(page):
    """Its uploads, until the function that this gives is called."""
    devtools = page.context.new_cdp_session(page)

    def limit(rate=-1):
        line = {"offline": False, "latency": 0, "downloadThroughput": -1, "uploadThroughput": rate}
        devtools.send("Network.emulateNetworkConditions", line)

    devtools.send("Network.enable")
    limit(50_000)
    return limit


def lose_the_reply(page, url):
    """That of the next POST, which the server does get."""

    def lose(route):
        if route.request.method != "POST":
            route.fallback()
            return
        route.fetch()
        route.abort()
        page.unroute(url)

    page.route(url, lose)
