"""What identifies a site's users stays at home, and a provider sets nothing for that site."""

import httpx
import openai
import pytest

from tests.e2e.conftest import ANSWER, CHAT, question
from tests.e2e.delivery import SSE, tables
from tests.support.browser import chromium
from tests.support.service import Service
from tests.support.upstream import Reply

ABOUT_THE_USER = (
    "referer forwarded via x-forwarded-for x-forwarded-host x-forwarded-email x-real-ip "
    "x-forwarded-access-token true-client-ip x-client-ip cf-connecting-ip cf-ipcountry "
    "cf-access-jwt-assertion cf-access-authenticated-user-email cloudfront-viewer-address "
    "fastly-client-ip fly-client-ip x-azure-clientip x-envoy-external-address x-original-uri "
    "x-vercel-ip-city x-vercel-forwarded-for x-amzn-oidc-data x-goog-iap-jwt-assertion "
    "x-goog-authenticated-user-email x-ms-client-principal-name x-ms-token-aad-access-token "
    "x-auth-request-email remote-user x-remote-user x-user x-user-id x-email x-webauth-user "
    "x-authentik-username x-pomerium-jwt-assertion tailscale-user-login x-consumer-username "
    "x-ssl-client-s-dn x-csrf-token x-xsrf-token x-csrftoken oidc_claim_email remote_user "
    "x-access-token teleport-jwt-assertion x-openwebui-user-id x-nf-client-connection-ip"
)
FOR_THE_PROVIDER = (
    "authorization x-api-key api-key openai-organization openai-project anthropic-beta "
    "x-goog-user-project x-stainless-lang http-referer x-title cf-aig-authorization "
    "cf-access-client-secret helicone-user-id x-amz-security-token x-ms-client-request-id "
    "traceparent idempotency-key user-agent session_id chatgpt-account-id cookie"
)
BALANCER = "lb=7; Domain=api.provider.example; Path=/; Secure; HttpOnly"
FOR_THE_SITE = {"set-cookie": BALANCER, "strict-transport-security": "max-age=9", "nel": "{}"}


@pytest.fixture(scope="module")
def service(provider):
    needs = 'forward_headers = ["X-Forwarded-For", "cookie"]'
    lends = f'{needs}; api_key_env = "KEY"; lend_key = true; models = ["m"]'
    config = tables(provider.url, curious=needs, lending=lends, falling='fallbacks = ["openai"]')
    flags = "--upstream", provider.url
    with Service(*flags, upstream=provider.url, config=config, env={"KEY": "k"}) as service:
        yield service


def arrived(request, value):
    return sorted(name for name, given in request.headers.multi_items() if given == value)


@pytest.mark.parametrize("path", [CHAT, "/v1/embeddings"])
def test_a_proxys_headers_stay_and_a_clients_own_pass(plain, send, up, path):
    for names in (ABOUT_THE_USER, FOR_THE_PROVIDER):
        headers = dict.fromkeys(names.split(), "given")
        send("POST", f"{plain.url}/openai{path}", json=question(), headers=headers)
    assert [arrived(sent, "given") for sent in up.requests] == [[], sorted(headers)]


@pytest.mark.parametrize(
    "sign",
    [{"sec-fetch-site": "same-origin"}, {"user-agent": "Mozilla/5.0"}, {"referer": "http://a/"}],
    ids=lambda sign: next(iter(sign)),
)
def test_a_browser_sends_and_gets_no_cookie(plain, send, up, sign):
    up.script(Reply(ANSWER, headers=SSE | FOR_THE_SITE))
    headers = sign | {"cookie": "session=s", "authorization": "Basic YW5uOnB3"}
    got = send("POST", f"{plain.url}/api/llm/openai{CHAT}", json=question(), headers=headers)
    assert not {"cookie", "authorization", "referer"} & up.requests[0].headers.keys()
    assert not FOR_THE_SITE.keys() & got.headers.keys()


@pytest.mark.slow
def test_in_a_real_browser(plain, up):
    up.script(Reply(ANSWER, headers=SSE | {"set-cookie": "session=theirs; Path=/"}))
    call = """async ([url, body]) => {
        document.cookie = "session=anns";
        const headers = { authorization: "Bearer k" };
        await (await fetch(url, { method: "POST", headers, body: JSON.stringify(body) })).text();
        return document.cookie;
    }"""
    with chromium() as browser:
        page = browser.new_page()
        page.goto(f"{plain.url}/chat?customer=ann")
        assert page.evaluate(call, [f"/api/llm/openai{CHAT}", question()]) == "session=anns"
    assert up.requests[0].headers["authorization"] == "Bearer k"
    assert not {"cookie", "referer"} & up.requests[0].headers.keys()


@pytest.mark.slow
def test_an_upstreams_page_runs_no_script_on_the_origin(plain, up):
    html = "<title>Quiet</title><script>document.title = localStorage.length</script>"
    up.script(Reply([html], headers={"content-type": "text/html"}))
    with chromium() as browser:
        page = browser.new_page()
        page.goto(f"{plain.url}/openai/")
        assert page.title() == "Quiet"


@pytest.mark.parametrize("base", ["/openai/v1", "/api/llm/openai/v1", "/v1"])
def test_an_sdks_cookie_goes_back_to_its_upstream_and_no_other(service, up, base):
    up.script(Reply(ANSWER, headers=SSE | {"set-cookie": BALANCER}), Reply(ANSWER))
    with httpx.Client() as jar:
        for path in (base, base, "/anthropic/v1"):
            sdk = openai.OpenAI(base_url=service.url + path, api_key="k", http_client=jar)
            list(sdk.chat.completions.create(**question()))
    assert [sent.headers.get("cookie") for sent in up.requests] == [None, "lb=7", None]


def test_a_fallbacks_cookie_is_not_set_for_the_first_upstream(ask, up):
    up.script(Reply(status=503), Reply(ANSWER, headers=SSE | {"set-cookie": BALANCER}))
    got = ask("falling")
    assert (got.status, got.headers.get("set-cookie")) == (200, None)


@pytest.mark.parametrize("upstream", ["curious", "lending"])
def test_an_upstream_can_name_the_headers_that_it_needs(ask, up, upstream):
    up.script(Reply(ANSWER, headers=SSE | {"set-cookie": "a=1"}))
    headers = dict.fromkeys(("x-forwarded-for", "x-real-ip", "referer"), "given")
    got = ask(upstream, headers=headers | {"cookie": "given; lastword_token=ours"})
    assert arrived(up.requests[0], "given") == ["cookie", "x-forwarded-for"]
    assert got.headers["set-cookie"] == f"a=1; Path=/{upstream}"
