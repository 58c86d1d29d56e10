"""What the alerts count as a lost answer, and what must page nobody."""

import json

import httpx
import pytest

from tests.support.service import Service, eventually
from tests.support.upstream import Reply, Upstream

PATH, BODY = "/openai/v1/chat/completions", {"model": "m", "stream": True}


def event(**data):
    return f"data: {json.dumps(data)}\n\n"


TEXT = event(choices=[{"index": 0, "delta": {"content": "Hi"}}])
LIMIT = event(choices=[{"index": 0, "delta": {}, "finish_reason": "length"}])


@pytest.fixture(scope="module")
def servers():
    with Upstream() as upstream, Service("--mode=observe", upstream=upstream.url) as lastword:
        yield upstream, lastword


@pytest.mark.parametrize(
    ("reply", "silent", "loud"),
    [
        (Reply([TEXT]), 1, 0),
        (Reply([TEXT, event(error={"code": "server_error"})]), 1, 0),
        (Reply(status=503), 0, 1),
        (Reply(status=400), 0, 0),
        (Reply(status=429), 0, 0),
        (Reply([TEXT, LIMIT]), 0, 0),
        (Reply([event(error={"code": "context_length_exceeded"})]), 0, 0),
        (Reply([event(error={"code": "rate_limit_exceeded"})]), 0, 0),
        (Reply([event(error={"code": "insufficient_quota"})]), 0, 0),
        (Reply([event(error={"code": 400})]), 0, 0),
    ],
)
def test_only_the_upstreams_failures_count(servers, reply, silent, loud):
    upstream, lastword = servers

    def lost():
        return [lastword.total("lost_answers_total", silent=flag) for flag in ("true", "false")]

    before = lost()
    upstream.script(reply)
    lastword.record(httpx.post(lastword.url + PATH, json=BODY))
    assert lost() == [before[0] + silent, before[1] + loud]


@pytest.mark.slow
def test_a_client_that_leaves_while_it_waits_for_a_retry_does_not_count():
    with Upstream() as upstream:
        upstream.script(Reply(status=503))
        with Service(
            "--retries", 1, upstream=upstream.url, config="retry_backoff = 60"
        ) as lastword:
            with httpx.Client(timeout=1) as client, pytest.raises(httpx.ReadTimeout):
                client.post(lastword.url + PATH, json=BODY)
            eventually(lambda: lastword.total("deliveries_total", outcome="cancelled"))
            assert lastword.total("lost_answers_total") == 0
