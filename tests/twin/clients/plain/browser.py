"""Chromium's `fetch`, from a page of another origin. See `Plain` in ../workers.py."""

import asyncio
import sys

from playwright.async_api import async_playwright

from tests.support.browser import OFFLINE
from tests.support.upstream import Reply, Upstream

FETCH = """async ([url, body]) => {
    let status = 0, broke = 0, text = "";
    try {
        const headers = { "content-type": "application/json" };
        const reply = await fetch(url, { method: "POST", headers, body });
        status = reply.status;
        for await (const piece of reply.body) text += new TextDecoder().decode(piece);
    } catch {
        broke = 1;
    }
    return `${status} ${broke} ${btoa(text)}`;
}"""


async def main(program, site):
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program, args=OFFLINE)
        page = await browser.new_page()
        await page.goto(site)

        async def call(number, url, body):
            # A host of its own, as Chromium opens only six connections to each.
            url = url.replace("127.0.0.1", f"call{number}.localhost")
            print(number, await page.evaluate(FETCH, [url, body]), flush=True)

        async with asyncio.TaskGroup() as calls:
            while line := await asyncio.to_thread(sys.stdin.readline):
                calls.create_task(call(*line.split(" ", 2)))


with Upstream() as site:
    site.script(Reply(["<!doctype html>"], headers={"content-type": "text/html"}))
    asyncio.run(main(sys.argv[1], site.url))
