"""Which upstreams count as private. Names are looked up in a table, and nothing is contacted."""

import asyncio
import socket

import pytest

from lastword.net.errors import HttpError
from lastword.upstream.upstream import Address

NAME = "llm.shop.example"


@pytest.fixture
async def names(monkeypatch):
    table = {"asked": 0}

    async def look_up(host, port, **hints):
        table["asked"] += 1
        if host not in table:
            raise socket.gaierror
        return [(0, 0, 0, "", (found, 0)) for found in table[host]]

    monkeypatch.setattr(asyncio.get_running_loop(), "getaddrinfo", look_up)
    return table


@pytest.mark.parametrize(
    ("hosts", "is_private"),
    [
        ("127.0.0.1 10.1.2.3 172.17.0.1 192.168.1.9 100.64.0.7 ::1 fd00::7 ::ffff:10.0.0.1", True),
        ("localhost ollama gpu.local host.docker.internal vllm.ai.svc.cluster.local.", True),
        ("8.8.8.8 2606:4700::1 api.openai.com api.anthropic.com", False),
    ],
)
async def test_most_need_no_look_up(names, hosts, is_private):
    assert {await Address(host, 1, False).is_private() for host in hosts.split()} == {is_private}
    assert {Address(host, 1, False).is_always_public for host in hosts.split()} == {not is_private}
    assert names["asked"] == 0


async def test_a_name_is_private_if_any_of_its_addresses_is(names):
    for found, is_private in ((["8.8.8.8"], False), (["8.8.8.8", "10.0.0.1"], True)):
        names[NAME], names["asked"], upstream = found, 0, Address(NAME, 1, False)
        assert await asyncio.gather(*(upstream.is_private() for _ in range(5))) == [is_private] * 5
        assert not upstream.is_always_public
        assert names["asked"] == 1


async def test_the_last_answer_outlasts_an_outage_and_a_new_one_replaces_it(names, monkeypatch):
    async def settled():
        await upstream.is_private()
        await asyncio.sleep(0.01)
        return await upstream.is_private()

    monkeypatch.setattr("lastword.upstream.upstream.FRESH_SECONDS", -1)
    upstream = Address(NAME, 1, False)
    with pytest.raises(HttpError, match="can't be looked up"):
        await upstream.is_private()
    names[NAME] = ["10.0.0.1"]
    assert await upstream.is_private()
    del names[NAME]
    assert await settled()
    await asyncio.sleep(0.01)
    names[NAME] = ["8.8.8.8"]
    assert not await settled()


async def test_behind_a_forward_proxy_a_name_that_is_not_found_is_private_and_not_asked_for_again(
    names,
):
    upstream = Address(NAME, 1, True)
    assert [await upstream.is_private() for _ in range(3)] == [True] * 3
    assert names["asked"] == 1
