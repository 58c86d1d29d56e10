from functools import partial

import pytest

from tests.sockets.rig import SocketProvider, opened
from tests.support.service import Service

# Each name is the same provider under other settings.
UPSTREAMS = {
    "hasty": "idle_timeout = 0.5\nfirst_byte_timeout = 0.5\nretries = 0",
    "hasty-retrying": "idle_timeout = 0.5\nretries = 1",
    "once": "retries = 0",
    "retrying": "retries = 2\nfallbacks = ['once']",
    "retrying-empty": "retry_empty = true",
    "small": "max_hold_bytes = '1MB'",
    "impatient": "client_timeout = 0.5",
    "steady": "idle_timeout = 1",
    "closed-shop": "refuse_unaudited = true",
    "mapped": "paths = { '/talk' = 'openai-responses', '/v1/responses' = 'none' }",
    "capturing": "capture = 'failures'",
}
CONFIG = "allow_hold = true\nretry_backoff = 0.01\nmax_request_bytes = '8MB'\n"


@pytest.fixture(scope="module")
def provider():
    with SocketProvider() as provider:
        yield provider


@pytest.fixture(scope="module")
def service(provider):
    tables = (f'[upstreams.{n}]\nbase_url = "{provider.url}"\n{s}\n' for n, s in UPSTREAMS.items())
    default = "--upstream", provider.url
    with Service(*default, upstream=provider.url, config=CONFIG + "".join(tables)) as service:
        yield service


@pytest.fixture
def talk(service, provider):
    yield partial(opened, service, provider)
    provider.refusal = None
    unused = [provider.next() for _ in range(provider.accepted.qsize())]
    assert not unused, "the relay opened a socket that the test did not expect"
