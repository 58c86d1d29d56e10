"""How the service records statuses that are not what their class suggests."""

import pytest

from tests.e2e.conftest import ANSWER, CHAT, JSON, question, verdict
from tests.support.service import Service
from tests.support.upstream import Reply


@pytest.fixture(scope="module")
def retrying(provider):
    with Service(upstream=provider.url, config="retries = 1\nretry_backoff = 0.01") as service:
        yield service


@pytest.fixture
def asked(retrying, send):
    def asked():
        reply = send("POST", f"{retrying.url}/openai{CHAT}", json=question())
        return reply, retrying.record(reply)

    return asked


def test_a_redirect_is_passed_on_and_is_nobodys_fault(asked, up):
    up.script(Reply(["Moved"], 307, {"location": "/v2/chat/completions"}))
    reply, record = asked()
    assert (reply.status, reply.body, verdict(record)) == (307, b"Moved", (None, "none"))


def test_a_424_is_retried_and_logged_under_the_name_in_its_header(asked, up):
    named = JSON | {"x-amzn-ErrorType": "ModelErrorException:http://aws.example/"}
    up.script(Reply(['{"message": "It failed."}'], 424, named), Reply(ANSWER))
    _, record = asked()
    assert record["outcome"] == "completed"
    assert record["attempts"][0]["error_type"] == "ModelErrorException"
