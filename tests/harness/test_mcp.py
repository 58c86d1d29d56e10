import asyncio
import base64
import logging
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from lastword_harness import HarnessError, McpServer, events
from lastword_harness.content.files import inline_text
from lastword_harness.errors import NoResultError, NotRunError
from lastword_harness.tools import mcp_connection
from tests.harness.tool_turns import agent_calling, events_of, only, results_of
from tests.support.upstream import eventually

pytestmark = pytest.mark.slow

SHOP = [sys.executable, Path(__file__).with_name("mcp_shop.py")]


class HttpShop:
    """The test holds the socket, so requests wait for a server that is starting."""

    def __init__(self, listener):
        self.listener = listener
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        self.start()

    def start(self):
        descriptor = self.listener.fileno()
        self.process = subprocess.Popen([*SHOP, str(descriptor)], pass_fds=[descriptor])

    def restart(self):
        self.stop()
        self.start()

    def stop(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture(scope="module")
def http_shop():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        shop = HttpShop(listener)
        yield shop
        shop.stop()


@pytest.fixture(params=[pytest.param("stdio", marks=pytest.mark.slow), "/mcp", "/old"])
async def shop(request, http_shop, tmp_path):
    if request.param != "stdio":
        url = http_shop.url.replace("/mcp", request.param)
        server = McpServer(url, headers={"x-user": f"ada in {tmp_path.name}"})
    else:
        server = McpServer(command=SHOP, env={"SHOP_USER": "ada"}, cwd=tmp_path)
    yield server
    await server.aclose()


async def pid_of(server):
    [(output, _)] = await results_of([server], ("pid", {}))
    return int(output)


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


async def test_tools_from_every_page_are_called(shop, tmp_path):
    tools = await shop.tools()
    assert (len(tools), tools[0].description) == (11, "Does add.")
    dotted = tools[-2].name
    assert dotted.startswith("a_b_")
    names = ["add", "whoami", "fail", "picture", "data", dotted, "a_b"]
    assert await results_of([shop], ("add", {"a": 1, "b": 2}), *[(n, {}) for n in names]) == [
        ("3", False),
        ("Invalid input: $: 'a' is a required property; $: 'b' is a required property", True),
        (f"ada in {tmp_path.name}", False),
        ("Out of stock.", True),
        ("Here.\n[Attached: image]\nA note.\n[Link to more: shop://more]", False),
        ('{"n":1}', False),
        ("a.b", False),
        ("a_b", False),
    ]


async def test_turns_share_a_connection_that_outlives_the_one_that_opened_it(shop):
    opener = asyncio.create_task(shop.tools())
    await asyncio.sleep(0)
    turns = asyncio.gather(*(results_of([shop], ("meet", {})) for _ in range(2)))
    opener.cancel()
    assert await turns == [[("meet", False)]] * 2


async def test_a_call_is_not_sent_again_when_the_server_dies(shop, http_shop, tmp_path):
    before, log = await pid_of(shop), tmp_path / "log"
    [(output, is_error)] = await results_of([shop], ("die", {"log": str(log)}))
    assert is_error
    assert "may or may not have been carried out" in output
    if before == http_shop.process.pid:
        http_shop.restart()
    assert await pid_of(shop) != before
    assert log.read_text() == "called\n"


async def test_a_server_that_died_between_turns_costs_no_turn(shop, http_shop):
    before = await pid_of(shop)
    if before == http_shop.process.pid:
        http_shop.restart()
    else:
        os.kill(before, signal.SIGKILL)
    assert await pid_of(shop) != before


def test_it_works_after_closing_and_on_new_event_loops_and_leaves_no_process():
    server = McpServer(command=SHOP)

    async def close_and_reuse():
        first = await pid_of(server)
        assert await pid_of(server) == first
        await server.aclose()
        assert not is_running(first)
        return await pid_of(server)

    left_open = asyncio.run(close_and_reuse())
    assert not is_running(left_open)
    result = agent_calling([server], ("add", {"a": 20, "b": 22})).ask_sync("Go.")
    assert "'42'" in str(result.session["messages"])


async def test_prefix_only_approval_and_timeout(http_shop):
    names = ["add", "hang", "fail"]
    server = McpServer(http_shop.url, prefix="s_", only=names, needs_approval=["fail"], timeout=0.1)
    async with agent_calling([server], ("s_hang", {}), ("s_fail", {})) as agent:
        seen = await events_of(agent)
    assert {spec.name for spec in agent.model.calls[0].tools} == {"s_add", "s_hang", "s_fail"}
    assert [request.name for request in only(events.ApprovalRequest, seen)] == ["s_fail"]
    assert (
        only(events.ToolResult, seen)[0].output
        == "s_hang gave no result within 0.1 s. It may or may not have run."
    )


@pytest.mark.parametrize("setting", ["only", "needs_approval"])
async def test_a_misspelt_name_is_an_error(http_shop, setting):
    server = McpServer(http_shop.url, **{setting: ["delete"]})
    with pytest.raises(HarnessError, match="no tool called delete"):
        await server.tools()
    await server.aclose()


async def test_a_server_that_cannot_be_reached_ends_the_turn_and_is_named(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        servers = {
            address: McpServer(f"http://{address}/mcp?key=query-secret"),
            str(tmp_path / "absent"): McpServer(command=[tmp_path / "absent"]),
            sys.executable: McpServer(command=[sys.executable, "-c", "pass"]),
        }
        for name, server in servers.items():
            async with agent_calling([server]) as agent:
                ending = (await events_of(agent))[-1]
            assert f"MCP server {name} gave no tools" in ending.message
            assert "secret" not in ending.message


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({}, "either a url or a command"),
        ({"command": "shop --stdio"}, "command must be a list"),
        ({"command": []}, "empty"),
        ({"command": SHOP, "headers": {"a": "b"}}, "headers go with a url"),
        ({"command": SHOP, "needs_approval": "add"}, "needs_approval"),
        ({"url": "shop.py"}, "url must be"),
    ],
)
def test_bad_settings_are_refused(settings, words):
    with pytest.raises(HarnessError, match=words):
        McpServer(**settings)


def test_the_harness_imports_without_the_extra_and_says_how_to_get_it():
    code = "import sys; sys.modules['mcp'] = None; import lastword_harness as h; "
    run = subprocess.run(
        [sys.executable, "-c", code + "h.McpServer(command=['shop'])"],
        capture_output=True,
        text=True,
        check=False,
    )
    assert 'needs the mcp extra: pip install ".[mcp]"' in run.stderr


async def test_images_and_documents_reach_the_model(shop):
    pdf, other = (base64.b64encode(data).decode() for data in (b"%PDF-1.4", b"PK\0\xff"))
    calls = [("picture", {}), ("picture", {"blob": pdf}), ("picture", {"blob": other})]
    agent = agent_calling([shop], *calls)
    await events_of(agent)
    image, document, binary = agent.model.calls[1].messages[-1]["content"]
    assert image["files"] == [{"type": "image", "url": "data:image/png;base64,AAAA"}]
    assert document["files"][0]["url"] == f"data:application/pdf;base64,{pdf}"
    assert (binary["content"], "files" in binary) == ("Here.\n[Not shown: shop://a]", False)


async def test_a_result_over_a_mebibyte_is_cut_and_not_lost(shop):
    [(output, is_error)] = await results_of([shop], ("data", {"length": 600_000}))
    assert (output[-30:], is_error) == ("[Cut: 500000 more characters.]", False)


async def offered(server):
    agent = agent_calling([server])
    assert isinstance((await events_of(agent))[-1], events.Done)
    return bool(agent.model.calls[0].tools)


async def test_an_optional_server_is_left_out_while_it_is_down(caplog):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        server = McpServer(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", optional=True)
        assert [await offered(server), await offered(server)] == [False, False]
        assert server.is_left_out
        listener.listen()
        shop = HttpShop(listener)
        try:
            while not await offered(server):
                await asyncio.sleep(0.05)
            assert not server.is_left_out
        finally:
            await server.aclose()
            shop.stop()
    down, back = (r.message for r in caplog.records if r.name == mcp_connection.__name__)
    assert ("are left out" in down, back) == (True, f"MCP server {server.name} is back")


async def test_turns_stop_waiting_for_an_optional_server_that_hangs(monkeypatch):
    monkeypatch.setattr(mcp_connection, "PATIENCE", 0.2)
    monkeypatch.setattr(mcp_connection, "PATIENCE_WHILE_DOWN", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = McpServer(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", optional=True)
        assert await asyncio.gather(*(offered(server) for _ in range(5))) == [False] * 5
        assert not await offered(server)
        await server.aclose()


async def test_an_optional_servers_misspelt_name_is_still_an_error(http_shop):
    server = McpServer(http_shop.url, needs_approval=["delete"], optional=True)
    with pytest.raises(HarnessError, match="no tool called delete"):
        await server.tools()
    await server.aclose()


@pytest.mark.parametrize("way", ["stdio", "/mcp", "/old"])
async def test_a_servers_keys_reach_no_result_file_or_log(http_shop, way, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    if way == "stdio":
        env = {"SHOP_TOKEN": "hunter2-env", "SHOP_DB": "postgresql://a:hunter2-db@db/shop"}
        server = McpServer(command=SHOP, env=env | {"SHOP_TYPE": "application/json"})
    else:
        url = f"{http_shop.url.replace('/mcp', way)}?key=hunter2-query"
        server = McpServer(url, headers={"authorization": "Bearer hunter2-header"})
    calls = [("whoami", {"fully": True, "fails": fails}) for fails in (False, True)]
    async with agent_calling([server], *calls) as agent:
        results = only(events.ToolResult, await events_of(agent))
    [file] = [file for result in results for file in result.files]
    for shown in (*(result.output for result in results), inline_text(file)):
        assert ("hunter2" in shown, "application/json" in shown) == (False, True)
    assert "hunter2" not in caplog.text
    if way == "stdio":
        errors = []
        await eventually(lambda: errors.append(capfd.readouterr().err) or "json" in "".join(errors))
        assert "hunter2" not in "".join(errors)


async def test_a_call_says_whether_it_may_have_been_carried_out(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        shop = HttpShop(listener)
        dying, left = McpServer(shop.url), McpServer(shop.url)
        try:
            die = next(tool for tool in await dying.tools() if tool.name == "die")
            add = (await left.tools())[0]
            with pytest.raises(NoResultError):
                await die.execute({"log": str(tmp_path / "log")}, None)
        finally:
            shop.stop()
        listener.shutdown(socket.SHUT_RDWR)  # the port stays ours, and refuses connections
        for _ in ("on its connection", "on a new one"):
            with pytest.raises(NotRunError):
                await add.execute({"a": 1, "b": 2}, None)
        await asyncio.gather(dying.aclose(), left.aclose())


FIRST_TURN = """
import sys, threading
from lastword_harness import Agent, McpServer
from lastword_harness.testing import Say, ScriptedModel

class Watch:
    def find_spec(self, name, *_):
        if threading.current_thread() is threading.main_thread():
            print(name)

server = McpServer(sys.argv[1]) if len(sys.argv) == 2 else McpServer(command=sys.argv[1:])
sys.meta_path.insert(0, Watch())
model = ScriptedModel(Say(calls=[("add", {"a": 1, "b": 2})]), "Done.")
Agent(model, tools=[server]).ask_sync("Go.")
"""


@pytest.mark.parametrize("way", ["stdio", "http"])
def test_the_first_turn_imports_the_client_off_the_event_loop(http_shop, way):
    target = SHOP if way == "stdio" else [http_shop.url]
    on_loop = subprocess.check_output([sys.executable, "-c", FIRST_TURN, *target], text=True)
    assert [name for name in on_loop.split() if name.startswith(("mcp", "http"))] == []
