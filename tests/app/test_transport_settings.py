"""What the environment says about proxies and trust. No test here opens a connection."""

import ssl

import httpx
import pytest

from lastword.net.transport import make_ssl_context, open_transport
from tests.support.tls import Authority

URLS = [
    "https://example.test",
    "https://api.example.test",
    "http://api.example.test:8000",
    "https://notexample.test",
    "http://localhost:8000",
    "http://127.0.0.1:8000",
    "http://[::1]:8000",
]


def is_proxied(url):
    return open_transport(httpx.URL(url), make_ssl_context(None)).is_proxied


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "https_proxy", "ALL_PROXY"])
@pytest.mark.parametrize(
    "no_proxy",
    [
        "",
        "other.test,*",
        "example.test",
        ".example.test",
        "other.test, EXAMPLE.test,",
        "example.test:8000",
        "https://example.test",
        "localhost",
        "127.0.0.1,::1",
        "127.0.0.1:8000",
        "127.0.0.1:9000",
    ],
)
def test_the_same_urls_are_proxied_as_by_httpx(monkeypatch, variable, no_proxy):
    monkeypatch.setenv(variable, "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    with httpx.Client(verify=make_ssl_context(None)) as stock:
        for url in URLS:
            expected = stock._transport_for_url(httpx.URL(url)) is not stock._transport
            assert is_proxied(url) == expected, url


def test_no_proxy_takes_networks_and_skips_what_it_cannot_read(monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "proxy.test")
    monkeypatch.setenv("NO_PROXY", "a:b:c,/,10.0.0.0/8,fd00::/8")
    assert not is_proxied("http://10.1.2.3")
    assert not is_proxied("http://[fd00::1]")
    assert is_proxied("http://127.0.0.1")
    assert is_proxied("http://example.test")


@pytest.mark.parametrize(
    "value",
    [
        "ftp://user:secret@proxy.test",
        "http://user:secret@proxy.test:port",
        "http://user:secret@proxy.test:99999",
        "http://user:secret@",
        "http://user:12/secret@proxy.test",
    ],
)
@pytest.mark.parametrize("variable", ["HTTPS_PROXY", "all_proxy"])
def test_an_unusable_proxy_is_named_without_its_password(monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    with pytest.raises(ValueError, match=variable) as raised:
        is_proxied("https://example.test")
    assert "secret" not in str(raised.value)
    assert raised.value.__context__ is None


def test_an_upstream_must_be_http():
    with pytest.raises(ValueError, match="https://"):
        is_proxied("ftp://example.test")


def test_a_private_ca_adds_to_the_default_trust(tmp_path, monkeypatch):
    monkeypatch.delenv("SSL_CERT_DIR", raising=False)
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    assert len(make_ssl_context(None).get_ca_certs()) > 50

    monkeypatch.setenv("SSL_CERT_FILE", str(Authority().write(tmp_path / "default.pem")))
    private = Authority().write(tmp_path / "private.pem")
    context = make_ssl_context(private)
    assert len(make_ssl_context(None).get_ca_certs()) == 1
    assert len(context.get_ca_certs()) == 2
    assert context is make_ssl_context(private)
    assert (context.verify_mode, context.check_hostname) == (ssl.CERT_REQUIRED, True)


def test_unreadable_certificates_are_named(tmp_path, monkeypatch):
    (tmp_path / "text.pem").write_text("not a certificate")
    for name in ("missing.pem", "text.pem"):
        with pytest.raises(ValueError, match=name):
            make_ssl_context(tmp_path / name)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing.pem"))
    with pytest.raises(ValueError, match="SSL_CERT_FILE"):
        make_ssl_context(None)
