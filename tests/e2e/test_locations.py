"""A URL in a reply's headers leads where it would have led directly, and to no other upstream."""

import httpx
import pytest

from tests.e2e.conftest import ANSWER, CHAT, question
from tests.support.service import Service
from tests.support.upstream import Reply

UPLOAD = "/upload/v1beta/files?upload_id=u1"


@pytest.fixture(scope="module")
def service(provider, closed_url):
    config = f"""
        root_path = "/llm"
        upstreams.default.base_url = "{provider.url}"
        upstreams.based.base_url = "{provider.url}/base"
        upstreams.down = {{ base_url = "{closed_url}", fallbacks = ["based"] }}
    """
    with Service(upstream=provider.url, config=config) as service:
        service.origin = service.url.removesuffix("/llm")
        yield service


@pytest.fixture
def rewritten(service, send, up):
    def rewritten(path, name, value, **headers):
        up.script(Reply(status=307, headers={"location": "/", name: value.format(up=up.url)}))
        got = send("POST", service.origin + path, json=question(), headers=headers)
        assert got.status == 307
        value = got.headers.get(name)
        return value and value.replace(up.url, "{up}").replace(service.origin, "{us}")

    return rewritten


@pytest.mark.parametrize("name", ["location", "content-location"])
@pytest.mark.parametrize(
    ("path", "sent", "got"),
    [
        ("/llm/openai/v1/a", "/new/b?c=%2F#d", "/llm/openai/new/b?c=%2F#d"),
        ("/openai/v1/a", "/gemini/b", "/llm/openai/gemini/b"),
        ("/llm/openai/v1/a", "{up}/v1/a/", "/llm/openai/v1/a/"),
        ("/llm/openai/v1/a", "b", "/llm/openai/v1/b"),
        ("/llm/openai/v1/a?b=1", "?b=2", "/llm/openai/v1/a?b=2"),
        ("/llm/openai/v1/a", "../../gemini/b", "/llm/openai/gemini/b"),
        ("/llm/api/llm/based/v1/a", "/base/b", "/llm/api/llm/based/b"),
        ("/llm/v1/a", "/v1beta/b", "/llm/v1beta/b"),
        ("/llm/v1/a", "/openai/b", "/llm/default/openai/b"),
        # What is not below the base is not ours to relay.
        ("/llm/based/v1/a", "/basement", "{up}/basement"),
        ("/llm/based/v1/a", "../../llm/openai/b", "{up}/llm/openai/b"),
        ("/llm/openai/v1/a", "/%2e%2e/gemini/b", "{up}/%2e%2e/gemini/b"),
        ("/llm/openai/v1/a", "https://cdn.test/b?", "https://cdn.test/b?"),
        ("/llm/openai/v1/a", "//cdn.test/b", "http://cdn.test/b"),
        ("/llm/openai/v1/a", "http://[", None),
    ],
)
def test_a_reference(rewritten, name, path, sent, got):
    assert rewritten(path, name, sent) == got


def test_a_fallbacks_redirect_is_a_failure(send, service, up):
    up.script(Reply([], 307, {"location": "/base/b"}))
    got = send("POST", f"{service.origin}/llm/down{CHAT}", json={"model": "m"})
    assert (got.status, got.headers.get("location"), len(up.requests)) == (502, None, 1)


def test_links(rewritten):
    links = '<%s/v1/a?page=2>; rel="next", <https://docs.test/>; rel="help"'
    assert rewritten("/llm/openai/v1/a", "link", links % "{up}") == links % "/llm/openai"


@pytest.mark.parametrize(
    ("prefix", "sent", "got"),
    [
        ("/llm/gemini", "{up}" + UPLOAD, "{us}/llm/gemini" + UPLOAD),
        ("/llm/based", "{up}/base" + UPLOAD, "{us}/llm/based" + UPLOAD),
        ("/llm/based", "https://behind.test" + UPLOAD, "{us}/llm/based" + UPLOAD),
        ("/llm", "{up}" + UPLOAD, "{us}/llm/default" + UPLOAD),
        ("/llm/gemini", "{up}/../openai/x", None),
    ],
)
def test_an_uploads_url(rewritten, prefix, sent, got):
    assert rewritten(f"{prefix}/upload/v1beta/files", "x-goog-upload-url", sent) == got


def test_an_upload_stays_on_tls_behind_a_load_balancer(rewritten):
    front = {"x-forwarded-proto": "https", "host": "localhost"}
    got = rewritten("/gemini/upload/v1beta/files", "x-goog-upload-url", UPLOAD, **front)
    assert got == f"https://localhost/llm/gemini{UPLOAD}"


def test_an_upload_that_began_elsewhere_never_reaches_the_default_upstream(service, send, up):
    assert send("POST", service.origin + UPLOAD, content=b"a file").status == 404
    assert not up.requests


def test_a_client_follows_a_redirect_to_its_answer(service, up):
    up.script(Reply(status=308, headers={"location": f"/base{CHAT}/"}), Reply(ANSWER))
    url, key = f"{service.origin}/llm/based{CHAT}", {"authorization": "Bearer k"}
    reply = httpx.post(url, json=question(), headers=key, follow_redirects=True)
    assert service.record(reply)["outcome"] == "completed"
    last = up.requests[-1]
    assert (last.target.decode(), last.headers["authorization"]) == (f"/base{CHAT}/", "Bearer k")
