"""Certificates are verified, a private CA can be trusted, and HTTPS_PROXY is obeyed."""

import pytest

from tests.e2e.conftest import ANSWER, WORD, verdict
from tests.support.forward_proxy import ForwardProxy
from tests.support.service import Service
from tests.support.tls import Authority
from tests.support.upstream import Reply, Upstream


@pytest.fixture(scope="module")
def authority():
    return Authority()


@pytest.fixture(scope="module")
def secure(authority):
    with Upstream(tls=authority.server_context("localhost")) as secure:
        yield secure


@pytest.fixture(scope="module", params=["direct", "proxied"])
def proxy(request):
    with ForwardProxy() as proxy:
        yield proxy if request.param == "proxied" else None


@pytest.fixture(scope="module")
def service(authority, secure, proxy, tmp_path_factory):
    ca_file = authority.write(tmp_path_factory.mktemp("tls") / "ca.pem")
    url = f"https://localhost:{secure.port}"
    config = f"""
        mode = "observe"
        upstreams.private = {{ base_url = "{url}", ca_file = '{ca_file}' }}
        upstreams.misnamed = {{ base_url = "{secure.url}", ca_file = '{ca_file}' }}
    """
    with Service(upstream=url, config=config, env=proxy and {"HTTPS_PROXY": proxy.url}) as service:
        yield service


@pytest.mark.parametrize(
    ("chunks", "ending", "outcome"),
    [
        (ANSWER, "close", "completed"),
        ([WORD], "close", "transport_closed"),
        ([WORD], "reset", "error"),
    ],
)
def test_a_private_ca_is_trusted(service, ask, secure, proxy, chunks, ending, outcome):
    secure.script(Reply(chunks, ending=ending))
    got = ask("private")
    assert (got.body, got.broke) == (b"".join(chunks), ending == "reset")
    assert service.record(got)["outcome"] == outcome
    if proxy:
        assert proxy.requests[-1][0] == b"CONNECT localhost:%d HTTP/1.1" % secure.port


@pytest.mark.parametrize("upstream", ["openai", "misnamed"])
def test_a_certificate_that_cannot_be_verified_is_refused(service, ask, secure, upstream):
    secure.script(Reply(ANSWER))
    assert ask("private").status == 200  # its open connection must not serve the others
    secure.requests.clear()
    got = ask(upstream)
    assert (got.status, *verdict(service.record(got))) == (502, "error", "upstream")
    assert "certificate" in got.json()["error"]["message"].lower()
    assert not secure.requests
